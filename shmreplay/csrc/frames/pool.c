#include "frames/pool.h"

#include <stdlib.h>

#include "frames/sized.h"

/* A discarded row has let go of its frames. */
static const uint32_t *ids_of(const Buffer *b, const Ring *ring, int64_t key) {
    int64_t slot = slot_of(ring, key);
    return is_discarded(b, &b->links[slot]) ? NULL : (const uint32_t *)record_at(b, slot);
}

uint32_t frames_take(Buffer *b) {
    uint32_t page = b->free_list[--b->state->free_frames];
    CRASH_POINT("frames:taken");
    return page;
}

void frames_grow(Buffer *b, int64_t pages) {
    int64_t before = b->pool_size;
    if (pages <= before) return;
    CRASH_POINT("frames:reserved");
    b->state->pages = pages;
    atomic_signal_fence(memory_order_seq_cst);
    CRASH_POINT("frames:grown");
    frames_follow(b);
    for (int64_t id = pages - 1; id >= before; pulse(b, id--)) {
        b->frame_refs[id] = 0;
        b->free_list[b->state->free_frames++] = (uint32_t)id;
    }
}

void frames_release(Buffer *b, const char *record) {
    const uint32_t *ids = (const uint32_t *)record;
    for (int i = 0; i < 2 * b->stack; i++) {
        uint32_t page = page_of(b, ids[i]);
        if (--b->frame_refs[page] == 0) b->free_list[b->state->free_frames++] = page;
        CRASH_POINT("frames:released");
    }
}

int frames_discount(Buffer *b, const Ring *ring, int64_t key) {
    const uint32_t *ids = ids_of(b, ring, key);
    int freed = 0;
    for (int i = 0; ids && i < 2 * b->stack; i++) freed += --b->frame_refs[page_of(b, ids[i])] == 0;
    CRASH_POINT("frames:discounted");
    return freed;
}

void frames_recount(Buffer *b, const Ring *ring, int64_t end) {
    for (int64_t key = ring->tail; key < end; pulse(b, key++)) {
        const uint32_t *ids = ids_of(b, ring, key);
        for (int i = 0; ids && i < 2 * b->stack; i++) b->frame_refs[page_of(b, ids[i])]++;
    }
}

bool frames_can_free(Buffer *b, const Ring *ring, int64_t wanted, int64_t key) {
    int64_t free_frames = b->state->free_frames, end = ring->tail;
    for (; free_frames < wanted && end < key; pulse(b, end++))
        free_frames += frames_discount(b, ring, end);
    frames_recount(b, ring, end);
    return free_frames >= wanted;
}

/* Add `amount` to a page's count for each time that a live row names it. */
static bool count_references(Buffer *b, const Ring *ring, uint32_t amount) {
    bool in_range = true;
    for (int64_t key = ring->tail; key < ring->head; key++) {
        const uint32_t *ids = ids_of(b, ring, key);
        for (int i = 0; ids && i < 2 * b->stack; i++) {
            if (page_of(b, ids[i]) < b->pool_size) b->frame_refs[page_of(b, ids[i])] += amount;
            else in_range = false;
        }
        heartbeat(b);
    }
    return in_range;
}

/* The lowest pages are given out first, so a search for those in use ends soon. Asking the rows
 * instead would load each one's record from a file. */
void frames_clear(Buffer *b) {
    int64_t place = b->pool_size;
    for (int64_t id = 0; id < b->pool_size && place > b->state->free_frames; pulse(b, id++)) {
        if (!b->frame_refs[id]) continue;
        b->frame_refs[id] = 0;
        b->free_list[--place] = (uint32_t)id;
        CRASH_POINT("frames:clearing");
    }
    b->state->free_frames = b->pool_size;
}

void frames_rebuild(Buffer *b, const Ring *ring) {
    for (int64_t id = 0; id < b->pool_size; pulse(b, id++)) b->frame_refs[id] = 0;
    CRASH_POINT("frames:rebuilding");
    count_references(b, ring, 1);
    b->state->free_frames = 0;
    for (int64_t id = b->pool_size - 1; id >= 0; pulse(b, id--))
        if (!b->frame_refs[id]) b->free_list[b->state->free_frames++] = (uint32_t)id;
}

static bool is_sound(const Buffer *b, uint32_t id, int16_t *entries) {
    if (b->has_lengths) return sized_entry_end(b, frame_at(b, id), id);
    if (!*entries) *entries = (int16_t)sound_entries(b, frame_at(b, id));
    return (int)(id % PAGE_ENTRIES) < *entries;
}

static const char *check_entries(const Buffer *b, const Ring *ring) {
    int16_t *sound = calloc((size_t)b->pool_size, sizeof *sound); /* each page's, once known */
    const char *problem = sound ? NULL : "there is too little memory to check it";
    for (int64_t key = ring->tail; key < ring->head && !problem; key++, heartbeat(b)) {
        const uint32_t *ids = ids_of(b, ring, key);
        for (int i = 0; ids && i < 2 * b->stack; i++) {
            if (!is_sound(b, ids[i], &sound[page_of(b, ids[i])]))
                problem = "a frame cannot be decoded";
        }
    }
    free(sound);
    return problem;
}

/* Counts down to zero and back, so that checking needs no memory of its own. */
const char *frames_check(Buffer *b, const Ring *ring, bool reads_pages) {
    int64_t free_frames = b->state->free_frames, unused = 0;
    for (int64_t id = 0; id < b->pool_size; pulse(b, id++)) unused += !b->frame_refs[id];
    if (unused != free_frames) return "the number of free frames is wrong";
    for (int64_t i = 0; i < free_frames; pulse(b, i++))
        if (b->free_list[i] >= b->pool_size || b->frame_refs[b->free_list[i]])
            return "a frame on the free list is in use";

    const char *problem = NULL;
    if (!count_references(b, ring, UINT32_MAX)) problem = "a row names a frame outside the pool";
    CRASH_POINT("frames:checking");
    for (int64_t id = 0; id < b->pool_size && !problem; pulse(b, id++))
        if (b->frame_refs[id]) problem = "a frame's reference count is wrong";
    count_references(b, ring, 1);
    return !problem && b->entry_bits && reads_pages ? check_entries(b, ring) : problem;
}
