/* Choosing where a sample's items start. All under the lock, and nothing shared is changed
 * except by rebalancing the index.
 *
 * Every method proposes rows from a simple distribution and rejects those that do not suit. When
 * rejection has cost as much as a scan would, the rest are drawn exactly from one scan. */
#include <math.h>

#include "index/index.h"
#include "ops/bootstrap.h"
#include "ops/read.h"

typedef struct {
    const Buffer *b;
    Read *r;
    const Index *index; /* NULL if every row is as likely as any other */
    uint64_t random;
    uint64_t member_salt;
    int64_t tries_left;
} Draw;

/* Which rows may start an item */

static bool history_is_stored(const Buffer *b, const Ring *ring, int64_t key, int64_t steps) {
    for (; steps && link_of(b, ring, key)->prev; pulse(b, steps--)) {
        if (link_of(b, ring, key)->episode >= ring->tail) return true;
        if ((key = key_before(b, ring, key)) == NO_KEY) return false;
    }
    return true;
}

static bool span_is_stored(const Buffer *b, const Ring *ring, int64_t key, int64_t steps) {
    for (; steps > 1 && key != NO_KEY; pulse(b, steps--)) key = key_after(b, ring, key);
    return key != NO_KEY;
}

/* The steps that may start a window in the episode ending at `key` are stride * (first + i). */
static int64_t count_episode_starts(const Buffer *b, const Read *r, int64_t key, int64_t *first) {
    const Query *q = r->query;
    const Link *last = link_of(b, &r->ring, key);
    int64_t earliest = 0, latest = last->step;
    if (last->episode < r->ring.tail)
        for (earliest = latest; (key = key_before(b, &r->ring, key)) != NO_KEY;)
            pulse(b, earliest--);
    if (q->padding == PAD_NEVER) latest -= q->span - 1;
    *first = (earliest + q->stride - 1) / q->stride;
    return latest < earliest ? 0 : latest / q->stride + 1 - *first;
}

static bool any_row_can_start(const Query *q) {
    return q->by == BY_STEP && q->stride == 1 && !q->stacked && q->padding != PAD_NEVER;
}

static bool must_fit(const Query *q) { return q->by == BY_STEP && q->padding == PAD_NEVER; }

bool is_readable(const Buffer *b, const Read *r, int64_t key) {
    return is_live(&r->ring, key) &&
           (!r->query->stacked || history_is_stored(b, &r->ring, key, r->query->behind));
}

/* An episode is drawn through its last row, of which it has exactly one. */
static bool can_start(const Buffer *b, const Read *r, int64_t key) {
    const Query *q = r->query;
    const Ring *ring = &r->ring;
    if (any_row_can_start(q)) return true;
    const Link *link = link_of(b, ring, key);
    int64_t first;
    if (q->by == BY_EPISODE) return !link->next && count_episode_starts(b, r, key, &first) > 0;
    if (q->by == BY_COMPLETE_EPISODE) return !link->next && completes_episode(b, ring, key);
    if (link->step % q->stride) return false;
    if (q->stacked) return history_is_stored(b, ring, key, q->behind);
    return !must_fit(q) || span_is_stored(b, ring, key, q->span);
}

static int64_t start_within_episode(Draw *d, int64_t key) {
    const Link *last = link_of(d->b, &d->r->ring, key);
    if (d->r->query->by == BY_COMPLETE_EPISODE) return last->episode;
    int64_t first, starts = count_episode_starts(d->b, d->r, key, &first);
    int64_t step = (first + random_below(&d->random, starts)) * d->r->query->stride;
    for (int64_t back = last->step - step; back > 0; pulse(d->b, back--))
        key = key_before(d->b, &d->r->ring, key);
    return key;
}

/* Drawing */

/* A walk over the rows that can start an item, in one pass however long the windows are. */
typedef struct {
    int64_t unseen; /* the next key in order */
    int64_t key;
    double chance; /* the key's probability, up to a constant */
} Scan;

static Scan new_scan(const Draw *d) { return (Scan){d->r->ring.tail, NO_KEY, 0}; }

/* Windows that must fit start from `span` steps before an episode's end, back to its start. */
static int64_t next_fitting_key(const Draw *d, Scan *scan) {
    const Ring *ring = &d->r->ring;
    int64_t key = scan->key == NO_KEY ? NO_KEY : key_before(d->b, ring, scan->key);
    while (key == NO_KEY && scan->unseen < ring->head) {
        if (link_of(d->b, ring, key = scan->unseen++)->next) key = NO_KEY;
        for (int64_t steps = d->r->query->span; steps > 1 && key != NO_KEY; pulse(d->b, steps--))
            key = key_before(d->b, ring, key);
        heartbeat(d->b);
    }
    return key;
}

static bool scan_next(const Draw *d, Scan *scan) {
    const Read *r = d->r;
    for (scan->chance = 0; !scan->chance; heartbeat(d->b)) {
        bool fitting = must_fit(r->query);
        int64_t key = scan->key = fitting ? next_fitting_key(d, scan) : scan->unseen++;
        if (!is_live(&r->ring, key)) return false;
        if (fitting ? link_of(d->b, &r->ring, key)->step % r->query->stride
                    : !can_start(d->b, r, key))
            continue;
        if (r->query->method == BOOTSTRAP) scan->chance = copies_of(d->member_salt, key);
        else scan->chance = d->index ? d->index->mass(d->b, slot_of(&r->ring, key)) : 1;
    }
    return true;
}

static int64_t any_key(Draw *d) {
    return d->r->ring.tail + random_below(&d->random, ring_size(&d->r->ring));
}

/* Always from the whole distribution: a redraw within a stratum would falsify the weights. */
static bool draw_by_rejection(Draw *d, int64_t item) {
    Read *r = d->r;
    while (d->tries_left-- > 0) {
        int64_t key;
        if (d->index) {
            r->masses[item] = random_fraction(&d->random) * r->total_mass;
            d->index->locate(d->b, &r->masses[item], &key, 1);
            key = key_at(&r->ring, key);
        } else {
            key = any_key(d);
        }
        pulse(d->b, d->tries_left);
        if (r->query->method == BOOTSTRAP &&
            !holds_more_than(d->member_salt, key, random_bits(&d->random) % MAX_COPIES))
            continue;
        heartbeat(d->b);
        if (!can_start(d->b, r, key)) continue;
        r->starts[item] = key;
        return true;
    }
    return false;
}

/* Give a start to each item of [first, end) that has none. */
static bool draw_by_scan(Draw *d, int64_t first, int64_t end) {
    Read *r = d->r;
    double total = 0;
    for (Scan scan = new_scan(d); scan_next(d, &scan);) total += scan.chance;
    if (!total) return false;
    int64_t count = 0;
    for (int64_t item = first; item < end; pulse(d->b, item++)) count += r->starts[item] == NO_KEY;

    Scan scan = new_scan(d);
    double reached = 0, above = 1;
    for (int64_t item = first; item < end; pulse(d->b, item++)) {
        if (r->starts[item] != NO_KEY) continue;
        /* Uniform points in order, with no sort: the least of the `count` that are left. */
        above *= pow(1 - random_fraction(&d->random), 1 / (double)count--);
        double point = (1 - above) * total;
        while (reached <= point && reached < total && scan_next(d, &scan)) reached += scan.chance;
        r->starts[item] = scan.key;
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
    int64_t links_a_try = must_fit(r->query) ? r->query->span : 1;
    d->tries_left = 16 * (end - first) + ring_size(&r->ring) / 2 / links_a_try;
    for (int64_t item = first; item < end; pulse(d->b, item++)) {
        if (r->starts[item] != NO_KEY && can_start(d->b, r, r->starts[item])) continue;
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
    int64_t size = ring_size(&r->ring);
    double stratum = (d->index ? r->total_mass : (double)size) / (double)r->count;
    for (int64_t i = 0; i < r->count; pulse(d->b, i++))
        r->masses[i] = ((double)i + random_fraction(&d->random)) * stratum;
    if (d->index) d->index->locate(d->b, r->masses, r->starts, r->count);
    for (int64_t i = 0; i < r->count; pulse(d->b, i++)) {
        if (d->index) r->starts[i] = key_at(&r->ring, r->starts[i]);
        else r->starts[i] = r->ring.tail + (r->masses[i] < size ? (int64_t)r->masses[i] : size - 1);
    }
    shuffle(d, 0, r->count);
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
    d->tries_left = 2 * r->count + ring_size(&r->ring) / 2;
    while (found < r->count && draw_by_rejection(d, found))
        found += remember(r->scratch, set_size, r->starts[found]);
    if (found == r->count) return true;

    /* Nearly every row is wanted. Start again with a reservoir. */
    for (Scan scan = new_scan(d); scan_next(d, &scan); suitable++) {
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
    d->r->total_mass = b->index->total_mass(b);
    if (d->r->total_mass > 0) d->index = b->index;
}

bool draw_starts(Call *call, Read *r) {
    Buffer *b = call->buffer;
    if (b->random_forks != os_forks) {
        b->random_forks = os_forks;
        b->random = os_entropy();
    }
    Draw d = {.b = b, .r = r, .random = random_bits(&b->random)};
    r->total_mass = 0;
    if (r->query->method == DISTINCT) return draw_distinct(&d);
    if (r->query->method == BOOTSTRAP) return draw_bootstrap(call, &d);
    if (r->query->method == STRATIFIED) {
        if (b->index) use_priorities(call, &d);
        propose_stratified(&d);
    } else {
        for (int64_t i = 0; i < r->count; pulse(b, i++)) r->starts[i] = any_key(&d);
    }
    if (any_row_can_start(r->query)) return true;

    for (int64_t i = 0; i < r->count; pulse(b, i++))
        __builtin_prefetch(link_of(b, &r->ring, r->starts[i]));
    if (!complete(call, &d, 0, r->count)) return false;
    if (r->query->by != BY_STEP)
        for (int64_t i = 0; i < r->count; i++, heartbeat(b))
            r->starts[i] = start_within_episode(&d, r->starts[i]);
    return true;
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
    if (ring_size(&r->ring) < r->min_size || !draw_starts(call, &fresh)) return false;
    size_t set_size = r->query->method == DISTINCT ? new_set(b, r) : 0;
    for (int64_t i = 0; set_size && i < r->count; pulse(b, i++))
        remember(r->scratch, set_size, r->starts[i]);

    for (int64_t i = 0, unused = 0; i < r->count; pulse(b, i++)) {
        if (is_readable(b, r, r->starts[i])) continue;
        while (set_size && *place_in_set(r->scratch, set_size, fresh.starts[unused]) != NO_KEY)
            unused++;
        int64_t other = set_size ? unused++ : i;
        r->starts[i] = fresh.starts[other];
        if (r->total_mass) r->masses[i] = probability_of(&fresh, other) * r->total_mass;
    }
    return true;
}
