#include "sync/pause.h"

/* The pause mutex is only ever tried, and only under the lock. */
static bool take_pause(State *s) {
    Taking result = mutex_try(&s->pause.mutex);
    if (result == TAKEN_FROM_DEAD) mutex_mark_repaired(&s->pause.mutex);
    return result == TAKEN || result == TAKEN_FROM_DEAD;
}

Status pause_status(Call *call) {
    State *s = call->buffer->state;
    if (!s->pause.pid) return OK;
    if (take_pause(s)) { /* the pauser has resumed, or died */
        CRASH_POINT("pause:probed");
        s->pause.pid = 0;
        mutex_release(&s->pause.mutex);
        return OK;
    }
    call->detail = s->pause.pid;
    return s->pause.thread == os_thread_id() ? PAUSED_BY_CALLER : PAUSED;
}

Status lock_for_writing(Call *call) {
    Buffer *b = call->buffer;
    for (;;) {
        Status status = lock(call);
        if (status) return status;
        status = pause_status(call);
        if (status == PAUSED) b->state->pause.held_back_at = os_now();
        if (!status && b->state->pause.held_back_at) b->state->pause.held_back_at = 0;
        if (!status) return OK;
        unlock(call);
        if (status == PAUSED_BY_CALLER || (status = nap(call, status))) return status;
    }
}

/* A death at any point frees the pause mutex, which ends the pause. */
Status pause_writers(Call *call) {
    State *s = call->buffer->state;
    for (;;) {
        Status status = lock(call);
        if (status) return status;
        status = pause_status(call);
        /* Back-to-back pauses leave a gap for the writers that the last one held back. */
        bool writer_is_due =
            s->pause.held_back_at && os_now() - s->pause.held_back_at < 3 * LONGEST_NAP;
        bool gives_way = !status && writer_is_due && has_time_left(call);
        if (!status && !gives_way && !take_pause(s)) status = DAMAGED;
        if (!status && !gives_way) {
            CRASH_POINT("pause:taken");
            s->pause.thread = os_thread_id();
            s->pause.pid = os_pid;
            CRASH_POINT("pause:announced");
        }
        unlock(call);
        if ((status != PAUSED && !gives_way) || (status = nap(call, status))) return status;
    }
}

bool resume_writers(Buffer *b) { return mutex_release(&b->state->pause.mutex); }
