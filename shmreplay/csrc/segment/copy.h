/* Moving one leaf. Most are a few bytes long, and a call to memcpy costs more than they do. */
#pragma once

#include <string.h>

#include "segment/layout.h"

#define LONG_COPY ((size_t)256 << 10) /* bytes worth releasing the GIL for */

/* One leaf's values for a run of rows. */
typedef struct {
    const char *data;
    size_t stride;
} Column;

static inline const char *cell(Column column, int64_t row) {
    return column.data + (size_t)row * column.stride;
}

static inline void copy_leaf(char *restrict to, const char *restrict from, size_t size) {
    if (size == 1) {
        *to = *from;
    } else if (size >= 4 && size <= 8) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size >= 16 && size <= 128) {
        for (size_t done = 0; done < size - 16; done += 16) {
            memcpy(to + done, from + done, 16);
            __asm__(""); /* or the compiler turns this loop back into a call */
        }
        memcpy(to + size - 16, from + size - 16, 16);
    } else {
        memcpy(to, from, size);
    }
}

/* Ask for the start of a range. The processor finds the rest of a long one by itself. */
static inline void prefetch_range(const char *start, size_t size) {
    if (size > 8 * CACHE_LINE) size = 8 * CACHE_LINE;
    const char *line = start - (uintptr_t)start % CACHE_LINE;
    for (; line < start + size; line += CACHE_LINE) __builtin_prefetch(line);
}
