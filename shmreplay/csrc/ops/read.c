/* The course of a read: plan under the lock, copy without it, and verify.
 *
 * It never waits for rows or for the rate limit. It says which it lacks, and Python tries again. */
#include "ops/starts.h"

#include <stdlib.h>

#include "index/queue.h"
#include "ops/paging.h"
#include "segment/journal.h"
#include "sync/limit.h"

#define COLD_TRIES 8 /* without the lock, for a copy that may wait for the disk */

static Status take_given_starts(Call *call, Read *r) {
    const Buffer *b = call->buffer;
    for (int64_t i = 0, hops = 0; i < r->count; pulse(b, i++)) {
        int64_t key = call->detail = r->starts[i] =
            r->places ? r->given[r->places[i]] - r->key_offset : r->given[i];
        if (key < 0 || key >= r->ring.head) return UNKNOWN_KEY;
        if (!is_stored(b, &r->ring, key)) return STALE_KEY;
        if (!is_readable(b, r, key)) return STALE_FRAMES;
        if (!span_fits(b, r, key, &hops)) return SHORT_WINDOW;
    }
    return OK;
}

/* They stay in the queue until they have been copied. */
static Status find_unrolls(Call *call, Read *r) {
    Buffer *b = call->buffer;
    r->cursor = r->next_cursor = b->queue->cursor;
    for (int64_t i = 0; i < r->count && r->count <= b->queue->waiting;) {
        int64_t first = r->starts[i] = queue_next(b, &r->ring, &r->next_cursor);
        if (first == NO_KEY) return DAMAGED;
        if (is_readable(b, r, first)) i++;
        else b->queue->was_overtaken = true, queue_drop(b, &r->ring, first);
    }
    call->detail = b->queue->waiting;
    return r->count <= b->queue->waiting ? OK : TOO_FEW_UNROLLS;
}

static Status choose_starts(Call *call, Read *r, bool again) {
    const Ring *ring = &r->ring;
    if (r->query->method == GIVEN) return take_given_starts(call, r);
    if (r->query->method == QUEUED) return find_unrolls(call, r);
    if (r->among.keys && r->among.keys[0] < ring->tail) return STALE_KEY;
    if (again ? replace_lost_starts(call, r) : r->size >= r->min_size && draw_starts(call, r))
        return OK;
    return r->size < r->min_size ? TOO_FEW_ROWS : NO_START;
}

/* Needs the lock. A read that is planned `again` keeps its starts, and is past the rate limit. */
static Status plan(Call *call, Read *r, bool again) {
    Buffer *b = call->buffer;
    r->ring = ring_now(b);
    r->edits = b->state->edits;
    r->rebuilds = b->state->rebuilds;
    call->detail = r->size = ring_size(&r->ring) - b->state->discarded;
    Status status = choose_starts(call, r, again);
    /* Writers must never wait for a learner that is waiting for their rows. */
    if (status == TOO_FEW_ROWS || status == NO_START) limit_restart(b);
    if (status) return status;

    bool counts = is_sample(r->query) && !again && r->count;
    if (counts && limit_holds_draw(call)) return RATE_LIMITED;
    r->rows = trace_paths(b, r);
    if (counts) limit_count_draw(b, r->rows);
    if (r->future) {
        r->future->ring = r->ring;
        r->future->edits = r->edits;
        r->future->rebuilds = r->rebuilds;
        draw_futures(b, r);
        trace_paths(b, r->future);
    }
    return OK;
}

/* Returns OK with the lock held. */
static Status lock_and_plan(Call *call, Read *r, bool again) {
    Buffer *b = call->buffer;
    Status status = lock(call);
    if (status) return status;
    uint64_t random = b->random;
    if (!(status = plan(call, r, again))) return OK;
    b->random = random; /* so that a seeded handle's draws do not depend on how often it tries */
    unlock(call);
    return status;
}

/* Whether no row on any path was evicted, edited or relinked while it was being copied. */
static bool copy_is_whole(const Buffer *b, const Read *r) {
    atomic_thread_fence(memory_order_acquire);
    if (b->state->rebuilds != r->rebuilds) return false;
    int64_t edits = b->state->edits, oldest = MAX_KEY;
    if (b->state->tail == r->ring.tail && edits == r->edits) return true;
    for (int64_t i = 0, cells = r->count * path_width(r->query); i < cells; i++) {
        int64_t key = r->paths[i];
        if (key == NO_KEY) continue;
        if (edits != r->edits && was_edited(b, link_of(b, &r->ring, key), r->edits)) return false;
        if (key < oldest) oldest = key;
    }
    /* The tail comes last, because a slot's next row also replaces its stamp. */
    atomic_thread_fence(memory_order_acquire);
    return oldest >= b->state->tail;
}

/* Another taker may have taken them, or dropped one for want of its own frame stacks. */
static bool unrolls_still_wait(const Buffer *b, const Read *r) {
    bool wait = b->queue->cursor == r->cursor;
    for (int64_t i = 0; wait && i < r->count; pulse(b, i++))
        wait = b->unrolls[slot_of(&r->ring, r->starts[i])].to_last;
    return wait;
}

/* For a copy that no writer disturbed. A take needs the lock, and never waits for the rate limit,
 * since writers may be waiting for it. */
static Status conclude(Buffer *b, const Read *r) {
    if (r->found_damage) return DAMAGED_FRAME;
    if (r->query->method != QUEUED || !r->count) return OK;
    limit_count_draw(b, r->rows);
    queue_take(b, r->next_cursor, r->count);
    return OK;
}

/* Whether the copy stands, and if so how the read ends. */
static bool verify(Call *call, const Read *r, Status *status) {
    Buffer *b = call->buffer;
    bool takes = r->query->method == QUEUED;
    if (takes && (*status = lock(call))) return true;
    bool stands = copy_is_whole(b, r) && (!r->future || copy_is_whole(b, r->future)) &&
                  (!takes || unrolls_still_wait(b, r));
    if (stands) *status = conclude(b, r);
    if (takes) unlock(call);
    return stands;
}

static Status plan_and_gather(Call *call, Read *r) {
    Buffer *b = call->buffer;
    bool is_cold = b->in_file && paging_before_read(call);
    Status status;
    for (int tried = 0; tried < (is_cold ? COLD_TRIES : 1); tried++) {
        if ((status = lock_and_plan(call, r, tried))) return status;
        unlock(call);
        CRASH_POINT("read:planned");
        if (is_cold) gather(b, r, REQUEST_RECORDS);
        if (is_cold && b->pool_size) gather(b, r, REQUEST_FRAMES);
        gather(b, r, COPY);
        if (verify(call, r, &status)) return status;
    }

    /* A writer got in the way. Copy again, and this time keep writers out until the end. */
    if ((status = lock_and_plan(call, r, true))) return status;
    r->locked = true;
    gather(b, r, COPY);
    status = conclude(b, r);
    unlock(call);
    return status;
}

static size_t scratch_length(const Buffer *b, const Read *r) {
    size_t block = gather_scratch_length(b, r);
    return block > distinct_set_size(r->count) ? block : distinct_set_size(r->count);
}

static size_t arrays_length(const Query *q, int64_t count) {
    return (size_t)(count * (4 + path_width(q) + (q->window && q->history ? steps_shown(q) : 0)));
}

/* Returns where the arrays end. */
static int64_t *place_arrays(Read *r, int64_t *memory) {
    r->starts = memory;
    r->firsts = r->starts + r->count;
    r->steps = r->firsts + r->count;
    r->masses = (double *)(r->steps + r->count);
    r->paths = r->steps + 2 * r->count;
    r->shown = r->query->window ? r->paths : r->starts;
    if (r->query->window && r->query->history) r->shown += r->count * path_width(r->query);
    return memory + arrays_length(r->query, r->count);
}

size_t working_size(const Buffer *b, const Read *r) {
    size_t arrays = arrays_length(r->query, r->count) * (r->query->future == NO_FUTURE ? 1 : 2);
    return (arrays + scratch_length(b, r)) * sizeof(int64_t) + outgoing_size(b);
}

Status read_rows(Call *call, Read *r) {
    if (r->footprint >= LONG_COPY || r->has_sized) host_release(call);
    size_t size = working_size(call->buffer, r);
    int64_t *memory = malloc(size);
    call->detail = (int64_t)r->footprint;
    if (!memory) return NO_MEMORY;
    r->scratch = place_arrays(r, memory);

    if (outgoing_size(call->buffer))
        r->outgoing = (Outgoing *)((char *)memory + size - outgoing_size(call->buffer));

    Query at_future = {.method = GIVEN,
                       .reach = r->query->future_history,
                       .history = r->query->future_history,
                       .span = 1,
                       .repeat_edges = r->query->repeat_edges};
    Read future = {.query = &at_future, .count = r->count, .key_offset = r->key_offset};
    if (r->query->future != NO_FUTURE) {
        r->scratch = future.scratch = place_arrays(&future, r->scratch);
        for (int64_t i = 0; i < r->count; i++) future.starts[i] = NO_KEY;
        r->future = &future;
    }
    Status status = plan_and_gather(call, r);
    free(memory);
    return status;
}
