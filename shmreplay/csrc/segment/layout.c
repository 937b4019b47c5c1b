/* Where everything goes: leaves in a record, and arrays in the segment. */
#include "segment/layout.h"

#define MAX_BYTES ((size_t)1 << 46)
#define MAX_PADDING 32 /* what a record may waste in order to end on a cache line */

_Static_assert(offsetof(State, holds) == 4 * CACHE_LINE, "as in layout 2");
_Static_assert(sizeof(QueueState) <= CACHE_LINE, "likewise");

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static void pair_observations(Buffer *b) {
    for (int i = 0; i < b->n_leaves; i++) b->leaves[i].twin = i;
    for (int i = 0; i < b->n_obs; i++) {
        b->leaves[i].twin = b->first_next_obs + i;
        b->leaves[b->first_next_obs + i].twin = i;
    }
}

static void plan_frame(Buffer *b) {
    for (int i = 0; i < b->n_parts; i++) {
        Part *part = &b->parts[i];
        Leaf *obs = &b->leaves[part->leaf];
        obs->in_frames = b->leaves[obs->twin].in_frames = true;
        obs->part = b->leaves[obs->twin].part = i;
        part->offset = b->frame_size;
        b->frame_size += part->size = (obs->has_length ? obs->most : obs->size) / (size_t)b->stack;
        b->has_lengths |= obs->has_length;
        b->is_woven |= part->run < part->size;
    }
}

/* The widest types go first, so that leaves are aligned with no gaps between them. */
static size_t place_leaves(Buffer *b, bool observations, size_t offset) {
    for (size_t alignment = 8; alignment; alignment /= 2)
        for (int i = 0; i < b->n_leaves; i++) {
            Leaf *leaf = &b->leaves[i];
            if (leaf->alignment != alignment || leaf->in_frames ||
                is_observation(b, i) != observations)
                continue;
            leaf->offset = round_up(offset, alignment);
            offset = leaf->offset + leaf->size;
        }
    return offset;
}

static void plan_record(Buffer *b) {
    size_t ids = b->most_pages ? (size_t)b->stack * sizeof(uint32_t) : 0;
    for (int i = 0; i < b->n_leaves; i++)
        if (b->leaves[i].in_frames) b->leaves[i].offset = i < b->n_obs ? 0 : ids;
    b->editable_size = place_leaves(b, false, 2 * ids);
    size_t end = place_leaves(b, true, b->editable_size);
    size_t whole_lines = round_up(end, CACHE_LINE);
    b->record_size = whole_lines - end <= MAX_PADDING ? whole_lines : round_up(end, 8);
}

size_t layout_take(size_t *end, size_t count, size_t size) {
    size_t start = round_up(*end, CACHE_LINE);
    *end = start + count * size;
    return start;
}

bool layout_plan(Buffer *b) {
    pair_observations(b);
    plan_frame(b);
    plan_record(b);
    size_t rows = (size_t)b->capacity, pool = (size_t)b->most_pages;
    if (b->record_size > MAX_BYTES / rows || (pool && b->frame_stride > MAX_BYTES / pool))
        return false;

    Regions *at = &b->regions;
    at->end = sizeof(State);
    at->journal = layout_take(&at->end, 1, b->editable_size);
    at->links = layout_take(&at->end, rows, sizeof(Link));
    at->priorities = layout_take(&at->end, b->index ? rows : 0, sizeof(float));
    at->index = layout_take(&at->end, 1, b->index_size);
    at->queue = layout_take(&at->end, b->unroll_length != 0, sizeof(QueueState));
    at->unrolls = layout_take(&at->end, b->unroll_length ? rows : 0, sizeof(Unroll));
    at->episodes = layout_take(&at->end, rows, sizeof(Episode));
    at->episode_order = layout_take(&at->end, rows, sizeof(uint32_t));
    at->episode_of = layout_take(&at->end, rows, sizeof(uint32_t));
    b->n_hints = b->capacity / 2 + 1;
    at->hints = layout_take(&at->end, (size_t)b->n_hints, sizeof(uint32_t));
    at->frame_refs = layout_take(&at->end, pool, sizeof(uint32_t));
    at->free_list = layout_take(&at->end, pool, sizeof(uint32_t));
    at->records = layout_take(&at->end, rows, b->record_size);
    at->frames = layout_take(&at->end, pool, b->frame_stride);
    return true;
}

void layout_bind(Buffer *b, char *memory, size_t size) {
    const Regions *at = &b->regions;
    b->state = (State *)memory;
    b->journal = memory + at->journal;
    b->links = (Link *)(memory + at->links);
    b->priorities = (float *)(memory + at->priorities);
    b->queue = b->unroll_length ? (QueueState *)(memory + at->queue) : NULL;
    b->unrolls = (Unroll *)(memory + at->unrolls);
    b->episodes = (Episode *)(memory + at->episodes);
    b->episode_order = (uint32_t *)(memory + at->episode_order);
    b->episode_of = (uint32_t *)(memory + at->episode_of);
    b->hints = (uint32_t *)(memory + at->hints);
    b->frame_refs = (uint32_t *)(memory + at->frame_refs);
    b->free_list = (uint32_t *)(memory + at->free_list);
    b->records = memory + at->records;
    b->frames = memory + at->frames;
    b->mapped_pages = b->grows ? (int64_t)((size - at->frames) / b->frame_stride) : b->most_pages;
    b->safe_pages = b->pool_size = b->grows ? 1 : b->most_pages;
}
