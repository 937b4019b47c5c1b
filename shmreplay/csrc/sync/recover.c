#include "sync/recover.h"

#include <math.h>

#include "frames/pool.h"
#include "index/episodes.h"
#include "index/index.h"
#include "index/queue.h"
#include "segment/journal.h"
#include "sync/limit.h"
#include "sync/waiter.h"

/* For a segment that nobody else is using. */
static void forget_users(Buffer *b) {
    State *s = b->state;
    mutex_init(&s->lock);
    for (int i = 0; i < N_HOLDS; i++) mutex_init(&s->holds[i].mutex);
    s->starving = s->wanted = false;
    s->holder = 0;
    s->holding = 0;
    s->held_back.at = 0;
    if (b->queue) b->queue->taker = this_caller(), b->queue->held_back.at = 0;
}

void initialize(Buffer *b, int64_t origin, int64_t tail, int64_t head) {
    State *s = b->state;
    forget_users(b);
    s->layout = LAYOUT_VERSION;
    s->origin = origin;
    s->tail = tail;
    s->head = head;
    s->journal_key = NO_KEY;
    if (b->grows) frames_follow(b);
    recover(b);
}

static void rebuild_links(Buffer *b, const Ring *ring) {
    for (int64_t slot = 0; slot < b->capacity; slot++) {
        int64_t key = key_at(ring, slot);
        b->links[slot].key = is_live(ring, key) ? key : NO_KEY;
        b->links[slot].next = 0;
        heartbeat(b);
    }
    CRASH_POINT("recover:unlinked");
    b->state->unrelated = b->state->prioritized = b->state->discarded = 0;
    for (int64_t key = ring->tail; key < ring->head; key++) {
        Link *link = link_of(b, ring, key);
        int64_t prev = key_before(b, ring, key, true);
        bool is_cut_off = prev != NO_KEY && !is_stored(b, ring, prev);
        if (link->episode == DISCARDED || (is_cut_off && link->step))
            hide_row(b, slot_of(ring, key));
        else if (is_cut_off) link->prev = 0;
        else if (prev != NO_KEY) link_of(b, ring, prev)->next = next_towards(link);
        b->state->prioritized += has_priority(b, link);
        b->state->unrelated += link->episode == NO_KEY;
        heartbeat(b);
    }
}

void announce_rebuild(Buffer *b) {
    b->state->rebuilds++;
    atomic_thread_fence(memory_order_release);
}

void recover(Buffer *b) {
    Ring ring = ring_now(b);
    announce_rebuild(b);
    journal_replay(b, &ring);
    CRASH_POINT("recover:replayed");
    rebuild_links(b, &ring);
    CRASH_POINT("recover:linked");
    episodes_rebuild(b, &ring);
    if (b->queue) queue_rebuild(b, &ring);
    if (b->index) b->index->rebuild(b);
    CRASH_POINT("recover:indexed");
    if (b->pool_size) frames_rebuild(b, &ring);
}

/* A slot's next row replaces its marks in the queue, and free episodes may be in any order. */
void forget_rows(Buffer *b, const Ring *gone) {
    State *s = b->state;
    announce_rebuild(b);
    for (int64_t key = gone->tail; key < gone->head; pulse(b, key++))
        link_of(b, gone, key)->key = NO_KEY;
    CRASH_POINT("clear:unlinked");
    s->unrelated = s->prioritized = s->live_episodes = s->discarded = 0;
    if (b->queue) b->queue->waiting = 0, b->queue->is_jammed = false;
    CRASH_POINT("clear:uncounted");
    if (b->index) b->index->clear(b, gone);
    CRASH_POINT("clear:unindexed");
    if (b->pool_size) frames_clear(b);
}

static const char *check_row(const Buffer *b, const Ring *ring, int64_t key, bool flags) {
    const Link *link = link_of(b, ring, key);
    if (!link->step) {
        if (link->episode != key && (link->episode != NO_KEY || link->prev))
            return "a row at step 0 neither starts an episode nor is without a link";
    } else if (!link->prev || link->episode < 0 || link->episode > key - link->prev) {
        return "a row's predecessor lies before its episode's start";
    }
    int64_t prev = key_before(b, ring, key, true), next = key_after(b, ring, key, true);
    if (prev != NO_KEY) {
        const Link *before = link_of(b, ring, prev);
        if (before->next != next_towards(link) || before->episode < 0)
            return "a row's predecessor does not link back to it";
        if (link->step && (before->episode != link->episode || before->step != link->step - 1))
            return "linked rows are not consecutive steps of one episode";
        if (flags && link->step && has_ended(b, record_at(b, slot_of(ring, prev))))
            return "a link crosses an episode's end";
    }
    if (link->next && (next == NO_KEY || key_before(b, ring, next, true) != key))
        return "a row's successor does not link back to it";
    if (has_priority(b, link)) {
        float priority = b->priorities[slot_of(ring, key)];
        if (!isfinite(priority) || signbit(priority)) return "a priority is negative or not finite";
    }
    return NULL;
}

static const char *check_all(Buffer *b, bool flags) {
    Ring ring = ring_now(b);
    const char *problem = NULL;
    int64_t unrelated = 0, prioritized = 0, discarded = 0;
    if (b->state->journal_key != NO_KEY) return "an update was left unfinished";
    for (int64_t slot = 0; slot < b->capacity; slot++) {
        int64_t key = key_at(&ring, slot);
        const Link *link = &b->links[slot];
        bool is_hidden = is_live(&ring, key) && link->episode == DISCARDED;
        bool live = is_live(&ring, key) && !is_hidden;
        if (is_hidden && (link->step || link->prev || link->next))
            return "a discarded row has links";
        discarded += is_hidden;
        if (link->key != (live ? key : NO_KEY)) return "a slot holds the wrong key";
        if (live && (problem = check_row(b, &ring, key, flags))) return problem;
        prioritized += is_prioritized(b, slot);
        unrelated += live && link->episode == NO_KEY;
        heartbeat(b);
    }
    if (discarded != b->state->discarded) return "the count of discarded rows is wrong";
    if (unrelated != b->state->unrelated) return "the count of unrelated rows is wrong";
    if (prioritized != b->state->prioritized) return "the count of rows with a priority is wrong";
    problem = episodes_check(b, &ring);
    if (b->queue && !problem) problem = queue_check(b, &ring);
    if (b->index && !problem) problem = b->index->check(b);
    if (b->pool_size && !problem) problem = frames_check(b, &ring, flags);
    return problem;
}

const char *find_damage(Buffer *b) { return check_all(b, true); }

/* A wrong flag or page cannot lead out of the segment, and checking them reads the whole file. */
const char *renew(Buffer *b) {
    if (!cursors_are_sound(b)) return "its cursors are out of order";
    if (b->grows && !frames_follow(b)) return "its count of pages is wrong";
    b->state->recoveries += b->state->holder != 0;
    forget_users(b);
    limit_restart(b);
    recover(b);
    return check_all(b, false);
}
