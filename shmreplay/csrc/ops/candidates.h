/* The rows, episodes or groups that a draw chooses among, and which of them suit its query. It is
 * for draw.c alone, whose loops need all of this inlined. */
#pragma once

#include <stdlib.h>

#include "index/index.h"
#include "ops/bootstrap.h"
#include "ops/starts.h"

#define QUEUE 64 /* proposals that are made together, so that their cache misses overlap */

typedef struct {
    const Buffer *b;
    Read *r;
    const Index *index; /* NULL if every row is as likely as any other */
    bool by_priority;
    Among among;
    int64_t floor;      /* the least key that may be a start */
    int64_t candidates; /* rows, episodes or groups */
    uint64_t random;
    uint64_t member_salt;
    int64_t tries_left;
    int64_t hops;   /* between episodes, to see whether windows fit */
    bool *too_late; /* for each key from the floor, once those hops have cost as much as a scan */

    int queued;
    int64_t queue[QUEUE];
    double queued_masses[QUEUE];
} Draw;

static int64_t nth_row(const Draw *d, int64_t number) {
    return d->among.keys ? d->among.keys[number] : d->floor + number;
}

/* Of keys in one episode and in order, the first whose step is at least this. */
static const int64_t *first_from_step(const Draw *d, const int64_t *keys, const int64_t *end,
                                      int64_t step) {
    if (keys == end || link_of(d->b, &d->r->ring, *keys)->step >= step) return keys;
    while (keys < end) {
        const int64_t *middle = keys + (end - keys) / 2;
        if (link_of(d->b, &d->r->ring, *middle)->step < step) keys = middle + 1;
        else end = middle;
    }
    return keys;
}

/* Any of a group's keys that suits, or one that does not if there is none. */
static int64_t start_in_group(Draw *d, int64_t group) {
    const Query *q = d->r->query;
    const int64_t *keys = d->among.keys + d->among.edges[group];
    const int64_t *end = d->among.keys + d->among.edges[group + 1], *first = keys;
    const Episode *episode = episode_with(d->b, d->r, *keys);
    if (q->reach) first = first_from_step(d, keys, end, first_readable_step(d->b, d->r, episode));
    if (q->pad == PAD_NEVER)
        end = first_from_step(d, first, end, newest_step(d->b, episode) + 2 - q->span);
    return first < end ? first[random_below(&d->random, end - first)] : *keys;
}

/* An episode is proposed as its newest row, and only at the end moved to a start within it. */
static inline int64_t candidate(Draw *d, int64_t number) {
    if (d->among.groups) return start_in_group(d, number);
    if (d->r->query->by == BY_STEP) return nth_row(d, number);
    return newest_key(d->b, nth_episode(d->b, number));
}

static inline int64_t any_candidate(Draw *d) {
    return candidate(d, random_below(&d->random, d->candidates));
}

/* The steps that may start a window in the episode ending at `key` are stride * (first + i). */
static int64_t count_episode_starts(const Draw *d, int64_t key, int64_t *first) {
    const Query *q = d->r->query;
    const Episode *episode = episode_with(d->b, d->r, key);
    int64_t earliest = episodes_first_step_from(d->b, &d->r->ring, episode, d->floor);
    int64_t readable = first_readable_step(d->b, d->r, episode);
    int64_t latest = newest_step(d->b, episode) - (q->pad == PAD_NEVER ? q->span - 1 : 0);
    if (earliest < readable) earliest = readable;
    *first = (earliest + q->stride - 1) / q->stride;
    return latest < earliest ? 0 : latest / q->stride + 1 - *first;
}

static bool every_stored_row_suits(const Draw *d) {
    const Query *q = d->r->query;
    bool may_lack_priority = d->by_priority && !d->index && d->b->priority_stride > 1;
    return q->by == BY_STEP && q->stride == 1 && !q->reach && q->pad != PAD_NEVER &&
           !q->needs_next && !may_lack_priority;
}

static bool every_candidate_suits(const Draw *d) {
    return every_stored_row_suits(d) && (d->index || !d->b->state->discarded);
}

/* Mark the last steps of each stream, after which there are too few for a window. */
static void find_late_starts(Draw *d) {
    const Ring *ring = &d->r->ring;
    d->hops = 0;
    d->too_late = calloc((size_t)(ring->head - d->floor), sizeof(bool));
    for (int64_t i = 0; d->too_late && i < d->b->state->live_episodes; pulse(d->b, i++)) {
        int64_t key = newest_key(d->b, nth_episode(d->b, i));
        if (link_of(d->b, ring, key)->next) continue;
        for (int64_t steps = 1; key >= d->floor && steps < d->r->query->span; steps++) {
            d->too_late[key - d->floor] = true;
            key = key_before(d->b, ring, key, true);
            pulse(d->b, d->hops++);
        }
    }
}

static bool has_room_after(Draw *d, int64_t key) {
    if (!d->too_late && d->hops > d->r->ring.head - d->floor) find_late_starts(d);
    return d->too_late ? !d->too_late[key - d->floor] : span_fits(d->b, d->r, key, &d->hops);
}

static bool suits(Draw *d, int64_t key) {
    const Read *r = d->r;
    int64_t first;
    if (every_candidate_suits(d)) return true;
    if (r->query->by == BY_EPISODE)
        return key >= d->floor && count_episode_starts(d, key, &first) > 0;
    const Link *link = link_of(d->b, &r->ring, key);
    if (r->query->by == BY_COMPLETE_EPISODE)
        return link->episode >= d->floor && completes_episode(d->b, &r->ring, key);
    return link->step % (uint32_t)r->query->stride == 0 &&
           (!d->by_priority || has_priority(d->b, link)) && is_readable(d->b, r, key) &&
           has_room_after(d, key) &&
           (!r->query->needs_next || has_next_or_terminates(d->b, r, key));
}

/* A walk over the candidates that suit. */
typedef struct {
    int64_t seen, key;
    double chance; /* the key's probability, up to a constant */
} Scan;

static bool scan_next(Draw *d, Scan *scan) {
    for (scan->chance = 0; scan->chance == 0; heartbeat(d->b)) {
        if (scan->seen == d->candidates) return false;
        int64_t key = scan->key = candidate(d, scan->seen++);
        if (!suits(d, key)) continue;
        if (d->r->query->method == BOOTSTRAP) scan->chance = copies_of(d->member_salt, key);
        else if (!d->index) scan->chance = 1;
        else if (has_priority(d->b, link_of(d->b, &d->r->ring, key)))
            scan->chance = d->index->mass(d->b, slot_of(&d->r->ring, key));
    }
    return true;
}
