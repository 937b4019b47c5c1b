/* Rank-based priorities: a binary max-heap, in which a row's position stands in for its rank.
 *
 * A sorted array is a heap in which every position is the true rank. Few rows change between two
 * sorts, so a sort takes only those, and merges them with the last one's order. */
#include <stdlib.h>

#include "index/index.h"
#include "index/rank_law.h"
#include "index/sort.h"
#include "random.h"

#define NO_POSITION UINT32_MAX
#define CHANGES_AHEAD 8
#define MERGED_AT_ONCE 512
#define LOOKAHEAD 64 /* rows to prefetch ahead, in a sort */

typedef struct {
    int64_t size;
    int64_t changes; /* since the last sort */
    int64_t ordered; /* slots in Heap.order */
} Counts;

typedef struct {
    Index index;
    RankLaw law;
    int64_t rebalance_every;
    size_t entries_at, order_at, positions_at;
    Counts *counts;
    Entry *entries;
    uint32_t *positions; /* by slot */
    Entry *order;        /* as of the last sort, with the oldest of equal rows first */
    uint32_t *marks;     /* at its end: a bit for each slot that may have changed since */
} Heap;

static Heap *heap_of(const Buffer *b) { return (Heap *)b->index; }

static void place(Heap *h, int64_t position, Entry entry) {
    h->entries[position] = entry;
    h->positions[entry.slot] = (uint32_t)position;
}

static void mark(Heap *h, int64_t slot) { h->marks[slot / 32] |= 1u << slot % 32; }
static bool is_marked(const Heap *h, uint32_t slot) { return h->marks[slot / 32] >> slot % 32 & 1; }

/* Move `entry` up or down from the hole at `position` to where it belongs. */
static void settle(Heap *h, int64_t position, Entry entry) {
    const Entry *heap = h->entries;
    int64_t size = h->counts->size;
    while (position && heap[(position - 1) / 2].priority < entry.priority) {
        place(h, position, heap[(position - 1) / 2]);
        position = (position - 1) / 2;
        CRASH_POINT("heap:rising");
    }
    for (int64_t child; (child = 2 * position + 1) < size; position = child) {
        if (8 * position + 14 < size) __builtin_prefetch(&heap[8 * position + 10]);
        child += child + 1 < size && heap[child + 1].priority > heap[child].priority;
        if (heap[child].priority <= entry.priority) break;
        place(h, position, heap[child]);
        CRASH_POINT("heap:sinking");
    }
    place(h, position, entry);
}

static void insert(Buffer *b, int64_t slot, float priority) {
    Heap *h = heap_of(b);
    h->counts->changes++;
    mark(h, slot);
    settle(h, h->counts->size++, (Entry){priority, (uint32_t)slot});
}

static void remove_slot(Buffer *b, int64_t slot) {
    Heap *h = heap_of(b);
    Entry last = h->entries[--h->counts->size];
    CRASH_POINT("heap:shrunk");
    if (last.slot != slot) settle(h, h->positions[slot], last);
    h->positions[slot] = NO_POSITION;
    mark(h, slot);
    h->counts->changes += is_discarded(b, &b->links[slot]); /* no new row will count for it */
}

/* Where an entry is likely to move to. */
static void prefetch_around(const Heap *h, int64_t at) {
    const int64_t near[] = {at, at / 2, at / 4, 2 * at + 1, 4 * at + 4};
    for (size_t i = 0; i < sizeof near / sizeof *near; i++)
        __builtin_prefetch(&h->entries[near[i] < h->counts->size ? near[i] : 0], 1);
}

/* Nearly all of its time is cache misses, so it asks for each row's memory in two steps ahead. */
static void change(Buffer *b, const int64_t *slots, const float *priorities, int count) {
    Heap *h = heap_of(b);
    for (int i = -2 * CHANGES_AHEAD; i < count; i++) {
        int near = i + CHANGES_AHEAD, far = near + CHANGES_AHEAD;
        if (far < count) {
            __builtin_prefetch(&h->positions[slots[far]], 1);
            __builtin_prefetch(&b->priorities[slots[far]], 1);
            __builtin_prefetch(&h->marks[slots[far] / 32], 1);
        }
        if (near >= 0 && near < count) prefetch_around(h, h->positions[slots[near]]);
        if (i < 0) continue;
        store_priority(b, slots[i], priorities[i]), mark(h, slots[i]);
        settle(h, h->positions[slots[i]], (Entry){priorities[i], (uint32_t)slots[i]});
    }
    h->counts->changes += count;
}

/* The live rows are in at most two runs of slots, of which the older comes first. */
typedef struct {
    int64_t from, to;
} Slots;

static Slots live_slots(const Ring *ring, bool newer) {
    int64_t from = ring->tail - ring->base, to = ring->head - ring->base;
    if (newer) return (Slots){0, to > ring->capacity ? to - ring->capacity : 0};
    return (Slots){from, to < ring->capacity ? to : ring->capacity};
}

/* Overwrite the heap with its rows, or only those that are marked, oldest first. */
static int64_t list_rows(Buffer *b, const Ring *ring, bool only_marked) {
    Heap *h = heap_of(b);
    int64_t count = 0;
    for (int newer = 0; newer < 2; newer++) {
        const Slots run = live_slots(ring, newer);
        for (int64_t first = run.from / 32 * 32; first < run.to; first += 32, pulse(b, first - 1))
            for (uint32_t bits = only_marked ? h->marks[first / 32] : ~0u; bits; bits &= bits - 1) {
                int64_t slot = first + __builtin_ctz(bits);
                if (slot < run.from || slot >= run.to) continue;
                if (only_marked ? h->positions[slot] != NO_POSITION : is_prioritized(b, slot))
                    h->entries[count++] = (Entry){b->priorities[slot], (uint32_t)slot};
            }
    }
    return count;
}

/* Rows sort by this: the highest priority first, and of equal ones the oldest. */
static uint64_t standing(const Ring *ring, Entry entry) {
    return (uint64_t)order_of(entry.priority) << 32 |
           (entry.slot - (uint32_t)(ring->tail - ring->base));
}

/* Of the last order's rows from `first` on. It has no branch, which would be mispredicted. */
static int unchanged_rows(const Heap *h, int64_t first, Entry *restrict rows) {
    int64_t end =
        first + MERGED_AT_ONCE < h->counts->ordered ? first + MERGED_AT_ONCE : h->counts->ordered;
    int count = 0;
    for (const Entry *row = h->order + first; row < h->order + end; row++) {
        rows[count] = *row;
        count += !is_marked(h, row->slot);
    }
    return count;
}

/* The changed rows are sorted, at the heap's end, which the merge never overtakes. */
static void merge(const Buffer *b, const Ring ring, const Entry *changed) {
    const Heap *h = heap_of(b);
    const Entry *end = h->entries + h->counts->size;
    Entry *out = h->entries, kept[MERGED_AT_ONCE];
    uint64_t next = changed < end ? standing(&ring, *changed) : UINT64_MAX;
    for (int64_t first = 0; first < h->counts->ordered; first += MERGED_AT_ONCE, heartbeat(b))
        for (int i = 0, count = unchanged_rows(h, first, kept); i < count; *out++ = kept[i++])
            for (; next < standing(&ring, kept[i]); out++) {
                *out = (Entry){changed->priority, changed->slot};
                next = ++changed < end ? standing(&ring, *changed) : UINT64_MAX;
            }
    CRASH_POINT("heap:merged");
}

/* Each row trades places with a random one of its equals so far, or the oldest would always take
 * the best ranks. That is often itself, which costs less than a branch would. */
static void place_in_order(const Buffer *b) {
    const Heap *h = heap_of(b);
    Entry *restrict entries = h->entries, *restrict order = h->order;
    const int64_t ordered = h->counts->ordered;
    uint32_t *restrict positions = h->positions, tied = 0, last = 0;
    uint64_t random = b->salt + mix_bits((uint64_t)b->state->head) + (uint64_t)b->state->sampled;
    for (int64_t i = 0, size = h->counts->size; i < size; pulse(b, i++)) {
        if (i + LOOKAHEAD < size) __builtin_prefetch(&positions[entries[i + LOOKAHEAD].slot], 1);
        Entry entry = entries[i];
        if (i < ordered) order[i] = entry;
        tied = (tied & -(uint32_t)(order_of(entry.priority) == last)) + 1;
        last = order_of(entry.priority);
        int64_t other = i - random_below(&random, tied);
        positions[entries[i].slot = entries[other].slot] = (uint32_t)i;
        positions[entries[other].slot = entry.slot] = (uint32_t)other;
    }
}

/* The marks take the place of the last few rows of a full buffer's order, so those are marked. */
static void restart_marks(Buffer *b, const Ring *ring) {
    Heap *h = heap_of(b);
    Counts *counts = h->counts;
    int64_t room = (Entry *)h->marks - h->order;
    counts->ordered = counts->size < room ? counts->size : room;
    for (int newer = 0; newer < 2; newer++) {
        const Slots run = live_slots(ring, newer);
        for (int64_t word = run.from / 32; word * 32 < run.to; word++) h->marks[word] = 0;
    }
    for (int64_t i = counts->ordered; i < counts->size; i++) mark(h, h->entries[i].slot);
    /* An older version may share an older layout, and it sets no marks. */
    if (!b->state->layout) counts->ordered = 0;
}

/* However many rows it takes, the result depends only on the priorities and the buffer's counts. */
static void sort(Buffer *b) {
    Heap *h = heap_of(b);
    Counts *counts = h->counts;
    const Ring ring = ring_now(b);
    int64_t changed = counts->ordered ? list_rows(b, &ring, true) : counts->size;
    if (2 * changed < counts->size) {
        sort_entries(b, h->entries, h->entries + counts->size - changed, changed);
        merge(b, ring, h->entries + counts->size - changed);
    } else {
        counts->size = list_rows(b, &ring, false);
        sort_entries(b, h->entries, h->order, counts->size);
        memcpy(h->entries, h->order, (size_t)counts->size * sizeof(Entry));
    }
    restart_marks(b, &ring);
    place_in_order(b);
    counts->changes = 0;
}

static bool sort_is_due(const Buffer *b) {
    Heap *h = heap_of(b);
    int64_t changes = h->counts->changes;
    return changes && changes >= (h->rebalance_every ? h->rebalance_every : h->counts->size / 10);
}

static void clear(Buffer *b, const Ring *gone) {
    Heap *h = heap_of(b);
    for (int64_t key = gone->tail; key < gone->head; pulse(b, key++))
        h->positions[slot_of(gone, key)] = NO_POSITION;
    *h->counts = (Counts){0};
}

static void rebuild(Buffer *b) {
    Heap *h = heap_of(b);
    *h->counts = (Counts){0};
    for (int64_t slot = 0; slot < b->capacity; pulse(b, slot++)) h->positions[slot] = NO_POSITION;
    sort(b);
}

static const char *check_order(const Buffer *b) {
    const Heap *h = heap_of(b);
    const Ring ring = ring_now(b);
    int64_t unmarked = 0;
    Entry last = {0};
    for (int64_t i = 0; i < h->counts->ordered; pulse(b, i++)) {
        uint32_t slot = h->order[i].slot;
        if (slot >= b->capacity) return "the heap's last order has a slot outside the ring";
        if (is_marked(h, slot)) continue;
        Entry entry = h->order[i];
        if (!is_prioritized(b, slot) || entry.priority != b->priorities[slot] ||
            (unmarked++ && standing(&ring, last) >= standing(&ring, entry)))
            return "a row has changed since the heap's last sort, and is not marked";
        last = entry;
    }
    for (int64_t i = 0; h->counts->ordered && i < h->counts->size; pulse(b, i++))
        unmarked -= !is_marked(h, h->entries[i].slot);
    return unmarked ? "a row has come since the heap's last sort, and is not marked" : NULL;
}

static const char *check(const Buffer *b) {
    Heap *h = heap_of(b);
    if (h->counts->size != b->state->prioritized) return "the heap's size is not the buffer's";
    for (int64_t i = 0; i < h->counts->size; i++) {
        Entry entry = h->entries[i];
        if (entry.slot >= b->capacity || !is_prioritized(b, entry.slot))
            return "the heap holds a slot with no priority";
        if (h->positions[entry.slot] != i) return "a row's position in the heap is wrong";
        if (entry.priority != b->priorities[entry.slot]) return "the heap holds an old priority";
        if (i && h->entries[(i - 1) / 2].priority < entry.priority)
            return "the heap is out of order";
        heartbeat(b);
    }
    return check_order(b);
}

static double total_mass(const Buffer *b) {
    return rank_law_total(&heap_of(b)->law, heap_of(b)->counts->size);
}

static double least_mass(const Buffer *b) {
    return rank_law_mass(&heap_of(b)->law, heap_of(b)->counts->size - 1);
}

static double mass(const Buffer *b, int64_t slot) {
    return rank_law_mass(&heap_of(b)->law, heap_of(b)->positions[slot]);
}

static void locate(const Buffer *b, double *points, int64_t *slots, int count) {
    const Heap *h = heap_of(b);
    rank_law_positions(&h->law, h->counts->size, points, slots, count);
    for (int i = 0; i < count; i++) __builtin_prefetch(&h->entries[slots[i]]);
    rank_law_masses(&h->law, slots, points, count);
    for (int i = 0; i < count; i++) slots[i] = h->entries[slots[i]].slot;
}

static int64_t list(const Buffer *b, uint32_t *slots) {
    const Heap *h = heap_of(b);
    for (int64_t i = 0; i < h->counts->size; pulse(b, i++)) slots[i] = h->entries[i].slot;
    return h->counts->changes;
}

static void arrange(Buffer *b, const uint32_t *slots, int64_t changes) {
    Heap *h = heap_of(b);
    for (int64_t i = 0; i < h->counts->size; pulse(b, i++))
        place(h, i, (Entry){b->priorities[slots[i]], slots[i]});
    h->counts->changes = changes;
}

static float largest(const Buffer *b) { return heap_of(b)->entries[0].priority; }

static void bind(Buffer *b, char *memory) {
    Heap *h = heap_of(b);
    h->counts = (Counts *)memory;
    h->entries = (Entry *)(memory + h->entries_at);
    h->order = (Entry *)(memory + h->order_at);
    h->marks = (uint32_t *)(h->order + b->capacity - (b->capacity + 63) / 64);
    h->positions = (uint32_t *)(memory + h->positions_at);
}

Index *new_heap(int64_t capacity, IndexOptions options, size_t *size) {
    Heap *h = malloc(sizeof *h);
    if (!h) return NULL;
    h->index = (Index){bind, insert,  remove_slot, change,     clear, rebuild, check, sort_is_due,
                       sort, largest, total_mass,  least_mass, mass,  locate,  list,  arrange};
    rank_law_init(&h->law, options.alpha);
    h->rebalance_every = options.rebalance_every;
    *size = sizeof(Counts);
    h->entries_at = layout_take(size, (size_t)capacity, sizeof(Entry));
    h->order_at = layout_take(size, (size_t)capacity, sizeof(Entry));
    h->positions_at = layout_take(size, (size_t)capacity, sizeof(uint32_t));
    return &h->index;
}
