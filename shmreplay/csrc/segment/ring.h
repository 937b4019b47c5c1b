/* Finding a key's slot, link and record. */
#pragma once

#include "segment/layout.h"

/* The cursors at one moment, arranged so that finding a slot needs no division. */
typedef struct {
    int64_t tail, head, capacity;
    int64_t base; /* the key of slot 0 in the tail's lap */
} Ring;

static inline Ring ring_now(const Buffer *b) {
    int64_t tail = b->state->tail;
    return (Ring){tail, b->state->head, b->capacity,
                  tail - (tail - b->state->origin) % b->capacity};
}

static inline int64_t ring_size(const Ring *ring) { return ring->head - ring->tail; }

static inline bool is_live(const Ring *ring, int64_t key) {
    return key >= ring->tail && key < ring->head;
}

/* For keys from the tail to one lap past it. */
static inline int64_t slot_of(const Ring *ring, int64_t key) {
    int64_t slot = key - ring->base;
    return slot < ring->capacity ? slot : slot - ring->capacity;
}

static inline int64_t key_at(const Ring *ring, int64_t slot) {
    int64_t key = ring->base + slot;
    return key >= ring->tail ? key : key + ring->capacity;
}

static inline Link *link_of(const Buffer *b, const Ring *ring, int64_t key) {
    return &b->links[slot_of(ring, key)];
}

/* Most buffers have no such row, and then this loads no link. */
static inline bool is_discarded(const Buffer *b, const Link *link) {
    return b->state->discarded && link->episode == DISCARDED;
}

/* Whether callers can see a row. */
static inline bool is_stored(const Buffer *b, const Ring *ring, int64_t key) {
    return is_live(ring, key) && !is_discarded(b, link_of(b, ring, key));
}

static inline char *record_at(const Buffer *b, int64_t slot) {
    return b->records + (size_t)slot * b->record_size;
}

/* The step before or after a live key, or NO_KEY if there is none or it is gone. It is in the same
 * episode, unless the walk may go `across` to others of the stream. */
static inline int64_t key_before(const Buffer *b, const Ring *ring, int64_t key, bool across) {
    const Link *link = link_of(b, ring, key);
    int64_t distance = link->step || across ? link->prev : 0;
    return distance && key - distance >= ring->tail ? key - distance : NO_KEY;
}

static inline int64_t key_after(const Buffer *b, const Ring *ring, int64_t key, bool across) {
    int64_t distance = link_of(b, ring, key)->next;
    if (across && distance < 0) distance = -distance;
    return distance > 0 && key + distance < ring->head ? key + distance : NO_KEY;
}

/* What a live row's `next` is, given the link that follows it. */
static inline int32_t next_towards(const Link *link) {
    return link->step ? (int32_t)link->prev : -(int32_t)link->prev;
}

static inline bool has_priority(const Buffer *b, const Link *link) {
    return b->index && (b->priority_stride == 1 || link->step % b->priority_stride == 0) &&
           !is_discarded(b, link);
}

/* The row is discarded by the first store. Recovery would do the rest. */
static inline void hide_row(Buffer *b, int64_t slot) {
    Link *link = &b->links[slot];
    b->state->discarded++;
    link->episode = DISCARDED;
    atomic_signal_fence(memory_order_seq_cst);
    CRASH_POINT("discard:marked");
    link->key = NO_KEY;
    link->step = link->prev = 0;
    link->next = 0;
}

static inline bool is_terminated(const Buffer *b, const char *record) {
    return record[b->leaves[b->terminated].offset];
}

static inline bool has_ended(const Buffer *b, const char *record) {
    return is_terminated(b, record) || record[b->leaves[b->truncated].offset];
}

/* Whether a row ends a *complete* episode: it has a flag, and the first step is still stored. */
static inline bool completes_episode(const Buffer *b, const Ring *ring, int64_t key) {
    return link_of(b, ring, key)->episode >= ring->tail &&
           has_ended(b, record_at(b, slot_of(ring, key)));
}

static inline bool cursors_are_sound(const Buffer *b) {
    int64_t origin = b->state->origin, tail = b->state->tail, head = b->state->head;
    return 0 <= origin && origin <= tail && tail <= head && head - tail <= b->capacity &&
           head < MAX_KEY;
}
