/* A leaf that has a length holds any number of bytes, up to its `most`. In a write's column and in
 * a read's output it is a Sized. In a record it is a length and then the bytes, padded with zeros.
 * frames/sized.h has it in the pool. */
#pragma once

#include <stdlib.h>

#include "segment/copy.h"

typedef struct {
    char *data;
    size_t size;
} Sized;

static inline const Sized *as_sized(const char *value) { return (const Sized *)value; }

static inline bool same_values(const Leaf *leaf, const char *one, const char *other, size_t size) {
    if (leaf->has_length) {
        if ((size = as_sized(one)->size) != as_sized(other)->size) return false;
        one = as_sized(one)->data, other = as_sized(other)->data;
    }
    return one == other || !size || memcmp(one, other, size) == 0;
}

static inline void put_value(char *record, const Leaf *leaf, const char *value) {
    char *to = record + leaf->offset;
    if (!leaf->has_length) {
        copy_leaf(to, value, leaf->size);
        return;
    }
    uint32_t size = (uint32_t)as_sized(value)->size;
    memcpy(to, &size, sizeof size);
    memcpy(to + sizeof size, as_sized(value)->data, size);
    memset(to + sizeof size + size, 0, leaf->most - size);
}

/* A copy, for `free`. Without memory for it, it has a size and no data. */
static inline void copy_out(char *value, const char *bytes, size_t size) {
    Sized copy = {size ? malloc(size) : NULL, size};
    if (copy.data) memcpy(copy.data, bytes, size);
    memcpy(value, &copy, sizeof copy);
}

/* The length is read once, since a writer may be changing it. */
static inline void get_sized(char *value, const Leaf *leaf, const char *stored) {
    uint32_t size = *(const volatile uint32_t *)stored;
    copy_out(value, stored + sizeof size, size < leaf->most ? size : leaf->most);
}
