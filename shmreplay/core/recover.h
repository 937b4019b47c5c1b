/* Deriving a buffer's state from its truth, and checking that the two agree. */
#pragma once

#include "layout.h"

/* Set up a new segment in which the rows [tail, head) are already in place, from slot 0. */
void initialize(Buffer *b, int64_t tail, int64_t head);

/* Rebuild everything derived. Needs the lock. A death inside leaves the truth as it was. */
void recover(Buffer *b);

/* The first invariant that does not hold, or NULL. Needs the lock. */
const char *find_damage(Buffer *b);

static inline bool cursors_are_sound(const Buffer *b) {
    int64_t origin = b->state->origin, tail = b->state->tail, head = b->state->head;
    return 0 <= origin && origin <= tail && tail <= head && head - tail <= b->capacity &&
           head < MAX_KEY;
}
