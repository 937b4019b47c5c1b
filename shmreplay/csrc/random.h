/* SplitMix64 (Steele, Lea and Flood, 2014): a counter and a mixing function. */
#pragma once

#include <stdint.h>

#define GOLDEN_GAMMA UINT64_C(0x9e3779b97f4a7c15)

static inline uint64_t mix_bits(uint64_t x) {
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

static inline uint64_t random_bits(uint64_t *state) { return mix_bits(*state += GOLDEN_GAMMA); }

/* In [0, 1). */
static inline double random_fraction(uint64_t *state) {
    return (double)(int64_t)(random_bits(state) >> 11) * 0x1p-53;
}

/* In [0, count), with a bias below count / 2^64. It hardly depends on the low bits. */
static inline int64_t scale_below(uint64_t bits, int64_t count) {
    return (int64_t)(((__uint128_t)bits * (uint64_t)count) >> 64);
}

static inline int64_t random_below(uint64_t *state, int64_t count) {
    return scale_below(random_bits(state), count);
}
