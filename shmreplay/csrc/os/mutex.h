/* A mutex in shared memory, whose next taker is told if its holder died. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "os/os.h"

/* Its size is the same everywhere, so that a buffer file opens on any machine. */
typedef struct {
    _Alignas(8) char room[48];
} Mutex;

typedef enum {
    TAKEN,
    TAKEN_FROM_DEAD, /* every later taker is told the same, until one calls mutex_mark_repaired */
    BUSY,
    BROKEN,
} Taking;

extern const char *const mutex_kind; /* processes can share a mutex only if this is the same */

void mutex_init(Mutex *mutex);
bool mutex_is_intact(const Mutex *mutex);

Taking mutex_try(Mutex *mutex);
Taking mutex_take_within(Mutex *mutex, int64_t nanoseconds); /* whatever the wall clock does */
void mutex_mark_repaired(Mutex *mutex);
bool mutex_release(Mutex *mutex); /* false unless this thread holds it */

/* `mutex_take_within`, for where a release cannot wake a sleeper. */
static inline Taking mutex_poll_within(Mutex *mutex, int64_t nanoseconds) {
    for (int64_t deadline = os_now() + nanoseconds;; os_sleep(100 * MICROSECOND)) {
        Taking result = mutex_try(mutex);
        if (result != BUSY || os_now() >= deadline) return result;
    }
}
