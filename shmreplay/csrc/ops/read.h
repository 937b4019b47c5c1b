/* Reading a batch. Each item of it has a start, and a path of keys through the start's stream:
 *
 *     [ history | burn-in | start ... span | following | sought ]
 *
 * A cell is NO_KEY where there is no such step. All but the last part are a *run* of consecutive
 * steps. Offsets that lie far apart are each sought by themselves, and get the nearest step.
 *
 * Transitions, n-step returns, frame stacks, offsets and windows differ only in which cells of the
 * path each output takes. Starts (draw.c, future.c) and paths (path.c) are fixed under the lock,
 * and the outputs (sources.c, gather.c) are then filled without it. */
#pragma once

#include "frames/outgoing.h"
#include "ops/query.h"
#include "sync/lock.h"

#define MAX_OUTPUTS (5 * MAX_LEAVES)

typedef struct Read Read;

typedef enum { EACH_ITEM, EACH_STEP } Extent; /* what a source has one value for */

/* Where an output's values come from. A *track* does not fill the output itself: it says for each
 * value which cell of the paths a stored leaf is copied from. With a dtype, its output is instead
 * whether each of the steps around that cell is padding. */
typedef struct {
    const char *name;
    const char *dtype; /* NULL for the dtype and shape of the output's leaf */
    Extent extent;
    bool is_track;
    void (*fill)(const Buffer *b, const Read *read, void *data);
} Source;

extern const Source sources[]; /* the last has no name */

/* A track's entries: a place, and whether to take the leaf's twin from there. */
#define ZEROS ((int64_t)-1)
static inline int64_t track_entry(int64_t place, bool twin) { return 2 * place + twin; }

typedef struct {
    const Source *source;
    int leaf;
    int64_t spread;   /* steps around each of the track's cells, as an axis; 0 for no such axis */
    int64_t *offsets; /* theirs from the cell, or NULL for a stack of frames that ends there */
    int64_t column;   /* where their steps begin in a path, if they are sought; otherwise 0 */
    bool of_future;   /* it is filled from Read.future */
} Output;

/* The only rows that a draw may start at. Groups, if any, are equally likely, and each is
 * of one episode and in order. */
typedef struct {
    const int64_t *keys; /* the least comes first; NULL for every live row */
    int64_t count;
    const int64_t *edges; /* where each group begins among the keys, and then their count */
    int64_t groups;
} Among;

/* What `gather` does with each value. The first two are for rows that may be on the disk. */
typedef enum { REQUEST_RECORDS, REQUEST_FRAMES, COPY } Pass;

struct Read {
    const Query *query;
    int64_t count;   /* items */
    int64_t members; /* of a bootstrap ensemble, who share the items equally */
    int64_t min_size;
    double beta;
    const int64_t *given;
    Among among;
    const int64_t *places; /* of the items among those of the outputs, or NULL if they are all */
    int64_t key_offset;    /* what the caller adds to this buffer's keys */
    const Output *outputs;
    char **data;        /* for each output */
    size_t *item_sizes; /* likewise */
    int n_outputs;
    size_t footprint; /* bytes of outputs and working space */
    bool has_sized;   /* whether any output's leaf has a length */
    int threads;      /* that may share the copy */

    /* What was found under the lock. */
    Ring ring;
    int64_t size; /* its rows that are not discarded */
    int64_t edits;
    uint64_t rebuilds;
    int64_t cursor, next_cursor; /* the queue's, before and after a take */
    double total_mass;           /* 0 if every row was as likely as any other */
    double lone_mass;  /* the least of any row, if there is one item; otherwise infinite */
    double least_mass; /* whose weight is 1 */
    int64_t rows;      /* that it counts as */
    int64_t *starts, *paths;
    int64_t *firsts; /* each window's first column that is not padding */
    int64_t *steps;  /* of each span */
    int64_t *shown;  /* the key of each step that the outputs have; may be `starts` or `paths` */
    double *masses;
    Read *future; /* a read that starts at each item's future step, or NULL */
    bool locked;  /* whether the outputs are being filled under the lock too */

    bool found_damage; /* in a frame, or else bytes that a writer was changing */

    /* Each thread that copies has its own of these. */
    Outgoing *outgoing; /* NULL if frames are simply copied */
    int64_t *scratch;   /* room for a track and its stacks, or for a set of starts */
};

Status read_rows(Call *call, Read *read);
size_t working_size(const Buffer *b, const Read *read);

/* Fill `starts` and, for a draw by priority, `masses`. False if no row can be a start. */
bool draw_starts(Call *call, Read *read);
bool replace_lost_starts(Call *call, Read *read);
size_t distinct_set_size(int64_t count);

/* Give a future step to each item whose own is NO_KEY, or gone. */
void draw_futures(Buffer *b, Read *read);

/* Fill `paths`, `firsts`, `steps` and `shown`. Returns how many sampled rows the read counts as. */
int64_t trace_paths(const Buffer *b, Read *read);

/* Fill the outputs. `gather_block` does so for a block, whose first item in the read is `item`. */
void gather(const Buffer *b, Read *read, Pass pass);
void gather_block(const Buffer *b, const Read *block, int64_t item, Pass pass);
/* Of an output whose leaf has a length: where the i-th of this read's values is, or -1 at their
 * end.
 */
int64_t nth_sized(const Read *read, int output, int64_t i);
void free_sized(const Buffer *b, const Read *read);
size_t gather_scratch_length(const Buffer *b, const Read *read);

/* A thread takes about as long to start and stop as a fifth of this takes to copy. */
#define BYTES_A_THREAD ((size_t)2 << 20)

static inline bool gives_sized(const Buffer *b, const Output *output) {
    return !output->source->dtype && b->leaves[output->leaf].has_length;
}

static inline int64_t values_an_item(const Query *q, Extent extent) {
    return extent == EACH_STEP ? steps_shown(q) : 1;
}

static inline double probability_of(const Read *r, int64_t item) {
    return r->total_mass != 0 ? r->masses[item] / r->total_mass : 1 / (double)r->size;
}

#define BLOCK_VALUES 1024

/* Outputs are filled a block at a time, so that each finds the rows that the last left in cache. */
static inline int64_t items_a_block(const Read *r) {
    int64_t items = (BLOCK_VALUES - 1) / path_width(r->query) + 1;
    return items < r->count ? items : r->count;
}

/* The same read, narrowed to at most `count` items from `first` on. */
static inline Read block_of(const Read *r, int64_t first, int64_t count) {
    Read block = *r;
    block.count = count < r->count - first ? count : r->count - first;
    if (block.places) block.places += first;
    block.starts += first;
    block.firsts += first;
    block.steps += first;
    block.masses += first;
    block.paths += first * path_width(r->query);
    block.shown += first * steps_shown(r->query);
    return block;
}
