/* Changing a stored row, so that neither a death nor a reader ever sees half of the change. */
#pragma once

#include "segment/copy.h"
#include "segment/ring.h"

/* Replace the leaves that have a column with data. Needs the lock. */
void journal_edit(Buffer *b, const Ring *ring, int64_t key, const Column *columns, int64_t row);
void journal_replay(Buffer *b, const Ring *ring);

/* Whether a row has been written back since the count of edits was `then`. */
static inline bool was_edited(const Buffer *b, const Link *link, int64_t then) {
    uint32_t stamp = link->edit;
    atomic_thread_fence(memory_order_acquire); /* so that the count below covers the stamp */
    return (uint32_t)(stamp - (uint32_t)then - 1) < b->state->edits - then;
}
