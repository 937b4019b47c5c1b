/* Linux and macOS. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>
#include <mach/thread_switch.h>
#endif

#include "os/os.h"

/* By default, Linux ignores the rest of a longer request. */
#define READ_AHEAD ((size_t)128 << 10)

static size_t page;
int32_t os_pid;
unsigned os_forks;

static void note_fork(void) {
    os_pid = getpid();
    os_forks++;
}

void os_init(void) {
    page = (size_t)sysconf(_SC_PAGESIZE);
    os_pid = getpid();
    pthread_atfork(NULL, NULL, note_fork);
}

uint64_t os_entropy(void) {
    uint64_t bits;
    if (getentropy(&bits, sizeof bits) == 0) return bits;
    return (uint64_t)os_now() ^ ((uint64_t)os_pid << 40);
}

void os_die(void) { kill(os_pid, SIGKILL); }

size_t os_physical_memory(void) { return (size_t)sysconf(_SC_PHYS_PAGES) * page; }

int64_t os_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

void os_sleep(int64_t nanoseconds) {
    nanosleep(&(struct timespec){nanoseconds / SECOND, nanoseconds % SECOND}, NULL);
}

void os_yield(void) {
#ifdef __APPLE__ /* there, sched_yield gives the thread the lowest priority for a while */
    thread_switch(MACH_PORT_NULL, SWITCH_OPTION_NONE, 0);
#else
    sched_yield();
#endif
}

static void *run_task(void *argument) {
    const Task *task = argument;
    task->work(task->shared, task->number);
    return NULL;
}

void os_side_by_side(Task task, int count) {
    Task tasks[MAX_THREADS];
    pthread_t threads[MAX_THREADS];
    pthread_attr_t options;
    sigset_t all, own;
    int started = 1;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &own); /* which new threads inherit */
    pthread_attr_init(&options);
    pthread_attr_setstacksize(&options, THREAD_STACK);
    for (; started < count; started++) {
        tasks[started] = (Task){task.work, task.shared, started};
        if (pthread_create(&threads[started], &options, run_task, &tasks[started])) break;
    }
    pthread_attr_destroy(&options);
    pthread_sigmask(SIG_SETMASK, &own, NULL);
    run_task(&task);
    while (--started) pthread_join(threads[started], NULL);
}

bool os_is_resident(const void *address) {
    unsigned char state = 1;
    mincore((void *)((uintptr_t)address & -page), 1, (void *)&state);
    return state & 1;
}

void os_start_reading(const void *start, size_t size) {
#ifdef __APPLE__ /* there, this advice may fault pages in for writing, so that they are written \
                    back */
    (void)start, (void)size;
#else
    uintptr_t end = (uintptr_t)start + size;
    for (uintptr_t at = (uintptr_t)start & -page; at < end; at += READ_AHEAD)
        posix_madvise((void *)at, end - at < READ_AHEAD ? end - at : READ_AHEAD,
                      POSIX_MADV_WILLNEED);
#endif
}
