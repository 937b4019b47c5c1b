/* Appending a frame to a page: drafting its entry, which is slow, and then writing it. */
#pragma once

#include "frames/codec.h"

/* A frame as a pointer to each of its parts. */
typedef const char *const *Frame;

/* The most that a draft takes. */
static inline size_t draft_room(const Buffer *b) {
    return b->has_lengths ? 1 : 1 + (size_t)b->n_parts * sizeof(Section) + b->frame_size;
}

/* Draft an entry for the page that ends at `end`, or for a new one, and move `end` past it: it has
 * one entry if a page was begun. `before` is the frame at the page's end, or NULL if that is not
 * known. Returns where the draft ends. */
char *draft_entry(const Buffer *b, Frame frame, Frame before, Mark *end, char *draft);

static inline bool begins_page(const char *draft) { return *draft; }

/* Write an entry at `end`, and move that and the draft past it. Returns the low bits of its id. */
uint32_t write_entry(const Buffer *b, Frame frame, const char **draft, char *page, Mark *end);
