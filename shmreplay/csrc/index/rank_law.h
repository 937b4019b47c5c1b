/* The distribution in which position p, counted from 0, has the mass (p + 1)^-alpha. */
#pragma once

#include <math.h>
#include <stdint.h>

#define TABLED_RANKS 1024

typedef struct {
    double alpha, edge_scale;
    double sums[TABLED_RANKS + 1], rests[TABLED_RANKS + 1]; /* of the table, before and from each */
} RankLaw;

void rank_law_init(RankLaw *law, double alpha);
double rank_law_total(const RankLaw *law, int64_t size);
double rank_law_mass_of_run(const RankLaw *law, int64_t first, int64_t count);

/* The position, among `size`, at each point of [0, total). At most MAX_AT_ONCE. */
void rank_law_positions(const RankLaw *law, int64_t size, const double *points, int64_t *positions,
                        int count);
void rank_law_masses(const RankLaw *law, const int64_t *positions, double *masses, int count);

static inline double rank_law_mass(const RankLaw *law, int64_t position) {
    double mass;
    rank_law_masses(law, &position, &mass, 1);
    return mass;
}
