/* Reading a batch. Each item of it has a start, and a path of keys through the start's episode:
 *
 *     path:   [ behind ... ] start [ ... ahead ]        NO_KEY where there is no such step
 *
 * Transitions, n-step returns, frame stacks and windows differ only in which cells of the path
 * each output takes. Starts (draw.c) and paths (path.c) are fixed under the lock, and the outputs
 * (sources.c, gather.c) are then filled without it. */
#pragma once

#include "ops/query.h"
#include "sync/lock.h"

typedef struct Read Read;

/* How many values an output has for each item. */
typedef enum {
    ONE_VALUE,
    EACH_STEP,  /* in a window, one for each step */
    EACH_FRAME, /* the same; and in a stack, one for each frame */
} Extent;

/* Where an output's values come from. One with no dtype fills a *track*, which says for each value
 * which slot a stored leaf is copied from. */
typedef struct {
    const char *name, *dtype;
    Extent extent;
    void (*fill)(const Buffer *b, const Read *read, void *data);
} Source;

extern const Source sources[]; /* the last has no name */

/* A track's entries: a slot, and whether to take the leaf's twin. */
#define ZEROS ((int64_t)-1)
static inline int64_t track_entry(int64_t slot, bool twin) { return 2 * slot + twin; }

typedef struct {
    const Source *source;
    int leaf; /* for a track */
} Output;

struct Read {
    const Query *query;
    int64_t count;   /* items */
    int64_t members; /* of a bootstrap ensemble, who share the items equally */
    int64_t min_size;
    double beta;
    const int64_t *given;
    const Output *outputs;
    char **data; /* for each output */
    int n_outputs;
    size_t footprint; /* bytes of outputs and working space */

    /* What was found under the lock. */
    Ring ring;
    int64_t edits;
    double total_mass; /* 0 if every row was as likely as any other */
    int64_t *starts, *paths;
    int64_t *steps; /* of each span */
    double *masses;
    bool locked; /* whether the outputs are being filled under the lock too */

    int64_t *scratch; /* room for one track, or a set of starts */
};

Status read_rows(Call *call, Read *read);

/* Fill `starts` and, for a draw by priority, `masses`. False if no row can be a start. */
bool draw_starts(Call *call, Read *read);
bool replace_lost_starts(Call *call, Read *read);
bool is_readable(const Buffer *b, const Read *read, int64_t key); /* with its earlier frames */
size_t distinct_set_size(int64_t count);

/* Fill `paths` and `steps`. Returns how many sampled rows the read counts as. */
int64_t trace_paths(const Buffer *b, Read *read);

void gather(const Buffer *b, const Read *read);

static inline bool has_axis(const Query *q, Extent extent) {
    return q->window ? extent != ONE_VALUE : q->stacked && extent == EACH_FRAME;
}

static inline int64_t values_an_item(const Query *q, Extent extent) {
    return !has_axis(q, extent) ? 1 : q->window ? path_width(q) : q->behind + 1;
}

static inline double probability_of(const Read *r, int64_t item) {
    return r->total_mass ? r->masses[item] / r->total_mass : 1 / (double)ring_size(&r->ring);
}

/* A heartbeat for loops that run with or without the lock, whose holder alone may beat. */
static inline void pulse_if_locked(const Buffer *b, const Read *r, int64_t turn) {
    if (r->locked) pulse(b, turn);
}
