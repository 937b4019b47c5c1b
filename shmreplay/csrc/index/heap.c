/* Rank-based priorities: a binary max-heap, in which a row's position stands in for its rank. */
#include <stdlib.h>
#include <string.h>

#include "index/index.h"
#include "index/rank_law.h"
#include "random.h"

typedef struct {
    float priority;
    uint32_t slot;
} HeapEntry;

typedef struct {
    int64_t size;
    int64_t changes; /* since the last sort */
} Counts;

typedef struct {
    Index index;
    RankLaw law;
    int64_t rebalance_every;
    size_t entries_at, sort_space_at, positions_at;
    Counts *counts;
    HeapEntry *entries, *sort_space;
    uint32_t *positions; /* by slot */
} Heap;

static Heap *heap_of(const Buffer *b) { return (Heap *)b->index; }

static void place(Heap *h, int64_t position, HeapEntry entry) {
    h->entries[position] = entry;
    h->positions[entry.slot] = (uint32_t)position;
}

/* Move `entry` up or down from the hole at `position` to where it belongs. */
static void settle(Heap *h, int64_t position, HeapEntry entry) {
    const HeapEntry *heap = h->entries;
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
    settle(h, h->counts->size++, (HeapEntry){priority, (uint32_t)slot});
}

static void remove_slot(Buffer *b, int64_t slot) {
    Heap *h = heap_of(b);
    HeapEntry last = h->entries[--h->counts->size];
    CRASH_POINT("heap:shrunk");
    if (last.slot != slot) settle(h, h->positions[slot], last);
}

static void change(Buffer *b, const int64_t *slots, const float *priorities, int count) {
    Heap *h = heap_of(b);
    for (int i = 0; i < count; i++) store_priority(b, slots[i], priorities[i]);
    for (int i = 0; i < count; i++) __builtin_prefetch(&h->entries[h->positions[slots[i]]]);
    for (int i = 0; i < count; i++)
        settle(h, h->positions[slots[i]], (HeapEntry){priorities[i], (uint32_t)slots[i]});
    h->counts->changes += count;
}

#define DIGIT_BITS 11
#define DIGIT_VALUES (1 << DIGIT_BITS)
#define DIGITS 3

/* Floats that are not negative order as their bits do. Inverting them puts the largest first. */
static uint32_t digit_of(HeapEntry entry, int digit) {
    uint32_t bits;
    memcpy(&bits, &entry.priority, sizeof bits);
    return (~bits >> (digit * DIGIT_BITS)) % DIGIT_VALUES;
}

/* Otherwise the oldest of equal rows would always take the best ranks. */
static void shuffle_ties(const Buffer *b, HeapEntry *sorted) {
    const State *s = b->state;
    uint64_t random = b->salt + mix_bits((uint64_t)s->head) + (uint64_t)s->sampled;
    for (int64_t first = 0, i = 1; i < heap_of(b)->counts->size; pulse(b, i++)) {
        HeapEntry entry = sorted[i];
        if (entry.priority != sorted[first].priority) {
            first = i;
        } else {
            int64_t other = first + random_below(&random, i - first + 1);
            sorted[i] = sorted[other];
            sorted[other] = entry;
        }
    }
}

/* A radix sort. A sorted array is a heap in which every position is the true rank. */
static void sort(Buffer *b) {
    Heap *h = heap_of(b);
    int64_t size = h->counts->size;
    uint32_t starts[DIGITS][DIGIT_VALUES] = {{0}};
    for (int64_t i = 0; i < size; pulse(b, i++))
        for (int digit = 0; digit < DIGITS; digit++)
            starts[digit][digit_of(h->entries[i], digit)]++;

    HeapEntry *from = h->entries, *to = h->sort_space;
    for (int digit = 0; digit < DIGITS; digit++) {
        uint32_t *next = starts[digit], total = 0;
        for (int value = 0; value < DIGIT_VALUES; value++) {
            uint32_t count = next[value];
            next[value] = total;
            total += count;
        }
        for (int64_t i = 0; i < size; pulse(b, i++)) to[next[digit_of(from[i], digit)]++] = from[i];
        HeapEntry *sorted = to;
        to = from;
        from = sorted;
        CRASH_POINT("heap:sorting");
    }
    shuffle_ties(b, from);
    for (int64_t i = 0; i < size; pulse(b, i++)) place(h, i, from[i]);
    h->counts->changes = 0;
}

static bool sort_is_due(const Buffer *b) {
    Heap *h = heap_of(b);
    int64_t changes = h->counts->changes;
    return changes && changes >= (h->rebalance_every ? h->rebalance_every : h->counts->size / 10);
}

static void clear(Buffer *b, const Ring *gone) {
    (void)gone;
    *heap_of(b)->counts = (Counts){0};
}

static void rebuild(Buffer *b) {
    Heap *h = heap_of(b);
    h->counts->size = 0;
    for (int64_t slot = 0; slot < b->capacity; pulse(b, slot++)) {
        if (is_prioritized(b, slot))
            h->entries[h->counts->size++] = (HeapEntry){b->priorities[slot], (uint32_t)slot};
    }
    sort(b);
}

static const char *check(const Buffer *b) {
    Heap *h = heap_of(b);
    if (h->counts->size != b->state->prioritized) return "the heap's size is not the buffer's";
    for (int64_t i = 0; i < h->counts->size; i++) {
        HeapEntry entry = h->entries[i];
        if (entry.slot >= b->capacity || !is_prioritized(b, entry.slot))
            return "the heap holds a slot with no priority";
        if (h->positions[entry.slot] != i) return "a row's position in the heap is wrong";
        if (entry.priority != b->priorities[entry.slot]) return "the heap holds an old priority";
        if (i && h->entries[(i - 1) / 2].priority < entry.priority)
            return "the heap is out of order";
        heartbeat(b);
    }
    return NULL;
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

static void locate(const Buffer *b, double *points, int64_t *slots, int64_t count) {
    const Heap *h = heap_of(b);
    for (int64_t i = 0; i < count; pulse(b, i++)) {
        slots[i] = rank_law_position(&h->law, points[i], h->counts->size);
        __builtin_prefetch(&h->entries[slots[i]]);
        points[i] = rank_law_mass(&h->law, slots[i]);
    }
    for (int64_t i = 0; i < count; pulse(b, i++)) slots[i] = h->entries[slots[i]].slot;
}

static float largest(const Buffer *b) { return heap_of(b)->entries[0].priority; }

static void bind(Buffer *b, char *memory) {
    Heap *h = heap_of(b);
    h->counts = (Counts *)memory;
    h->entries = (HeapEntry *)(memory + h->entries_at);
    h->sort_space = (HeapEntry *)(memory + h->sort_space_at);
    h->positions = (uint32_t *)(memory + h->positions_at);
}

Index *new_heap(int64_t capacity, IndexOptions options, size_t *size) {
    Heap *h = malloc(sizeof *h);
    if (!h) return NULL;
    h->index = (Index){bind,        insert, remove_slot, change,     clear,      rebuild, check,
                       sort_is_due, sort,   largest,     total_mass, least_mass, mass,    locate};
    rank_law_init(&h->law, options.alpha);
    h->rebalance_every = options.rebalance_every;
    *size = sizeof(Counts);
    h->entries_at = layout_take(size, (size_t)capacity, sizeof(HeapEntry));
    h->sort_space_at = layout_take(size, (size_t)capacity, sizeof(HeapEntry));
    h->positions_at = layout_take(size, (size_t)capacity, sizeof(uint32_t));
    return &h->index;
}
