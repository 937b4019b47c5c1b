#include "sync/hold.h"

#include "sync/waiter.h"

/* Of a pause, which a learner may take at every step. */
#define LONGEST_COURTESY (3 * LONGEST_NAP)

Caller this_caller(void) {
    static _Atomic int32_t threads;
    static _Thread_local int32_t number;
    return (Caller){os_pid, number ? number : (number = ++threads)};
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
    call->detail = hold->holder.pid;
    return is_this_caller(hold->holder) ? PAUSED_BY_CALLER : PAUSED;
}

bool take_hold(Buffer *b, int number) {
    State *s = b->state;
    Hold *hold = &s->holds[number];
    if (!try_mutex(hold)) return false;
    CRASH_POINT("hold:taken");
    hold->holder = this_caller();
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
    int64_t since = 0;
    for (Watch watch = {.head = NO_KEY};;) {
        Status status = lock(call);
        if (status) return status;
        if (s->holding) status = obstacle_to_write(call, touches, write);
        if (status == PAUSED && has_time_left(call)) {
            int64_t now = os_now();
            if (!since) since = now;
            wait_in_line(&s->held_back, since, now);
        } else {
            leave_line(&s->held_back, since);
        }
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

typedef struct {
    int64_t since;    /* when the hold was first free to take */
    uint64_t place;   /* of the pins, as a sum */
    int64_t moved_at; /* when that last changed */
} Courtesy;

/* A new hold lets older writes go first, unless they wait for a pause, for the caller's own pin,
 * or for copies that stand still. */
static bool gives_way(Call *call, bool pin, Courtesy *courtesy) {
    const Buffer *b = call->buffer;
    int64_t now = os_now();
    if (!courtesy->since) courtesy->since = courtesy->moved_at = now;
    if (!has_waited_since(&b->state->held_back, courtesy->since, now) || hold_status(call, PAUSE))
        return false;
    uint64_t place = 0;
    for (int number = FIRST_PIN; number < N_HOLDS; number++) {
        Status status = hold_status(call, number);
        if (status == PAUSED_BY_CALLER) return false;
        if (status) place += (uint64_t)b->state->holds[number].from;
    }
    if (place != courtesy->place) courtesy->place = place, courtesy->moved_at = now;
    return has_time_left(call) &&
           (pin ? (double)(now - courtesy->moved_at) < b->lock_timeout * SECOND
                : now - courtesy->since < LONGEST_COURTESY);
}

Status lock_and_hold(Call *call, bool pin, bool after_pause, int *hold) {
    Watch watch = {.head = NO_KEY};
    for (Courtesy courtesy = {0};;) {
        Status status = lock(call);
        if (status) return status;
        status = find_free_hold(call, pin, after_pause, hold);
        if (!status && !gives_way(call, pin, &courtesy)) {
            if (*hold < 0 || take_hold(call->buffer, *hold)) return OK;
            status = DAMAGED;
        }
        if ((status = stand_by(call, status, &watch))) return status;
    }
}
