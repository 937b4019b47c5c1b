/* The course of a read: wait for its turn, plan under the lock, copy without it, and verify. */
#include "read.h"

#include <stdlib.h>

#include "copy.h"

static Status take_given_starts(Call *call, Read *r) {
    const Buffer *b = call->buffer;
    for (int64_t i = 0; i < r->count; pulse(b, i++)) {
        int64_t key = call->detail = r->starts[i] = r->given[i];
        if (is_readable(b, r, key)) continue;
        if (is_live(&r->ring, key)) return STALE_FRAMES;
        return key < 0 || key >= r->ring.head ? UNKNOWN_KEY : STALE_KEY;
    }
    return OK;
}

static Status choose_starts(Call *call, Read *r, bool again) {
    const Ring *ring = &r->ring;
    if (r->query.method == GIVEN) return take_given_starts(call, r);
    if (r->query.method == NEWEST) {
        int64_t first = ring_size(ring) > r->count ? ring->head - r->count : ring->tail;
        for (int64_t i = 0; i < r->count; pulse(call->buffer, i++))
            r->starts[i] = first + i < ring->head ? first + i : NO_KEY;
        return OK;
    }
    if (again ? replace_lost_starts(call, r)
              : ring_size(ring) >= r->min_size && draw_starts(call, r))
        return OK;
    return ring_size(ring) < r->min_size ? TOO_FEW_ROWS : NO_START;
}

/* Fill one column of the paths from its neighbour. The items' cache misses overlap this way. */
static int64_t follow_links(const Buffer *b, Read *r, int64_t column, int direction) {
    const Ring ring = r->ring;
    int64_t width = path_width(&r->query), found = 0;
    for (int64_t *at = r->paths + column, i = 0; i < r->count; pulse(b, i++), at += width) {
        int64_t key = at[-direction];
        if (key != NO_KEY)
            key = direction > 0 ? key_after(b, &ring, key) : key_before(b, &ring, key);
        *at = key;
        if (key == NO_KEY) continue;
        found++;
        /* One writer's next steps are its next slots, more streams than the processor follows. */
        __builtin_prefetch(
            (void *)((uintptr_t)link_of(b, &ring, key) + (uintptr_t)direction * 4 * CACHE_LINE));
    }
    heartbeat(b);
    return found;
}

/* Returns how many rows the read counts as. */
static int64_t trace_paths(const Buffer *b, Read *r) {
    const Query *q = &r->query;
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
        int64_t steps = q->span ? q->span : 1;
        while (steps > 1 && path[steps - 1] == NO_KEY) pulse(b, steps--);
        if (!q->span && *path != NO_KEY) {
            for (int64_t key = *path; (key = key_after(b, &r->ring, key)) != NO_KEY;)
                pulse(b, steps++);
            rows += steps - 1;
            heartbeat(b);
        }
        r->steps[i] = steps;
    }
    return q->window ? rows : r->count;
}

static void count_sampled(Buffer *b, int64_t rows) {
    State *s = b->state;
    if (b->samples_per_insert && !s->limiting) {
        s->limit_head = s->head;
        s->limit_sampled = s->sampled;
        atomic_signal_fence(memory_order_seq_cst);
        CRASH_POINT("sample:limit_started");
        s->limiting = true;
    }
    s->sampled += rows;
}

/* Whether writers can only go on after a clear, or after the end of the caller's own pause. */
static bool writers_need_caller(Call *call, const Ring *ring) {
    const Buffer *b = call->buffer;
    bool is_full = b->reject && (b->state->refusing || ring_size(ring) == b->capacity);
    return is_full || pause_status(call) == PAUSED_BY_CALLER;
}

/* Needs the lock. A read that is planned `again` keeps its starts, and is past the rate limit. */
static Status plan(Call *call, Read *r, bool again) {
    Buffer *b = call->buffer;
    r->ring = ring_now(b);
    r->edits = b->state->edits;
    call->detail = ring_size(&r->ring);
    Status status = choose_starts(call, r, again);
    /* Writers must never wait for a learner that is waiting for their rows. */
    if (status == TOO_FEW_ROWS || status == NO_START) b->state->limiting = false;
    if (status) return status;

    bool counts = is_sample(&r->query) && !again;
    if (counts && rate_balance(b) < -b->tolerance && !writers_need_caller(call, &r->ring))
        return RATE_LIMITED;
    int64_t rows = trace_paths(b, r);
    if (counts) count_sampled(b, rows);
    return OK;
}

/* Returns OK with the lock held. */
static Status lock_and_plan(Call *call, Read *r, bool again) {
    Buffer *b = call->buffer;
    for (;;) {
        Status status = lock(call);
        if (status) return status;
        uint64_t random = b->random;
        int64_t began = r->wait_for_rows ? os_now() : 0;
        if (!(status = plan(call, r, again))) return OK;
        b->random = random; /* so that a seeded handle's draws do not depend on how long it waits */
        unlock(call);
        bool may_wait = status == RATE_LIMITED || (is_sample(&r->query) && r->wait_for_rows);
        if (!may_wait) return status;
        /* A search that fails may have scanned every row. Leave writers most of the time. */
        int64_t retry_at = status == NO_START ? began + 10 * (os_now() - began) : 0;
        do {
            Status ended = nap(call, status);
            if (ended) return ended;
        } while (os_now() < retry_at);
    }
}

/* Whether no row on any path was evicted or edited while it was being copied. */
static bool copy_is_whole(const Buffer *b, const Read *r) {
    atomic_thread_fence(memory_order_acquire);
    int64_t edits = b->state->edits, oldest = MAX_KEY;
    if (b->state->tail == r->ring.tail && edits == r->edits) return true;
    for (int64_t i = 0, cells = r->count * path_width(&r->query); i < cells; i++) {
        int64_t key = r->paths[i];
        if (key == NO_KEY) continue;
        if (edits != r->edits && was_edited(b, link_of(b, &r->ring, key), r->edits)) return false;
        if (key < oldest) oldest = key;
    }
    /* The tail comes last, because a slot's next row also replaces its stamp. */
    atomic_thread_fence(memory_order_acquire);
    return oldest >= b->state->tail;
}

static Status plan_and_gather(Call *call, Read *r) {
    const Buffer *b = call->buffer;
    /* The oldest of the newest rows is the next to go, so an unlocked copy would be wasted. */
    bool optimistic = r->query.method != NEWEST;
    Status status;
    if (optimistic) {
        if ((status = lock_and_plan(call, r, false))) return status;
        unlock(call);
        CRASH_POINT("read:planned");
        gather(b, r);
        if (copy_is_whole(b, r)) return OK;
    }
    /* A writer got in the way. Copy again, and this time keep writers out until the end. */
    if ((status = lock_and_plan(call, r, optimistic))) return status;
    r->locked = true;
    gather(b, r);
    unlock(call);
    return OK;
}

Status read_rows(Call *call, Read *r) {
    size_t count = (size_t)r->count, cells = count * (size_t)path_width(&r->query);
    size_t scratch = r->query.method == DISTINCT ? distinct_set_size(r->count) : 0;
    if (scratch < cells) scratch = cells;
    size_t size = (3 * count + cells + scratch + 1) * sizeof(int64_t);
    if (r->footprint >= LONG_COPY || !r->query.span) host_release(call);

    if (!(r->starts = malloc(size))) return NO_MEMORY;
    r->steps = r->starts + count;
    r->masses = (double *)(r->steps + count);
    r->paths = r->steps + 2 * count;
    r->scratch = r->paths + cells;
    Status status = plan_and_gather(call, r);
    free(r->starts);
    return status;
}
