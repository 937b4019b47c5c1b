/* Exact rank-based priorities: every row in a counted tree, the highest priority first.
 *
 * Rows of equal priority are a *tie*, and share the mass of their positions equally. */
#include <stdlib.h>
#include <string.h>

#include "index/counted_tree.h"
#include "index/index.h"
#include "index/rank_law.h"
#include "index/sort.h"

#define BLOCK 32 /* rows whose leaves are prefetched together */

typedef struct {
    Index index;
    RankLaw law;
    CountedTree tree;
} Ranks;

static Ranks *ranks_of(const Buffer *b) { return (Ranks *)b->index; }

static uint64_t key_of(float priority, int64_t slot) {
    return (uint64_t)order_of(priority) << 32 | (uint64_t)slot;
}

static uint64_t stored_key(const Buffer *b, int64_t slot) {
    return key_of(b->priorities[slot], slot);
}
static int64_t slot_in(uint64_t key) { return (uint32_t)key; }
static bool are_tied(uint64_t one, uint64_t other) { return one >> 32 == other >> 32; }

static void insert(Buffer *b, int64_t slot, float priority) {
    tree_insert(&ranks_of(b)->tree, key_of(priority, slot));
}

static void remove_slot(Buffer *b, int64_t slot) {
    tree_erase(&ranks_of(b)->tree, stored_key(b, slot));
}

static void change(Buffer *b, const int64_t *slots, const float *priorities, int count) {
    for (int i = 0; i < count; i++) __builtin_prefetch(&b->priorities[slots[i]]);
    for (int i = -BLOCK / 4; i < count; i++) {
        int ahead = i + BLOCK / 4;
        if (ahead < count)
            tree_prefetch(&ranks_of(b)->tree, key_of(priorities[ahead], slots[ahead]));
        if (i < 0) continue;
        remove_slot(b, slots[i]);
        store_priority(b, slots[i], priorities[i]);
        insert(b, slots[i], priorities[i]);
    }
}

static void clear(Buffer *b, const Ring *gone) {
    (void)gone;
    CountedTree *tree = &ranks_of(b)->tree;
    tree_build(tree, tree_scratch(tree), 0);
}

/* The rows are sorted in the tree's own memory. */
static void rebuild(Buffer *b) {
    CountedTree *tree = &ranks_of(b)->tree;
    Entry *entries = tree_scratch(tree);
    int64_t count = 0;
    for (int64_t slot = 0; slot < b->capacity; pulse(b, slot++))
        if (is_prioritized(b, slot))
            entries[count++] = (Entry){b->priorities[slot], (uint32_t)slot};
    Entry *sorted = entries + count;
    sort_entries(b, entries, sorted, count);
    for (int64_t i = 0; i < count; pulse(b, i++)) {
        uint64_t key = key_of(sorted[i].priority, sorted[i].slot);
        memcpy(&sorted[i], &key, sizeof key);
    }
    tree_build(tree, sorted, count);
}

typedef struct {
    const Buffer *b;
    Ring ring;
} Rows;

/* Without a stride it reads no link, which would be a cache miss for each key. */
static bool is_a_rows_key(const void *context, uint64_t key) {
    const Rows *rows = context;
    const Buffer *b = rows->b;
    int64_t slot = slot_in(key);
    heartbeat(b);
    return slot < b->capacity && is_live(&rows->ring, key_at(&rows->ring, slot)) &&
           has_priority(b, &b->links[slot]) && key == stored_key(b, slot);
}

static const char *check(const Buffer *b) {
    const CountedTree *tree = &ranks_of(b)->tree;
    bool sound = tree_size(tree) == b->state->prioritized &&
                 tree_is_sound(tree, is_a_rows_key, &(Rows){b, ring_now(b)});
    return sound ? NULL : "the tree of ranks does not match the rows' priorities";
}

/* The positions [first, first + count), and the mass before them and of each. */
typedef struct {
    int64_t first, count;
    double before, each;
} Tie;

static Tie tie_of(const Ranks *r, uint64_t key) {
    int64_t first = tree_count_below(&r->tree, key >> 32 << 32);
    int64_t count = tree_count_below(&r->tree, key >> 32 << 32 | MAX_CAPACITY) - first;
    double mass = rank_law_mass_of_run(&r->law, first, count);
    return (Tie){first, count, rank_law_total(&r->law, first), mass / (double)count};
}

static bool is_plainly_alone(TreePlace place) {
    return place.before && place.after && !are_tied(place.key[-1], *place.key) &&
           !are_tied(place.key[1], *place.key);
}

static void locate(const Buffer *b, double *points, int64_t *slots, int count) {
    const Ranks *r = ranks_of(b);
    Tie tie = {0}; /* the last one, since points in order often fall in the same */
    double masses[MAX_AT_ONCE];
    rank_law_positions(&r->law, tree_size(&r->tree), points, slots, count);
    rank_law_masses(&r->law, slots, masses, count);
    for (int first = 0; first < count; first += BLOCK) {
        TreePlace places[BLOCK];
        int end = count - first < BLOCK ? count : first + BLOCK;
        for (int i = first; i < end; i++) {
            places[i - first] = tree_place(&r->tree, slots[i]);
            __builtin_prefetch(places[i - first].key);
        }
        for (int i = first; i < end; i++) {
            TreePlace place = places[i - first];
            int64_t position = slots[i];
            if (is_plainly_alone(place)) {
                points[i] = masses[i];
            } else {
                if (position < tie.first || position >= tie.first + tie.count)
                    tie = tie_of(r, *place.key);
                double within = fmax((points[i] - tie.before) / tie.each, 0);
                place = tree_place(&r->tree,
                                   tie.first + (int64_t)fmin(within, (double)(tie.count - 1)));
                points[i] = tie.each;
            }
            slots[i] = slot_in(*place.key);
        }
    }
}

static double mass(const Buffer *b, int64_t slot) {
    return tie_of(ranks_of(b), stored_key(b, slot)).each;
}

static double total_mass(const Buffer *b) {
    return rank_law_total(&ranks_of(b)->law, tree_size(&ranks_of(b)->tree));
}

static double least_mass(const Buffer *b) {
    const Ranks *r = ranks_of(b);
    return tie_of(r, *tree_place(&r->tree, tree_size(&r->tree) - 1).key).each;
}

static float largest(const Buffer *b) {
    return b->priorities[slot_in(*tree_place(&ranks_of(b)->tree, 0).key)];
}

static void bind(Buffer *b, char *memory) { tree_bind(&ranks_of(b)->tree, memory); }

Index *new_ranks(int64_t capacity, IndexOptions options, size_t *size) {
    Ranks *r = malloc(sizeof *r);
    if (!r) return NULL;
    r->index = (Index){bind, insert,  remove_slot, change,     clear, rebuild, check, NULL,
                       NULL, largest, total_mass,  least_mass, mass,  locate,  NULL,  NULL};
    rank_law_init(&r->law, options.alpha);
    *size = tree_plan(&r->tree, capacity);
    return &r->index;
}
