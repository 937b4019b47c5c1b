#include "sync/limit.h"

#include "index/queue.h"
#include "sync/hold.h"

/* Whether writers can only go on after a clear, a take, or the end of the caller's own pause. */
static bool writers_need_caller(Call *call) {
    const Buffer *b = call->buffer;
    const State *s = b->state;
    bool is_full = b->reject && (s->limit.refusing || s->head - s->tail == b->capacity);
    bool needs_take = queue_is_full(b) || (b->queue && b->queue->is_jammed);
    return is_full || needs_take || hold_status(call, PAUSE) == PAUSED_BY_CALLER;
}

bool limit_holds_draw(Call *call) {
    return limit_balance(call->buffer) < -call->buffer->tolerance && !writers_need_caller(call);
}

void limit_count_draw(Buffer *b, int64_t rows) {
    State *s = b->state;
    if (b->samples_per_insert != 0 && !s->limit.counting) {
        s->limit.head = s->head;
        s->limit.sampled = s->sampled;
        atomic_signal_fence(memory_order_seq_cst);
        CRASH_POINT("sample:limit_started");
        s->limit.counting = true;
    }
    s->sampled += rows;
}

/* A learner that takes what there is between its draws is not waiting, and keeps its balance. */
void limit_note_short_take(Buffer *b) {
    if (b->queue->short_at == b->state->sampled && limit_holds_write(b)) limit_restart(b);
    b->queue->short_at = b->state->sampled;
}

void limit_note_room(Buffer *b, bool found_room) { b->state->limit.refusing = !found_room; }

void limit_restart(Buffer *b) { b->state->limit.counting = false; }
