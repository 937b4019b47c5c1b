#include "ops/admit.h"

#include "sync/backlog.h"
#include "sync/limit.h"

static int frames_for(const Buffer *b, const Ring *ring, const Write *w, Notes *notes,
                      int64_t row) {
    if (!b->pool_size || is_skipped(w, row)) return 0;
    return incoming_estimate(b, &notes->frames, row, inherits(b, ring, notes, row));
}

static bool all_rows_fit(const Buffer *b, const Write *w, Notes *notes) {
    Ring ring = ring_now(b);
    int64_t rows = 0, frames = 0;
    for (int64_t row = 0; row < w->count; pulse(b, row++)) {
        rows += !is_skipped(w, row);
        frames += frames_for(b, &ring, w, notes, row);
    }
    int64_t last_evicted = ring.head + rows - b->capacity - 1;
    while (ring.tail <= last_evicted && ring_size(&ring) && !is_stored(b, &ring, ring.tail))
        pulse(b, ring.tail++);
    return ring.tail > last_evicted && (b->grows || frames <= b->state->free_frames);
}

/* Those with a stored episode that has not ended, or else the write's own. */
static int64_t count_streams(const Buffer *b, const Ring *ring, const Write *w) {
    int64_t open = 0, own = w->joining == PARALLEL ? w->count : 1;
    for (int64_t key = ring->tail; key < ring->head; pulse(b, key++)) {
        const Link *link = link_of(b, ring, key);
        open +=
            !link->next && link->episode >= 0 && !has_ended(b, record_at(b, slot_of(ring, key)));
    }
    return open > own ? open : own;
}

/* The fewest pages that would be free after any of a write's rows, if none left early. The frames
 * that new rows inherit count as freed with the rows that they came from, so it may be too high. */
static int64_t rehearse(Buffer *b, const Write *w, Notes *notes) {
    const Ring before = ring_now(b);
    Ring ring = before;
    int64_t free_frames = b->state->free_frames, fewest = free_frames, size = ring_size(&ring);
    for (int64_t row = 0, oldest_own = 0; row < w->count; pulse(b, row++)) {
        if (is_skipped(w, row)) continue;
        if (size < b->capacity) {
            size++;
        } else if (ring_size(&ring)) {
            free_frames += frames_discount(b, &before, ring.tail++);
        } else {
            while (is_skipped(w, oldest_own)) oldest_own++;
            free_frames += frames_for(b, &ring, w, notes, oldest_own++);
        }
        free_frames -= frames_for(b, &ring, w, notes, row);
        if (free_frames < 0 && fewest >= 0)
            notes->shortage->row = row, notes->shortage->size = size - 1;
        if (free_frames < fewest) fewest = free_frames;
    }
    frames_recount(b, &before, ring.tail);
    return fewest;
}

/* The most by which a rehearsal is wrong for one stream whose last row is evicted meanwhile: the
 * frames that it inherited, those that it then cannot, and pages that begin elsewhere. */
static int64_t doubt_a_stream(const Buffer *b) { return 2 * b->stack + 2; }

static int64_t streams_in_doubt(const Buffer *b, const Write *w) {
    int64_t tail = b->state->head + w->count - b->capacity, count = 1;
    if (tail < b->state->tail) tail = b->state->tail;
    for (int64_t i = 0; w->joining == PARALLEL && i < w->count; pulse(b, i++))
        count += w->lanes[i].key != NO_KEY && w->lanes[i].key < tail;
    return count;
}

static bool needs_growth(Buffer *b, const Write *w, Notes *notes) {
    int64_t worst = 2 * b->stack * b->capacity;
    if (b->pool_size >= worst) return false;
    int64_t lacking = doubt_a_stream(b) * streams_in_doubt(b, w) - rehearse(b, w, notes);
    notes->shortage->pages = b->pool_size;
    notes->shortage->wanted = b->pool_size + lacking < worst ? b->pool_size + lacking : worst;
    return lacking > 0;
}

/* For a fixed pool that is so only once. It may miss a few, which a later write then finds. */
static bool lacks_frames(Buffer *b, const Write *w, Notes *notes) {
    if (2 * b->stack * w->count <= b->state->free_frames) return false;
    if (b->grows) return needs_growth(b, w, notes);
    if (b->state->frames_ran_out || rehearse(b, w, notes) >= 0) return false;
    const Ring ring = ring_now(b);
    notes->shortage->streams = count_streams(b, &ring, w);
    return b->state->frames_ran_out = true;
}

/* Whether a write could evict the row `from`. With a fixed pool it may say so too soon. */
static bool may_evict(Buffer *b, const void *noted, int64_t from, int64_t to) {
    const Notes *notes = noted;
    const Write *w = notes->write;
    Ring ring = ring_now(b);
    int64_t rows = 0, frames = 0;
    (void)to;
    for (int64_t row = 0; row < w->count; pulse(b, row++)) {
        if (is_skipped(w, row)) continue;
        rows++;
        if (!b->pool_size || b->grows) continue;
        bool follows_own_row = w->joining == CONSECUTIVE && row > 0 && notes->continues[row];
        frames += (follows_own_row ? 0 : b->stack) + incoming_frames(b, &notes->frames, row, true);
    }
    if (b->reject && !w->overwrite)
        return b->state->discarded && ring.head + rows - b->capacity > from;
    return ring.head + rows - b->capacity > from || !frames_can_free(b, &ring, frames, from);
}

/* The rows that must be stored together for a write's own unrolls to survive it. */
static int64_t rows_of_own_unrolls(const Buffer *b, const Write *w) {
    if (w->joining == PARALLEL) return w->count * b->unroll_length;
    return w->joining == CONSECUTIVE || b->unroll_length == 1 ? w->count : 0;
}

static Status learners_status(Call *call, const Write *w, Notes *notes) {
    const Buffer *b = call->buffer;
    if (limit_holds_write(b)) return RATE_LIMITED;
    if (!b->keeps_unrolls) return queue_is_full(b) ? QUEUE_FULL : OK;
    if ((call->detail = rows_of_own_unrolls(b, w)) > b->capacity) return QUEUE_TOO_SMALL;
    return backlog_status(call, may_evict, notes);
}

Status admit(Call *call, Write *w, Notes *notes) {
    Buffer *b = call->buffer;
    for (;;) {
        Status status = lock_for_writing(call, may_evict, notes);
        if (status) return status;
        bool has_room = !b->reject || w->overwrite || all_rows_fit(b, w, notes);
        if (b->reject) limit_note_room(b, has_room);
        if (!has_room) status = FULL;
        else if (w->limited) status = learners_status(call, w, notes);
        if (!status && b->pool_size && lacks_frames(b, w, notes)) status = FEW_FRAMES;
        if (!status) return OK;
        unlock(call);
        bool may_pass = status == RATE_LIMITED || status == QUEUE_FULL;
        if (!may_pass || (status = nap(call, status))) return status;
    }
}
