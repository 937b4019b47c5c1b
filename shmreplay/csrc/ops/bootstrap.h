/* The ensemble's resamples. Saved files keep only the salt, so this is part of their format. */
#pragma once

#include <stdbool.h>

#include "random.h"

#define MAX_COPIES 8
#define SCALED(probability) ((uint64_t)((probability) * 0x1p64))

/* P(X <= n) for X ~ Poisson(1). A member holds more than n copies of a row if its hash is above. */
static const uint64_t poisson_cdf[MAX_COPIES] = {
    SCALED(0.36787944117144233), SCALED(0.7357588823428847), SCALED(0.9196986029286058),
    SCALED(0.9810118431238462),  SCALED(0.9963401531726563), SCALED(0.9994058151824183),
    SCALED(0.999916758850712),   SCALED(0.9999897508033253),
};

static inline uint64_t salt_of_member(uint64_t salt, int64_t member) {
    return mix_bits(salt + (uint64_t)member * GOLDEN_GAMMA);
}

static inline bool holds_more_than(uint64_t member_salt, int64_t key, uint64_t copies) {
    return mix_bits(member_salt + (uint64_t)key * GOLDEN_GAMMA) >= poisson_cdf[copies];
}

static inline double copies_of(uint64_t member_salt, int64_t key) {
    uint64_t copies = 0;
    while (copies < MAX_COPIES && holds_more_than(member_salt, key, copies)) copies++;
    return (double)copies;
}
