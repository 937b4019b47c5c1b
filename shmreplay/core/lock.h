/* One call into the core: taking the lock, waiting, and pausing writers. */
#pragma once

#include "layout.h"
#include "os.h"

#define TURNS_A_PULSE 4096

typedef enum {
    OK,
    INTERRUPTED,      /* the host ended a wait, and knows why */
    LOCK_STUCK,       /* detail: the holder's pid */
    PAUSED,           /* detail: the pauser's pid */
    PAUSED_BY_CALLER, /* waiting would never end */
    RATE_LIMITED,
    TOO_FEW_ROWS, /* detail: the size */
    NO_START,     /* rows exist, but none suits the query */
    STALE_KEY,    /* detail: the key, as for the next two */
    UNKNOWN_KEY,
    STALE_FRAMES,
    FULL,
    DAMAGED,
    NO_MEMORY,
} Status;

typedef struct {
    Buffer *buffer;
    double timeout;  /* seconds that `nap` may use in all */
    int64_t started; /* when the first nap began, or 0 */
    int64_t detail;
} Call;

/* The host (Python) provides these two. */
void host_release(Call *call);     /* something slow follows: let other threads run */
bool host_interrupted(Call *call); /* never called with the lock held */

/* Take the lock, first repairing the buffer if its last holder died. */
Status lock(Call *call);
void unlock(Call *call);

/* As `lock`, once no pause is in force. */
Status lock_for_writing(Call *call);

/* Sleep a little before another try. Returns OK, or `reason` once the call's time is up. */
Status nap(Call *call, Status reason);

Status pause_writers(Call *call);
bool resume_writers(Buffer *b); /* false unless this thread paused them */
Status pause_status(Call *call);

/* Tell waiters that the lock's holder is slow rather than stuck. */
static inline void heartbeat(const Buffer *b) {
    uint64_t beats = atomic_load_explicit(&b->state->heartbeat, memory_order_relaxed);
    atomic_store_explicit(&b->state->heartbeat, beats + 1, memory_order_relaxed);
}

/* A heartbeat for loops whose turns are too short to afford one each. */
static inline void pulse(const Buffer *b, int64_t turn) {
    if (turn % TURNS_A_PULSE == TURNS_A_PULSE - 1) heartbeat(b);
}

/* Rows that the learner is behind the writers by, or 0 while the rate limit is not counting. */
static inline double rate_balance(const Buffer *b) {
    const State *s = b->state;
    if (!s->limiting) return 0;
    return (double)(s->head - s->limit_head) * b->samples_per_insert -
           (double)(s->sampled - s->limit_sampled);
}
