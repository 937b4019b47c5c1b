#include "sync/lock.h"

#include "frames/pool.h"
#include "sync/recover.h"

#define SHORTEST_DELAY (MICROSECOND / 4)
#define LONGEST_DELAY (32 * MICROSECOND)
#define USUAL_HOLD (50 * MICROSECOND)  /* after this, the holder may be waiting for our core */
#define SHORT_WAIT (250 * MICROSECOND) /* the GIL is kept, since regaining it can take 5 ms */
#define SPIN_TIME MILLISECOND          /* long, since the lock stands idle while a sleeper wakes */
#define LOCK_SLICE (2 * MILLISECOND)
#define LONGEST_SLICE (50 * MILLISECOND)
#define SHORTEST_NAP (50 * MICROSECOND)

static bool someone_starves(const State *s) {
    return atomic_load_explicit(&s->starving, memory_order_relaxed);
}

/* A mutex lets its last holder barge back in ahead of a sleeper, so stand back when asked to. */
static Taking try_lock(State *s) { return someone_starves(s) ? BUSY : mutex_try(&s->lock); }

/* Poll quickly while one holder keeps the lock, so as to take it as soon as it is free. Poll more
 * slowly each time another waiter wins, since every poll takes the cache line from the holder. */
static Taking spin(Call *call) {
    State *s = call->buffer->state;
    int64_t start = os_now(), now = start, delay = SHORTEST_DELAY;
    for (uint32_t seen = s->turns; now - start < SPIN_TIME;) {
        if (now - start > SHORT_WAIT) host_release(call);
        if (now - start > USUAL_HOLD) {
            atomic_store_explicit(&s->wanted, true, memory_order_relaxed);
            os_yield();
        }
        for (int64_t until = now + delay; (now = os_now()) < until;) cpu_relax();
        Taking result = s->holder ? BUSY : try_lock(s);
        if (result != BUSY) return result;
        uint32_t turns = s->turns;
        if (turns != seen && delay < LONGEST_DELAY) delay *= 2;
        seen = turns;
    }
    return BUSY;
}

/* Sleep on the mutex in slices, between which signals are handled and progress is checked. */
static Status wait_for_lock(Call *call, Taking *result) {
    State *s = call->buffer->state;
    uint64_t beats = s->heartbeat;
    int64_t then = os_now(), stalled = 0;
    host_release(call);
    for (;;) {
        s->starving = s->wanted = true;
        *result = mutex_take_within(&s->lock, LOCK_SLICE);
        if (*result != BUSY) break;
        if ((!call->half_done || stalled > SECOND / 10) && host_interrupted(call))
            return INTERRUPTED;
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
    Taking result = try_lock(s);
    if (result == BUSY) result = spin(call);
    if (result == BUSY) {
        Status status = wait_for_lock(call, &result);
        if (status) return status;
    }
    if (result == BROKEN) return DAMAGED;
    atomic_store_explicit(&s->holder, os_pid, memory_order_relaxed);
    atomic_store_explicit(&s->turns, s->turns + 1, memory_order_relaxed);
    heartbeat(b);
    CRASH_POINT("lock:taken");

    bool sound = cursors_are_sound(b) && (!b->grows || frames_follow(b));
    if (result == TAKEN_FROM_DEAD) {
        host_release(call);
        if (sound) recover(b);
        s->recoveries++;
        CRASH_POINT("lock:recovered");
        mutex_mark_repaired(&s->lock);
    }
    if (sound && b->pool_size <= b->mapped_pages) return OK;
    unlock(call);
    return sound ? OUTGROWN : DAMAGED;
}

void unlock(Call *call) {
    State *s = call->buffer->state;
    atomic_store_explicit(&s->holder, 0, memory_order_relaxed);
    mutex_release(&s->lock);
}

Status share_lock(Call *call) {
    State *s = call->buffer->state;
    uint32_t turns = s->turns;
    s->wanted = false;
    unlock(call);
    CRASH_POINT("lock:shared");
    for (int64_t until = os_now() + 2 * USUAL_HOLD; s->turns == turns && os_now() < until;)
        os_yield();
    call->half_done = true;
    return lock(call);
}

bool has_time_left(Call *call) {
    int64_t now = os_now();
    if (!call->started) call->started = now;
    return (double)(now - call->started) < call->timeout * SECOND;
}

/* Naps grow with the wait, so a short wait ends promptly and a long one costs nothing. */
Status nap(Call *call, Status reason) {
    if (!has_time_left(call)) return reason;
    int64_t waited = os_now() - call->started, length = waited / 8;
    if (waited > SILENT_SECONDS * SECOND && !host_explains_wait(call, reason)) return INTERRUPTED;
    host_release(call);
    os_sleep(length < SHORTEST_NAP ? SHORTEST_NAP : length > LONGEST_NAP ? LONGEST_NAP : length);
    return host_interrupted(call) ? INTERRUPTED : OK;
}
