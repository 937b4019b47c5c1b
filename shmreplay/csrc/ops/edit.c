/* Changing rows that are already stored: their fields, and their priorities. */
#include "index/index.h"
#include "ops/paging.h"
#include "ops/write.h"
#include "segment/journal.h"
#include "sync/hold.h"

static bool can_update(Buffer *b, const Ring *ring, int64_t key) {
    if (is_stored(b, ring, key)) return true;
    b->state->stale_updates += key != NO_KEY;
    return false;
}

static bool has_key_within(Buffer *b, const void *write, int64_t from, int64_t to) {
    const KeyList *edit = write;
    for (int64_t i = 0; i < edit->count; pulse(b, i++))
        if (from <= edit->keys[i] && edit->keys[i] < to) return true;
    return false;
}

/* The key of a row that would be given a flag though its episode goes on, or NO_KEY. */
static int64_t misplaced_flag(const Buffer *b, const Ring *ring, KeyList edit, Column flags) {
    for (int64_t row = 0; flags.data && row < edit.count; pulse(b, row++)) {
        int64_t key = edit.keys[row];
        if (*cell(flags, row) && is_live(ring, key) && link_of(b, ring, key)->next > 0) return key;
    }
    return NO_KEY;
}

static void edit_row(Buffer *b, const Ring *ring, int64_t key, const Column *columns, int64_t row) {
    const char *record = record_at(b, slot_of(ring, key));
    bool had_ended = has_ended(b, record);
    journal_edit(b, ring, key, columns, row);
    if (link_of(b, ring, key)->episode != NO_KEY)
        b->state->episodes += has_ended(b, record) - had_ended;
}

/* A death leaves the first rows changed, each whole. */
Status edit_rows(Call *call, const int64_t *keys, int64_t count, const Column *columns,
                 int64_t *applied) {
    Buffer *b = call->buffer;
    if ((size_t)count * b->editable_size >= LONG_COPY) host_release(call);
    if (b->in_file) paging_before_edit(call, keys, count);
    Status status = lock_for_writing(call, has_key_within, &(KeyList){keys, count});
    if (status) return status;
    Ring ring = ring_now(b);
    for (int flag = b->terminated; flag <= b->truncated && !status; flag++) {
        call->detail = misplaced_flag(b, &ring, (KeyList){keys, count}, columns[flag]);
        if (call->detail != NO_KEY) status = NOT_LAST_STEP;
    }
    for (int64_t row = 0; row < count && !status; row++, heartbeat(b)) {
        if (!can_update(b, &ring, keys[row])) continue;
        edit_row(b, &ring, keys[row], columns, row);
        ++*applied;
    }
    unlock(call);
    return status;
}

/* A death leaves the first priorities changed, each with one store. */
Status set_priorities(Call *call, const int64_t *keys, int64_t count, const float *priorities,
                      int64_t *applied) {
    Buffer *b = call->buffer;
    if (count > 16 * MAX_AT_ONCE) host_release(call);
    Status status = lock(call);
    if (status) return status;
    Ring ring = ring_now(b);
    for (int64_t row = 0; row < count;) {
        int64_t slots[MAX_AT_ONCE];
        float values[MAX_AT_ONCE];
        int changes = 0;
        for (; row < count && changes < MAX_AT_ONCE; pulse(b, row++)) {
            int64_t key = keys[row];
            if (!can_update(b, &ring, key) || !has_priority(b, link_of(b, &ring, key))) continue;
            slots[changes] = slot_of(&ring, key);
            values[changes++] = priorities[row];
        }
        b->index->change(b, slots, values, changes);
        heartbeat(b);
        *applied += changes;
    }
    unlock(call);
    return OK;
}
