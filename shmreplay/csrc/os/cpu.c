#include "os/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

bool cpu_has_wide_vectors;

/* Not __builtin_cpu_supports, which needs a library that some of the compilers lack. */
void cpu_init(void) {
#if defined(__x86_64__)
    unsigned a, b, c, d, saved_registers = 0;
    if (__get_cpuid(1, &a, &b, &c, &d) && c & bit_OSXSAVE)
        __asm__("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    cpu_has_wide_vectors =
        (saved_registers & 6) == 6 && __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2;
#endif
}
