#include "segment/journal.h"

#include "segment/sized.h"

/* Repeatable: a death leaves the journal in force, and recovery calls this again. */
void journal_replay(Buffer *b, const Ring *ring) {
    State *s = b->state;
    if (is_live(ring, s->journal_key)) {
        int64_t slot = slot_of(ring, s->journal_key);
        /* Readers detect an edit by the count, then the row's stamp. Both precede any new byte. */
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

/* A death leaves the row as it was or, once the journal is in force, as it should be. */
void journal_edit(Buffer *b, const Ring *ring, int64_t key, const Column *columns, int64_t row) {
    memcpy(b->journal, record_at(b, slot_of(ring, key)), b->editable_size);
    for (int i = 0; i < b->n_leaves; i++)
        if (columns[i].data) put_value(b->journal, &b->leaves[i], cell(columns[i], row));
    CRASH_POINT("edit:drafted");
    atomic_signal_fence(memory_order_seq_cst);
    b->state->journal_key = key;
    CRASH_POINT("edit:journaled");
    journal_replay(b, ring);
}
