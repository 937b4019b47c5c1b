#include "os.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1; older kernels refuse it */
#endif

int32_t os_pid;
unsigned os_forks;

static void note_fork(void) {
    os_pid = getpid();
    os_forks++;
}

void os_init(void) {
    os_pid = getpid();
    pthread_atfork(NULL, NULL, note_fork);
}

int32_t os_thread_id(void) { return (int32_t)syscall(SYS_gettid); }

uint64_t os_entropy(void) {
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits) return bits;
    return (uint64_t)os_now() ^ ((uint64_t)os_pid << 40);
}

size_t os_physical_memory(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

static int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec as_timespec(int64_t nanoseconds) {
    return (struct timespec){.tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND};
}

int64_t os_now(void) { return read_clock(CLOCK_MONOTONIC); }

void os_sleep(int64_t nanoseconds) {
    struct timespec time = as_timespec(nanoseconds);
    nanosleep(&time, NULL);
}

void os_yield(void) { sched_yield(); }

void os_mutex_init(pthread_mutex_t *mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

/* glibc aborts the process on a mutex whose kind is damaged, so look before locking. */
bool os_mutex_is_ours(const pthread_mutex_t *mutex) {
#ifdef __GLIBC__
    pthread_mutex_t model;
    os_mutex_init(&model);
    return mutex->__data.__kind == model.__data.__kind;
#else
    (void)mutex;
    return true;
#endif
}

int os_mutex_lock_within(pthread_mutex_t *mutex, int64_t nanoseconds) {
    struct timespec deadline = as_timespec(read_clock(CLOCK_REALTIME) + nanoseconds);
    return pthread_mutex_timedlock(mutex, &deadline);
}

/* Maps at a multiple of the huge page size, without which huge pages cannot be used. */
void *os_map(int fd, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    char *room = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return NULL;
    size_t gap = -(uintptr_t)room % HUGE_PAGE;
    char *memory = mmap(room + gap, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
    if (memory == MAP_FAILED) {
        munmap(room, size + HUGE_PAGE);
        return NULL;
    }
    if (gap) munmap(room, gap);
    munmap(memory + size, HUGE_PAGE - gap);
    return memory;
}

void os_unmap(void *memory, size_t size) { munmap(memory, size); }

bool os_use_huge_pages(void *memory, size_t size) {
    return madvise(memory, size, MADV_COLLAPSE) == 0;
}

void os_start_writeback(int fd) { sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); }

#ifdef SHMREPLAY_CRASH_POINTS
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* SHMREPLAY_CRASH_AT="n signal fd [name]": at the nth point, or the nth of that name, write its
 * name to fd and raise the signal. */
void os_crash_point(const char *name) {
    static int visits;
    const char *request = getenv("SHMREPLAY_CRASH_AT");
    int wanted, signal_number, fd;
    char only[64] = "";
    if (!request || sscanf(request, "%d %d %d %63s", &wanted, &signal_number, &fd, only) < 3)
        return;
    if ((*only && strcmp(only, name) != 0) || ++visits != wanted) return;
    dprintf(fd, "%s\n", name);
    raise(signal_number);
}
#endif
