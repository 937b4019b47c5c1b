/* Both changes go down the tree once: a full child is split before an insert enters it, and one
 * that is half full takes keys from a neighbour before an erase does. */
#include "index/counted_tree.h"

#include <string.h>

#include "segment/layout.h"

#define WIDTH 32
#define HALF (WIDTH / 2)
/* It fills a node past its keys, so that a search need not know how many there are. */
#define UNUSED UINT64_MAX
#define NO_NODE UINT32_MAX
#define MAX_HEIGHT 10

/* A leaf's number of keys is its count in its parent. */
struct TreeLeaf {
    uint64_t keys[WIDTH];
};

struct TreeBranch {
    uint64_t keys[WIDTH]; /* the least that each child may hold */
    uint32_t counts[WIDTH], children[WIDTH];
};

/* Nodes from `fresh` on have never been used. Freed ones are listed through their first key. */
typedef struct {
    uint32_t fresh, freed;
} Pool;

/* Leaves are at height 0. The root is always a branch. */
struct TreeState {
    _Alignas(CACHE_LINE) int64_t size;
    uint32_t root;
    int height;
    Pool leaves, branches;
};

size_t tree_plan(CountedTree *t, int64_t capacity) {
    t->max_leaves = (size_t)capacity / HALF + 2;
    t->max_branches = t->max_leaves / (HALF - 1) + MAX_HEIGHT;
    return sizeof(TreeState) + t->max_leaves * sizeof(TreeLeaf) +
           t->max_branches * sizeof(TreeBranch);
}

void tree_bind(CountedTree *t, char *memory) {
    t->state = (TreeState *)memory;
    t->leaves = (TreeLeaf *)(t->state + 1);
    t->branches = (TreeBranch *)(t->leaves + t->max_leaves);
}

int64_t tree_size(const CountedTree *t) { return t->state->size; }

static uint64_t *keys_of(const CountedTree *t, uint32_t node, int height) {
    return height ? t->branches[node].keys : t->leaves[node].keys;
}

/* How many of a node's keys are below `key`. It has no branches, which would be mispredicted. */
static inline int count_below(const uint64_t *keys, uint64_t key) {
    int quarter = 8 * ((keys[7] < key) + (keys[15] < key) + (keys[23] < key)), count = quarter;
    for (int i = 0; i < 8; i++) count += keys[quarter + i] < key;
    return count;
}

static int child_for(const TreeBranch *branch, uint64_t key) {
    return count_below(branch->keys, key + 1) - 1;
}

static int n_children(const TreeBranch *branch) { return count_below(branch->keys, UNUSED); }

/* The entries in the i-th child of a branch at `height`. */
static int child_width(const CountedTree *t, const TreeBranch *parent, int i, int height) {
    return height > 1 ? n_children(&t->branches[parent->children[i]]) : (int)parent->counts[i];
}

static uint32_t new_node(CountedTree *t, int height) {
    Pool *pool = height ? &t->state->branches : &t->state->leaves;
    uint32_t node = pool->freed == NO_NODE ? pool->fresh++ : pool->freed;
    if (pool->freed != NO_NODE) pool->freed = (uint32_t)*keys_of(t, node, height);
    memset(keys_of(t, node, height), 0xff, WIDTH * sizeof(uint64_t));
    return node;
}

static void free_node(CountedTree *t, uint32_t node, int height) {
    Pool *pool = height ? &t->state->branches : &t->state->leaves;
    *keys_of(t, node, height) = pool->freed;
    pool->freed = node;
}

static void new_root_over(CountedTree *t, uint32_t child) {
    TreeBranch *root = &t->branches[t->state->root = new_node(t, ++t->state->height)];
    root->keys[0] = 0;
    root->counts[0] = (uint32_t)t->state->size;
    root->children[0] = child;
}

void *tree_scratch(CountedTree *t) { return t->leaves; }

/* Over which some entries are dealt out evenly: about three quarters full, to leave room. */
static int64_t nodes_for(int64_t entries) {
    int64_t roomy = (entries + 3 * WIDTH / 4 - 1) / (3 * WIDTH / 4), most = entries / HALF;
    return most == 0 ? 1 : roomy < most ? roomy : most;
}

static uint32_t keys_under(const CountedTree *t, uint32_t node, int height) {
    int width = count_below(keys_of(t, node, height), UNUSED);
    uint32_t count = height ? 0 : (uint32_t)width;
    for (int i = 0; height && i < width; i++) count += t->branches[node].counts[i];
    return count;
}

/* A level at a time, from the leaves up. Each level's nodes are neighbours. */
void tree_build(CountedTree *t, const void *keys, int64_t count) {
    TreeState *s = t->state;
    *s = (TreeState){.size = count, .leaves.freed = NO_NODE, .branches.freed = NO_NODE};
    int64_t nodes = nodes_for(count);
    for (int64_t leaf = 0, done = 0; leaf < nodes; leaf++) {
        size_t width = (size_t)((count - done) / (nodes - leaf));
        uint64_t *own = t->leaves[s->leaves.fresh++].keys;
        memmove(own, (const uint64_t *)keys + done, width * sizeof *own);
        memset(own + width, 0xff, (WIDTH - width) * sizeof *own);
        done += (int64_t)width;
    }
    CRASH_POINT("ranks:building");
    for (uint32_t child = 0; s->height == 0 || nodes > 1; s->height++) {
        int64_t children = nodes;
        uint32_t first = s->branches.fresh;
        for (int64_t left = nodes = nodes_for(children); left; left--) {
            TreeBranch *branch = &t->branches[s->root = new_node(t, 1)];
            for (int64_t i = 0, width = children / left; i < width; i++, child++, children--) {
                branch->keys[i] = s->root == first && i == 0 ? 0 : *keys_of(t, child, s->height);
                branch->counts[i] = keys_under(t, child, s->height);
                branch->children[i] = child;
            }
        }
        child = first;
    }
}

/* Make room at `at`, or close the gap there, in an array of WIDTH. */
#define OPEN(array, at) \
    memmove(&(array)[(at) + 1], &(array)[at], (size_t)(WIDTH - 1 - (at)) * sizeof *(array))
#define CLOSE(array, at) \
    memmove(&(array)[at], &(array)[(at) + 1], (size_t)(WIDTH - 1 - (at)) * sizeof *(array))

/* Deal two neighbours' entries out again, so that the left one has `wanted`. */
static void deal(void *left, void *right, size_t size, int n_left, int n_right, int wanted) {
    char all[3 * WIDTH * sizeof(uint64_t)];
    memset(all, 0xff, sizeof all);
    memcpy(all, left, (size_t)n_left * size);
    memcpy(all + (size_t)n_left * size, right, (size_t)n_right * size);
    memset(left, 0xff, WIDTH * size);
    memcpy(left, all, (size_t)wanted * size);
    memcpy(right, all + (size_t)wanted * size, WIDTH * size);
}

/* The same for the children i and i + 1 of a branch at `height`. */
static void deal_children(CountedTree *t, TreeBranch *parent, int i, int height, int wanted) {
    uint32_t left = parent->children[i], right = parent->children[i + 1],
             under_left = (uint32_t)wanted;
    int n_left = child_width(t, parent, i, height), n_right = child_width(t, parent, i + 1, height);
    deal(keys_of(t, left, height - 1), keys_of(t, right, height - 1), sizeof(uint64_t), n_left,
         n_right, wanted);
    CRASH_POINT("ranks:dealing");
    if (height > 1) {
        TreeBranch *l = &t->branches[left], *r = &t->branches[right];
        deal(l->counts, r->counts, sizeof(uint32_t), n_left, n_right, wanted);
        deal(l->children, r->children, sizeof(uint32_t), n_left, n_right, wanted);
        for (under_left = 0; wanted--;) under_left += l->counts[wanted];
    }
    parent->counts[i + 1] += parent->counts[i] - under_left;
    parent->counts[i] = under_left;
    parent->keys[i + 1] = *keys_of(t, right, height - 1);
}

static void split_child(CountedTree *t, TreeBranch *parent, int i, int height) {
    OPEN(parent->keys, i + 1);
    OPEN(parent->counts, i + 1);
    OPEN(parent->children, i + 1);
    parent->counts[i + 1] = 0;
    parent->children[i + 1] = new_node(t, height - 1);
    deal_children(t, parent, i, height, HALF);
}

/* Leave the i-th child, or what it is merged into, more than half full. */
static void widen_child(CountedTree *t, TreeBranch *parent, int i, int height) {
    int left = i ? i - 1 : 0;
    int total = child_width(t, parent, left, height) + child_width(t, parent, left + 1, height);
    deal_children(t, parent, left, height, total <= WIDTH ? total : (total + (i == left)) / 2);
    if (total > WIDTH) return;
    free_node(t, parent->children[left + 1], height - 1);
    CLOSE(parent->keys, left + 1);
    CLOSE(parent->counts, left + 1);
    CLOSE(parent->children, left + 1);
    parent->keys[WIDTH - 1] = UNUSED;
}

/* Whether the i-th child of a branch at `height` has more than `width` entries. */
static bool is_wider(const CountedTree *t, const TreeBranch *parent, int i, int height, int width) {
    if (height == 1) return parent->counts[i] > (uint32_t)width;
    return t->branches[parent->children[i]].keys[width] != UNUSED;
}

void tree_insert(CountedTree *t, uint64_t key) {
    if (t->branches[t->state->root].keys[WIDTH - 1] != UNUSED) new_root_over(t, t->state->root);
    uint32_t node = t->state->root;
    for (int height = t->state->height; height; height--) {
        TreeBranch *branch = &t->branches[node];
        int i = child_for(branch, key);
        if (is_wider(t, branch, i, height, WIDTH - 1)) {
            split_child(t, branch, i, height);
            i = child_for(branch, key);
        }
        branch->counts[i]++;
        node = branch->children[i];
    }
    CRASH_POINT("ranks:inserting");
    uint64_t *keys = t->leaves[node].keys;
    int at = count_below(keys, key);
    OPEN(keys, at);
    keys[at] = key;
    t->state->size++;
}

void tree_erase(CountedTree *t, uint64_t key) {
    TreeState *s = t->state;
    uint32_t node = s->root;
    for (int height = s->height; height; height--) {
        TreeBranch *branch = &t->branches[node];
        int i = child_for(branch, key);
        if (!is_wider(t, branch, i, height, HALF) && branch->keys[1] != UNUSED) {
            widen_child(t, branch, i, height);
            i = child_for(branch, key);
        }
        branch->counts[i]--;
        node = branch->children[i];
    }
    CRASH_POINT("ranks:erasing");
    uint64_t *keys = t->leaves[node].keys;
    int at = count_below(keys, key);
    CLOSE(keys, at);
    keys[WIDTH - 1] = UNUSED;
    s->size--;
    if (s->height > 1 && t->branches[s->root].keys[1] == UNUSED) {
        uint32_t only_child = t->branches[s->root].children[0];
        free_node(t, s->root, s->height--);
        s->root = only_child;
    }
}

int64_t tree_count_below(const CountedTree *t, uint64_t key) {
    int64_t count = 0;
    uint32_t node = t->state->root;
    for (int height = t->state->height; height; height--) {
        const TreeBranch *branch = &t->branches[node];
        int child = child_for(branch, key);
        for (int i = 0; i < child; i++) count += branch->counts[i];
        node = branch->children[child];
    }
    return count + count_below(t->leaves[node].keys, key);
}

TreePlace tree_place(const CountedTree *t, int64_t position) {
    uint32_t node = t->state->root, count = 0;
    for (int height = t->state->height; height; height--) {
        const TreeBranch *branch = &t->branches[node];
        int i = 0;
        for (; position >= (count = branch->counts[i]); i++) position -= count;
        node = branch->children[i];
    }
    return (TreePlace){&t->leaves[node].keys[position], (int)position, (int)(count - 1 - position)};
}

void tree_prefetch(const CountedTree *t, uint64_t key) {
    uint32_t node = t->state->root;
    for (int height = t->state->height; height; height--)
        node = t->branches[node].children[child_for(&t->branches[node], key)];
    for (int i = 0; i < WIDTH; i += CACHE_LINE / (int)sizeof(uint64_t))
        __builtin_prefetch(&t->leaves[node].keys[i]);
}

typedef struct {
    const CountedTree *tree;
    AcceptKey *accept;
    const void *context;
} Check;

/* Whether a node holds `count` keys of [low, high), in order. */
static bool is_sound(const Check *c, uint32_t node, int height, uint64_t low, uint64_t high,
                     int64_t count) {
    if (node >= (height ? c->tree->max_branches : c->tree->max_leaves)) return false;
    const uint64_t *keys = keys_of(c->tree, node, height);
    int width = count_below(keys, UNUSED);
    if (width < HALF && count != c->tree->state->size) return false;
    if (height ? keys[0] != low : keys[0] < low) return false;
    for (int i = 0; i < width; i++) {
        uint64_t next = i + 1 < width ? keys[i + 1] : high;
        const TreeBranch *branch = height ? &c->tree->branches[node] : NULL;
        if (keys[i] >= next) return false;
        if (branch ? !is_sound(c, branch->children[i], height - 1, keys[i], next, branch->counts[i])
                   : !c->accept(c->context, keys[i]))
            return false;
        count -= branch ? branch->counts[i] : 1;
    }
    return count == 0;
}

bool tree_is_sound(const CountedTree *t, AcceptKey *accept, const void *context) {
    const TreeState *s = t->state;
    return 0 < s->height && s->height <= MAX_HEIGHT &&
           is_sound(&(Check){t, accept, context}, s->root, s->height, 0, UNUSED, s->size);
}
