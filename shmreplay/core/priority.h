/* The index of priorities: a heap for RANK, a sum tree for PROPORTIONAL. All under the lock.
 *
 * The index is derived from Buffer.priorities, so a death anywhere in it loses nothing. A row's
 * mass is its probability times the total mass. */
#pragma once

#include "lock.h"

typedef struct {
    void (*insert)(Buffer *b, int64_t slot, float priority);
    void (*remove)(Buffer *b, int64_t slot);
    void (*change)(Buffer *b, const int64_t *slots, const float *priorities, int count);
    void (*rebuild)(Buffer *b, const Ring *ring);
    const char *(*check)(const Buffer *b, const Ring *ring);

    float (*largest)(const Buffer *b);
    double (*total_mass)(const Buffer *b);
    double (*mass)(const Buffer *b, int64_t slot);
    /* Find the slot at each point of [0, total mass), and replace the point by its mass. */
    void (*locate)(const Buffer *b, double *points, int64_t *slots, int64_t count);
} Index;

#define MAX_CHANGES 256 /* in one call to `change` */

extern const Index heap_index, tree_index;

static inline const Index *index_of(const Buffer *b) {
    return b->priority == RANK ? &heap_index : b->priority == PROPORTIONAL ? &tree_index : NULL;
}

void heap_tabulate_ranks(Buffer *b);
void heap_sort(Buffer *b);
bool heap_sort_is_due(const Buffer *b);
