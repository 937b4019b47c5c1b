/* What differs between processors. The core is built for the oldest of its kind. */
#pragma once

#include <stdbool.h>

/* A function marked WIDE_VECTORS may be called only if this is true. */
extern bool cpu_has_wide_vectors;
void cpu_init(void);

#if defined(__x86_64__)
#define WIDE_VECTORS __attribute__((target("avx2")))
#else
#define WIDE_VECTORS
#endif

static inline void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}
