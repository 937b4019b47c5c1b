/* Choosing where a sample's items start. All under the lock, and nothing shared is changed
 * except by rebalancing the index.
 *
 * Every method proposes candidates from a simple distribution and rejects those that do not suit.
 * When rejection has cost as much as a scan would, the rest are drawn exactly from one scan. */
#include <math.h>

#include "ops/candidates.h"

static void move_into_episodes(Draw *d) {
    Read *r = d->r;
    int64_t *steps = r->scratch, first;
    for (int64_t i = 0; i < r->count; pulse(d->b, i++)) {
        steps[i] = 0;
        if (r->query->by == BY_COMPLETE_EPISODE) continue;
        int64_t starts = count_episode_starts(d, r->starts[i], &first);
        steps[i] = (first + random_below(&d->random, starts)) * r->query->stride;
    }
    episodes_seek(d->b, &r->ring, r->starts, steps, r->count);
}

/* Keep each proposal in proportion to its copies. Most are dropped, so this loop has no branches.
 */
static void propose_from_resample(Draw *d) {
    uint64_t random = d->random;
    int queued = 0;
    for (int i = 0; i < QUEUE; i++) {
        uint64_t bits = random_bits(&random);
        int64_t key = d->queue[queued] = nth_row(d, scale_below(bits, d->candidates));
        queued += holds_more_than(d->member_salt, key, bits % MAX_COPIES);
    }
    d->random = random;
    d->queued = queued;
}

static void propose_by_mass(Draw *d) {
    for (int i = 0; i < QUEUE; i++)
        d->queued_masses[i] = random_fraction(&d->random) * d->r->total_mass;
    d->index->locate(d->b, d->queued_masses, d->queue, QUEUE);
    for (int i = 0; i < QUEUE; i++) d->queue[i] = key_at(&d->r->ring, d->queue[i]);
}

/* Always from the whole distribution: a redraw within a stratum would falsify the weights. */
static void refill_queue(Draw *d) {
    const Read *r = d->r;
    d->queued = QUEUE;
    if (r->query->method == BOOTSTRAP) propose_from_resample(d);
    else if (d->index) propose_by_mass(d);
    else
        for (int i = 0; i < QUEUE; i++) d->queue[i] = any_candidate(d);
    for (int i = 0; i < d->queued && !every_candidate_suits(d); i++)
        __builtin_prefetch(link_of(d->b, &r->ring, d->queue[i]));
    d->tries_left -= QUEUE;
    heartbeat(d->b);
}

static bool draw_by_rejection(Draw *d, int64_t item) {
    for (;;) {
        while (d->queued) {
            if (!suits(d, d->queue[--d->queued])) continue;
            d->r->starts[item] = d->queue[d->queued];
            if (d->index) d->r->masses[item] = d->queued_masses[d->queued];
            return true;
        }
        if (d->tries_left <= 0) return false;
        refill_queue(d);
    }
}

/* Give a start to each item of [first, end) that has none. */
static bool draw_by_scan(Draw *d, int64_t first, int64_t end) {
    Read *r = d->r;
    double total = 0;
    for (Scan scan = {0}; scan_next(d, &scan);) total += scan.chance;
    if (total == 0) return false;
    int64_t count = 0;
    for (int64_t item = first; item < end; pulse(d->b, item++)) count += r->starts[item] == NO_KEY;

    Scan scan = {0};
    double reached = 0, above = 1;
    for (int64_t item = first; item < end; pulse(d->b, item++)) {
        if (r->starts[item] != NO_KEY) continue;
        /* Uniform points in order, with no sort: the least of the `count` that are left. */
        above *= pow(1 - random_fraction(&d->random), 1 / (double)count--);
        double point = (1 - above) * total;
        while (reached <= point && reached < total && scan_next(d, &scan)) reached += scan.chance;
        r->starts[item] = d->among.groups ? start_in_group(d, scan.seen - 1) : scan.key;
        r->masses[item] = scan.chance;
    }
    return true;
}

static void shuffle(Draw *d, int64_t first, int64_t end) {
    Read *r = d->r;
    for (int64_t i = end - 1; i > first; pulse(d->b, i--)) {
        int64_t j = first + random_below(&d->random, i - first + 1), start = r->starts[i];
        r->starts[i] = r->starts[j];
        r->starts[j] = start;
        if (!d->index) continue;
        double mass = r->masses[i];
        r->masses[i] = r->masses[j];
        r->masses[j] = mass;
    }
}

/* Keep the proposed starts of [first, end) that suit, and draw the others anew. */
static bool complete(Call *call, Draw *d, int64_t first, int64_t end) {
    Read *r = d->r;
    bool scan = false;
    d->tries_left = 16 * (end - first) + d->candidates / 2;
    for (int64_t item = first; item < end; pulse(d->b, item++)) {
        if (r->starts[item] != NO_KEY && suits(d, r->starts[item])) continue;
        r->starts[item] = NO_KEY;
        scan |= !draw_by_rejection(d, item);
    }
    if (!scan) return true;
    host_release(call);
    if (!draw_by_scan(d, first, end)) return false;
    shuffle(d, first, end);
    return true;
}

static void propose_stratified(Draw *d) {
    Read *r = d->r;
    int64_t size = d->candidates;
    double stratum = (d->index ? r->total_mass : (double)size) / (double)r->count;
    for (int64_t i = 0; i < r->count; pulse(d->b, i++))
        r->masses[i] = ((double)i + random_fraction(&d->random)) * stratum;
    for (int64_t i = 0; d->index && i < r->count; i += MAX_AT_ONCE, heartbeat(d->b)) {
        int count = r->count - i < MAX_AT_ONCE ? (int)(r->count - i) : MAX_AT_ONCE;
        d->index->locate(d->b, r->masses + i, r->starts + i, count);
    }
    for (int64_t i = 0; i < r->count; pulse(d->b, i++)) {
        if (d->index) r->starts[i] = key_at(&r->ring, r->starts[i]);
        else
            r->starts[i] =
                nth_row(d, r->masses[i] < (double)size ? (int64_t)r->masses[i] : size - 1);
    }
    shuffle(d, 0, r->count);
}

/* Uniformly, among the rows that are not discarded. False if it left some items with none.
 * Whether a proposal is kept cannot be foreseen, so nothing branches on it. */
static bool propose_stored(Draw *d) {
    const Ring ring = d->r->ring;
    const int64_t count = d->r->count;
    int64_t *starts = d->r->starts, found = 0;
    uint64_t random = d->random;
    for (int64_t tries = 0; found < count && tries < 16 * count + QUEUE; heartbeat(d->b)) {
        int64_t end = count - found < MAX_AT_ONCE ? count : found + MAX_AT_ONCE;
        tries += end - found;
        for (int64_t i = found; i < end; i++) {
            starts[i] = nth_row(d, random_below(&random, d->candidates));
            __builtin_prefetch(link_of(d->b, &ring, starts[i]));
        }
        for (int64_t i = found; i < end; i++) {
            int64_t key = starts[found] = starts[i];
            found += link_of(d->b, &ring, key)->episode != DISCARDED;
        }
    }
    d->random = random;
    for (int64_t i = found; i < count; pulse(d->b, i++)) starts[i] = NO_KEY;
    return found == count;
}

size_t distinct_set_size(int64_t count) { return 2 * (size_t)count + 1; }

/* Where a key is, or would go, in an open-addressed set. */
static int64_t *place_in_set(int64_t *set, size_t size, int64_t key) {
    size_t at = mix_bits((uint64_t)key) % size;
    while (set[at] != NO_KEY && set[at] != key) at = at + 1 < size ? at + 1 : 0;
    return &set[at];
}

/* Add a key to a set. False if it was there. */
static bool remember(int64_t *set, size_t size, int64_t key) {
    int64_t *place = place_in_set(set, size, key);
    bool is_new = *place == NO_KEY;
    *place = key;
    return is_new;
}

static size_t new_set(const Buffer *b, Read *r) {
    size_t size = distinct_set_size(r->count);
    for (int64_t i = 0; i < (int64_t)size; pulse(b, i++)) r->scratch[i] = NO_KEY;
    return size;
}

static bool draw_distinct(Draw *d) {
    Read *r = d->r;
    size_t set_size = new_set(d->b, r);
    int64_t found = 0, suitable = 0;
    d->tries_left = 2 * r->count + d->candidates / 2;
    while (found < r->count && draw_by_rejection(d, found))
        found += remember(r->scratch, set_size, r->starts[found]);
    if (found == r->count) return true;

    /* Nearly every row is wanted. Start again with a reservoir. */
    for (Scan scan = {0}; scan_next(d, &scan); suitable++) {
        int64_t place = suitable < r->count ? suitable : random_below(&d->random, suitable + 1);
        if (place < r->count) r->starts[place] = scan.key;
    }
    if (suitable < r->count) return false;
    shuffle(d, 0, r->count);
    return true;
}

static bool draw_bootstrap(Call *call, Draw *d) {
    Read *r = d->r;
    int64_t share = r->count / r->members;
    for (int64_t i = 0; i < r->count; pulse(d->b, i++)) r->starts[i] = NO_KEY;
    for (int64_t member = 0; member < r->members; member++) {
        d->queued = 0;
        d->member_salt = salt_of_member(d->b->salt, member);
        if (!complete(call, d, member * share, (member + 1) * share)) return false;
    }
    return true;
}

static void use_priorities(Call *call, Draw *d) {
    Buffer *b = call->buffer;
    if (b->index->rebalance && b->index->rebalance_is_due(b)) {
        host_release(call);
        b->index->rebalance(b);
    }
    /* If every mass is zero, the draw is uniform: the limit as epsilon goes to zero. */
    d->by_priority = true;
    d->r->total_mass = b->index->total_mass(b);
    if (d->r->total_mass > 0) d->index = b->index;
    if (d->index && d->r->count == 1) d->r->lone_mass = b->index->least_mass(b);
}

static bool draw(Call *call, Draw *d) {
    Read *r = d->r;
    const Query *q = r->query;
    if (q->method == DISTINCT) return draw_distinct(d);
    if (q->method == BOOTSTRAP) return draw_bootstrap(call, d);
    if (q->method == STRATIFIED) {
        if (d->b->index && !d->among.keys) use_priorities(call, d);
        propose_stratified(d);
    } else if (d->b->state->discarded && q->by == BY_STEP && !d->among.groups) {
        if (propose_stored(d) && every_stored_row_suits(d)) return true;
    } else {
        for (int64_t i = 0; i < r->count; pulse(d->b, i++)) r->starts[i] = any_candidate(d);
    }
    if (every_candidate_suits(d)) return true;

    for (int64_t i = 0; i < r->count; pulse(d->b, i++))
        if (r->starts[i] != NO_KEY) __builtin_prefetch(link_of(d->b, &r->ring, r->starts[i]));
    if (!complete(call, d, 0, r->count)) return false;
    if (q->by != BY_STEP) move_into_episodes(d);
    return true;
}

/* Past discarded rows they must be counted, so it goes on from the last draw's count if it can. */
static int64_t oldest_of_newest(Buffer *b, const Read *r) {
    const Ring *ring = &r->ring;
    Newest *known = &b->newest;
    int64_t count = r->query->newest;
    if (!b->state->discarded) return ring->head - count;
    if (known->count == count && known->rebuilds == r->rebuilds && known->floor >= ring->tail) {
        for (int64_t added = ring->head - known->head; added; pulse(b, known->floor))
            added -= is_stored(b, ring, ++known->floor);
    } else {
        known->floor = ring->head;
        for (int64_t left = count; left; pulse(b, known->floor))
            left -= is_stored(b, ring, --known->floor);
    }
    *known = (Newest){count, ring->head, known->floor, r->rebuilds};
    return known->floor;
}

bool draw_starts(Call *call, Read *r) {
    Buffer *b = call->buffer;
    const Query *q = r->query;
    Draw d = {.b = b, .r = r, .random = next_seed(b)};
    d.floor = q->newest < r->size ? oldest_of_newest(b, r) : r->ring.tail;
    d.candidates = q->by == BY_STEP ? r->ring.head - d.floor : b->state->live_episodes;
    if ((d.among = r->among).keys) d.floor = d.among.keys[0], d.candidates = d.among.count;
    if (d.among.groups) d.candidates = d.among.groups;
    r->total_mass = 0;
    r->lone_mass = INFINITY;
    bool drawn = draw(call, &d);
    free(d.too_late);
    return drawn;
}

/* Only starts that are gone are replaced. Drawing the whole batch anew would pass over the rows
 * that spoil copies, which are those that writers are busiest with. */
bool replace_lost_starts(Call *call, Read *r) {
    const Buffer *b = call->buffer;
    int64_t lost = 0;
    for (int64_t i = 0; i < r->count; pulse(b, i++)) lost += !is_readable(b, r, r->starts[i]);
    if (!lost) return true;

    Read fresh = *r; /* it borrows arrays that are filled in later */
    fresh.starts = r->paths;
    fresh.masses = (double *)r->steps;
    if (r->size < r->min_size || !draw_starts(call, &fresh)) return false;
    size_t set_size = r->query->method == DISTINCT ? new_set(b, r) : 0;
    for (int64_t i = 0; set_size && i < r->count; pulse(b, i++))
        remember(r->scratch, set_size, r->starts[i]);

    for (int64_t i = 0, unused = 0; i < r->count; pulse(b, i++)) {
        if (is_readable(b, r, r->starts[i])) continue;
        while (set_size && *place_in_set(r->scratch, set_size, fresh.starts[unused]) != NO_KEY)
            unused++;
        int64_t other = set_size ? unused++ : i;
        r->starts[i] = fresh.starts[other];
        if (r->future) r->future->starts[i] = NO_KEY;
        if (r->total_mass != 0) r->masses[i] = probability_of(&fresh, other) * r->total_mass;
    }
    return true;
}
