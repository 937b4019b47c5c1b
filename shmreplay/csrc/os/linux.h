/* Calls that only Linux has, and that Python lacks. */
#pragma once

#include "os/os.h"

#define HUGE_PAGE ((size_t)2 << 20)

void *os_map(int fd, size_t size); /* NULL, with errno, on failure */
void os_unmap(void *memory, size_t size);
bool os_use_huge_pages(void *memory, size_t size);
void os_start_writeback(int fd); /* without waiting for it, and keeping the pages cached */
