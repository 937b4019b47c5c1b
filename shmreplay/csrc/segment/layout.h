/* What lives in shared memory, and one process's map of it.
 *
 * The truth is the cursors, the records, each link's episode, step and prev, the raw priorities,
 * the frames and the queue's marks. Everything marked "derived" is rebuilt from those after a
 * death. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/crash.h"
#include "os/mutex.h"

/* Raise this with any change to what a released version put in a segment. */
#define LAYOUT_VERSION 3
#define OLDEST_LAYOUT 2 /* that can be attached: all that it lacks may be zeros */

#define CACHE_LINE 64
#define NO_KEY ((int64_t)-1)
#define DISCARDED ((int64_t)-2) /* as a row's episode: see ops/discard.c */
#define MAX_KEY ((int64_t)1 << 62)
#define MAX_CAPACITY ((int64_t)1 << 31)
#define MAX_LEAVES 512
#define MAX_STACK 64
#define ENTRY_BITS 8 /* of a compressed frame's id; the others are its page */
#define PAGE_ENTRIES (1 << ENTRY_BITS)
#define ENTRY_UNIT 64 /* bytes: see frames/sized.h */
#define SECTION_HEADER 4
#define TURNS_A_PULSE 4096

/* A row's place in its stream: all that one source stores, episode after episode. Neighbours are
 * distances in keys, and 0 means none. */
typedef struct {
    int64_t key;     /* derived; NO_KEY in a slot with no live row, or a discarded one */
    int64_t episode; /* the first row's key; NO_KEY for a row that is related to no other */
    uint32_t step;   /* 0 at an episode's start */
    uint32_t prev;   /* an evicted predecessor keeps its distance */
    int32_t next;    /* derived; negated if that row starts an episode */
    uint32_t edit;   /* the low bits of State.edits when the row was last written */
} Link;

/* An episode that has live rows. An unrelated row counts as one. See index/episodes.h. */
typedef struct {
    uint32_t oldest, newest; /* slots */
    uint32_t position;       /* in Buffer.episode_order */
} Episode;

/* A row's marks in the queue: see index/queue.h. Each is an unroll's span in keys, or 0. */
typedef struct {
    uint32_t to_first; /* on its last row */
    uint32_t to_last;  /* derived; on its first */
} Unroll;

/* The write that has been held back for longest: when it last tried, or 0, and first tried. */
typedef struct {
    int64_t at, since;
} Waiter;

typedef struct {
    int32_t pid, thread;
} Caller;

typedef struct {
    int64_t cursor;  /* no unroll that ends before this key is given again */
    int64_t waiting; /* derived */
    int64_t dropped;
    int64_t short_at;   /* `sampled`, when a take last found too few */
    bool was_overtaken; /* whether writers have caused a drop */
    bool is_jammed; /* a write has found no room beside the waiting unrolls since the last take */
    uint32_t reach; /* the most steps before an unroll that a take has read */
    Caller taker;   /* who last came to take, or else made the buffer */
    Waiter held_back;
} QueueState;

typedef struct {
    bool refusing; /* the last write found no room, so draws must not wait for another */
    bool counting; /* whether the balance is being kept, from these two totals: */
    int64_t head, sampled;
} LimitState;

/* See sync/hold.h. */
typedef struct {
    Mutex mutex; /* taken for as long as the hold lasts, so that a death ends it */
    Caller holder;
    _Atomic int64_t from; /* a pin's keys are [from, to) */
    int64_t to;
} Hold;

enum { PAUSE, LONG_WRITE, FIRST_PIN, N_HOLDS = FIRST_PIN + 16 };

typedef struct {
    _Alignas(CACHE_LINE) Mutex lock; /* guards everything but reading records */
    _Atomic int32_t holder;          /* a pid, or 0; only a hint */
    _Atomic uint32_t turns; /* how often it was taken, which tells a waiter how busy it is */
    _Atomic bool starving;  /* a long waiter asks the others to stand back */
    _Atomic bool wanted;    /* a waiter asks a long write to share it */

    /* The live keys are exactly [tail, head). A key's slot is (key - origin) mod capacity. */
    _Alignas(CACHE_LINE) _Atomic int64_t tail;
    _Atomic int64_t head;
    int64_t origin;
    _Atomic int64_t edits;      /* rows written back so far */
    _Atomic uint64_t heartbeat; /* moves for as long as lock holders make progress */
    int64_t unrelated;          /* derived: live rows that belong to no episode */
    int64_t live_episodes, prioritized, free_frames; /* derived */
    bool frames_ran_out;                             /* whether a writer has been told so */
    int64_t journal_key; /* the row that the journal is being copied to, or NO_KEY */
    int64_t sampled, episodes, stale_updates, recoveries;

    LimitState limit;
    uint32_t holding;          /* a bit for each hold that is not known to be over */
    uint32_t lightest;         /* derived: see index/sumtree.c */
    Waiter held_back;          /* by the holds */
    _Atomic uint64_t rebuilds; /* repairs, clears and discards, counted as each begins */
    int64_t pages;             /* of a pool that grows, those that have been reserved */
    int32_t layout;            /* that it was made with; 0 before 3 */
    uint32_t discarded;        /* derived: such rows in the ring */
    _Alignas(CACHE_LINE) Hold holds[N_HOLDS];
} State;

/* One array in a row. The order is obs..., action..., next_obs..., reward, the flags, extras... */
typedef struct {
    size_t size, alignment;
    bool has_length; /* see segment/sized.h */
    size_t most;
    size_t offset; /* in the record; for a leaf in frames, that of their ids */
    bool in_frames;
    int part; /* if so, which of a frame's */
    int twin; /* an observation's counterpart in next_obs or obs; otherwise itself */
} Leaf;

/* One observation leaf's share of a frame. All but `leaf` are in bytes. */
typedef struct {
    int leaf;
    size_t size, offset; /* the latter in a frame that is not compressed */
    size_t width;        /* of a picture's row */
    size_t run;          /* see frames/weave.h */
} Part;

/* Byte offsets of the arrays that follow State. */
typedef struct {
    size_t journal, links, priorities, index, queue, unrolls;
    size_t episodes, episode_order, episode_of, hints;
    size_t frame_refs, free_list, records, frames, end;
} Regions;

/* What one handle on a file has found out about its pages. See ops/paging.h. */
typedef struct {
    _Atomic uint64_t probes, cold_until; /* counted in reads */
    _Atomic int64_t next_sweep;          /* a time */
    _Atomic int64_t ready_until;         /* a key */
} Paging;

/* Where the newest rows began at one handle's last draw among them, past discarded ones. */
typedef struct {
    int64_t count, head, floor;
    uint64_t rebuilds;
} Newest;

/* Private to a process, so that no damage to the segment can change where it reads or writes. */
typedef struct {
    int64_t capacity;
    bool reject; /* rather than overwrite, when full */
    double lock_timeout;
    uint64_t salt; /* fixes the bootstrap resamples */

    Leaf *leaves;
    int n_leaves, n_obs, first_next_obs, reward, terminated, truncated;
    size_t record_size;
    size_t editable_size; /* a record's start, up to its observations */

    int64_t most_pages, mapped_pages; /* that the layout has room for, and this process */
    int64_t pool_size;                /* in pages, as of its last turn; 0 without shared frames */
    _Atomic int64_t safe_pages;       /* those of them that it has mapped */
    int stack;                        /* frames in an observation */
    int entry_bits; /* of a frame's id, below its page; 0 if a page is one frame */
    bool grows, has_lengths, is_woven;
    Part *parts;
    int n_parts;
    size_t frame_size, frame_stride; /* the latter is a page's size */

    struct Index *index; /* of priorities; NULL without them */
    size_t index_size;
    uint32_t priority_stride; /* only steps whose number is a multiple of this have one */
    int64_t n_hints;

    double samples_per_insert, tolerance; /* 0 samples for no limit */

    int64_t unroll_length, queue_depth; /* 0 for no queue, and for no limit to it */
    bool keeps_unrolls;                 /* whether a write waits rather than overwrite one */

    uint64_t random; /* advanced under the lock */
    unsigned random_forks;
    Newest newest;

    bool in_file;
    Paging paging;

    Regions regions;
    State *state;
    char *journal, *records, *frames;
    Link *links;
    float *priorities; /* by slot, padded to a whole cache line */
    QueueState *queue;
    Unroll *unrolls;
    Episode *episodes;
    uint32_t *episode_order, *episode_of, *hints;
    uint32_t *frame_refs, *free_list;
} Buffer;

/* Work out every offset from the options and the leaves' sizes. False if they do not fit. */
bool layout_plan(Buffer *b);
void layout_bind(Buffer *b, char *memory, size_t size);

/* Reserve an array after `*end`, on a cache line. Returns where it starts. */
size_t layout_take(size_t *end, size_t count, size_t size);

static inline bool is_observation(const Buffer *b, int leaf) {
    return b->leaves[leaf].twin != leaf;
}

/* Tell waiters that the lock's holder is slow rather than stuck. */
static inline void heartbeat(const Buffer *b) {
    uint64_t beats = atomic_load_explicit(&b->state->heartbeat, memory_order_relaxed);
    atomic_store_explicit(&b->state->heartbeat, beats + 1, memory_order_relaxed);
}

/* A heartbeat for loops whose turns are too short to afford one each. */
static inline void pulse(const Buffer *b, int64_t turn) {
    if (turn % TURNS_A_PULSE == TURNS_A_PULSE - 1) heartbeat(b);
}
