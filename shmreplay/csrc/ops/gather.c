/* Filling a block of a read's outputs. Writers may be at work, so nothing read from the segment
 * here is trusted to be in range, and the caller verifies the copy afterwards. */
#include "frames/pool.h"
#include "ops/paging.h"
#include "ops/read.h"
#include "segment/sized.h"

#define LOOKAHEAD 24 /* rows to prefetch ahead of the one being copied */

/* One output's share of copying a track. */
typedef struct {
    char *to;
    size_t size, offsets[2]; /* the leaf's and its twin's */
    int leaf;
    bool in_frames, has_length;
} Move;

static inline __attribute__((always_inline)) void copy_values(const Buffer *b, const Read *r,
                                                              const int64_t *track, int64_t count,
                                                              const Move *restrict moves,
                                                              int n_moves, bool is_special) {
    const int64_t *place = r->places, each = count / r->count;
    const char *records = b->records;
    const size_t record_size = b->record_size;
    const bool locked = r->locked;
    size_t from = record_size, to = 0;
    for (const Move *move = moves; move < moves + n_moves; move++) {
        size_t end =
            move->offsets[0] + (move->in_frames ? sizeof(uint32_t) : b->leaves[move->leaf].size);
        if (move->offsets[0] < from) from = move->offsets[0];
        if (end > to) to = end;
    }
    for (int64_t i = -LOOKAHEAD, at = 0, next_item = place ? 0 : count; i < count; i++) {
        if (i + LOOKAHEAD < count && track[i + LOOKAHEAD] != ZEROS)
            prefetch_range(records + (size_t)(track[i + LOOKAHEAD] >> 1) * record_size + from,
                           to - from);
        if (i < 0) continue;
        if (i == next_item) at = *place++ * each, next_item += each;
        if (is_special && r->outgoing) outgoing_next_row(b, r->outgoing);
        int64_t source = track[i];
        const char *record = source == ZEROS ? NULL : records + (size_t)(source >> 1) * record_size;
        for (const Move *move = moves; move < moves + n_moves; move++) {
            char *out = move->to + (size_t)at * move->size;
            if (!record) memset(out, 0, move->size);
            else if (is_special && move->in_frames)
                outgoing_copy(b, r->outgoing, move->leaf, record + move->offsets[source & 1], out);
            else if (is_special && move->has_length)
                get_sized(out, &b->leaves[move->leaf], record + move->offsets[source & 1]);
            else copy_leaf(out, record + move->offsets[source & 1], move->size);
        }
        if (is_special) CRASH_POINT("frames:copied");
        at++;
        if (locked) heartbeat(b);
    }
}

/* A long track of one small leaf, such as a chunk of actions, is worth a loop of its own. */
static void copy_track(const Buffer *b, const Read *r, const int64_t *track, int64_t count,
                       const Move *moves, int n_moves) {
    const Move only = *moves;
    bool is_special = false;
    for (int i = 0; i < n_moves; i++) is_special |= moves[i].in_frames || moves[i].has_length;
    if (is_special) copy_values(b, r, track, count, moves, n_moves, true);
    else if (n_moves == 1) copy_values(b, r, track, count, &only, 1, false);
    else copy_values(b, r, track, count, moves, n_moves, false);
}

/* Only its start, since to learn its length would be to wait for the disk. */
static void request_sized(const Buffer *b, Request *request, const char *page, uint32_t id) {
    size_t offset = id % ((size_t)1 << b->entry_bits) * ENTRY_UNIT;
    size_t size = b->frame_size / 16 + SECTION_HEADER;
    if (offset + size <= b->frame_stride) request_add(request, page + offset, size);
}

static void request_track(const Buffer *b, const int64_t *track, int64_t count, const Move *moves,
                          int n_moves, Pass pass) {
    Request request = {0};
    size_t stack = (size_t)b->stack;
    for (int64_t i = 0; i < count; i++)
        for (const Move *move = moves; track[i] != ZEROS && move < moves + n_moves; move++) {
            const char *leaf = record_at(b, track[i] >> 1) + move->offsets[track[i] & 1];
            if (pass == REQUEST_RECORDS)
                request_add(&request, leaf,
                            move->in_frames ? sizeof(uint32_t) : b->leaves[move->leaf].size);
            for (size_t at = 0; pass == REQUEST_FRAMES && move->in_frames && at < stack; at++) {
                uint32_t id = ((const volatile uint32_t *)leaf)[at];
                const char *frame = frame_at(b, id);
                const Part *part = &b->parts[b->leaves[move->leaf].part];
                if (b->has_lengths) request_sized(b, &request, frame, id);
                else if (b->entry_bits) request_add(&request, frame, b->frame_stride);
                else request_add(&request, frame + part->offset, part->size);
            }
        }
    request_send(&request);
}

/* The rewards and flags along each path, which sources other than tracks read. */
static void request_paths(const Buffer *b, const Read *r) {
    Request request = {0};
    for (int64_t i = 0, cells = r->count * path_width(r->query); i < cells; i++)
        if (r->paths[i] != NO_KEY)
            request_add(&request, record_at(b, slot_of(&r->ring, r->paths[i])), b->editable_size);
    request_send(&request);
}

/* Turn a track's cells into slots, in place. */
static void find_slots(const Read *r, int64_t *track, int64_t count) {
    const Ring ring = r->ring;
    const int64_t *paths = r->paths;
    for (int64_t i = 0; i < count; i++) {
        int64_t key = track[i] == ZEROS ? NO_KEY : paths[track[i] >> 1];
        track[i] = key == NO_KEY ? ZEROS : track_entry(slot_of(&ring, key), track[i] & 1);
    }
}

static bool follows_in_episode(const Buffer *b, const Read *r, int64_t cell) {
    return r->paths[cell - 1] != NO_KEY &&
           (!r->query->across || link_of(b, &r->ring, r->paths[cell])->step);
}

/* Replace each value of a track by those at the output's offsets, within its episode. A stack is
 * of the obs of the steps before, and ends with the value itself, which may be a next_obs. */
static void spread_track(const Buffer *b, const Read *r, const Output *output, const int64_t *track,
                         int64_t count, int64_t *restrict spread, bool *restrict pads) {
    const int64_t *offsets = output->offsets, length = output->spread;
    const bool obs_is_twin = !offsets && output->leaf >= b->n_obs, repeats = r->query->repeat_edges;
    int64_t lowest = offsets ? 0 : 1 - length, highest = 0;
    for (int64_t k = 0; offsets && k < length; k++) {
        if (offsets[k] < lowest) lowest = offsets[k];
        if (offsets[k] > highest) highest = offsets[k];
    }
    for (int64_t i = 0; i < count; i++, spread += length, pads += length) {
        int64_t first = track[i] >> 1, last = first;
        if (track[i] == ZEROS || r->paths[first] == NO_KEY) {
            for (int64_t k = 0; k < length; k++) spread[k] = ZEROS;
            continue;
        }
        int64_t centre = first + (!offsets && obs_is_twin != (track[i] & 1));
        while (first > centre + lowest && follows_in_episode(b, r, first)) first--;
        for (last += highest; r->paths[last] == NO_KEY;) last--;
        if (offsets && first == centre + lowest && last == centre + highest) { /* the usual case */
            for (int64_t k = 0; k < length; k++)
                spread[k] = track_entry(centre + offsets[k], false);
            memset(pads, false, (size_t)length);
            continue;
        }
        for (int64_t k = 0; k < length; k++) {
            int64_t wanted = centre + (offsets ? offsets[k] : lowest + k);
            int64_t cell = wanted < first ? first : wanted > last ? last : wanted;
            pads[k] = cell != wanted;
            spread[k] = cell == wanted || repeats ? track_entry(cell, obs_is_twin) : ZEROS;
        }
        if (!offsets) spread[length - 1] = track[i];
    }
}

/* The same, for offsets that have cells of their own. */
static void spread_sought(const Buffer *b, const Read *r, const Output *output,
                          const int64_t *track, int64_t *restrict spread, bool *restrict pads) {
    for (int64_t i = 0; i < r->count; i++) {
        int64_t step = link_of(b, &r->ring, r->paths[track[i] >> 1])->step;
        int64_t cell = i * path_width(r->query) + output->column;
        for (int64_t k = 0; k < output->spread; k++, cell++, pads++) {
            *pads = link_of(b, &r->ring, r->paths[cell])->step != step + output->offsets[k];
            *spread++ = !*pads || r->query->repeat_edges ? track_entry(cell, false) : ZEROS;
        }
    }
}

/* Where a block's values go. `item` is its first, in the whole read. */
static char *data_at(const Read *r, int output, int64_t item) {
    return r->data[output] + (r->places ? 0 : (size_t)item * r->item_sizes[output]);
}

static void put_items(const Read *r, int output, int64_t item, const void *values) {
    char *data = data_at(r, output, item);
    size_t size = r->item_sizes[output];
    if (!r->places) memcpy(data, values, (size_t)r->count * size);
    for (int64_t i = 0; r->places && i < r->count; i++)
        copy_leaf(data + (size_t)r->places[i] * size, cell((Column){values, size}, i), size);
}

static bool share_a_track(const Buffer *b, const Output *one, const Output *other) {
    if (one->source->fill != other->source->fill || one->of_future != other->of_future ||
        one->spread != other->spread || !one->offsets != !other->offsets)
        return false;
    return one->offsets
               ? !memcmp(one->offsets, other->offsets, (size_t)one->spread * sizeof(int64_t))
               : !one->spread || (one->leaf < b->n_obs) == (other->leaf < b->n_obs);
}

/* Copy every output that shares a track with `first`, a record at a time, and mark it done. */
static void gather_track(const Buffer *b, const Read *r, int first, int64_t item, bool *done,
                         Pass pass) {
    const Output *output = &r->outputs[first];
    const Read *from = output->of_future ? r->future : r;
    int64_t *track = r->scratch,
            count = r->count * values_an_item(from->query, output->source->extent);
    bool *pads = (bool *)(track + count * (1 + output->spread));
    output->source->fill(b, from, track);
    if (output->spread) {
        if (output->column) spread_sought(b, from, output, track, track + count, pads);
        else spread_track(b, from, output, track, count, track + count, pads);
        track += count;
        count *= output->spread;
    }
    find_slots(from, track, count);

    Move moves[MAX_LEAVES];
    int n_moves = 0;
    for (int i = first; i < r->n_outputs && n_moves < MAX_LEAVES; i++) {
        if (done[i] || !share_a_track(b, output, &r->outputs[i])) continue;
        const Leaf *leaf = &b->leaves[r->outputs[i].leaf];
        done[i] = true;
        if (r->outputs[i].source->dtype) put_items(r, i, item, pads);
        else
            moves[n_moves++] = (Move){
                .to = data_at(r, i, item),
                .size = leaf->has_length ? sizeof(Sized) : leaf->size,
                .offsets = {leaf->offset, b->leaves[leaf->twin].offset},
                .leaf = r->outputs[i].leaf,
                .in_frames = leaf->in_frames,
                .has_length = leaf->has_length,
            };
    }
    if (n_moves && pass == COPY) copy_track(b, r, track, count, moves, n_moves);
    else request_track(b, track, count, moves, n_moves, pass);
}

void gather_block(const Buffer *b, const Read *block, int64_t item, Pass pass) {
    if (pass == REQUEST_RECORDS) request_paths(b, block);
    bool done[MAX_OUTPUTS];
    memset(done, false, (size_t)block->n_outputs);
    for (int i = 0; i < block->n_outputs; i++) {
        const Output *output = &block->outputs[i];
        const Read *from = output->of_future ? block->future : block;
        if (output->source->is_track) {
            if (!done[i]) gather_track(b, block, i, item, done, pass);
        } else if (pass == COPY && block->places) {
            output->source->fill(b, from, block->scratch);
            put_items(block, i, item, block->scratch);
        } else if (pass == COPY) {
            output->source->fill(b, from, data_at(block, i, item));
        }
        if (block->locked) heartbeat(b);
    }
}

size_t gather_scratch_length(const Buffer *b, const Read *r) {
    int64_t spread = 0, each = r->places ? (int64_t)b->leaves[b->reward].size / 8 + 1 : 0;
    for (int i = 0; i < r->n_outputs; i++)
        if (r->outputs[i].spread > spread) spread = r->outputs[i].spread;
    each += steps_shown(r->query) * (1 + spread + (spread + 7) / 8); /* with a flag for each */
    return (size_t)(items_a_block(r) * each);
}
