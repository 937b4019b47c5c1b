/* Who is calling, and which of the writes that are held back has waited longest. */
#pragma once

#include "sync/lock.h"

#define FORGET_AFTER (10 * LONGEST_NAP) /* a write that no longer tries has given up, or died */

Caller this_caller(void);

static inline bool is_this_caller(Caller other) {
    Caller own = this_caller();
    return other.pid == own.pid && other.thread == own.thread;
}

static inline bool has_waited_since(const Waiter *waiter, int64_t since, int64_t now) {
    return waiter->at && (uint64_t)(now - waiter->at) < FORGET_AFTER && waiter->since <= since;
}

/* For each try of a write that is held back, and for its last. Under the lock. */
static inline void wait_in_line(Waiter *waiter, int64_t since, int64_t now) {
    if (!has_waited_since(waiter, since - 1, now)) *waiter = (Waiter){now, since};
}

static inline void leave_line(Waiter *waiter, int64_t since) {
    if (since && waiter->since == since) waiter->at = 0;
}
