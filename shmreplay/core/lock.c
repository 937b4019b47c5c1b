#include "lock.h"

#include <errno.h>

#include "recover.h"

#define SHORTEST_DELAY (MICROSECOND / 4)
#define LONGEST_DELAY (32 * MICROSECOND)
#define USUAL_HOLD (50 * MICROSECOND) /* after this, the holder may be waiting for our core */
#define SPIN_TIME MILLISECOND         /* many turns: a sleeper idles the lock while it wakes */
#define LOCK_SLICE (2 * MILLISECOND)
#define LONGEST_SLICE (50 * MILLISECOND)
#define SHORTEST_NAP (50 * MICROSECOND)
#define LONGEST_NAP (10 * MILLISECOND)

static bool someone_starves(const State *s) {
    return atomic_load_explicit(&s->starving, memory_order_relaxed);
}

/* A mutex lets its last holder barge back in ahead of a sleeper, so stand back when asked to. */
static int try_lock(State *s) {
    return someone_starves(s) ? EBUSY : pthread_mutex_trylock(&s->lock);
}

/* Look often while one turn lasts, so as to follow it at once. Back off when others get in first,
 * because every look takes the lock's cache line from whoever is using it. */
static int spin(State *s) {
    int64_t start = os_now(), now = start, delay = SHORTEST_DELAY;
    for (uint32_t seen = s->turns; now - start < SPIN_TIME;) {
        if (now - start > USUAL_HOLD) os_yield();
        for (int64_t until = now + delay; (now = os_now()) < until;) cpu_relax();
        int result = s->holder ? EBUSY : try_lock(s);
        if (result != EBUSY) return result;
        uint32_t turns = s->turns;
        if (turns != seen && delay < LONGEST_DELAY) delay *= 2;
        seen = turns;
    }
    return EBUSY;
}

/* Sleep on the mutex in slices, between which signals are handled and progress is checked. */
static Status wait_for_lock(Call *call, int *result) {
    State *s = call->buffer->state;
    uint64_t beats = s->heartbeat;
    int64_t then = os_now(), stalled = 0;
    host_release(call);
    for (;;) {
        s->starving = true;
        *result = os_mutex_lock_within(&s->lock, LOCK_SLICE);
        if (*result != ETIMEDOUT) break;
        if (host_interrupted(call)) return INTERRUPTED;
        /* If we were stopped too, as when a whole job is suspended, the holder is not to blame. */
        int64_t now = os_now(), slice = now - then < LONGEST_SLICE ? now - then : LONGEST_SLICE;
        stalled = s->heartbeat == beats ? stalled + slice : 0;
        beats = s->heartbeat;
        then = now;
        if ((double)stalled > call->buffer->lock_timeout * SECOND) {
            call->detail = s->holder;
            return LOCK_STUCK;
        }
    }
    s->starving = false;
    return OK;
}

/* A death in here leaves the mutex marked, so the next caller repairs from the start. */
Status lock(Call *call) {
    Buffer *b = call->buffer;
    State *s = b->state;
    int result = try_lock(s);
    if (result == EBUSY) result = spin(s);
    if (result == EBUSY) {
        Status status = wait_for_lock(call, &result);
        if (status) return status;
    }
    if (result != 0 && result != EOWNERDEAD) return DAMAGED;
    atomic_store_explicit(&s->holder, os_pid, memory_order_relaxed);
    atomic_store_explicit(&s->turns, s->turns + 1, memory_order_relaxed);
    heartbeat(b);
    CRASH_POINT("lock:taken");

    bool sound = cursors_are_sound(b);
    if (result == EOWNERDEAD) {
        host_release(call);
        if (sound) recover(b);
        s->recoveries++;
        CRASH_POINT("lock:recovered");
        pthread_mutex_consistent(&s->lock);
    }
    if (sound) return OK;
    unlock(call);
    return DAMAGED;
}

void unlock(Call *call) {
    State *s = call->buffer->state;
    atomic_store_explicit(&s->holder, 0, memory_order_relaxed);
    pthread_mutex_unlock(&s->lock);
}

static bool has_time_left(Call *call) {
    int64_t now = os_now();
    if (!call->started) call->started = now;
    return (double)(now - call->started) < call->timeout * SECOND;
}

/* Naps grow with the wait, so a short wait ends promptly and a long one costs nothing. */
Status nap(Call *call, Status reason) {
    if (!has_time_left(call)) return reason;
    int64_t length = (os_now() - call->started) / 8;
    host_release(call);
    os_sleep(length < SHORTEST_NAP ? SHORTEST_NAP : length > LONGEST_NAP ? LONGEST_NAP : length);
    return host_interrupted(call) ? INTERRUPTED : OK;
}

/* The pause mutex is only ever tried, and only under the lock. */
static bool take_pause(State *s) {
    int result = pthread_mutex_trylock(&s->pause);
    if (result == EOWNERDEAD) result = pthread_mutex_consistent(&s->pause);
    return result == 0;
}

Status pause_status(Call *call) {
    State *s = call->buffer->state;
    if (!s->pauser) return OK;
    if (take_pause(s)) { /* the pauser has resumed, or died */
        CRASH_POINT("pause:probed");
        s->pauser = 0;
        pthread_mutex_unlock(&s->pause);
        return OK;
    }
    call->detail = s->pauser;
    return s->pauser_thread == os_thread_id() ? PAUSED_BY_CALLER : PAUSED;
}

Status lock_for_writing(Call *call) {
    Buffer *b = call->buffer;
    for (;;) {
        Status status = lock(call);
        if (status) return status;
        status = pause_status(call);
        if (status == PAUSED) b->state->held_back_at = os_now();
        if (!status && b->state->held_back_at) b->state->held_back_at = 0;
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
        bool writer_is_due = s->held_back_at && os_now() - s->held_back_at < 3 * LONGEST_NAP;
        bool gives_way = !status && writer_is_due && has_time_left(call);
        if (!status && !gives_way && !take_pause(s)) status = DAMAGED;
        if (!status && !gives_way) {
            CRASH_POINT("pause:taken");
            s->pauser_thread = os_thread_id();
            s->pauser = os_pid;
            CRASH_POINT("pause:announced");
        }
        unlock(call);
        if ((status != PAUSED && !gives_way) || (status = nap(call, status))) return status;
    }
}

bool resume_writers(Buffer *b) { return pthread_mutex_unlock(&b->state->pause) == 0; }
