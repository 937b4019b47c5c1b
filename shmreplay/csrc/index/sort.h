/* Putting rows in order of priority. */
#pragma once

#include <string.h>

#include "segment/layout.h"

typedef struct {
    _Alignas(8) float priority; /* so that both move as one word */
    uint32_t slot;
} Entry;

/* Floats that are not negative order as their bits do. Inverting them puts the largest first. */
static inline uint32_t order_of(float priority) {
    uint32_t bits;
    memcpy(&bits, &priority, sizeof bits);
    return ~bits;
}

/* The highest first, and equal ones as they were. It overwrites `entries` too. */
void sort_entries(const Buffer *b, Entry *entries, Entry *sorted, int64_t count);
