/* Proportional priorities: a sum tree of masses, beside a max tree of raw priorities.
 *
 * A parent is always recomputed from its children, never adjusted, so rounding cannot build up.
 * Batches go a level at a time, so that their cache misses overlap.
 *
 * Only a draw of one row needs the least mass, so it has no tree. State.lightest is one more than
 * its slot. It is 0 until such a draw has searched for it, and again once that row has changed. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "index/index.h"
#include "index/powers.h"

#define FANOUT 8 /* a node's children fill one cache line */
#define MAX_LEVELS 12

/* Level 0 has a node for each slot, and the last level has the root. */
typedef struct {
    Index index;
    double alpha, epsilon;
    float last_priority; /* that was inserted, and its mass */
    double last_mass;
    int n_levels;
    int64_t nodes[MAX_LEVELS];
    size_t sums_at[MAX_LEVELS], maxima_at[MAX_LEVELS];
    double *sums[MAX_LEVELS];
    float *maxima[MAX_LEVELS]; /* level 0 is the buffer's own priorities */
} Tree;

static Tree *tree_of(const Buffer *b) { return (Tree *)b->index; }

static void find_masses(const Tree *t, const float *priorities, double *masses, int64_t count) {
    for (int64_t i = 0; i < count; i++) masses[i] = (double)priorities[i] + t->epsilon;
    powers(masses, count, t->alpha);
}

static double sum_of(const double *c) {
    return ((c[0] + c[4]) + (c[2] + c[6])) + ((c[1] + c[5]) + (c[3] + c[7]));
}

static float larger(float x, float y) { return x > y ? x : y; }

static float max_of(const float *c) {
    return larger(larger(larger(c[0], c[4]), larger(c[2], c[6])),
                  larger(larger(c[1], c[5]), larger(c[3], c[7])));
}

static inline void recompute(Tree *t, int level, int64_t node) {
    t->sums[level][node] = sum_of(&t->sums[level - 1][node * FANOUT]);
    t->maxima[level][node] = max_of(&t->maxima[level - 1][node * FANOUT]);
}

static void recompute_ancestors(Tree *t, const int64_t *slots, int count) {
    _Static_assert(FANOUT == 1 << 3, "a level is three bits of a slot");
    for (int level = 1; level < t->n_levels; level++) {
        CRASH_POINT("tree:climbing");
        if (t->nodes[level] < count)
            for (int64_t node = 0; node < t->nodes[level]; node++) recompute(t, level, node);
        else
            for (int i = 0; i < count; i++) recompute(t, level, slots[i] >> (3 * level));
    }
}

static void follow_lightest(const Buffer *b, const int64_t *slots, int count) {
    const double *masses = tree_of(b)->sums[0];
    uint32_t lightest = b->state->lightest;
    for (int i = 0; lightest && i < count; i++)
        if (slots[i] == lightest - 1) lightest = 0;
    for (int i = 0; lightest && i < count; i++)
        if (masses[slots[i]] > 0 && masses[slots[i]] <= masses[lightest - 1])
            lightest = (uint32_t)slots[i] + 1;
    b->state->lightest = lightest;
}

static double least_mass(const Buffer *b) {
    const double *masses = tree_of(b)->sums[0];
    if (b->state->lightest) return masses[b->state->lightest - 1];
    const Ring ring = ring_now(b);
    double least = INFINITY;
    for (int64_t key = ring.head - 1; key >= ring.tail;
         pulse(b, key--)) { /* the newest stays longest */
        int64_t slot = slot_of(&ring, key);
        if (masses[slot] > 0 && masses[slot] < least)
            least = masses[slot], b->state->lightest = (uint32_t)slot + 1;
    }
    return least;
}

static void store(Buffer *b, const int64_t *slots, const float *priorities, const double *masses,
                  int count) {
    Tree *t = tree_of(b);
    for (int i = 0; i < count; i++) store_priority(b, slots[i], priorities[i]);
    for (int i = 0; i < count; i++) t->sums[0][slots[i]] = masses[i];
    if (b->state->lightest) follow_lightest(b, slots, count);
    recompute_ancestors(t, slots, count);
}

static void change(Buffer *b, const int64_t *slots, const float *priorities, int count) {
    double masses[MAX_AT_ONCE];
    for (int i = 0; i < count; i++) __builtin_prefetch(&b->priorities[slots[i]], 1);
    find_masses(tree_of(b), priorities, masses, count);
    store(b, slots, priorities, masses, count);
}

/* New rows mostly take the same priority, the largest. */
static void insert(Buffer *b, int64_t slot, float priority) {
    Tree *t = tree_of(b);
    if (priority != t->last_priority) find_masses(t, &priority, &t->last_mass, 1);
    t->last_priority = priority;
    store(b, &slot, &priority, &t->last_mass, 1);
}

static void remove_slot(Buffer *b, int64_t slot) {
    tree_of(b)->sums[0][slot] = b->priorities[slot] = 0;
    if (b->state->lightest) follow_lightest(b, &slot, 1);
    recompute_ancestors(tree_of(b), &slot, 1);
}

/* Above a node that is zero, an earlier slot has cleared the rest, or this one added nothing. */
static void clear(Buffer *b, const Ring *gone) {
    Tree *t = tree_of(b);
    b->state->lightest = 0;
    for (int64_t key = gone->tail; key < gone->head; pulse(b, key++)) {
        int64_t node = slot_of(gone, key);
        for (int level = 0; level < t->n_levels; level++, node /= FANOUT) {
            if (t->sums[level][node] == 0 && t->maxima[level][node] == 0) break;
            t->sums[level][node] = t->maxima[level][node] = 0;
        }
    }
}

static void rebuild(Buffer *b) {
    Tree *t = tree_of(b);
    b->state->lightest = 0;
    for (int64_t first = 0; first < b->capacity; first += MAX_AT_ONCE, heartbeat(b)) {
        int64_t end = b->capacity - first < MAX_AT_ONCE ? b->capacity : first + MAX_AT_ONCE;
        find_masses(t, b->priorities + first, t->sums[0] + first, end - first);
        for (int64_t slot = first; slot < end; slot++)
            if (!is_prioritized(b, slot)) t->sums[0][slot] = b->priorities[slot] = 0;
    }
    CRASH_POINT("tree:rebuilding");
    for (int level = 1; level < t->n_levels; level++)
        for (int64_t node = 0; node < t->nodes[level]; pulse(b, node++)) recompute(t, level, node);
}

static const char *check(const Buffer *b) {
    const Tree *t = tree_of(b);
    int64_t lightest = (int64_t)b->state->lightest - 1;
    if (lightest >= b->capacity) return "the least likely row is outside the ring";
    for (int64_t slot = 0; slot < b->capacity; pulse(b, slot++)) {
        if (lightest >= 0 && t->sums[0][slot] > 0 && t->sums[0][slot] < t->sums[0][lightest])
            return "a row is less likely than the least likely";
        bool live = is_prioritized(b, slot);
        double base = b->priorities[slot] + t->epsilon, exact = live ? pow(base, t->alpha) : 0;
        if (!(fabs(t->sums[0][slot] - exact) <= exact * POWERS_ERROR + (live ? DBL_MIN : 0)))
            return "a row's mass does not match its priority";
        if (!live && b->priorities[slot] != 0) return "an empty slot has a priority";
    }
    for (int level = 1; level < t->n_levels; level++)
        for (int64_t node = 0; node < t->nodes[level]; pulse(b, node++))
            if (t->sums[level][node] != sum_of(&t->sums[level - 1][node * FANOUT]) ||
                t->maxima[level][node] != max_of(&t->maxima[level - 1][node * FANOUT]))
                return "a node of the sum tree does not match its children";
    return NULL;
}

/* The child that holds `point`, which becomes a point within it. Never one without mass. */
static inline int descend(const double *children, double *point) {
    double before[FANOUT], running = 0;
    int child = 0;
    for (int i = 0; i < FANOUT; i++) {
        before[i] = running;
        running += children[i];
        child += running <= *point;
    }
    if (child == FANOUT) /* rounding carried the point past the end */
        for (child--; child && children[child] == 0;) child--;
    *point -= before[child];
    return child;
}

static void locate(const Buffer *b, double *points, int64_t *slots, int count) {
    const Tree *t = tree_of(b);
    for (int i = 0; i < count; i++) slots[i] = 0;
    for (int level = t->n_levels - 2; level >= 0; level--)
        for (int i = 0; i < count; i++) {
            slots[i] = slots[i] * FANOUT + descend(&t->sums[level][slots[i] * FANOUT], &points[i]);
            if (level) __builtin_prefetch(&t->sums[level - 1][slots[i] * FANOUT]);
        }
    for (int i = 0; i < count; i++) points[i] = t->sums[0][slots[i]];
}

static float largest(const Buffer *b) { return *tree_of(b)->maxima[tree_of(b)->n_levels - 1]; }
static double total_mass(const Buffer *b) { return *tree_of(b)->sums[tree_of(b)->n_levels - 1]; }
static double mass(const Buffer *b, int64_t slot) { return tree_of(b)->sums[0][slot]; }

static void bind(Buffer *b, char *memory) {
    Tree *t = tree_of(b);
    for (int level = 0; level < t->n_levels; level++) {
        t->sums[level] = (double *)(memory + t->sums_at[level]);
        t->maxima[level] = level ? (float *)(memory + t->maxima_at[level]) : b->priorities;
    }
}

/* Every level ends on a cache line, so its last parent finds zeros for the children it lacks. */
Index *new_sum_tree(int64_t capacity, IndexOptions options, size_t *size) {
    Tree *t = calloc(1, sizeof *t);
    if (!t) return NULL;
    t->index = (Index){bind, insert,  remove_slot, change,     clear, rebuild, check, NULL,
                       NULL, largest, total_mass,  least_mass, mass,  locate,  NULL,  NULL};
    t->last_priority = NAN;
    t->alpha = options.alpha;
    t->epsilon = options.epsilon > 0 ? fmax(options.epsilon, DBL_MIN) : 0; /* see `powers` */
    *size = 0;
    for (int64_t nodes = capacity;; nodes = (nodes + FANOUT - 1) / FANOUT) {
        int level = t->n_levels++;
        t->nodes[level] = nodes;
        t->sums_at[level] = layout_take(size, (size_t)nodes, sizeof(double));
        if (level) t->maxima_at[level] = layout_take(size, (size_t)nodes, sizeof(float));
        if (nodes == 1) return &t->index;
    }
}
