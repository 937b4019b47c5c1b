/* What the core needs of the operating system, apart from its mutexes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/cpu.h"

#define MICROSECOND ((int64_t)1000)
#define MILLISECOND ((int64_t)1000000)
#define SECOND ((int64_t)1000000000)
#define SMALL_PAGE ((size_t)4096) /* the smallest that any system has */

extern int32_t os_pid;
extern unsigned os_forks; /* changes in a forked child, which must not continue its parent */

void os_init(void);
void os_die(void); /* as if killed */
uint64_t os_entropy(void);
size_t os_physical_memory(void);

int64_t os_now(void); /* monotonic nanoseconds */
void os_sleep(int64_t nanoseconds);
void os_yield(void);

/* Call `work` in up to `count` threads, of which this is the one with the number 0, and wait for
 * them all. The others may fail to start, and take no signals. */
#define MAX_THREADS 8
#define THREAD_STACK ((size_t)512 << 10)
typedef struct {
    void (*work)(void *shared, int number);
    void *shared;
    int number;
} Task;
void os_side_by_side(Task task, int count);

bool os_is_resident(const void *address);
void os_start_reading(const void *start, size_t size); /* without waiting for it */
