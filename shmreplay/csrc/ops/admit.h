/* Whether a write may go ahead, and what is known of its rows beforehand. */
#pragma once

#include "ops/write.h"

/* What comparing the rows' bytes found. That is slow, so it is done before taking the lock. */
typedef struct {
    const Write *write;
    bool *continues; /* for each row, whether its obs is its lane's latest next_obs */
    Incoming frames;
    Shortage *shortage;
} Notes;

static inline bool is_skipped(const Write *w, int64_t row) { return w->skip && w->skip[row]; }

static inline Lane *lane_of(const Write *w, int64_t row) {
    return &w->lanes[w->joining == PARALLEL ? row : 0];
}

/* The row that a new one follows in its episode, or NO_KEY. One below the origin was cleared. */
static inline int64_t predecessor(const Buffer *b, const Lane *lane, bool continues) {
    bool joined = continues && lane->episode != NO_KEY && lane->key >= b->state->origin &&
                  lane->step < UINT32_MAX;
    return joined ? lane->key : NO_KEY;
}

/* Whether a row would take its obs from a row of `ring`, or from the write's own. */
static inline bool inherits(const Buffer *b, const Ring *ring, const Notes *notes, int64_t row) {
    const Write *w = notes->write;
    if (w->joining == CONSECUTIVE && row > 0) return notes->continues[row];
    return is_live(ring, predecessor(b, lane_of(w, row), notes->continues[row]));
}

/* Returns OK with the lock held. A full buffer says so without waiting for the rate limit. */
Status admit(Call *call, Write *w, Notes *notes);
