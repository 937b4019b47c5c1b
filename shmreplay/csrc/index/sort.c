/* A radix sort. */
#include "index/sort.h"

#define DIGIT_BITS 11
#define DIGIT_VALUES (1 << DIGIT_BITS)
#define DIGITS 3 /* odd, so that the last pass leaves them in `sorted` */

static uint32_t digit_of(Entry entry, int digit) {
    return (order_of(entry.priority) >> (digit * DIGIT_BITS)) % DIGIT_VALUES;
}

void sort_entries(const Buffer *b, Entry *entries, Entry *sorted, int64_t count) {
    uint32_t starts[DIGITS][DIGIT_VALUES] = {{0}};
    for (int64_t i = 0; i < count; pulse(b, i++))
        for (int digit = 0; digit < DIGITS; digit++) starts[digit][digit_of(entries[i], digit)]++;

    for (int digit = 0; digit < DIGITS; digit++) {
        const Entry *from = digit % 2 ? sorted : entries;
        Entry *to = digit % 2 ? entries : sorted;
        uint32_t *next = starts[digit], total = 0;
        for (int value = 0; value < DIGIT_VALUES; value++) {
            uint32_t equal = next[value];
            next[value] = total;
            total += equal;
        }
        for (int64_t i = 0; i < count; pulse(b, i++))
            to[next[digit_of(from[i], digit)]++] = from[i];
        CRASH_POINT("index:sorting");
    }
}
