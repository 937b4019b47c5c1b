/* Filling a read's outputs from its paths. Writers may be at work, so nothing read from the
 * segment here is trusted to be in range, and the caller verifies the copy afterwards. */
#include <math.h>

#include "copy.h"
#include "frames.h"
#include "read.h"

#define LOOKAHEAD 24 /* rows asked of the memory system before they are needed */

/* A track says where each value comes from: a slot, and whether to take the leaf's twin. */
#define ZEROS ((int64_t)-1)

/* Only the lock's holder may beat. */
static void progress(const Buffer *b, const Read *r, int64_t turn) {
    if (r->locked) pulse(b, turn);
}

static int64_t own(const Ring *ring, int64_t key) {
    return key == NO_KEY ? ZEROS : 2 * slot_of(ring, key);
}

static int64_t twin(const Ring *ring, int64_t key) { return 2 * slot_of(ring, key) + 1; }

static const char *record_of(const Buffer *b, const Read *r, int64_t key) {
    return record_at(b, slot_of(&r->ring, key));
}

static void track_window(const Buffer *b, const Read *r, Track track, const int64_t *path,
                         int64_t last, int64_t *out) {
    int64_t width = path_width(&r->query), padding = ZEROS;
    if (r->query.padding == PAD_ABSORBING && track != FROM_START &&
        is_terminated(b, record_of(b, r, path[last])))
        padding = track == FROM_OBS ? twin(&r->ring, path[last]) : own(&r->ring, path[last]);
    for (int64_t t = 0; t <= last; t++) out[t] = own(&r->ring, path[t]);
    for (int64_t t = last + 1; t < width; t++) out[t] = padding;
}

/* A stack is the newest frame, after the obs of the steps that end at `end`. */
static void track_stack(const Read *r, Track track, const int64_t *path, int64_t last,
                        int64_t *out) {
    const Query *q = &r->query;
    int64_t end = track == FROM_OBS ? q->behind - 1 : last;
    out[q->behind] = own(&r->ring, path[track == FROM_OBS ? q->behind : last]);
    for (int64_t frame = q->behind - 1; frame >= 0; frame--, end--) {
        if (path[end] == NO_KEY) out[frame] = q->padding == PAD_REPEAT ? out[frame + 1] : ZEROS;
        else out[frame] = track == FROM_OBS ? own(&r->ring, path[end]) : twin(&r->ring, path[end]);
    }
}

static int64_t following_key(const Read *r, int64_t item) {
    return r->paths[item * path_width(&r->query) + r->query.behind + r->steps[item]];
}

static void lay_track(const Buffer *b, const Read *r, Track track, int64_t *out) {
    const Query q = r->query;
    const Ring ring = r->ring;
    int64_t width = path_width(&q), values = output_width(&q, (int)track);
    for (int64_t i = 0; i < r->count; progress(b, r, i++), out += values) {
        const int64_t *path = &r->paths[i * width];
        int64_t last = q.behind + r->steps[i] - 1;
        if (q.window) track_window(b, r, track, path, last, out);
        else if (track == FROM_START) *out = own(&ring, path[q.behind]);
        else if (track == FROM_LAST) *out = own(&ring, path[last]);
        else if (track == FROM_FOLLOWING) *out = own(&ring, following_key(r, i));
        else track_stack(r, track, path, last, out);
    }
}

/* One output's share of copying a track. */
typedef struct {
    char *to;
    size_t size, offsets[2]; /* the leaf's and its twin's */
    size_t packed;
    bool in_frames;
} Move;

static void copy_frames(const Buffer *b, const Move *move, char *to, const char *ids) {
    size_t part = move->size / (size_t)b->stack;
    for (int i = 0; i < b->stack; i++, to += part)
        memcpy(to, frame_at(b, ((const volatile uint32_t *)ids)[i]) + move->packed, part);
}

static void copy_track(const Buffer *b, const int64_t *track, int64_t count, const Move *moves,
                       int n_moves, bool locked) {
    size_t from = b->record_size, to = 0;
    for (const Move *move = moves; move < moves + n_moves; move++) {
        size_t end = move->offsets[0] + (move->in_frames ? sizeof(uint32_t) : move->size);
        if (move->offsets[0] < from) from = move->offsets[0];
        if (end > to) to = end;
    }
    for (int64_t i = -LOOKAHEAD; i < count; i++) {
        if (i + LOOKAHEAD < count && track[i + LOOKAHEAD] != ZEROS)
            prefetch_range(record_at(b, track[i + LOOKAHEAD] >> 1) + from, to - from);
        if (i < 0) continue;
        int64_t source = track[i];
        const char *record = source == ZEROS ? NULL : record_at(b, source >> 1);
        for (const Move *move = moves; move < moves + n_moves; move++) {
            char *out = move->to + (size_t)i * move->size;
            if (!record) memset(out, 0, move->size);
            else if (move->in_frames) copy_frames(b, move, out, record + move->offsets[source & 1]);
            else copy_leaf(out, record + move->offsets[source & 1], move->size);
        }
        if (locked) heartbeat(b);
    }
}

static void gather_track(const Buffer *b, const Read *r, Track track) {
    Move moves[MAX_LEAVES];
    int n_moves = 0;
    for (const Output *output = r->outputs; output < r->outputs + r->n_outputs; output++) {
        if (output->source != (int)track || n_moves == MAX_LEAVES) continue;
        const Leaf *leaf = &b->leaves[output->leaf];
        moves[n_moves++] = (Move){
            .to = output->data,
            .size = leaf->size,
            .offsets = {leaf->offset, b->leaves[leaf->twin].offset},
            .packed = leaf->packed,
            .in_frames = b->pool_size && is_observation(b, output->leaf),
        };
    }
    if (!n_moves) return;
    lay_track(b, r, track, r->scratch);
    copy_track(b, r->scratch, r->count * output_width(&r->query, (int)track), moves, n_moves,
               r->locked);
}

/* (N P)^-beta over the batch's largest: N and the total mass cancel. */
static void fill_weights(const Buffer *b, const Read *r, float *weights) {
    if (!r->total_mass) {
        for (int64_t i = 0; i < r->count; i++) weights[i] = 1;
        return;
    }
    double least = INFINITY;
    for (int64_t i = 0; i < r->count; i++) least = r->masses[i] < least ? r->masses[i] : least;
    for (int64_t i = 0; i < r->count; progress(b, r, i++))
        weights[i] = (float)pow(least / r->masses[i], r->beta);
}

static void fill_returns(const Buffer *b, const Read *r, float *returns) {
    size_t reward = b->leaves[b->reward].offset;
    int64_t width = path_width(&r->query);
    const int64_t *path = r->paths + r->query.behind;
    for (int64_t i = 0; i < r->count; progress(b, r, i++), path += width) {
        if (i + LOOKAHEAD < r->count)
            for (int64_t t = 1; t < r->steps[i + LOOKAHEAD] - 1; t++)
                __builtin_prefetch(record_of(b, r, path[LOOKAHEAD * width + t]) + reward);
        double total = 0, discount = 1;
        for (int64_t t = 0; t < r->steps[i]; t++, discount *= r->query.gamma)
            total += discount * *(const float *)(record_of(b, r, path[t]) + reward);
        returns[i] = (float)total;
    }
}

static float discount_of(const Buffer *b, const Read *r, int64_t item) {
    int64_t steps = r->steps[item];
    int64_t last = r->paths[item * path_width(&r->query) + r->query.behind + steps - 1];
    double discount = is_terminated(b, record_of(b, r, last)) ? 0 : 1;
    while (steps--) discount *= r->query.gamma;
    return (float)discount;
}

static int64_t episode_of(const Buffer *b, const Read *r, int64_t key) {
    return key == NO_KEY ? NO_KEY : link_of(b, &r->ring, key)->episode;
}

static void derive(const Buffer *b, const Read *r, Derived what, void *data) {
    int64_t count = r->count * output_width(&r->query, (int)what);
    const int64_t *keys = r->query.window ? r->paths : r->starts;
#define FILL(type, value) \
    for (int64_t i = 0; i < count; progress(b, r, i++)) ((type *)data)[i] = (value); \
    break
    switch (what) {
    case OUT_KEY: FILL(int64_t, keys[i]);
    case OUT_MASK: FILL(bool, keys[i] != NO_KEY);
    case OUT_START_KEY: FILL(int64_t, r->starts[i]);
    case OUT_WEIGHT: fill_weights(b, r, data); break;
    case OUT_PROBABILITY: FILL(double, probability_of(r, i));
    case OUT_RETURN: fill_returns(b, r, data); break;
    case OUT_DISCOUNT: FILL(float, discount_of(b, r, i));
    case OUT_STEPS: FILL(int64_t, r->steps[i]);
    case OUT_HAS_NEXT: FILL(bool, following_key(r, i) != NO_KEY);
    case OUT_SLOT: FILL(int64_t, slot_of(&r->ring, r->starts[i]));
    case OUT_EPISODE: FILL(int64_t, episode_of(b, r, r->starts[i]));
    case OUT_EDITS: FILL(int64_t, r->edits);
    case OUT_TO_NEXT: FILL(int64_t, keys[i] == NO_KEY ? 0 : link_of(b, &r->ring, keys[i])->next);
    case N_SOURCES: break;
    }
#undef FILL
}

void gather(const Buffer *b, const Read *r) {
    for (Track track = 0; track < N_TRACKS; track++) gather_track(b, r, track);
    for (const Output *output = r->outputs; output < r->outputs + r->n_outputs; output++)
        if (output->source >= N_TRACKS) derive(b, r, (Derived)output->source, output->data);
}
