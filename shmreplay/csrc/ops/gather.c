/* Filling a read's outputs. Writers may be at work, so nothing read from the segment here is
 * trusted to be in range, and the caller verifies the copy afterwards. */
#include "frames.h"
#include "ops/read.h"

#define LOOKAHEAD 24 /* rows to prefetch ahead of the one being copied */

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

/* Copy the outputs from `first` on that share its track, a record at a time. Returns how many. */
static int gather_track(const Buffer *b, const Read *r, int first) {
    const Source *track = r->outputs[first].source;
    Move moves[MAX_LEAVES];
    int count = 0;
    for (int i = first; i < r->n_outputs && r->outputs[i].source == track && count < MAX_LEAVES;
         i++) {
        const Leaf *leaf = &b->leaves[r->outputs[i].leaf];
        moves[count++] = (Move){
            .to = r->data[i],
            .size = leaf->size,
            .offsets = {leaf->offset, b->leaves[leaf->twin].offset},
            .packed = leaf->packed,
            .in_frames = b->pool_size && is_observation(b, r->outputs[i].leaf),
        };
    }
    track->fill(b, r, r->scratch);
    copy_track(b, r->scratch, r->count * values_an_item(r->query, track->extent), moves, count,
               r->locked);
    return count;
}

void gather(const Buffer *b, const Read *r) {
    for (int i = 0; i < r->n_outputs;) {
        const Source *source = r->outputs[i].source;
        if (source->dtype) source->fill(b, r, r->data[i++]);
        else i += gather_track(b, r, i);
    }
}
