/* The sum of rank^-alpha comes from a table for the first ranks. Beyond them, rank r has the
 * integral of x^-alpha over r +- 1/2, which has an inverse in closed form. That differs from
 * r^-alpha by a factor of 1 + alpha (alpha + 1) / (24 r^2): 1 + 5e-8 at most, for alpha = 0.7. */
#include "index/rank_law.h"

#include "index/index.h"
#include "index/powers.h"

#define TABLE_EDGE (TABLED_RANKS + 0.5)

void rank_law_init(RankLaw *law, double alpha) {
    *law = (RankLaw){.alpha = alpha, .edge_scale = pow(TABLE_EDGE, alpha - 1)};
    for (int rank = 1; rank <= TABLED_RANKS; rank++)
        law->sums[rank] = law->sums[rank - 1] + pow(rank, -alpha);
    for (int rank = TABLED_RANKS; rank; rank--)
        law->rests[rank - 1] = law->rests[rank] + pow(rank, -alpha);
}

/* Of x^-alpha, over the positions [first, first + count). */
static double integral(const RankLaw *law, int64_t first, int64_t count) {
    double from = (double)first + 0.5, power = 1 - law->alpha, span = log1p((double)count / from);
    return pow(from, power) * (power != 0 ? expm1(power * span) / power : span);
}

double rank_law_total(const RankLaw *law, int64_t size) {
    if (size <= TABLED_RANKS) return law->sums[size];
    return law->sums[TABLED_RANKS] + integral(law, TABLED_RANKS, size - TABLED_RANKS);
}

/* Not as a difference of totals, which would round a light run's mass away. */
double rank_law_mass_of_run(const RankLaw *law, int64_t first, int64_t count) {
    if (count == 1) return rank_law_mass(law, first);
    if (first >= TABLED_RANKS) return integral(law, first, count);
    int64_t end = first + count, beyond = end > TABLED_RANKS ? end - TABLED_RANKS : 0;
    return law->rests[first] - law->rests[end - beyond] + integral(law, TABLED_RANKS, beyond);
}

static int64_t tabled_position(const RankLaw *law, double point) {
    int64_t position = 0;
    for (int64_t stride = TABLED_RANKS / 2; stride; stride /= 2)
        position += law->sums[position + stride] <= point ? stride : 0;
    return position;
}

void rank_law_positions(const RankLaw *law, int64_t size, const double *points, int64_t *positions,
                        int count) {
    const double tabled = law->sums[TABLED_RANKS];
    double growths[MAX_AT_ONCE]; /* of the rank, from the table's edge */
    for (int i = 0; i < count; i++) growths[i] = (points[i] - tabled) * law->edge_scale;
    compound(growths, count, 1 - law->alpha);
    for (int i = 0; i < count; i++) {
        double rank = TABLE_EDGE * growths[i];
        int64_t position = points[i] < tabled    ? tabled_position(law, points[i])
                           : rank < (double)size ? (int64_t)(rank - 0.5)
                                                 : size;
        positions[i] = position < size ? position : size - 1;
    }
}

void rank_law_masses(const RankLaw *law, const int64_t *positions, double *masses, int count) {
    for (int i = 0; i < count; i++) masses[i] = (double)(positions[i] + 1);
    powers(masses, count, -law->alpha);
}
