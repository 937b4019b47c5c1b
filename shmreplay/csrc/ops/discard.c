/* Discarding hides an episode's rows where they lie, so the ring has no holes. Each is marked,
 * unlinked, and taken out of every index.
 *
 * The mark on the oldest row is the commit: recovery hides every step that follows a hidden one. */
#include "index/episodes.h"
#include "index/index.h"
#include "ops/write.h"
#include "sync/hold.h"
#include "sync/recover.h"

static int64_t oldest_key(const Buffer *b, const Ring *ring, int64_t key) {
    return b->links[episode_at(b, slot_of(ring, key))->oldest].key;
}

/* The links and the queue's marks of later rows change too, so it waits for the whole copy. */
static bool is_in_copy(Buffer *b, const void *write, int64_t from, int64_t to) {
    const KeyList *given = write;
    const Ring ring = ring_now(b);
    (void)from;
    for (int64_t i = 0; i < given->count; pulse(b, i++))
        if (is_stored(b, &ring, given->keys[i]) && oldest_key(b, &ring, given->keys[i]) < to)
            return true;
    return false;
}

static void discard_row(Buffer *b, const Ring *ring, int64_t key) {
    int64_t slot = slot_of(ring, key);
    bool had_priority = has_priority(b, &b->links[slot]);
    b->state->unrelated -= b->links[slot].episode == NO_KEY;
    hide_row(b, slot);
    if (had_priority) {
        b->state->prioritized--;
        b->index->remove(b, slot);
    }
    if (b->pool_size) frames_release(b, record_at(b, slot));
    if (b->queue) queue_drop_if_broken(b, ring, key);
}

/* What followed in the stream becomes a stream of its own. Its first unroll may be broken. */
static void cut_before(Buffer *b, const Ring *ring, int64_t key) {
    link_of(b, ring, key)->prev = 0;
    CRASH_POINT("discard:cut");
    for (int64_t step = 1; key != NO_KEY && step < b->unroll_length; pulse(b, step++)) {
        if (b->unrolls[slot_of(ring, key)].to_first) {
            queue_drop_if_broken(b, ring, key);
            return;
        }
        key = key_after(b, ring, key, true);
    }
}

static int64_t discard_episode(Buffer *b, const Ring *ring, int64_t any) {
    uint32_t entry = b->episode_of[slot_of(ring, any)];
    int64_t key = oldest_key(b, ring, any), rows = 0;
    int64_t before = key_before(b, ring, key, true);
    int64_t after = key_after(b, ring, newest_key(b, &b->episodes[entry]), true);
    announce_rebuild(b);
    for (int64_t next; key != NO_KEY; key = next, rows++, heartbeat(b)) {
        next = key_after(b, ring, key, false);
        discard_row(b, ring, key);
    }
    episodes_remove(b, entry);
    if (before != NO_KEY) link_of(b, ring, before)->next = 0;
    if (after != NO_KEY) cut_before(b, ring, after);
    return rows;
}

/* A death leaves the first episodes discarded, each whole. */
Status discard_episodes(Call *call, const int64_t *keys, int64_t count, int64_t *rows) {
    Buffer *b = call->buffer;
    host_release(call);
    Status status = lock_for_writing(call, is_in_copy, &(KeyList){keys, count});
    if (status) return status;
    const Ring ring = ring_now(b);
    for (int64_t i = 0; i < count; pulse(b, i++))
        if (is_stored(b, &ring, keys[i])) *rows += discard_episode(b, &ring, keys[i]);
    unlock(call);
    return OK;
}
