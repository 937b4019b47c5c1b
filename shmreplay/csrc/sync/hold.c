#include "sync/hold.h"

#define WRITERS_GAP (3 * LONGEST_NAP)

/* Unique within this process. */
static int32_t this_thread(void) {
    static _Atomic int32_t threads;
    static _Thread_local int32_t number;
    return number ? number : (number = ++threads);
}

static bool try_mutex(Hold *hold) {
    Taking result = mutex_try(&hold->mutex);
    if (result == TAKEN_FROM_DEAD) mutex_mark_repaired(&hold->mutex);
    return result == TAKEN || result == TAKEN_FROM_DEAD;
}

Status hold_status(Call *call, int number) {
    State *s = call->buffer->state;
    Hold *hold = &s->holds[number];
    if (!(s->holding >> number & 1)) return OK;
    if (try_mutex(hold)) { /* its holder has ended it, or died */
        CRASH_POINT("hold:probed");
        s->holding &= ~(1u << number);
        mutex_release(&hold->mutex);
        return OK;
    }
    call->detail = hold->pid;
    return hold->pid == os_pid && hold->thread == this_thread() ? PAUSED_BY_CALLER : PAUSED;
}

bool take_hold(Buffer *b, int number) {
    State *s = b->state;
    Hold *hold = &s->holds[number];
    if (!try_mutex(hold)) return false;
    CRASH_POINT("hold:taken");
    hold->pid = os_pid;
    hold->thread = this_thread();
    hold->from = s->tail;
    hold->to = s->head;
    s->holding |= 1u << number;
    CRASH_POINT("hold:announced");
    return true;
}

void move_pin(Buffer *b, int hold, int64_t from) { b->state->holds[hold].from = from; }

bool end_hold(Buffer *b, int hold) { return mutex_release(&b->state->holds[hold].mutex); }

static Status obstacle_to_write(Call *call, Touches *touches, const void *write) {
    Buffer *b = call->buffer;
    for (int number = 0; number < N_HOLDS && b->state->holding >> number; number++) {
        Status status = hold_status(call, number);
        if (!status) continue;
        int64_t from = b->state->holds[number].from, to = b->state->holds[number].to;
        if (number < FIRST_PIN || (from < to && touches(b, write, from, to))) return status;
    }
    return OK;
}

typedef struct {
    int64_t head, seen_at, stalled;
} Watch;

/* Unlock, and nap. A long write that stands still is as stuck as if it had kept the lock. */
static Status stand_by(Call *call, Status reason, Watch *watch) {
    int64_t head = call->buffer->state->head, now = os_now(), slice = now - watch->seen_at;
    bool stands_still = hold_status(call, LONG_WRITE) && head == watch->head;
    unlock(call);
    if (slice > LONGEST_NAP) slice = LONGEST_NAP; /* we may have been stopped too */
    *watch = (Watch){head, now, stands_still ? watch->stalled + slice : 0};
    if ((double)watch->stalled > call->buffer->lock_timeout * SECOND) return LOCK_STUCK;
    return reason == PAUSED_BY_CALLER || reason == DAMAGED ? reason : nap(call, reason);
}

Status lock_for_writing(Call *call, Touches *touches, const void *write) {
    State *s = call->buffer->state;
    for (Watch watch = {.head = NO_KEY};;) {
        Status status = lock(call);
        if (status) return status;
        if (s->holding) status = obstacle_to_write(call, touches, write);
        if (status == PAUSED) s->held_back_at = os_now();
        if (!status && s->held_back_at) s->held_back_at = 0;
        if (!status || (status = stand_by(call, status, &watch))) return status;
    }
}

static Status find_free_hold(Call *call, bool pin, bool after_pause, int *hold) {
    Status pause = hold_status(call, PAUSE);
    *hold = pause ? -1 : PAUSE;
    if (pause == PAUSED && (after_pause || !pin)) return PAUSED;
    if (hold_status(call, LONG_WRITE)) return PAUSED;
    if (!pin) return OK;
    for (*hold = FIRST_PIN; *hold < N_HOLDS; ++*hold)
        if (!hold_status(call, *hold)) return OK;
    return PAUSED;
}

/* Back-to-back holds leave a gap for the writers that the last one kept out. */
static bool gives_way(Call *call, int64_t *since) {
    int64_t held_back_at = call->buffer->state->held_back_at, now = os_now();
    if (!*since) *since = now;
    return held_back_at && now - held_back_at < WRITERS_GAP && now - *since < WRITERS_GAP &&
           !hold_status(call, PAUSE) && has_time_left(call);
}

Status lock_and_hold(Call *call, bool pin, bool after_pause, int *hold) {
    Watch watch = {.head = NO_KEY};
    for (int64_t free_since = 0;;) {
        Status status = lock(call);
        if (status) return status;
        status = find_free_hold(call, pin, after_pause, hold);
        if (!status && !gives_way(call, &free_since)) {
            if (*hold < 0 || take_hold(call->buffer, *hold)) return OK;
            status = DAMAGED;
        }
        if ((status = stand_by(call, status, &watch))) return status;
    }
}
