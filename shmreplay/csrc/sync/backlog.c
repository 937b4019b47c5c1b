#include "sync/backlog.h"

#include "index/queue.h"
#include "sync/limit.h"
#include "sync/waiter.h"

/* Whether a row starts a waiting unroll, or is among the steps that takers read before one. */
static bool is_needed(const Buffer *b, const Ring *ring, int64_t key) {
    for (int64_t step = 0; step <= b->queue->reach && key != NO_KEY; pulse(b, step++)) {
        if (starts_waiting_unroll(b, ring, key)) return true;
        key = key_after(b, ring, key, true);
    }
    return false;
}

/* Asking `evicts` costs a pass over the write's rows, so the stretches between questions double. */
static bool evicts_needed_row(Buffer *b, Touches *evicts, const void *write) {
    const Ring ring = ring_now(b);
    int64_t key = ring.tail;
    for (int64_t stretch = 1; key < ring.head && evicts(b, write, key, ring.head); stretch *= 2)
        for (int64_t end = key + stretch; key < end && key < ring.head; pulse(b, key++))
            if (is_needed(b, &ring, key)) return evicts(b, write, key, ring.head);
    return false;
}

/* The room that a take makes goes to the write that has waited longest. Or else one writer could
 * win it again and again, until it had overwritten the others' unfinished unrolls. */
Status backlog_status(Call *call, Touches *evicts, const void *write) {
    QueueState *queue = call->buffer->queue;
    bool is_full = queue->waiting && evicts_needed_row(call->buffer, evicts, write);
    if (!is_full && !queue->held_back.at) return OK;
    queue->is_jammed |= is_full;
    bool is_taker = is_this_caller(queue->taker), can_wait = !is_taker && has_time_left(call);
    int64_t now = os_now();
    if (can_wait && (is_full || has_waited_since(&queue->held_back, call->started - 1, now))) {
        wait_in_line(&queue->held_back, call->started, now);
        return QUEUE_FULL;
    }
    leave_line(&queue->held_back, call->started);
    if (!has_waited_since(&queue->held_back, now, now)) queue->held_back.at = 0;
    return !is_full ? OK : is_taker ? QUEUE_NEEDS_CALLER : QUEUE_FULL;
}

void backlog_note_taker(Buffer *b, int64_t wanted, int64_t reach) {
    b->queue->taker = this_caller();
    if (reach > b->queue->reach) b->queue->reach = (uint32_t)reach;
    if (wanted > b->queue->waiting) limit_note_short_take(b);
}
