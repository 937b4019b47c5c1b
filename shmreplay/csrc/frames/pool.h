/* The pool of shared frames. A record starts with 2 * stack frame ids: obs, then next_obs.
 *
 * The pool counts *pages*. A page is one frame or, with compression or lengths, a run of them that
 * only grows. It is free once no live row names it, so a reader whose row is still live read good
 * frames. The counts and the free list are derived, so a death anywhere in here loses nothing.
 *
 * A pool that grows is laid out for the worst case. Only its first State.pages are reserved, with
 * their counts and their part of the free list, and nothing else of it may be touched. */
#pragma once

#include "segment/copy.h"
#include "segment/ring.h"

static inline uint32_t page_of(const Buffer *b, uint32_t id) { return id >> b->entry_bits; }

/* The frame's page. An unlocked reader may see a torn id, and will discard what it copies. */
static inline char *frame_at(const Buffer *b, uint32_t id) {
    int64_t safe = atomic_load_explicit(&b->safe_pages, memory_order_relaxed);
    return b->frames + (page_of(b, id) < safe ? page_of(b, id) : 0) * b->frame_stride;
}

/* Catch up with other processes' growth. False if the count of pages is damaged. */
static inline bool frames_follow(Buffer *b) {
    int64_t pages = b->state->pages;
    if (pages < 1 || pages > b->most_pages) return false;
    if (pages == b->pool_size) return true;
    b->pool_size = pages;
    b->safe_pages = pages < b->mapped_pages ? pages : b->mapped_pages;
    return true;
}

void frames_grow(Buffer *b, int64_t pages); /* which the caller has reserved */

uint32_t frames_take(Buffer *b); /* a free page */
void frames_release(Buffer *b, const char *record);

/* Rehearsing evictions: discount the oldest rows in turn, each of which gives the pages that it
 * would free, and then recount all those before `end`. */
int frames_discount(Buffer *b, const Ring *ring, int64_t key);
void frames_recount(Buffer *b, const Ring *ring, int64_t end);

/* Whether evicting only rows before `key` can leave this many pages free. */
bool frames_can_free(Buffer *b, const Ring *ring, int64_t wanted, int64_t key);

void frames_clear(Buffer *b); /* once no row is live */
void frames_rebuild(Buffer *b, const Ring *ring);
const char *frames_check(Buffer *b, const Ring *ring, bool reads_pages);
