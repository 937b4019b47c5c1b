/* Where everything goes: leaves in a record, and arrays in the segment. */
#include "layout.h"

#define MAX_BYTES ((size_t)1 << 46)
#define MAX_PADDING 32 /* what a record may waste in order to end on a cache line */

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static void pair_observations(Buffer *b) {
    for (int i = 0; i < b->n_leaves; i++) b->leaves[i].twin = i;
    b->frame_size = 0;
    for (int i = 0; i < b->n_obs; i++) {
        Leaf *obs = &b->leaves[i], *next_obs = &b->leaves[b->first_next_obs + i];
        obs->twin = b->first_next_obs + i;
        next_obs->twin = i;
        obs->packed = next_obs->packed = b->frame_size;
        b->frame_size += obs->size / (size_t)b->stack;
    }
    b->frame_stride = round_up(b->frame_size, 16);
}

/* The widest types go first, so that leaves are aligned with no gaps between them. */
static size_t place_leaves(Buffer *b, bool observations, size_t offset) {
    for (size_t alignment = 8; alignment; alignment /= 2)
        for (int i = 0; i < b->n_leaves; i++) {
            Leaf *leaf = &b->leaves[i];
            if (leaf->alignment != alignment || is_observation(b, i) != observations) continue;
            leaf->offset = round_up(offset, alignment);
            offset = leaf->offset + leaf->size;
        }
    return offset;
}

static void plan_record(Buffer *b) {
    size_t end;
    if (b->pool_size) {
        size_t ids = (size_t)b->stack * sizeof(uint32_t);
        for (int i = 0; i < b->n_obs; i++) {
            b->leaves[i].offset = 0;
            b->leaves[b->first_next_obs + i].offset = ids;
        }
        end = b->editable_size = place_leaves(b, false, 2 * ids);
    } else {
        b->editable_size = place_leaves(b, false, 0);
        end = place_leaves(b, true, b->editable_size);
    }
    size_t whole_lines = round_up(end, CACHE_LINE);
    b->record_size = whole_lines - end <= MAX_PADDING ? whole_lines : round_up(end, 8);
}

/* Level 0 has a node for each slot, and the last level has the root. Returns the node count. */
static size_t plan_tree(Buffer *b) {
    size_t nodes = (size_t)b->capacity;
    for (b->n_levels = 0;; nodes = round_up(nodes, FANOUT) / FANOUT) {
        b->level_start[b->n_levels + 1] = b->level_start[b->n_levels] + round_up(nodes, FANOUT);
        b->n_levels++;
        if (nodes == 1) return b->level_start[b->n_levels];
    }
}

static size_t take(size_t *end, size_t count, size_t size) {
    size_t start = round_up(*end, CACHE_LINE);
    *end = start + count * size;
    return start;
}

bool layout_plan(Buffer *b) {
    pair_observations(b);
    plan_record(b);
    size_t rows = (size_t)b->capacity, pool = (size_t)b->pool_size;
    if (b->record_size > MAX_BYTES / rows || (pool && b->frame_stride > MAX_BYTES / pool))
        return false;

    size_t ranked = b->priority == RANK ? rows : 0;
    size_t nodes = b->priority == PROPORTIONAL ? plan_tree(b) : 0;
    Regions *at = &b->regions;
    at->end = sizeof(State);
    at->journal = take(&at->end, 1, b->editable_size);
    at->links = take(&at->end, rows, sizeof(Link));
    at->priorities = take(&at->end, ranked + nodes, sizeof(float));
    at->sums = take(&at->end, nodes, sizeof(double));
    at->heap = take(&at->end, ranked, sizeof(HeapEntry));
    at->sort_space = take(&at->end, ranked, sizeof(HeapEntry));
    at->positions = take(&at->end, ranked, sizeof(uint32_t));
    at->frame_refs = take(&at->end, pool, sizeof(uint32_t));
    at->free_list = take(&at->end, pool, sizeof(uint32_t));
    at->records = take(&at->end, rows, b->record_size);
    at->frames = take(&at->end, pool, b->frame_stride);
    return true;
}

void layout_bind(Buffer *b, char *memory) {
    const Regions *at = &b->regions;
    b->state = (State *)memory;
    b->journal = memory + at->journal;
    b->links = (Link *)(memory + at->links);
    b->priorities = (float *)(memory + at->priorities);
    b->sums = (double *)(memory + at->sums);
    b->heap = (HeapEntry *)(memory + at->heap);
    b->sort_space = (HeapEntry *)(memory + at->sort_space);
    b->positions = (uint32_t *)(memory + at->positions);
    b->frame_refs = (uint32_t *)(memory + at->frame_refs);
    b->free_list = (uint32_t *)(memory + at->free_list);
    b->records = memory + at->records;
    b->frames = memory + at->frames;
}
