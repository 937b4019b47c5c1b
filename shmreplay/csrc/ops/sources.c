/* Everything that a read can give. To add an output, write its function and list it at the end.
 *
 * Writers may be at work, so nothing read from the segment here is trusted to be in range. */
#include <math.h>

#include "ops/read.h"

#define LOOKAHEAD 24 /* items to prefetch ahead of the one being filled */

static const int64_t *path_of(const Read *r, int64_t item) {
    return &r->paths[item * path_width(r->query)];
}

static int64_t last_column(const Read *r, int64_t item) {
    return r->query->behind + r->steps[item] - 1;
}

static int64_t last_key(const Read *r, int64_t item) {
    return path_of(r, item)[last_column(r, item)];
}

static int64_t following_key(const Read *r, int64_t item) {
    return path_of(r, item)[last_column(r, item) + 1];
}

static const char *record_of(const Buffer *b, const Read *r, int64_t key) {
    return record_at(b, slot_of(&r->ring, key));
}

static const Link *start_link(const Buffer *b, const Read *r, int64_t item) {
    static const Link none = {.episode = NO_KEY};
    return r->starts[item] == NO_KEY ? &none : link_of(b, &r->ring, r->starts[item]);
}

/* The key of the i-th value of an output that has one for each step. */
static int64_t step_key(const Read *r, int64_t i) {
    return r->query->window ? r->paths[i] : r->starts[i];
}

/* Define a source whose i-th value is an expression. */
#define VALUES(name, type, extent, expression) \
    static void name(const Buffer *b, const Read *restrict r, void *restrict data) { \
        int64_t count = r->count * values_an_item(r->query, extent); \
        for (int64_t i = 0; i < count; pulse_if_locked(b, r, i++)) \
            ((type *)data)[i] = (expression); \
    }

/* Tracks */

static int64_t own(const Read *r, int64_t key) {
    return key == NO_KEY ? ZEROS : track_entry(slot_of(&r->ring, key), false);
}

static int64_t twin(const Read *r, int64_t key) {
    return track_entry(slot_of(&r->ring, key), true);
}

VALUES(each_row, int64_t, EACH_STEP, own(r, step_key(r, i)))
VALUES(last_row, int64_t, ONE_VALUE, own(r, last_key(r, i)))
VALUES(following_row, int64_t, ONE_VALUE, own(r, following_key(r, i)))

/* After a terminated step, a window repeats its row or, `as_next`, its next_obs. */
static void absorb(const Buffer *b, const Read *r, int64_t *track, bool as_next) {
    each_row(b, r, track);
    int64_t width = path_width(r->query);
    for (int64_t i = 0; i < r->count; pulse_if_locked(b, r, i++)) {
        int64_t key = last_key(r, i);
        if (!is_terminated(b, record_of(b, r, key))) continue;
        for (int64_t t = last_column(r, i) + 1; t < width; t++)
            track[i * width + t] = as_next ? twin(r, key) : own(r, key);
    }
}

static void absorbed_row(const Buffer *b, const Read *r, void *data) { absorb(b, r, data, false); }
static void absorbed_obs(const Buffer *b, const Read *r, void *data) { absorb(b, r, data, true); }

/* A stack is its newest frame, after the obs of the steps before that. */
static void stack(const Buffer *b, const Read *r, int64_t *track, bool is_next) {
    const Query *q = r->query;
    for (int64_t i = 0; i < r->count; pulse_if_locked(b, r, i++), track += q->behind + 1) {
        const int64_t *path = path_of(r, i);
        int64_t column = is_next ? last_column(r, i) : q->behind;
        track[q->behind] = own(r, path[column]);
        column -= !is_next;
        for (int64_t frame = q->behind - 1; frame >= 0; frame--, column--) {
            int64_t key = path[column];
            if (key == NO_KEY) track[frame] = q->padding == PAD_REPEAT ? track[frame + 1] : ZEROS;
            else track[frame] = is_next ? twin(r, key) : own(r, key);
        }
    }
}

static void obs_stack(const Buffer *b, const Read *r, void *data) { stack(b, r, data, false); }
static void next_obs_stack(const Buffer *b, const Read *r, void *data) { stack(b, r, data, true); }

/* Derived values */

/* (N P)^-beta over the batch's largest: N and the total mass cancel. */
static void weight(const Buffer *b, const Read *r, void *data) {
    float *weights = data;
    if (!r->total_mass) {
        for (int64_t i = 0; i < r->count; i++) weights[i] = 1;
        return;
    }
    double least = INFINITY;
    for (int64_t i = 0; i < r->count; i++) least = r->masses[i] < least ? r->masses[i] : least;
    for (int64_t i = 0; i < r->count; pulse_if_locked(b, r, i++))
        weights[i] = (float)pow(least / r->masses[i], r->beta);
}

static float summed_reward_of(const Buffer *b, const Read *r, int64_t item) {
    size_t reward = b->leaves[b->reward].offset;
    int64_t behind = r->query->behind, ahead = item + LOOKAHEAD;
    for (int64_t t = 1; ahead < r->count && t < r->steps[ahead] - 1; t++)
        __builtin_prefetch(record_of(b, r, path_of(r, ahead)[behind + t]) + reward);
    const int64_t *path = path_of(r, item) + behind;
    double total = 0, discount = 1;
    for (int64_t t = 0; t < r->steps[item]; t++, discount *= r->query->gamma)
        total += discount * *(const float *)(record_of(b, r, path[t]) + reward);
    return (float)total;
}

static float discount_of(const Buffer *b, const Read *r, int64_t item) {
    double discount = is_terminated(b, record_of(b, r, last_key(r, item))) ? 0 : 1;
    for (int64_t t = 0; t < r->steps[item]; t++) discount *= r->query->gamma;
    return (float)discount;
}

VALUES(key, int64_t, EACH_STEP, step_key(r, i))
VALUES(mask, bool, EACH_STEP, step_key(r, i) != NO_KEY)
VALUES(start_key, int64_t, ONE_VALUE, r->starts[i])
VALUES(probability, double, ONE_VALUE, probability_of(r, i))
VALUES(summed_reward, float, ONE_VALUE, summed_reward_of(b, r, i))
VALUES(discount, float, ONE_VALUE, discount_of(b, r, i))
VALUES(n_steps, int64_t, ONE_VALUE, r->steps[i])
VALUES(has_next, bool, ONE_VALUE, following_key(r, i) != NO_KEY)
VALUES(slot, int64_t, ONE_VALUE, slot_of(&r->ring, r->starts[i]))
VALUES(edits, int64_t, ONE_VALUE, r->edits)
VALUES(episode, int64_t, ONE_VALUE, start_link(b, r, i)->episode)
VALUES(step, int64_t, ONE_VALUE, start_link(b, r, i)->step)
VALUES(to_next, int64_t, ONE_VALUE, start_link(b, r, i)->next)
VALUES(completes, bool, ONE_VALUE,
       r->starts[i] != NO_KEY && completes_episode(b, &r->ring, r->starts[i]))

#define SOURCE(name, dtype, extent) {#name, dtype, extent, name}

const Source sources[] = {
    SOURCE(each_row, NULL, EACH_STEP),
    SOURCE(last_row, NULL, ONE_VALUE),
    SOURCE(following_row, NULL, ONE_VALUE),
    SOURCE(absorbed_row, NULL, EACH_STEP),
    SOURCE(absorbed_obs, NULL, EACH_STEP),
    SOURCE(obs_stack, NULL, EACH_FRAME),
    SOURCE(next_obs_stack, NULL, EACH_FRAME),
    SOURCE(key, "int64", EACH_STEP),
    SOURCE(mask, "bool", EACH_STEP),
    SOURCE(start_key, "int64", ONE_VALUE),
    SOURCE(weight, "float32", ONE_VALUE),
    SOURCE(probability, "float64", ONE_VALUE),
    SOURCE(summed_reward, "float32", ONE_VALUE),
    SOURCE(discount, "float32", ONE_VALUE),
    SOURCE(n_steps, "int64", ONE_VALUE),
    SOURCE(has_next, "bool", ONE_VALUE),
    SOURCE(slot, "int64", ONE_VALUE),
    SOURCE(edits, "int64", ONE_VALUE),
    SOURCE(episode, "int64", ONE_VALUE),
    SOURCE(step, "int64", ONE_VALUE),
    SOURCE(to_next, "int64", ONE_VALUE),
    SOURCE(completes, "bool", ONE_VALUE),
    {0},
};
