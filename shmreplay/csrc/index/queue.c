#include "index/queue.h"

int64_t queue_next(const Buffer *b, const Ring *ring, int64_t *at) {
    for (int64_t key = *at > ring->tail ? *at : ring->tail; key < ring->head; pulse(b, key++)) {
        uint32_t span = b->unrolls[slot_of(ring, key)].to_first;
        if (!span || key - span + 1 < ring->tail) continue;
        *at = key + 1;
        return key - span + 1;
    }
    return NO_KEY;
}

void queue_drop(Buffer *b, const Ring *ring, int64_t first) {
    Unroll *start = &b->unrolls[slot_of(ring, first)];
    b->queue->dropped++;
    atomic_signal_fence(memory_order_seq_cst);
    CRASH_POINT("queue:dropping");
    b->unrolls[slot_of(ring, first + start->to_last - 1)].to_first = 0;
    start->to_last = 0;
    b->queue->waiting--;
}

bool queue_is_unbroken(const Buffer *b, const Ring *ring, int64_t first, int64_t last) {
    if (!b->state->discarded) return true;
    if (is_discarded(b, link_of(b, ring, last))) return false;
    for (int64_t step = 0; last > first; pulse(b, step++)) last = key_before(b, ring, last, true);
    return last == first;
}

void queue_drop_if_broken(Buffer *b, const Ring *ring, int64_t last) {
    int64_t first = last + 1 - b->unrolls[slot_of(ring, last)].to_first;
    bool waits = first <= last && first >= ring->tail && last >= b->queue->cursor;
    if (waits && !queue_is_unbroken(b, ring, first, last)) queue_drop(b, ring, first);
}

void queue_take(Buffer *b, int64_t cursor, int64_t count) {
    b->queue->is_jammed = false;
    b->queue->cursor = cursor;
    atomic_signal_fence(memory_order_seq_cst);
    CRASH_POINT("queue:taken");
    b->queue->waiting -= count;
}

void queue_rebuild(Buffer *b, const Ring *ring) {
    for (int64_t slot = 0; slot < b->capacity; pulse(b, slot++)) b->unrolls[slot].to_last = 0;
    b->queue->waiting = 0;
    b->queue->is_jammed = false;
    for (int64_t at = b->queue->cursor; queue_next(b, ring, &at) != NO_KEY;) {
        queue_insert(b, ring, at - 1);
        queue_drop_if_broken(b, ring, at - 1);
    }
}

const char *queue_check(const Buffer *b, const Ring *ring) {
    int64_t waiting = 0, at = b->queue->cursor;
    if (at < 0 || at > ring->head) return "the queue's cursor is past the rows";
    for (int64_t first; (first = queue_next(b, ring, &at)) != NO_KEY; waiting++) {
        if (b->unrolls[slot_of(ring, first)].to_last != at - first)
            return "an unroll's first row does not lead to its last";
        int64_t key = first;
        for (int64_t step = 1; step < b->unroll_length && key != NO_KEY; pulse(b, step++))
            key = key_after(b, ring, key, true);
        if (key != at - 1) return "an unroll is not the right number of one stream's steps";
    }
    return waiting == b->queue->waiting ? NULL : "the count of waiting unrolls is wrong";
}
