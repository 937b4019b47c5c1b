#include "os/os.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1; older kernels refuse it */
#endif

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

int32_t os_thread_id(void) { return (int32_t)syscall(SYS_gettid); }

uint64_t os_entropy(void) {
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits) return bits;
    return (uint64_t)os_now() ^ ((uint64_t)os_pid << 40);
}

size_t os_physical_memory(void) { return (size_t)sysconf(_SC_PHYS_PAGES) * page; }

int64_t os_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

void os_sleep(int64_t nanoseconds) {
    nanosleep(&(struct timespec){nanoseconds / SECOND, nanoseconds % SECOND}, NULL);
}

void os_yield(void) { sched_yield(); }

/* Maps at a multiple of the huge page size, without which huge pages cannot be used. */
void *os_map(int fd, size_t size) {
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

bool os_is_resident(const void *address) {
    unsigned char state = 1;
    mincore((void *)((uintptr_t)address & -page), 1, &state);
    return state & 1;
}

void os_start_reading(const void *start, size_t size) {
    uintptr_t end = (uintptr_t)start + size;
    for (uintptr_t at = (uintptr_t)start & -page; at < end; at += READ_AHEAD)
        madvise((void *)at, end - at < READ_AHEAD ? end - at : READ_AHEAD, MADV_WILLNEED);
}

void os_start_writeback(int fd) { sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); }
