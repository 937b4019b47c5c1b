/* The index of episodes, which finds any step of one without walking it. All under the lock.
 *
 * Each live episode has an entry, which `episode_of` gives for each of its slots. `episode_order`
 * lists the entries in use and then the free ones, so a uniform draw is one random integer.
 *
 * `hints` is a hash table of the slots of every eighth step. It is only a cache: a hint is checked
 * against its link, and one that has been overwritten costs a seek eight more hops.
 *
 * All of it is derived, so a death anywhere in here loses nothing. */
#pragma once

#include "random.h"
#include "segment/ring.h"

#define HINT_SPACING 8

static inline Episode *episode_at(const Buffer *b, int64_t slot) {
    return &b->episodes[b->episode_of[slot]];
}

static inline const Episode *nth_episode(const Buffer *b, int64_t position) {
    return &b->episodes[b->episode_order[position]];
}

static inline int64_t oldest_step(const Buffer *b, const Episode *e) {
    return b->links[e->oldest].step;
}
static inline int64_t newest_step(const Buffer *b, const Episode *e) {
    return b->links[e->newest].step;
}
static inline int64_t newest_key(const Buffer *b, const Episode *e) {
    return b->links[e->newest].key;
}

static inline uint32_t *hint_for(const Buffer *b, int64_t episode, int64_t step) {
    uint64_t hash = (uint64_t)episode * GOLDEN_GAMMA + (uint64_t)step;
    return &b->hints[random_below(&hash, b->n_hints)];
}

/* For a row that has just become live. */
static inline void episodes_insert(Buffer *b, const Ring *ring, int64_t key) {
    uint32_t slot = (uint32_t)slot_of(ring, key), entry;
    const Link *link = &b->links[slot];
    int64_t prev = key_before(b, ring, key, false);
    if (prev == NO_KEY) {
        entry = b->episode_order[b->state->live_episodes++];
        b->episodes[entry].oldest = slot;
    } else {
        entry = b->episode_of[slot_of(ring, prev)];
    }
    CRASH_POINT("episodes:entered");
    b->episodes[entry].newest = slot;
    b->episode_of[slot] = entry;
    if (link->step && link->step % HINT_SPACING == 0) {
        *hint_for(b, link->episode, link->step) = slot;
        /* A store that misses the cache holds up those of the next rows. */
        __builtin_prefetch(hint_for(b, link->episode, link->step + 2 * HINT_SPACING));
    }
}

/* It trades places with the entry that is there. */
static inline void episodes_move(Buffer *b, uint32_t entry, uint32_t position) {
    uint32_t other = b->episode_order[position];
    b->episode_order[b->episodes[other].position = b->episodes[entry].position] = other;
    b->episode_order[b->episodes[entry].position = position] = entry;
}

static inline void episodes_remove(Buffer *b, uint32_t entry) {
    uint32_t last = (uint32_t)--b->state->live_episodes;
    CRASH_POINT("episodes:leaving");
    episodes_move(b, entry, last);
}

/* For the row that the tail has just passed. */
static inline void episodes_evict(Buffer *b, const Ring *ring, int64_t slot) {
    uint32_t entry = b->episode_of[slot];
    int32_t next = b->links[slot].next;
    if (next > 0) b->episodes[entry].oldest = (uint32_t)slot_of(ring, ring->tail - 1 + next);
    else episodes_remove(b, entry);
}

/* Each of `keys` is the newest of its episode. Replace it by the key of a step that is stored. */
void episodes_seek(const Buffer *b, const Ring *ring, int64_t *keys, const int64_t *steps,
                   int64_t count);

/* The first stored step whose key is at least `floor`, which the newest step's must be. */
int64_t episodes_first_step_from(const Buffer *b, const Ring *ring, const Episode *episode,
                                 int64_t floor);

void episodes_rebuild(Buffer *b, const Ring *ring);
const char *episodes_check(const Buffer *b, const Ring *ring);
