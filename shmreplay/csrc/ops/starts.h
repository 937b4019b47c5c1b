/* Which rows may start an item, and the random stream that chooses among them. Under the lock. */
#pragma once

#include "index/episodes.h"
#include "ops/read.h"

/* A forked child must not repeat its parent's draws. */
static inline uint64_t *own_random(Buffer *b) {
    if (b->random_forks != os_forks) {
        b->random_forks = os_forks;
        b->random = os_entropy();
    }
    return &b->random;
}

/* For one draw. */
static inline uint64_t next_seed(Buffer *b) { return random_bits(own_random(b)); }

static inline const Episode *episode_with(const Buffer *b, const Read *r, int64_t key) {
    return episode_at(b, slot_of(&r->ring, key));
}

/* An episode's first step whose history is all stored. */
static inline int64_t first_readable_step(const Buffer *b, const Read *r, const Episode *episode) {
    int64_t oldest = oldest_step(b, episode);
    return oldest ? oldest + r->query->reach : 0;
}

/* Whether a row is stored, with the history that it needs. */
static inline bool is_readable(const Buffer *b, const Read *r, int64_t key) {
    if (!is_stored(b, &r->ring, key)) return false;
    if (!r->query->reach) return true;
    const Link *link = link_of(b, &r->ring, key);
    return link->episode >= r->ring.tail ||
           link->step >= first_readable_step(b, r, episode_with(b, r, key));
}

/* The stored steps of its episode from a live row on, itself included. */
static inline int64_t steps_from(const Buffer *b, const Read *r, int64_t key) {
    return newest_step(b, episode_with(b, r, key)) - link_of(b, &r->ring, key)->step + 1;
}

/* Whether the step after a span is stored, or is one that no target looks at. */
static inline bool has_next_or_terminates(const Buffer *b, const Read *r, int64_t key) {
    if (r->query->span == 1 && link_of(b, &r->ring, key)->next > 0) return true;
    return steps_from(b, r, key) > r->query->span ||
           is_terminated(b, record_at(b, episode_with(b, r, key)->newest));
}

/* Adds the episodes that it had to visit to `hops`. */
static inline bool span_fits(const Buffer *b, const Read *r, int64_t key, int64_t *hops) {
    const Query *q = r->query;
    if (q->pad != PAD_NEVER) return true;
    for (int64_t steps = 0; key != NO_KEY; pulse(b, ++*hops)) {
        if ((steps += steps_from(b, r, key)) >= q->span) return true;
        if (!q->across) return false;
        key = key_after(b, &r->ring, newest_key(b, episode_with(b, r, key)), true);
    }
    return false;
}
