/* Everything that a read can give. To add an output, write its function and list it at the end.
 *
 * Writers may be at work, so nothing read from the segment here is trusted to be in range. */
#include <math.h>

#include "index/powers.h"
#include "ops/read.h"

#define LOOKAHEAD 24 /* items to prefetch ahead of the one being filled */

static int64_t cell_at(const Read *r, int64_t item, int64_t column) {
    return item * path_width(r->query) + column;
}

static int64_t last_cell(const Read *r, int64_t item) {
    return cell_at(r, item, start_column(r->query) + r->steps[item] - 1);
}

static const char *record_of(const Buffer *b, const Read *r, int64_t key) {
    return record_at(b, slot_of(&r->ring, key));
}

static bool ends_terminated(const Buffer *b, const Read *r, int64_t item) {
    return is_terminated(b, record_of(b, r, r->paths[last_cell(r, item)]));
}

/* Define a source whose i-th value is an expression. */
#define VALUES(name, type, extent, expression) \
    static void name(const Buffer *b, const Read *restrict r, void *restrict data) { \
        (void)b; \
        int64_t count = r->count * values_an_item(r->query, extent); \
        for (int64_t i = 0; i < count; i++) ((type *)data)[i] = (expression); \
    }

/* Tracks */

VALUES(first_row, int64_t, EACH_ITEM, track_entry(cell_at(r, i, r->firsts[i]), false))
VALUES(last_row, int64_t, EACH_ITEM, track_entry(last_cell(r, i), false))
VALUES(following_row, int64_t, EACH_ITEM, track_entry(last_cell(r, i) + 1, false))

static void each_row(const Buffer *b, const Read *restrict r, void *restrict data) {
    (void)b;
    int64_t *track = data, steps = steps_shown(r->query), history = r->query->history;
    const int64_t *shown = r->shown, width = path_width(r->query), cells = r->count * width;
    for (int64_t first = history; first < cells; first += width)
        for (int64_t cell = first; cell < first + steps; cell++)
            *track++ = *shown++ == NO_KEY ? ZEROS : track_entry(cell, false);
}

/* After a terminated step, a window repeats its row or, as `twin`, its next_obs. */
static void absorb(const Buffer *b, const Read *r, int64_t *track, bool twin) {
    each_row(b, r, track);
    int64_t steps = steps_shown(r->query);
    for (int64_t i = 0; i < r->count; i++, track += steps) {
        if (!ends_terminated(b, r, i)) continue;
        for (int64_t t = r->query->burn_in + r->steps[i]; t < steps; t++)
            track[t] = track_entry(last_cell(r, i), twin);
    }
}

static void absorbed_row(const Buffer *b, const Read *r, void *data) { absorb(b, r, data, false); }
static void absorbed_obs(const Buffer *b, const Read *r, void *data) { absorb(b, r, data, true); }

/* Derived values */

/* (N P)^-beta over the batch's largest, or for a lone row the buffer's: N and the total mass
 * cancel. */
static void weight(const Buffer *b, const Read *r, void *data) {
    (void)b;
    double ratios[BLOCK_VALUES];
    if (r->total_mass == 0) {
        for (int64_t i = 0; i < r->count; i++) ((float *)data)[i] = 1;
        return;
    }
    for (int64_t i = 0; i < r->count; i++) ratios[i] = r->least_mass / r->masses[i];
    powers(ratios, r->count, r->beta);
    for (int64_t i = 0; i < r->count; i++) ((float *)data)[i] = (float)ratios[i];
}

static void summed_reward(const Buffer *b, const Read *r, void *data) {
    const Leaf *reward = &b->leaves[b->reward];
    const int64_t *path = r->paths + start_column(r->query), width = path_width(r->query);
    float *sums = data;
    for (int64_t i = 0, ahead = 0; i < r->count; i++, path += width) {
        for (; ahead < r->count && ahead <= i + LOOKAHEAD; ahead++)
            for (int64_t t = 1; t < r->steps[ahead] - 1; t++)
                __builtin_prefetch(record_of(b, r, path[(ahead - i) * width + t]) + reward->offset);
        for (size_t at = reward->offset; at < reward->offset + reward->size; at += sizeof(float)) {
            double total = 0, discount = 1;
            for (int64_t t = 0; t < r->steps[i]; t++, discount *= r->query->gamma)
                total += discount * *(const float *)(record_of(b, r, path[t]) + at);
            *sums++ = (float)total;
        }
    }
}

static float discount_of(const Buffer *b, const Read *r, int64_t item) {
    double discount = ends_terminated(b, r, item) ? 0 : 1;
    for (int64_t t = 0; t < r->steps[item]; t++) discount *= r->query->gamma;
    return (float)discount;
}

static const Link *shown_link(const Buffer *b, const Read *r, int64_t i) {
    static const Link none = {.episode = NO_KEY};
    return r->shown[i] == NO_KEY ? &none : link_of(b, &r->ring, r->shown[i]);
}

static float priority_of(const Buffer *b, const Read *r, int64_t i) {
    bool has_one = r->shown[i] != NO_KEY && has_priority(b, shown_link(b, r, i));
    return has_one ? b->priorities[slot_of(&r->ring, r->shown[i])] : NAN;
}

VALUES(key, int64_t, EACH_STEP, r->shown[i] + (r->shown[i] == NO_KEY ? 0 : r->key_offset))
VALUES(mask, bool, EACH_STEP, r->shown[i] != NO_KEY)
VALUES(is_first, bool, EACH_STEP, r->shown[i] != NO_KEY && !shown_link(b, r, i)->step)
VALUES(episode, int64_t, EACH_STEP, shown_link(b, r, i)->episode)
VALUES(step, int64_t, EACH_STEP, shown_link(b, r, i)->step)
VALUES(to_prev, int64_t, EACH_STEP, shown_link(b, r, i)->prev)
VALUES(to_next, int64_t, EACH_STEP, shown_link(b, r, i)->next)
VALUES(completes, bool, EACH_STEP,
       shown_link(b, r, i)->episode != NO_KEY && completes_episode(b, &r->ring, r->shown[i]))
VALUES(start_key, int64_t, EACH_ITEM, r->starts[i] + r->key_offset)
VALUES(priority, float, EACH_STEP, priority_of(b, r, i))
VALUES(probability, double, EACH_ITEM, probability_of(r, i))
VALUES(discount, float, EACH_ITEM, discount_of(b, r, i))
VALUES(n_steps, int64_t, EACH_ITEM, r->steps[i])
VALUES(has_next, bool, EACH_ITEM, r->paths[last_cell(r, i) + 1] != NO_KEY)
VALUES(future_steps, int64_t, EACH_ITEM,
       (int64_t)shown_link(b, r->future, i)->step - shown_link(b, r, i)->step)
VALUES(slot, int64_t, EACH_ITEM, slot_of(&r->ring, r->starts[i]))
VALUES(edits, int64_t, EACH_ITEM, r->edits)

#define TRACK(name, extent) {#name, NULL, extent, true, name}
#define DERIVED(name, dtype, extent) {#name, dtype, extent, false, name}

const Source sources[] = {
    TRACK(each_row, EACH_STEP),
    TRACK(first_row, EACH_ITEM),
    TRACK(last_row, EACH_ITEM),
    TRACK(following_row, EACH_ITEM),
    TRACK(absorbed_row, EACH_STEP),
    TRACK(absorbed_obs, EACH_STEP),
    {"pads_of_each_row", "bool", EACH_STEP, true, each_row},
    {"pads_of_last_row", "bool", EACH_ITEM, true, last_row},
    DERIVED(key, "int64", EACH_STEP),
    DERIVED(mask, "bool", EACH_STEP),
    DERIVED(is_first, "bool", EACH_STEP),
    DERIVED(episode, "int64", EACH_STEP),
    DERIVED(step, "int64", EACH_STEP),
    DERIVED(to_prev, "int64", EACH_STEP),
    DERIVED(to_next, "int64", EACH_STEP),
    DERIVED(completes, "bool", EACH_STEP),
    DERIVED(start_key, "int64", EACH_ITEM),
    DERIVED(weight, "float32", EACH_ITEM),
    DERIVED(priority, "float32", EACH_STEP),
    DERIVED(probability, "float64", EACH_ITEM),
    DERIVED(summed_reward, NULL, EACH_ITEM),
    DERIVED(discount, "float32", EACH_ITEM),
    DERIVED(n_steps, "int64", EACH_ITEM),
    DERIVED(has_next, "bool", EACH_ITEM),
    DERIVED(future_steps, "int64", EACH_ITEM),
    DERIVED(slot, "int64", EACH_ITEM),
    DERIVED(edits, "int64", EACH_ITEM),
    {0},
};
