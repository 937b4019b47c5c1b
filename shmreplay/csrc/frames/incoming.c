#include "frames/incoming.h"

#include <stdlib.h>

#include "frames/weave.h"
#include "segment/sized.h"

/* One part of a row's frame `index`, which counts through obs and then next_obs. */
static const char *part_of(const Buffer *b, const Incoming *in, int64_t row, int number,
                           int index) {
    const Part *part = &b->parts[number];
    Column column = in->columns[index < b->stack ? part->leaf : b->leaves[part->leaf].twin];
    return cell(column, row) + (size_t)(index % b->stack) * part->size;
}

static Frame frame_of(const Buffer *b, const Incoming *in, int64_t row, int index,
                      const char **parts) {
    for (int i = 0; i < b->n_parts; i++) parts[i] = part_of(b, in, row, i, index);
    return parts;
}

static uint8_t *sources_of(const Buffer *b, const Incoming *in, int64_t row) {
    return in->sources + row * 2 * b->stack;
}

static bool same_frames(const Buffer *b, const Incoming *in, int64_t row, int one, int other) {
    for (int i = 0; i < b->n_parts; i++)
        if (!same_values(&b->leaves[b->parts[i].leaf], part_of(b, in, row, i, one),
                         part_of(b, in, row, i, other), b->parts[i].size))
            return false;
    return true;
}

static void find_repeats(const Buffer *b, const Incoming *in, int64_t row) {
    uint8_t *sources = sources_of(b, in, row);
    for (int i = 0; i < 2 * b->stack; i++) {
        int slid_from = i - b->stack + 1, source = i;
        if (slid_from > 0 && slid_from < b->stack && same_frames(b, in, row, i, slid_from))
            source = sources[slid_from];
        else if (i > 0 && same_frames(b, in, row, i, i - 1)) /* as in a padded start */
            source = sources[i - 1];
        sources[i] = (uint8_t)source;
    }
}

static size_t row_room(const Buffer *b) { return 2 * (size_t)b->stack * draft_room(b); }

static void unweave_columns(const Buffer *b, Incoming *in, int64_t count, Column *own, char *to) {
    memcpy(own, in->columns, (size_t)b->n_leaves * sizeof *own);
    for (int i = 0; i < b->n_leaves; i++) {
        const Leaf *leaf = &b->leaves[i];
        if (!leaf->in_frames) continue;
        own[i] = (Column){to, leaf->size};
        for (int64_t row = 0; row < count; row++, to += leaf->size)
            unweave(b, &b->parts[leaf->part], cell(in->columns[i], row), to);
    }
    in->columns = own;
}

bool incoming_open(const Buffer *b, Incoming *in, const Column *columns, int64_t count) {
    size_t rows = (size_t)count, frames = rows * 2 * (size_t)b->stack, end = 0;
    size_t drafts = layout_take(&end, b->entry_bits ? rows : 0, sizeof(Draft));
    size_t own = layout_take(&end, b->is_woven ? (size_t)b->n_leaves : 0, sizeof(Column));
    size_t apart = layout_take(&end, b->is_woven ? frames : 0, b->frame_size);
    size_t sources = layout_take(&end, frames + 1, 1);
    char *block = malloc(end);
    *in = (Incoming){columns, .size = row_room(b), .owned = block};
    if (!block) return false;
    in->sources = (uint8_t *)block + sources;
    in->drafts = (Draft *)(block + drafts);
    if (b->is_woven) unweave_columns(b, in, count, (Column *)(block + own), block + apart);
    return true;
}

void incoming_close(Incoming *in) {
    free(in->owned);
    free(in->bytes);
}

/* Returns where the row's drafts end. */
static size_t draft_row(const Buffer *b, Incoming *in, int64_t row, bool inherits, OpenPage *page,
                        size_t at) {
    const uint8_t *sources = sources_of(b, in, row);
    const char *parts[MAX_LEAVES / 2], *earlier[MAX_LEAVES / 2];
    Draft *draft = &in->drafts[row];
    *draft = (Draft){inherits, *page, .at = at};
    int last = inherits && page->has_newest ? sources[b->stack - 1] : -1; /* at the page's end */
    char *end = in->bytes + at;
    for (int i = inherits ? b->stack : 0; i < 2 * b->stack; i++) {
        if (sources[i] != i) continue;
        Frame before = last < 0 ? NULL : frame_of(b, in, row, last, earlier);
        end = draft_entry(b, frame_of(b, in, row, last = i, parts), before, &page->end, end);
        draft->pages += page->end.entries == 1;
    }
    draft->has_newest = page->has_newest = last == sources[2 * b->stack - 1];
    return (size_t)(end - in->bytes);
}

bool incoming_examine(const Buffer *b, Incoming *in, int64_t row, bool inherits, OpenPage *page) {
    find_repeats(b, in, row);
    if (!b->entry_bits) return true;
    if (in->size + row_room(b) > in->room) {
        char *bytes = realloc(in->bytes, in->room = in->size + in->size / 2 + row_room(b));
        if (!bytes) return false;
        in->bytes = bytes;
    }
    in->size = draft_row(b, in, row, inherits, page, in->size);
    return true;
}

int incoming_frames(const Buffer *b, const Incoming *in, int64_t row, bool inherits) {
    const uint8_t *sources = sources_of(b, in, row);
    int frames = 0;
    for (int i = inherits ? b->stack : 0; i < 2 * b->stack; i++) frames += sources[i] == i;
    return frames;
}

int incoming_estimate(const Buffer *b, const Incoming *in, int64_t row, bool inherits) {
    return b->entry_bits ? in->drafts[row].pages : incoming_frames(b, in, row, inherits);
}

/* A draft holds if the page has what it was made to follow, and at least the room. */
static bool still_holds(const Draft *draft, bool inherits, const OpenPage *page) {
    const OpenPage *assumed = &draft->before;
    if (draft->inherits != inherits || (assumed->has_newest && !page->has_newest)) return false;
    return !assumed->end.entries || (page->end.entries && page->end.offset <= assumed->end.offset &&
                                     page->end.entries <= assumed->end.entries);
}

int incoming_settle(const Buffer *b, const Ring *ring, Incoming *in, int64_t row, bool inherits,
                    OpenPage *page) {
    if (b->entry_bits) {
        if (!is_live(ring, page->key)) *page = (OpenPage){.key = NO_KEY};
        OpenPage after = *page;
        if (!still_holds(&in->drafts[row], inherits, page))
            draft_row(b, in, row, inherits, &after, 0);
    }
    return incoming_estimate(b, in, row, inherits);
}

static uint32_t store_whole(Buffer *b, Frame frame) {
    uint32_t id = frames_take(b);
    for (int i = 0; i < b->n_parts; i++)
        memcpy(frame_at(b, id) + b->parts[i].offset, frame[i], b->parts[i].size);
    return id;
}

static uint32_t store_entry(Buffer *b, Frame frame, const char **draft, OpenPage *page) {
    if (begins_page(*draft)) page->page = frames_take(b);
    uint32_t first = page->page << b->entry_bits;
    return first + write_entry(b, frame, draft, frame_at(b, first), &page->end);
}

void incoming_store(Buffer *b, const Incoming *in, int64_t row, int64_t key, char *record,
                    const char *before, OpenPage *page) {
    const uint8_t *sources = sources_of(b, in, row);
    const char *parts[MAX_LEAVES / 2], *draft = b->entry_bits ? in->bytes + in->drafts[row].at : 0;
    uint32_t *ids = (uint32_t *)record;
    for (int i = 0; i < 2 * b->stack; i++) {
        if (before && i < b->stack) ids[i] = ((const uint32_t *)before)[b->stack + i];
        else if (sources[i] != i) ids[i] = ids[sources[i]];
        else if (draft) ids[i] = store_entry(b, frame_of(b, in, row, i, parts), &draft, page);
        else ids[i] = store_whole(b, frame_of(b, in, row, i, parts));
        b->frame_refs[page_of(b, ids[i])]++;
        if (page_of(b, ids[i]) == page->page) page->key = key;
        CRASH_POINT("frames:counted");
    }
    page->has_newest = draft && in->drafts[row].has_newest;
}
