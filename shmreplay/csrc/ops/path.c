/* Following links from each item's start. Under the lock. */
#include "ops/starts.h"

#define BLOCK 512 /* items whose links stay in the cache from one column to the next */
#define LONG_PATH 8

/* The paths whose links must be followed. */
typedef struct {
    int64_t *paths[BLOCK];
    int count;
} Walks;

/* With one writer, most paths are a run of keys, which the links at their two ends prove. */
static void fill_runs(const Buffer *b, Read *r, Walks *walks) {
    const Ring ring = r->ring;
    const int64_t width = run_width(r->query), start = start_column(r->query),
                  stride = path_width(r->query);
    for (int64_t i = 0; width > 1 && i < r->count; i++) {
        int64_t first = r->starts[i] - start, last = first + width - 1;
        if (first >= ring.tail) __builtin_prefetch(link_of(b, &ring, first));
        if (last < ring.head) __builtin_prefetch(link_of(b, &ring, last));
    }
    walks->count = 0;
    for (int64_t i = 0, *path = r->paths; i < r->count; i++, path += stride) {
        int64_t first = r->starts[i] - start, last = first + width - 1;
        bool is_run = first >= ring.tail && last < ring.head;
        if (is_run && width > 1) {
            const Link *from = link_of(b, &ring, first), *to = link_of(b, &ring, last);
            is_run = from->episode == to->episode && from->step + width - 1 == to->step;
        }
        if (is_run) {
            for (int64_t column = 0; column < width; column++) path[column] = first + column;
        } else {
            path[start] = r->starts[i];
            __builtin_prefetch(link_of(b, &ring, path[start]));
            walks->paths[walks->count++] = path;
        }
        if (width > TURNS_A_PULSE) heartbeat(b);
    }
}

/* Fill one column of the paths from its neighbour. The items' cache misses overlap this way. */
static inline void follow_links(const Buffer *b, const Read *r, const Walks *walks, int64_t column,
                                int direction) {
    const Ring ring = r->ring;
    int64_t width = run_width(r->query);
    bool across = r->query->across;
    for (int i = 0; i < walks->count; i++) {
        int64_t *at = walks->paths[i] + column, key = at[-direction];
        if (key != NO_KEY)
            key = direction > 0 ? key_after(b, &ring, key, across)
                                : key_before(b, &ring, key, across);
        *at = key;
        if (key == NO_KEY || column == 0 || column == width - 1) continue;
        __builtin_prefetch(link_of(b, &ring, key));
        if (width < LONG_PATH) continue;
        /* With few writers, later steps lie just ahead. The hardware prefetcher cannot follow so
         * many items at once. */
        __builtin_prefetch(
            (void *)((uintptr_t)link_of(b, &ring, key) + (uintptr_t)direction * 4 * CACHE_LINE));
    }
    heartbeat(b);
}

/* Burn-in is shown from the first step that is stored together with its earlier frames. */
static int64_t first_column(const Buffer *b, const Read *r, const int64_t *path) {
    const Query *q = r->query;
    if (!q->burn_in) return q->history;
    int64_t oldest = 0;
    while (path[oldest] == NO_KEY) pulse(b, oldest++);
    int64_t first = oldest;
    while (first < oldest + q->history && link_of(b, &r->ring, path[first])->step)
        pulse(b, first++);
    return first > q->history ? first : q->history;
}

static void show_windows(const Buffer *b, Read *r) {
    const Query *q = r->query;
    int64_t *shown = r->shown, width = path_width(q);
    for (int64_t i = 0; i < r->count; i++, heartbeat(b))
        for (int64_t column = q->history; column < width; column++)
            *shown++ = column < r->firsts[i] ? NO_KEY : r->paths[i * width + column];
}

/* Fill the cells of one output whose offsets are sought, for every item. */
static void seek_offsets(const Buffer *b, Read *r, const Output *output) {
    int64_t keys[BLOCK], steps[BLOCK], width = path_width(r->query);
    for (int64_t k = 0; k < output->spread; k++) {
        for (int64_t i = 0; i < r->count; i++) {
            int64_t past_start = output->source->extent == EACH_ITEM ? r->steps[i] - 1 : 0;
            const Episode *episode = episode_with(b, r, r->starts[i]);
            int64_t step =
                link_of(b, &r->ring, r->starts[i])->step + past_start + output->offsets[k];
            int64_t oldest = oldest_step(b, episode), newest = newest_step(b, episode);
            keys[i] = newest_key(b, episode);
            steps[i] = step < oldest ? oldest : step > newest ? newest : step;
        }
        episodes_seek(b, &r->ring, keys, steps, r->count);
        for (int64_t i = 0; i < r->count; i++) r->paths[i * width + output->column + k] = keys[i];
    }
}

static int64_t trace_block(const Buffer *b, Read *r) {
    const Query *q = r->query;
    int64_t width = path_width(q), start = start_column(q), rows = 0;
    if (width == 1 && !q->window) { /* plain rows, the commonest read, follow no link */
        for (int64_t i = 0, count = r->count; i < count; i++)
            r->paths[i] = r->starts[i], r->steps[i] = 1;
        return r->count;
    }
    Walks walks;
    fill_runs(b, r, &walks);
    for (int64_t column = start - 1; column >= 0; column--) follow_links(b, r, &walks, column, -1);
    for (int64_t column = start + 1; column < run_width(q); column++)
        follow_links(b, r, &walks, column, 1);

    for (int64_t i = 0; i < r->count; i++) {
        const int64_t *path = &r->paths[i * width];
        int64_t steps = q->span;
        while (steps > 1 && path[start + steps - 1] == NO_KEY) pulse(b, steps--);
        r->steps[i] = q->measuring ? steps_from(b, r, r->starts[i]) : steps;
        if (!q->window) continue;
        r->firsts[i] = first_column(b, r, path);
        rows += start - r->firsts[i] + r->steps[i];
    }
    if (q->window && q->history) show_windows(b, r);
    /* Leaves share the cells of the output that marks their padding, which has a dtype. */
    for (int i = 0; q->sought && i < r->n_outputs; i++)
        if (r->outputs[i].column && r->outputs[i].source->dtype) seek_offsets(b, r, &r->outputs[i]);
    return q->window ? rows : r->count;
}

int64_t trace_paths(const Buffer *b, Read *r) {
    int64_t rows = 0;
    for (int64_t item = 0; item < r->count; item += BLOCK, heartbeat(b)) {
        Read block = block_of(r, item, BLOCK);
        rows += trace_block(b, &block);
    }
    return rows;
}
