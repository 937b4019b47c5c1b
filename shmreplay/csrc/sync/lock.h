/* One call into the core: taking the lock, and waiting. */
#pragma once

#include "os/os.h"
#include "segment/ring.h"

#define LONGEST_NAP (10 * MILLISECOND)
#define SILENT_SECONDS 5 /* of a wait for the queue or the rate limit */

typedef enum {
    OK,
    INTERRUPTED,      /* the host ended a wait, and knows why */
    LOCK_STUCK,       /* detail: the holder's pid */
    PAUSED,           /* detail: the pid of a hold's holder */
    PAUSED_BY_CALLER, /* waiting would never end */
    RATE_LIMITED,
    QUEUE_FULL,
    QUEUE_NEEDS_CALLER, /* it is full, and nobody else is known to take */
    QUEUE_TOO_SMALL,    /* detail: the rows that this write's unrolls need at once */
    TOO_FEW_ROWS,       /* detail: the size */
    TOO_FEW_UNROLLS,    /* detail: those that wait */
    NO_START,           /* rows exist, but none suits the query */
    STALE_KEY,          /* detail: the key, as for the next four */
    UNKNOWN_KEY,
    STALE_FRAMES,
    SHORT_WINDOW,
    NOT_LAST_STEP,
    FULL,
    FEW_FRAMES, /* grow the pool, or if it is fixed warn, and write again. See Shortage */
    OUTGROWN,   /* the pool is larger than this process's mapping */
    DAMAGED,
    DAMAGED_FRAME,
    NO_MEMORY, /* detail: the bytes that the call needs */
} Status;

typedef struct {
    Buffer *buffer;
    double timeout;  /* seconds that `nap` may use in all */
    int64_t started; /* when the first nap began, or 0 */
    int64_t detail;
    bool half_done; /* so only a holder that is stuck may make it give up */
} Call;

/* The host (Python) provides these. */
void host_release(Call *call);     /* something slow follows: let other threads run */
bool host_interrupted(Call *call); /* never called with the lock held */
bool host_explains_wait(Call *call, Status reason); /* likewise; false if that ends the call */

/* Take the lock, first repairing the buffer if its last holder died. */
Status lock(Call *call);
void unlock(Call *call);

/* Let in whoever has been waiting, and take the lock again. On failure it is not held. */
Status share_lock(Call *call);

static inline bool lock_is_wanted(const Buffer *b) {
    return atomic_load_explicit(&b->state->wanted, memory_order_relaxed);
}

/* Sleep a little before another try. Returns OK, or `reason` once the call's time is up. */
Status nap(Call *call, Status reason);
bool has_time_left(Call *call);
