/* A sorted set of 64-bit keys that also knows their positions: a B+ tree in which each node counts
 * the keys under each of its children. Nodes are at least half full, which bounds its memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct TreeState TreeState;
typedef struct TreeLeaf TreeLeaf;
typedef struct TreeBranch TreeBranch;

typedef struct {
    size_t max_leaves, max_branches;
    TreeState *state;
    TreeLeaf *leaves;
    TreeBranch *branches;
} CountedTree;

size_t tree_plan(CountedTree *t, int64_t capacity); /* returns the bytes that it needs */
void tree_bind(CountedTree *t, char *memory);

/* To make it anew from `count` sorted keys. They may lie in its scratch memory, which has room for
 * twice its capacity, from the place `count` on. */
void *tree_scratch(CountedTree *t);
void tree_build(CountedTree *t, const void *keys, int64_t count);

/* Keys are distinct, and below UINT64_MAX. */
void tree_insert(CountedTree *t, uint64_t key);
void tree_erase(CountedTree *t, uint64_t key);

int64_t tree_size(const CountedTree *t);
int64_t tree_count_below(const CountedTree *t, uint64_t key);

/* Where the key at a position lies, without reading its leaf. `before` and `after` count the keys
 * that adjoin it in memory. */
typedef struct {
    const uint64_t *key;
    int before, after;
} TreePlace;

TreePlace tree_place(const CountedTree *t, int64_t position);
void tree_prefetch(const CountedTree *t, uint64_t key); /* the leaf that it is, or would be, in */

/* Whether the tree is in order, and `accept` takes each of its keys. */
typedef bool AcceptKey(const void *context, uint64_t key);
bool tree_is_sound(const CountedTree *t, AcceptKey *accept, const void *context);
