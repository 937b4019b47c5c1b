/* Reading a batch. Each item of it has a start, and a path of keys through the start's episode:
 *
 *     path:   [ behind ... ] start [ ... ahead ]        NO_KEY where there is no such step
 *
 * Transitions, n-step returns, frame stacks and windows differ only in which cells of the path
 * each output takes. Starts and paths are fixed under the lock (draw.c, read.c), and the outputs
 * are then filled without it (gather.c). */
#pragma once

#include "lock.h"

typedef enum {
    GIVEN,  /* the caller's keys */
    NEWEST, /* as many of the newest rows as there are items, oldest first; then NO_KEY */
    UNIFORM,
    STRATIFIED,
    DISTINCT, /* uniform, without replacement */
    BOOTSTRAP,
} Method;

typedef enum { BY_STEP, BY_EPISODE, BY_COMPLETE_EPISODE } Unit;

typedef enum {
    PAD_ZERO,
    PAD_REPEAT,    /* a frame stack repeats its episode's first frame */
    PAD_ABSORBING, /* a window repeats a terminated step's outcome */
    PAD_NEVER,     /* a window must fit */
} Padding;

typedef struct {
    Method method;
    Unit by;
    Padding padding;
    bool window;    /* outputs have a cell for every step of the path */
    bool stacked;   /* observations have `behind` earlier frames, which must all be stored */
    bool following; /* the path goes one step past the span */
    int64_t behind;
    int64_t span; /* steps from the start; 0 measures the way to the episode's end instead */
    int64_t stride;
    double gamma;
} Query;

/* Which rows of a path a field comes from. */
typedef enum {
    FROM_START, /* in a window, every step */
    FROM_LAST,  /* the span's last step; in a window, every step and absorbing padding */
    FROM_FOLLOWING,
    FROM_OBS, /* with earlier frames, or absorbing padding */
    FROM_NEXT_OBS,
    N_TRACKS,
} Track;

/* What an output holds, if it is not a stored leaf. */
typedef enum {
    OUT_KEY = N_TRACKS,
    OUT_MASK,
    OUT_START_KEY,
    OUT_WEIGHT,
    OUT_PROBABILITY,
    OUT_RETURN,
    OUT_DISCOUNT,
    OUT_STEPS,
    OUT_HAS_NEXT,
    OUT_SLOT,
    OUT_EPISODE,
    OUT_EDITS,
    OUT_TO_NEXT,
    N_SOURCES,
} Derived;

typedef struct {
    int source; /* a Track or a Derived */
    int leaf;   /* for a Track */
    char *data;
} Output;

typedef struct {
    Query query;
    int64_t count;   /* items */
    int64_t members; /* of a bootstrap ensemble, who share the items equally */
    int64_t min_size;
    bool wait_for_rows;
    double beta;
    const int64_t *given;
    Output *outputs;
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
} Read;

static inline int64_t path_width(const Query *q) {
    return q->behind + (q->span ? q->span : 1) + q->following;
}

static inline bool is_sample(const Query *q) { return q->method >= UNIFORM; }

/* Whether an output has an axis for steps or frames, and how many values it has for each item. */
static inline bool is_wide(const Query *q, int source) {
    if (q->window) return source <= OUT_MASK;
    return q->stacked && (source == FROM_OBS || source == FROM_NEXT_OBS);
}

static inline int64_t output_width(const Query *q, int source) {
    return !is_wide(q, source) ? 1 : q->window ? path_width(q) : q->behind + 1;
}

Status read_rows(Call *call, Read *read);

/* Whether a row has been written back since the count of edits was `then`. */
static inline bool was_edited(const Buffer *b, const Link *link, int64_t then) {
    uint32_t stamp = link->edit;
    atomic_thread_fence(memory_order_acquire); /* so that the count below covers the stamp */
    return (uint32_t)(stamp - (uint32_t)then - 1) < b->state->edits - then;
}

/* Fill `starts` and, for a draw by priority, `masses`. False if no row can be a start. */
bool draw_starts(Call *call, Read *read);
bool replace_lost_starts(Call *call, Read *read);
bool is_readable(const Buffer *b, const Read *read, int64_t key); /* with its earlier frames */
size_t distinct_set_size(int64_t count);

static inline double probability_of(const Read *r, int64_t item) {
    return r->total_mass ? r->masses[item] / r->total_mass : 1 / (double)ring_size(&r->ring);
}

void gather(const Buffer *b, const Read *read);
