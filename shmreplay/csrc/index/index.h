/* The index of priorities, which finds a row by its share of the total mass. All under the lock.
 *
 * It is derived from Buffer.priorities, so a death anywhere in it loses nothing. A row's mass is
 * its probability times the total mass. */
#pragma once

#include "segment/ring.h"

typedef struct {
    double alpha, epsilon;
    int64_t rebalance_every; /* 0 for a tenth of the size */
} IndexOptions;

/* Each kind's own struct starts with one of these. */
typedef struct Index {
    void (*bind)(Buffer *b, char *memory);

    void (*insert)(Buffer *b, int64_t slot, float priority);
    void (*remove)(Buffer *b, int64_t slot);
    /* This one also stores them, in order, with `store_priority`. */
    void (*change)(Buffer *b, const int64_t *slots, const float *priorities, int count);
    void (*clear)(Buffer *b, const Ring *gone); /* in a time that follows those rows */
    void (*rebuild)(Buffer *b);
    const char *(*check)(const Buffer *b);

    /* A kind whose masses drift has these two, and the others NULL. `rebalance` is slow. */
    bool (*rebalance_is_due)(const Buffer *b);
    void (*rebalance)(Buffer *b);

    float (*largest)(const Buffer *b);
    double (*total_mass)(const Buffer *b);
    double (*least_mass)(const Buffer *b); /* above 0, as the total must be */
    double (*mass)(const Buffer *b, int64_t slot);
    /* Find the slot at each point of [0, total mass), and replace the point by its mass. */
    void (*locate)(const Buffer *b, double *points, int64_t *slots, int count);

    /* A kind whose masses drift also lists its slots in their order, which returns the changes
     * since it was sorted, and can be put back in that order. */
    int64_t (*list)(const Buffer *b, uint32_t *slots);
    void (*arrange)(Buffer *b, const uint32_t *slots, int64_t changes);
} Index;

/* Whether a slot belongs in the index. */
static inline bool is_prioritized(const Buffer *b, int64_t slot) {
    return b->links[slot].key != NO_KEY && has_priority(b, &b->links[slot]);
}

static inline void store_priority(Buffer *b, int64_t slot, float priority) {
    b->priorities[slot] = priority;
    CRASH_POINT("priorities:stored");
}

#define MAX_AT_ONCE 256 /* rows in one call to `change` or `locate` */

/* Each gives an index for `free`, or NULL, and the `size` of the shared memory that it needs. */
typedef Index *NewIndex(int64_t capacity, IndexOptions options, size_t *size);
NewIndex new_heap, new_ranks, new_sum_tree;
