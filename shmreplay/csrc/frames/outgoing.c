#include "frames/outgoing.h"

#include "frames/pool.h"
#include "frames/sized.h"
#include "frames/weave.h"
#include "segment/sized.h"

#define LOOKBACK 8 /* entries, for a memo to go on from */

size_t outgoing_size(const Buffer *b) {
    if (!b->entry_bits && !b->is_woven) return 0;
    return sizeof(Outgoing) + (b->is_woven ? 2 * (size_t)b->stack * b->frame_size : 0);
}

/* A page's entries are neighbours here too. */
static Memo *memo_for(Outgoing *out, uint32_t id, int part) {
    uint32_t start = ((id >> ENTRY_BITS) * MAX_LEAVES + (uint32_t)part) * UINT32_C(0x9e3779b1);
    return &out->memos[((start >> (32 - MEMO_BITS)) + id) % (1 << MEMO_BITS)];
}

static void decode(const Buffer *b, Outgoing *out, uint32_t id, int part, char *to) {
    uint32_t entry = id % PAGE_ENTRIES;
    Mark mark = {0};
    const char *base = NULL;
    for (uint32_t back = 0; !base && back <= LOOKBACK && back <= entry; back++) {
        const Memo *memo = memo_for(out, id - back, part);
        if (memo->bytes && memo->id == id - back && memo->part == part && memo->epoch == out->epoch)
            base = memo->bytes, mark = memo->mark;
    }
    if (decode_part(b, frame_at(b, id), &mark, entry, part, base, to))
        *memo_for(out, id, part) = (Memo){to, id, part, mark, out->epoch};
    else out->found_damage = true;
}

static void copy_sized(const Buffer *b, Outgoing *out, uint32_t id, int part, char *to) {
    size_t size;
    const char *bytes = find_sized_part(b, frame_at(b, id), id, part, &size);
    if (!bytes) out->found_damage = true;
    else if (b->leaves[b->parts[part].leaf].has_length) copy_out(to, bytes, size);
    else memcpy(to, bytes, size);
}

void outgoing_copy(const Buffer *b, Outgoing *out, int leaf, const char *ids, char *stack) {
    int number = b->leaves[leaf].part;
    const Part *part = &b->parts[number];
    size_t place = (leaf < b->n_obs ? 0 : b->frame_size) + part->offset;
    char *frames = b->is_woven ? out->apart + place * (size_t)b->stack : stack, *to = frames;
    for (int i = 0; i < b->stack; i++, to += part->size) {
        uint32_t id = ((const volatile uint32_t *)ids)[i];
        if (b->has_lengths) copy_sized(b, out, id, number, to);
        else if (b->entry_bits) decode(b, out, id, number, to);
        else memcpy(to, frame_at(b, id) + part->offset, part->size);
    }
    if (b->is_woven) weave(b, part, frames, stack);
}
