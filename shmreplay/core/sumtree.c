/* Proportional priorities: a sum tree of masses, beside a max tree of raw priorities.
 *
 * A parent is always recomputed from its children, never adjusted, so rounding cannot build up.
 * Batches go a level at a time, so that their cache misses overlap. */
#include <math.h>

#include "priority.h"

static double mass_of(const Buffer *b, float priority) {
    return pow((double)priority + b->epsilon, b->alpha);
}

static size_t first_child(const Buffer *b, int level, int64_t node) {
    return b->level_start[level - 1] + (size_t)node * FANOUT;
}

static double sum_of(const double *c) {
    return ((c[0] + c[4]) + (c[2] + c[6])) + ((c[1] + c[5]) + (c[3] + c[7]));
}

static float larger(float x, float y) { return x > y ? x : y; }

static float max_of(const float *c) {
    return larger(larger(larger(c[0], c[4]), larger(c[2], c[6])),
                  larger(larger(c[1], c[5]), larger(c[3], c[7])));
}

static inline void recompute(Buffer *b, int level, int64_t node) {
    size_t children = first_child(b, level, node), parent = b->level_start[level] + (size_t)node;
    b->sums[parent] = sum_of(&b->sums[children]);
    b->priorities[parent] = max_of(&b->priorities[children]);
}

static int64_t nodes_at(const Buffer *b, int level) {
    return (int64_t)(b->level_start[level] - b->level_start[level - 1]) / FANOUT;
}

static void recompute_ancestors(Buffer *b, const int64_t *slots, int count) {
    _Static_assert(FANOUT == 1 << 3, "a level is three bits of a slot");
    for (int level = 1; level < b->n_levels; level++) {
        CRASH_POINT("tree:climbing");
        if (nodes_at(b, level) < count)
            for (int64_t node = 0; node < nodes_at(b, level); node++) recompute(b, level, node);
        else
            for (int i = 0; i < count; i++) recompute(b, level, slots[i] >> (3 * level));
    }
}

static void change(Buffer *b, const int64_t *slots, const float *priorities, int count) {
    for (int i = 0; i < count; i++) __builtin_prefetch(&b->sums[slots[i]]);
    for (int i = 0; i < count; i++) b->sums[slots[i]] = mass_of(b, priorities[i]);
    recompute_ancestors(b, slots, count);
}

static void insert(Buffer *b, int64_t slot, float priority) { change(b, &slot, &priority, 1); }

static void remove_slot(Buffer *b, int64_t slot) {
    b->sums[slot] = b->priorities[slot] = 0;
    recompute_ancestors(b, &slot, 1);
}

static void rebuild(Buffer *b, const Ring *ring) {
    for (int64_t slot = 0; slot < b->capacity; slot++) {
        if (is_live(ring, key_at(ring, slot))) b->sums[slot] = mass_of(b, b->priorities[slot]);
        else b->sums[slot] = b->priorities[slot] = 0;
        heartbeat(b);
    }
    CRASH_POINT("tree:rebuilding");
    for (int level = 1; level < b->n_levels; level++)
        for (int64_t node = 0; node < nodes_at(b, level); pulse(b, node++))
            recompute(b, level, node);
}

static const char *check(const Buffer *b, const Ring *ring) {
    for (int64_t slot = 0; slot < b->capacity; slot++) {
        bool live = is_live(ring, key_at(ring, slot));
        if (b->sums[slot] != (live ? mass_of(b, b->priorities[slot]) : 0))
            return "a row's mass does not match its priority";
        if (!live && b->priorities[slot] != 0) return "an empty slot has a priority";
        heartbeat(b);
    }
    for (int level = 1; level < b->n_levels; level++)
        for (int64_t node = 0; node < nodes_at(b, level); pulse(b, node++)) {
            size_t children = first_child(b, level, node);
            size_t parent = b->level_start[level] + (size_t)node;
            if (b->sums[parent] != sum_of(&b->sums[children]) ||
                b->priorities[parent] != max_of(&b->priorities[children]))
                return "a node of the sum tree does not match its children";
        }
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

static void locate(const Buffer *b, double *points, int64_t *slots, int64_t count) {
    for (int64_t i = 0; i < count; pulse(b, i++)) slots[i] = 0;
    for (int level = b->n_levels - 1; level > 0; level--)
        for (int64_t i = 0; i < count; pulse(b, i++)) {
            int child = descend(&b->sums[first_child(b, level, slots[i])], &points[i]);
            slots[i] = slots[i] * FANOUT + child;
            if (level > 1) __builtin_prefetch(&b->sums[first_child(b, level - 1, slots[i])]);
        }
    for (int64_t i = 0; i < count; pulse(b, i++)) points[i] = b->sums[slots[i]];
}

static size_t root(const Buffer *b) { return b->level_start[b->n_levels - 1]; }
static float largest(const Buffer *b) { return b->priorities[root(b)]; }
static double total_mass(const Buffer *b) { return b->sums[root(b)]; }
static double mass(const Buffer *b, int64_t slot) { return b->sums[slot]; }

const Index tree_index = {
    insert, remove_slot, change, rebuild, check, largest, total_mass, mass, locate,
};
