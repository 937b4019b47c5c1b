/* What lives in shared memory, and one process's map of it.
 *
 * The truth is the cursors, the records, each link's episode, step and prev, the raw priorities
 * and the frames. Everything marked "derived" is rebuilt from those after a death. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LAYOUT_VERSION 1 /* raise with any change to what this file puts in shared memory */

#define CACHE_LINE 64
#define NO_KEY ((int64_t)-1)
#define MAX_KEY ((int64_t)1 << 62)
#define MAX_CAPACITY ((int64_t)1 << 31)
#define MAX_LEAVES 512
#define MAX_STACK 64
#define FANOUT 8 /* a sum-tree node's children fill one cache line */
#define MAX_LEVELS 12
#define TABLED_RANKS 1024

/* A row's place in its episode. Neighbours are distances in keys, and 0 means none. */
typedef struct {
    int64_t key;     /* derived; NO_KEY in a slot with no live row */
    int64_t episode; /* the first row's key; NO_KEY for a row that is related to no other */
    uint32_t step;
    uint32_t prev; /* 0 is an episode's start; an evicted predecessor keeps its distance */
    uint32_t next; /* derived */
    uint32_t edit; /* the low bits of State.edits when the row was last written */
} Link;

typedef struct {
    float priority;
    uint32_t slot;
} HeapEntry;

typedef struct {
    _Alignas(CACHE_LINE) pthread_mutex_t lock; /* guards everything but reading records */
    _Atomic int32_t holder;                    /* a pid, or 0; only a hint */
    _Atomic uint32_t turns; /* how often it was taken, which tells a waiter how busy it is */
    _Atomic bool starving;  /* a long waiter asks the others to stand back */

    /* The live keys are exactly [tail, head). A key's slot is (key - origin) mod capacity. */
    _Alignas(CACHE_LINE) _Atomic int64_t tail;
    _Atomic int64_t head;
    int64_t origin;
    _Atomic int64_t edits;      /* rows written back so far */
    _Atomic uint64_t heartbeat; /* moves for as long as lock holders make progress */
    int64_t unrelated;          /* derived: live rows that belong to no episode */
    int64_t heap_size;          /* derived */
    int64_t heap_changes;       /* since the last sort */

    int64_t free_frames; /* derived */
    int64_t journal_key; /* the row that the journal is being copied to, or NO_KEY */
    int64_t sampled, episodes, stale_updates, recoveries;

    bool refusing; /* the last write found no room, so draws must not wait for another */
    bool limiting; /* whether the rate limit has started to count, from these two totals: */
    int64_t limit_head, limit_sampled;

    _Alignas(CACHE_LINE) pthread_mutex_t pause; /* held for a pause, so that a death ends it */
    int32_t pauser, pauser_thread;              /* 0 once the pause is known to be over */
    int64_t held_back_at;                       /* when a writer last found it paused, or 0 */
} State;

/* One array in a row. The order is obs..., action..., next_obs..., reward, the flags, extras... */
typedef struct {
    size_t size, alignment;
    size_t offset; /* in the record; with shared frames, an observation's is that of its ids */
    size_t packed; /* for an observation, the offset in one frame */
    int twin;      /* an observation's counterpart in next_obs or obs; otherwise itself */
} Leaf;

typedef enum { NO_PRIORITY, RANK, PROPORTIONAL } PriorityKind;

/* Byte offsets of the arrays that follow State. */
typedef struct {
    size_t journal, links, priorities, sums, heap, sort_space, positions;
    size_t frame_refs, free_list, records, frames, end;
} Regions;

/* Private to a process, so that no damage to the segment can change where it reads or writes. */
typedef struct {
    int64_t capacity;
    bool reject; /* rather than overwrite, when full */
    double lock_timeout;
    uint64_t salt; /* fixes the bootstrap resamples */

    Leaf *leaves;
    int n_leaves, n_obs, first_next_obs, reward; /* the flags follow the reward */
    size_t record_size;
    size_t editable_size; /* a record's start, up to its observations */

    int64_t pool_size; /* 0 without shared frames */
    int stack;         /* frames in an observation */
    size_t frame_size, frame_stride;

    PriorityKind priority;
    double alpha, epsilon;
    int64_t rebalance_every; /* 0 for a tenth of the size */
    int n_levels;
    size_t level_start[MAX_LEVELS + 1];
    double rank_sums[TABLED_RANKS + 1];

    double samples_per_insert, tolerance; /* 0 samples for no limit */

    uint64_t random; /* advanced under the lock */
    unsigned random_forks;

    Regions regions;
    State *state;
    char *journal, *records, *frames;
    Link *links;
    float *priorities; /* by slot; for PROPORTIONAL, the levels of a max tree follow */
    double *sums;
    HeapEntry *heap, *sort_space;
    uint32_t *positions, *frame_refs, *free_list;
} Buffer;

/* Work out every offset from the options and the leaves' sizes. False if they do not fit. */
bool layout_plan(Buffer *b);
void layout_bind(Buffer *b, char *memory);

/* The cursors at one moment, arranged so that finding a slot needs no division. */
typedef struct {
    int64_t tail, head, capacity;
    int64_t base; /* the key of slot 0 in the tail's lap */
} Ring;

static inline Ring ring_now(const Buffer *b) {
    int64_t tail = b->state->tail;
    return (Ring){tail, b->state->head, b->capacity,
                  tail - (tail - b->state->origin) % b->capacity};
}

static inline int64_t ring_size(const Ring *ring) { return ring->head - ring->tail; }

static inline bool is_live(const Ring *ring, int64_t key) {
    return key >= ring->tail && key < ring->head;
}

/* For keys from the tail to one lap past it. */
static inline int64_t slot_of(const Ring *ring, int64_t key) {
    int64_t slot = key - ring->base;
    return slot < ring->capacity ? slot : slot - ring->capacity;
}

static inline int64_t key_at(const Ring *ring, int64_t slot) {
    int64_t key = ring->base + slot;
    return key >= ring->tail ? key : key + ring->capacity;
}

static inline Link *link_of(const Buffer *b, const Ring *ring, int64_t key) {
    return &b->links[slot_of(ring, key)];
}

static inline char *record_at(const Buffer *b, int64_t slot) {
    return b->records + (size_t)slot * b->record_size;
}

/* The step before or after a live key, or NO_KEY if there is none or it is gone. */
static inline int64_t key_before(const Buffer *b, const Ring *ring, int64_t key) {
    int64_t distance = link_of(b, ring, key)->prev;
    return distance && key - distance >= ring->tail ? key - distance : NO_KEY;
}

static inline int64_t key_after(const Buffer *b, const Ring *ring, int64_t key) {
    int64_t distance = link_of(b, ring, key)->next;
    return distance && key + distance < ring->head ? key + distance : NO_KEY;
}

static inline bool is_terminated(const Buffer *b, const char *record) {
    return record[b->leaves[b->reward + 1].offset];
}

static inline bool has_ended(const Buffer *b, const char *record) {
    return is_terminated(b, record) || record[b->leaves[b->reward + 2].offset];
}

static inline bool is_observation(const Buffer *b, int leaf) {
    return b->leaves[leaf].twin != leaf;
}
