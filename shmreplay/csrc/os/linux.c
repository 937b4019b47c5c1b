#include "os/linux.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1; older kernels refuse it */
#endif

/* Maps at a multiple of the huge page size, without which huge pages cannot be used. With an `fd`
 * of -1, it is new memory that only forks share. */
void *os_map(int fd, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    char *room = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return NULL;
    size_t gap = -(uintptr_t)room % HUGE_PAGE;
    int flags = MAP_SHARED | MAP_FIXED | (fd == -1 ? MAP_ANONYMOUS : 0);
    char *memory = mmap(room + gap, size, PROT_READ | PROT_WRITE, flags, fd, 0);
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
