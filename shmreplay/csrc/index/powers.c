/* The loops have no branches, calls or tables, so that the compiler can put them in vectors. */
#include "index/powers.h"

#include <float.h>
#include <string.h>

#include "os/cpu.h"

#define INLINE static inline __attribute__((always_inline))
#define LN_2 0x1.62e42fefa39efp-1
#define ROOT_OF_HALF 0x1.6a09e667f3bcdp-1
#define FRACTION_BITS 52
#define BIAS 1023
#define ROUNDER 0x1.8p52        /* adding it leaves a whole number, in the low bits */
#define LARGEST_EXPONENT 1100.0 /* past what a double holds, either way */

INLINE uint64_t bits_of(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE double from_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE double at_least(double x, double least) { return x > least ? x : least; }
INLINE double at_most(double x, double most) { return x < most ? x : most; }

/* x is m 2^k, with m near 1, and ln m is the series of 2 atanh((m - 1) / (m + 1)). */
INLINE double log_2(double x) {
    uint64_t biased = (bits_of(x) + bits_of(1) - bits_of(ROOT_OF_HALF)) >> FRACTION_BITS;
    double k = from_bits(bits_of(ROUNDER) + biased) - (ROUNDER + BIAS);
    double m = from_bits(bits_of(x) - ((biased - BIAS) << FRACTION_BITS));
    double s = (m - 1) / (m + 1), z = s * s, z2 = z * z, z4 = z2 * z2;
    double series =
        (1 + z * (1. / 3)) + z2 * (1. / 5 + z * (1. / 7)) +
        z4 * ((1. / 9 + z * (1. / 11)) + z2 * (1. / 13 + z * (1. / 15)) + z4 * (1. / 17));
    return k + s * (2 / LN_2) * series;
}

INLINE double two_to_a_whole(double rounded) {
    return from_bits((bits_of(rounded) + BIAS) << FRACTION_BITS);
}

/* The whole part is applied in two halves, so that it overflows and underflows as it should. */
INLINE double exp_2(double x) {
    x = at_most(at_least(x, -LARGEST_EXPONENT), LARGEST_EXPONENT);
    double whole = (x + ROUNDER) - ROUNDER, half = whole * 0.5 + ROUNDER;
    double r = (x - whole) * LN_2, r2 = r * r, r4 = r2 * r2;
    double low = (1 + r) + r2 * (1. / 2 + r * (1. / 6));
    double middle = (1. / 24 + r * (1. / 120)) + r2 * (1. / 720 + r * (1. / 5040));
    double high = (1. / 40320 + r * (1. / 362880)) + r2 * (1. / 3628800 + r * (1. / 39916800));
    double series = low + r4 * (middle + r4 * high);
    return series * two_to_a_whole(half) * two_to_a_whole(whole - (half - ROUNDER) + ROUNDER);
}

INLINE void powers_loop(double *x, int64_t count, double exponent) {
    for (int64_t i = 0; i < count; i++)
        x[i] = exp_2(exponent * (log_2(x[i]) - (x[i] < DBL_MIN ? DBL_MAX : 0)));
}

/* What rounding took from the base is added to its logarithm, since a small rate magnifies it. */
INLINE void compound_loop(double *x, int64_t count, double rate) {
    const double scale = 1 / rate;
    for (int64_t i = 0; i < count; i++) {
        double gain = rate * x[i], base = at_least(1 + gain, DBL_MIN);
        x[i] = exp_2(scale * (log_2(base) + (gain - (base - 1)) / (base * LN_2)));
    }
}

WIDE_VECTORS static void wide_powers(double *x, int64_t count, double exponent) {
    powers_loop(x, count, exponent);
}

WIDE_VECTORS static void wide_compound(double *x, int64_t count, double rate) {
    compound_loop(x, count, rate);
}

void powers(double *x, int64_t count, double exponent) {
    if (exponent == 1) return;
    if (cpu_has_wide_vectors) wide_powers(x, count, exponent);
    else powers_loop(x, count, exponent);
}

void compound(double *x, int64_t count, double rate) {
    if (rate == 0) rate = 0x1p-200; /* which no double can tell from the limit */
    if (cpu_has_wide_vectors) wide_compound(x, count, rate);
    else compound_loop(x, count, rate);
}
