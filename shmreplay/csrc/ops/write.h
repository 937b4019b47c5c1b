/* Everything that changes rows or their priorities. */
#pragma once

#include "frames/incoming.h"
#include "index/queue.h"
#include "sync/lock.h"

/* Where one stream has got to. Private to its writer. */
typedef struct {
    int64_t key;     /* its newest row, or NO_KEY */
    int64_t episode; /* NO_KEY if the next row starts one */
    uint32_t step;
    OpenPage page;
    Unrolling unrolling;
} Lane;

typedef enum {
    UNRELATED,   /* rows are joined to nothing */
    CONSECUTIVE, /* every row goes down the one lane */
    PARALLEL,    /* row i goes down lane i */
} Joining;

typedef struct {
    int64_t count;
    const Column *columns; /* one for each leaf */
    Column priorities;     /* floats; no data for the default */
    const bool *skip;      /* rows to leave out, or NULL */
    bool limited;          /* whether to wait for the rate limit and the queue */
    bool overwrite;        /* even in a buffer that rejects */
    Joining joining;
    bool fresh; /* the first row starts an episode, whatever its obs */
    Lane *lanes;
    const Column *last_obs; /* each lane's latest next_obs, a column for each observation leaf */
    int64_t *keys;          /* the result */
} Write;

/* What FEW_FRAMES found. */
typedef struct {
    int64_t pages, wanted; /* that a pool that grows has, and needs. The rest is for a fixed one: */
    int64_t row, size;     /* the first that would evict early, and the rows held before it */
    int64_t streams;       /* that are being written, as far as can be told */
} Shortage;

typedef struct {
    const int64_t *keys;
    int64_t count;
} KeyList;

Status write_rows(Call *call, Write *write, Shortage *shortage);
Status clear_rows(Call *call);

/* It ignores keys that are not stored, and reports how many rows it discarded. */
Status discard_episodes(Call *call, const int64_t *keys, int64_t count, int64_t *rows);

/* These two ignore NO_KEY, count other dead keys as stale, and report how many they applied. */
Status edit_rows(Call *call, const int64_t *keys, int64_t count, const Column *columns,
                 int64_t *applied); /* a column with no data leaves its leaf alone */
Status set_priorities(Call *call, const int64_t *keys, int64_t count, const float *priorities,
                      int64_t *applied);
