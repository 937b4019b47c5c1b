/* Adding rows at the ring's head, and evicting them at its tail. */
#include "ops/write.h"

#include <stdlib.h>

#include "index/episodes.h"
#include "index/index.h"
#include "ops/admit.h"
#include "ops/paging.h"
#include "segment/sized.h"
#include "sync/hold.h"
#include "sync/limit.h"
#include "sync/recover.h"

#define LONG_WRITE_BYTES ((size_t)4 << 20)
#define SHORTEST_TURN (200 * MICROSECOND) /* of a long write, or busy readers would starve it */
#define LOOKAHEAD 8                       /* slots to prefetch ahead of the one being written */

static bool continues(const Buffer *b, const Write *w, int64_t row) {
    if (w->joining == UNRELATED || (w->fresh && row == 0)) return false;
    bool follows_own_row = w->joining == CONSECUTIVE && row > 0;
    if (follows_own_row &&
        (*cell(w->columns[b->terminated], row - 1) || *cell(w->columns[b->truncated], row - 1)))
        return false;
    for (int i = 0; i < b->n_obs; i++) {
        const char *obs = cell(w->columns[i], row);
        const char *last = follows_own_row ? cell(w->columns[b->leaves[i].twin], row - 1)
                                           : cell(w->last_obs[i], row);
        if (!same_values(&b->leaves[i], obs, last, b->leaves[i].size)) return false;
    }
    return true;
}

/* The row is gone once the tail has moved. What a death leaves after that is all derived. */
static inline void evict_oldest(Buffer *b, Ring *ring) {
    int64_t slot = slot_of(ring, ring->tail);
    if (b->queue) queue_evict(b, ring);
    atomic_store_explicit(&b->state->tail, ++ring->tail, memory_order_relaxed);
    /* A reader that sees any byte of the slot's next row must also see the new tail. */
    atomic_thread_fence(memory_order_release);
    CRASH_POINT("evict:tail_moved");
    if (ring->tail - ring->base == ring->capacity) ring->base = ring->tail;
    if (is_discarded(b, &b->links[slot])) {
        b->state->discarded--;
        return;
    }
    b->links[slot].key = NO_KEY;
    b->state->unrelated -= b->links[slot].episode == NO_KEY;
    CRASH_POINT("evict:unlinked");
    episodes_evict(b, ring, slot);
    if (has_priority(b, &b->links[slot])) {
        b->state->prioritized--;
        b->index->remove(b, slot);
    }
    if (b->pool_size) frames_release(b, record_at(b, slot));
}

static float priority_for(const Buffer *b, const Write *w, int64_t row) {
    if (w->priorities.data) return *(const float *)cell(w->priorities, row);
    float largest = b->state->prioritized ? b->index->largest(b) : 0;
    return largest > 0 ? largest : 1; /* with 0 it might never be drawn, and so never updated */
}

static Link link_for(const Buffer *b, const Write *w, const Lane *lane, int64_t key, bool joined) {
    Link link = {.key = key, .episode = NO_KEY};
    link.edit = (uint32_t)atomic_load_explicit(&b->state->edits, memory_order_relaxed);
    if (w->joining == UNRELATED) return link;
    link.episode = joined ? lane->episode : key;
    link.step = joined ? lane->step + 1 : 0;
    if (lane->key >= b->state->origin)
        link.prev = key - lane->key < UINT32_MAX ? (uint32_t)(key - lane->key) : UINT32_MAX;
    return link;
}

/* Not given the Buffer, whose fields would be read again after every store. */
static inline void copy_row(char *record, const Leaf *leaf, int n_leaves, const Column *column,
                            int64_t row) {
    for (const Leaf *end = leaf + n_leaves; leaf < end; leaf++, column++) {
        if (leaf->in_frames) continue;
        put_value(record, leaf, cell(*column, row));
        CRASH_POINT("append:copying");
    }
}

/* A death before the head moves leaves a slot that is not live. After it, the row is whole. */
static inline int64_t append(Buffer *b, Ring *ring, Write *w, int64_t row, Notes *notes) {
    Lane *lane = lane_of(w, row);
    int64_t key = ring->head, prev = predecessor(b, lane, notes->continues[row]);
    float priority = priority_for(b, w, row);

    if (ring_size(ring) == b->capacity) evict_oldest(b, ring);
    while (b->pool_size && incoming_settle(b, ring, &notes->frames, row, is_live(ring, prev),
                                           &lane->page) > b->state->free_frames) {
        evict_oldest(b, ring);
        heartbeat(b);
    }

    int64_t slot = slot_of(ring, key);
    char *record = record_at(b, slot);
    if (slot + LOOKAHEAD < b->capacity) {
        prefetch_range(record_at(b, slot + LOOKAHEAD), b->record_size);
        __builtin_prefetch(&b->links[slot + LOOKAHEAD]);
    }
    if (b->pool_size) {
        const char *before = is_live(ring, prev) ? record_at(b, slot_of(ring, prev)) : NULL;
        incoming_store(b, &notes->frames, row, key, record, before, &lane->page);
        lane->page.has_newest &= w->joining != UNRELATED;
    }
    copy_row(record, b->leaves, b->n_leaves, w->columns, row);
    Link link = b->links[slot] = link_for(b, w, lane, key, prev != NO_KEY);
    if (b->index) b->priorities[slot] = has_priority(b, &link) ? priority : 0;
    if (b->queue) queue_mark(b, ring, &lane->unrolling, &link);
    CRASH_POINT("append:ready");

    atomic_store_explicit(&b->state->head, ++ring->head, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst); /* the compiler must not run ahead of the commit */
    CRASH_POINT("append:committed");

    if (link.prev && is_live(ring, lane->key))
        link_of(b, ring, lane->key)->next = next_towards(&link);
    CRASH_POINT("append:linked");
    episodes_insert(b, ring, key);
    if (b->queue) queue_insert(b, ring, key);
    if (has_priority(b, &link)) {
        b->state->prioritized++;
        b->index->insert(b, slot, priority);
    }
    if (w->joining == UNRELATED) {
        b->state->unrelated++;
    } else {
        bool ended = has_ended(b, record);
        b->state->episodes += ended;
        lane->key = key;
        lane->episode = ended ? NO_KEY : link.episode;
        lane->step = link.step;
    }
    return key;
}

/* Starts with the lock, and ends without it. A long write lets readers in as it goes. */
static Status append_all(Call *call, Write *w, Notes *notes, bool is_long) {
    Buffer *b = call->buffer;
    Ring ring = ring_now(b);
    Status status = OK;
    is_long = is_long && take_hold(b, LONG_WRITE);
    for (int64_t row = 0, turn_ends = 0; row < w->count && !status; row++) {
        w->keys[row] = is_skipped(w, row) ? NO_KEY : append(b, &ring, w, row, notes);
        heartbeat(b);
        if (is_long && lock_is_wanted(b) && row + 1 < w->count && os_now() > turn_ends) {
            status = share_lock(call);
            turn_ends = os_now() + SHORTEST_TURN;
        }
    }
    if (is_long) end_hold(b, LONG_WRITE);
    if (!status) unlock(call);
    /* The writer's record of its last observations is now out of date, so nothing may join them. */
    for (int64_t row = 0; status && row < w->count; row++) lane_of(w, row)->episode = NO_KEY;
    return status;
}

/* Whether the lane has changed, because its rows were discarded, or an update ended its episode. */
static bool correct_lane(Buffer *b, const Ring *ring, Lane *lane) {
    bool lost_page = is_live(ring, lane->page.key) && !is_stored(b, ring, lane->page.key);
    if (lost_page) lane->page = (OpenPage){.key = NO_KEY};
    if (!is_live(ring, lane->key)) return lost_page;
    if (!is_stored(b, ring, lane->key)) {
        if (b->queue) b->queue->dropped += lane->unrolling.steps < b->unroll_length;
        lane->key = NO_KEY;
    } else if (lane->episode == NO_KEY || !has_ended(b, record_at(b, slot_of(ring, lane->key)))) {
        return lost_page;
    }
    lane->episode = NO_KEY;
    return true;
}

static inline bool follow_corrections(Buffer *b, Write *w) {
    if (!b->state->edits && !b->state->discarded) return false;
    const Ring ring = ring_now(b);
    bool changed = false;
    for (int64_t i = 0; i < (w->joining == PARALLEL ? w->count : 1); pulse(b, i++))
        changed |= correct_lane(b, &ring, &w->lanes[i]);
    return changed;
}

/* Compressed frames are drafted for the rows that are live now, which is only ever a guess. */
static bool examine_frames(const Buffer *b, const Write *w, Notes *notes, int64_t tail) {
    const Ring guess = {.tail = tail, .head = MAX_KEY};
    OpenPage page = {0};
    if (!incoming_open(b, &notes->frames, w->columns, w->count)) return false;
    for (int64_t row = 0; row < w->count; row++) {
        if (is_skipped(w, row)) continue;
        if (w->joining == PARALLEL || row == 0) page = lane_of(w, row)->page;
        if ((w->joining == PARALLEL || row == 0) && page.key < tail) page = (OpenPage){0};
        if (!incoming_examine(b, &notes->frames, row, inherits(b, &guess, notes, row), &page))
            return false;
        page.has_newest &= w->joining != UNRELATED;
    }
    return true;
}

static Status write_with_frames(Call *call, Write *w, Notes *notes, bool is_long) {
    Buffer *b = call->buffer;
    for (;;) {
        int64_t tail = b->state->tail;
        Status status = examine_frames(b, w, notes, tail) ? admit(call, w, notes) : NO_MEMORY;
        /* A buffer that rejects has been promised room, by drafts that a clear may have spoilt. */
        bool again = !status && b->reject && !w->overwrite && b->state->tail != tail;
        again |= !status && follow_corrections(b, w);
        if (again) unlock(call);
        else if (!status) status = append_all(call, w, notes, is_long);
        incoming_close(&notes->frames);
        if (!again) return status;
    }
}

Status write_rows(Call *call, Write *w, Shortage *shortage) {
    Buffer *b = call->buffer;
    size_t row_size = b->record_size + 2 * (size_t)b->stack * b->frame_size;
    size_t bytes = (size_t)w->count * (row_size + CACHE_LINE); /* with its link and entries */
    bool is_long = bytes >= LONG_WRITE_BYTES, few[1024];
    if (bytes >= LONG_COPY) host_release(call);
    call->detail = (int64_t)bytes;

    Notes notes;
    notes.write = w;
    notes.shortage = shortage;
    notes.continues = (size_t)w->count <= sizeof few ? few : malloc((size_t)w->count);
    if (!notes.continues) return NO_MEMORY;
    for (int64_t row = 0; row < w->count; row++) notes.continues[row] = continues(b, w, row);
    if (b->in_file) paging_before_write(call, w->count);
    Status status;
    if (b->pool_size) {
        status = write_with_frames(call, w, &notes, is_long);
    } else if (!(status = admit(call, w, &notes))) {
        follow_corrections(b, w);
        status = append_all(call, w, &notes, is_long);
    }
    if (notes.continues != few) free(notes.continues);
    return status;
}

static bool touches_all(Buffer *b, const void *write, int64_t from, int64_t to) {
    (void)b, (void)write, (void)from, (void)to;
    return true;
}

/* The rows are gone once the tail has moved. A death before the origin follows only means that
 * the next row does not go into slot 0. */
Status clear_rows(Call *call) {
    Buffer *b = call->buffer;
    host_release(call);
    Status status = lock_for_writing(call, touches_all, NULL);
    if (status) return status;
    const Ring gone = ring_now(b);
    limit_restart(b);
    limit_note_room(b, true);
    if (b->queue) b->queue->dropped += b->queue->waiting;
    b->state->tail = b->state->head;
    atomic_thread_fence(memory_order_release);
    CRASH_POINT("clear:emptied");
    b->state->origin = b->state->head;
    b->paging.ready_until = 0;
    CRASH_POINT("clear:rewound");
    forget_rows(b, &gone);
    unlock(call);
    return OK;
}
