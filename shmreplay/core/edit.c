/* Changing rows that are already stored: their fields, and their priorities. */
#include "copy.h"
#include "priority.h"
#include "write.h"

/* Repeatable: a death leaves the journal in force, and recovery calls this again. */
void replay_journal(Buffer *b, const Ring *ring) {
    State *s = b->state;
    if (is_live(ring, s->journal_key)) {
        int64_t slot = slot_of(ring, s->journal_key);
        /* A reader that sees a new byte must see the stamp, and one that sees that, the count. */
        int64_t edits = ++s->edits;
        atomic_thread_fence(memory_order_release);
        b->links[slot].edit = (uint32_t)edits;
        atomic_thread_fence(memory_order_release);
        CRASH_POINT("edit:stamped");
        size_t half = b->editable_size / 2; /* in two, so that a test can die in the middle */
        memcpy(record_at(b, slot), b->journal, half);
        CRASH_POINT("edit:half_copied");
        memcpy(record_at(b, slot) + half, b->journal + half, b->editable_size - half);
        atomic_thread_fence(memory_order_release);
        CRASH_POINT("edit:copied");
    }
    s->journal_key = NO_KEY;
    atomic_signal_fence(memory_order_seq_cst);
}

static bool can_update(Buffer *b, const Ring *ring, int64_t key) {
    if (is_live(ring, key)) return true;
    b->state->stale_updates += key != NO_KEY;
    return false;
}

/* A death leaves each row as it was or, once its journal entry is in force, as it should be. */
Status edit_rows(Call *call, const int64_t *keys, int64_t count, const Column *columns,
                 int64_t *applied) {
    Buffer *b = call->buffer;
    if ((size_t)count * b->editable_size >= LONG_COPY) host_release(call);
    Status status = lock_for_writing(call);
    if (status) return status;
    Ring ring = ring_now(b);
    for (int64_t row = 0; row < count; row++, heartbeat(b)) {
        int64_t key = keys[row];
        if (!can_update(b, &ring, key)) continue;
        memcpy(b->journal, record_at(b, slot_of(&ring, key)), b->editable_size);
        for (int i = 0; i < b->n_leaves; i++)
            if (columns[i].data)
                copy_leaf(b->journal + b->leaves[i].offset, cell(columns[i], row),
                          b->leaves[i].size);
        CRASH_POINT("edit:drafted");
        atomic_signal_fence(memory_order_seq_cst);
        b->state->journal_key = key;
        CRASH_POINT("edit:journaled");
        replay_journal(b, &ring);
        ++*applied;
    }
    unlock(call);
    return OK;
}

/* A death leaves the first priorities changed, each with one store. */
Status set_priorities(Call *call, const int64_t *keys, int64_t count, const float *priorities,
                      int64_t *applied) {
    Buffer *b = call->buffer;
    if (count > 16 * MAX_CHANGES) host_release(call);
    Status status = lock(call);
    if (status) return status;
    Ring ring = ring_now(b);
    for (int64_t row = 0; row < count;) {
        int64_t slots[MAX_CHANGES];
        float values[MAX_CHANGES];
        int changes = 0;
        for (; row < count && changes < MAX_CHANGES; pulse(b, row++)) {
            int64_t key = keys[row];
            if (!can_update(b, &ring, key)) continue;
            slots[changes] = slot_of(&ring, key);
            b->priorities[slots[changes]] = values[changes] = priorities[row];
            changes++;
            CRASH_POINT("priorities:stored");
        }
        index_of(b)->change(b, slots, values, changes);
        heartbeat(b);
        *applied += changes;
    }
    unlock(call);
    return OK;
}
