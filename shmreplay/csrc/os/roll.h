/* What owner_mutex.c needs of a system.
 *
 * The roll is an empty file, one for each user. A process signs it by locking one byte, and the
 * system drops that lock when the process ends, however it ends. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "os/mutex.h"

/* From owner_mutex.c. Call it before any mutex is taken. The descriptor must never be closed. */
bool mutex_enroll(int roll);

typedef struct {
    void (*after_fork)(void);
    void (*at_thread_exit)(void *held); /* if that thread's `held` is not NULL */
} Hooks;

bool roll_open(int fd, Hooks hooks);
bool roll_sign(uint64_t token);
bool roll_has(uint64_t token); /* for another process's token; true if in doubt */

/* One pointer for each thread. A _Thread_local may be gone by the time that the hook runs. */
void *get_held(void);
void set_held(void *held);
