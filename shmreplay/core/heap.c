/* Rank-based priorities: a binary max-heap, in which a row's position stands in for its rank. */
#include <math.h>
#include <string.h>

#include "priority.h"
#include "random.h"

static void place(Buffer *b, int64_t position, HeapEntry entry) {
    b->heap[position] = entry;
    b->positions[entry.slot] = (uint32_t)position;
}

/* Move `entry` up or down from the hole at `position` to where it belongs. */
static void settle(Buffer *b, int64_t position, HeapEntry entry) {
    const HeapEntry *heap = b->heap;
    int64_t size = b->state->heap_size;
    while (position && heap[(position - 1) / 2].priority < entry.priority) {
        place(b, position, heap[(position - 1) / 2]);
        position = (position - 1) / 2;
        CRASH_POINT("heap:rising");
    }
    for (int64_t child; (child = 2 * position + 1) < size; position = child) {
        if (8 * position + 14 < size) __builtin_prefetch(&heap[8 * position + 10]);
        child += child + 1 < size && heap[child + 1].priority > heap[child].priority;
        if (heap[child].priority <= entry.priority) break;
        place(b, position, heap[child]);
        CRASH_POINT("heap:sinking");
    }
    place(b, position, entry);
}

static void insert(Buffer *b, int64_t slot, float priority) {
    b->state->heap_changes++;
    settle(b, b->state->heap_size++, (HeapEntry){priority, (uint32_t)slot});
}

static void remove_slot(Buffer *b, int64_t slot) {
    HeapEntry last = b->heap[--b->state->heap_size];
    CRASH_POINT("heap:shrunk");
    if (last.slot != slot) settle(b, b->positions[slot], last);
}

static void change(Buffer *b, const int64_t *slots, const float *priorities, int count) {
    for (int i = 0; i < count; i++) __builtin_prefetch(&b->heap[b->positions[slots[i]]]);
    for (int i = 0; i < count; i++)
        settle(b, b->positions[slots[i]], (HeapEntry){priorities[i], (uint32_t)slots[i]});
    b->state->heap_changes += count;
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
    for (int64_t first = 0, i = 1; i < s->heap_size; pulse(b, i++)) {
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
void heap_sort(Buffer *b) {
    int64_t size = b->state->heap_size;
    uint32_t starts[DIGITS][DIGIT_VALUES] = {{0}};
    for (int64_t i = 0; i < size; pulse(b, i++))
        for (int digit = 0; digit < DIGITS; digit++) starts[digit][digit_of(b->heap[i], digit)]++;

    HeapEntry *from = b->heap, *to = b->sort_space;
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
    for (int64_t i = 0; i < size; pulse(b, i++)) place(b, i, from[i]);
    b->state->heap_changes = 0;
}

bool heap_sort_is_due(const Buffer *b) {
    int64_t changes = b->state->heap_changes;
    return changes &&
           changes >= (b->rebalance_every ? b->rebalance_every : b->state->heap_size / 10);
}

static void rebuild(Buffer *b, const Ring *ring) {
    b->state->heap_size = ring_size(ring);
    for (int64_t i = 0; i < ring_size(ring); pulse(b, i++)) {
        int64_t slot = slot_of(ring, ring->tail + i);
        b->heap[i] = (HeapEntry){b->priorities[slot], (uint32_t)slot};
    }
    heap_sort(b);
}

static const char *check(const Buffer *b, const Ring *ring) {
    if (b->state->heap_size != ring_size(ring)) return "the heap's size is not the buffer's";
    for (int64_t i = 0; i < ring_size(ring); i++) {
        HeapEntry entry = b->heap[i];
        if (entry.slot >= b->capacity || !is_live(ring, key_at(ring, entry.slot)))
            return "the heap holds a slot with no live row";
        if (b->positions[entry.slot] != i) return "a row's position in the heap is wrong";
        if (entry.priority != b->priorities[entry.slot]) return "the heap holds an old priority";
        if (i && b->heap[(i - 1) / 2].priority < entry.priority) return "the heap is out of order";
        heartbeat(b);
    }
    return NULL;
}

/* The sum of rank^-alpha comes from a table for the first ranks. Beyond them, rank r has the
 * integral of x^-alpha over r +- 1/2, which has an inverse in closed form. That differs from
 * r^-alpha by a factor of 1 + alpha (alpha + 1) / (24 r^2): 1 + 5e-8 at most, for alpha = 0.7. */
#define TABLE_EDGE (TABLED_RANKS + 0.5)

void heap_tabulate_ranks(Buffer *b) {
    for (int rank = 1; rank <= TABLED_RANKS; rank++)
        b->rank_sums[rank] = b->rank_sums[rank - 1] + pow(rank, -b->alpha);
}

static double total_mass(const Buffer *b) {
    int64_t size = b->state->heap_size;
    if (size <= TABLED_RANKS) return b->rank_sums[size];
    double power = 1 - b->alpha, span = log(((double)size + 0.5) / TABLE_EDGE);
    double integral = pow(TABLE_EDGE, power) * (power ? expm1(power * span) / power : span);
    return b->rank_sums[TABLED_RANKS] + integral;
}

static int64_t position_at(const Buffer *b, double point, double edge_scale) {
    if (point < b->rank_sums[TABLED_RANKS]) {
        int64_t position = 0;
        for (int64_t stride = TABLED_RANKS / 2; stride; stride /= 2)
            position += b->rank_sums[position + stride] <= point ? stride : 0;
        return position;
    }
    double power = 1 - b->alpha, integral = (point - b->rank_sums[TABLED_RANKS]) * edge_scale;
    double x = TABLE_EDGE * exp(power ? log1p(power * integral) / power : integral);
    return x < MAX_CAPACITY ? (int64_t)(x - 0.5) : MAX_CAPACITY;
}

static double mass_at(const Buffer *b, int64_t position) {
    return pow((double)(position + 1), -b->alpha);
}

static double mass(const Buffer *b, int64_t slot) { return mass_at(b, b->positions[slot]); }

static void locate(const Buffer *b, double *points, int64_t *slots, int64_t count) {
    int64_t last = b->state->heap_size - 1;
    double edge_scale = pow(TABLE_EDGE, b->alpha - 1);
    for (int64_t i = 0; i < count; pulse(b, i++)) {
        int64_t position = position_at(b, points[i], edge_scale);
        slots[i] = position < last ? position : last;
        __builtin_prefetch(&b->heap[slots[i]]);
        points[i] = mass_at(b, slots[i]);
    }
    for (int64_t i = 0; i < count; pulse(b, i++)) slots[i] = b->heap[slots[i]].slot;
}

static float largest(const Buffer *b) { return b->heap[0].priority; }

const Index heap_index = {
    insert, remove_slot, change, rebuild, check, largest, total_mass, mass, locate,
};
