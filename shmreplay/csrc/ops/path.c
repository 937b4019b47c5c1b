/* Following links from each item's start. Under the lock. */
#include "ops/read.h"

/* Fill one column of the paths from its neighbour. The items' cache misses overlap this way. */
static int64_t follow_links(const Buffer *b, Read *r, int64_t column, int direction) {
    const Ring ring = r->ring;
    int64_t width = path_width(r->query), found = 0;
    for (int64_t *at = r->paths + column, i = 0; i < r->count; pulse(b, i++), at += width) {
        int64_t key = at[-direction];
        if (key != NO_KEY)
            key = direction > 0 ? key_after(b, &ring, key) : key_before(b, &ring, key);
        *at = key;
        if (key == NO_KEY) continue;
        found++;
        /* With one writer, later steps lie just ahead. The hardware prefetcher cannot follow so
         * many items at once. */
        __builtin_prefetch(
            (void *)((uintptr_t)link_of(b, &ring, key) + (uintptr_t)direction * 4 * CACHE_LINE));
    }
    heartbeat(b);
    return found;
}

int64_t trace_paths(const Buffer *b, Read *r) {
    const Query *q = r->query;
    int64_t width = path_width(q), rows = r->count;
    for (int64_t i = 0; i < r->count; pulse(b, i++)) {
        r->paths[i * width + q->behind] = r->starts[i];
        if (width > 1 && r->starts[i] != NO_KEY)
            __builtin_prefetch(link_of(b, &r->ring, r->starts[i]));
    }
    for (int64_t column = q->behind - 1; column >= 0; column--)
        rows += follow_links(b, r, column, -1);
    for (int64_t column = q->behind + 1; column < width; column++)
        rows += follow_links(b, r, column, 1);

    for (int64_t i = 0; i < r->count; pulse(b, i++)) {
        const int64_t *path = &r->paths[i * width + q->behind];
        int64_t steps = q->span;
        while (steps > 1 && path[steps - 1] == NO_KEY) pulse(b, steps--);
        if (q->measuring && *path != NO_KEY) {
            for (int64_t key = *path; (key = key_after(b, &r->ring, key)) != NO_KEY;)
                pulse(b, steps++);
            rows += steps - 1;
            heartbeat(b);
        }
        r->steps[i] = steps;
    }
    return q->window ? rows : r->count;
}
