/* The queue of unrolls. All under the lock.
 *
 * A writer counts its stream's steps, and marks the row that finishes an unroll. The truth is those
 * marks and one cursor. An unroll *waits* while its last row is not behind the cursor and its first
 * is live. So unrolls are in the order of their last rows, and a slow stream holds up no other.
 *
 * A drop is counted before it happens, so that a death can only make the count too high. */
#pragma once

#include "segment/ring.h"

/* Where a stream has got to in its unroll. Private to its writer. */
typedef struct {
    int64_t first, steps;
} Unrolling;

static inline bool queue_is_full(const Buffer *b) {
    return b->queue_depth && b->queue->waiting >= b->queue_depth;
}

/* Whether no discard has cut the links between two live rows of a stream. */
bool queue_is_unbroken(const Buffer *b, const Ring *ring, int64_t first, int64_t last);

/* For a row that is about to become live, and then once it has. */
static inline void queue_mark(Buffer *b, const Ring *ring, Unrolling *own, const Link *link) {
    Unroll *unroll = &b->unrolls[slot_of(ring, link->key)];
    *unroll = (Unroll){0};
    if (link->episode == NO_KEY) {
        unroll->to_first = b->unroll_length == 1;
        return;
    }
    if (!link->prev || own->steps == b->unroll_length) *own = (Unrolling){link->key, 0};
    if (++own->steps < b->unroll_length) return;
    if (own->first < ring->tail) b->queue->dropped++, b->queue->was_overtaken = true;
    else if (!queue_is_unbroken(b, ring, own->first, link->key)) b->queue->dropped++;
    else unroll->to_first = (uint32_t)(link->key - own->first + 1);
}

static inline void queue_insert(Buffer *b, const Ring *ring, int64_t key) {
    uint32_t span = b->unrolls[slot_of(ring, key)].to_first;
    if (!span || key - span + 1 < ring->tail) return;
    b->unrolls[slot_of(ring, key - span + 1)].to_last = span;
    CRASH_POINT("queue:inserted");
    b->queue->waiting++;
}

static inline bool starts_waiting_unroll(const Buffer *b, const Ring *ring, int64_t key) {
    uint32_t span = b->unrolls[slot_of(ring, key)].to_last;
    return span && key + span - 1 >= b->queue->cursor;
}

/* For the row that the tail is about to pass. */
static inline void queue_evict(Buffer *b, const Ring *ring) {
    if (!starts_waiting_unroll(b, ring, ring->tail)) return;
    b->queue->dropped++;
    b->queue->was_overtaken = true;
    b->queue->waiting--;
    atomic_signal_fence(memory_order_seq_cst);
    CRASH_POINT("queue:evicting");
}

/* The first key of the next waiting unroll, or NO_KEY. `at` is moved past its last. */
int64_t queue_next(const Buffer *b, const Ring *ring, int64_t *at);

void queue_drop(Buffer *b, const Ring *ring, int64_t first);
void queue_drop_if_broken(Buffer *b, const Ring *ring, int64_t last); /* of any live row */
void queue_take(Buffer *b, int64_t cursor, int64_t count);

void queue_rebuild(Buffer *b, const Ring *ring);
const char *queue_check(const Buffer *b, const Ring *ring);
