/* Compressed frames. docs/reference/formats.md has the format, which saved files share.
 *
 * A page is a run of entries, one for each frame. An entry has a section for each part of the
 * frame, which is the part itself, or a patch: the 4-byte words that differ from the entry before,
 * or from the picture's row above. Decoding takes any bytes, and stays within its page. */
#pragma once

#include "segment/layout.h"

typedef enum { RAW, AFTER, ABOVE, SIZED } Kind;

typedef struct {
    Kind kind;
    size_t words; /* of a patch */
} Section;

/* In a page, with its header. */
size_t section_size(const Part *part, Section section);

/* Choose how to store a part, and draft any patch, which takes less room than the part does.
 * `before` is the part in the entry before, or NULL. */
Section draft_section(const Part *part, const char *bytes, const char *before, char *patch);
void write_section(const Part *part, Section section, const char *bytes, const char *patch,
                   char *to);

static inline size_t patch_size(Section section) { return 5 * section.words; }

/* A place between two entries of a page. */
typedef struct {
    uint32_t entries, offset;
} Mark;

/* Decode one part of an entry, and move the mark past it. `base` is that part of the entry before
 * the mark, or NULL at the page's start. False if the bytes are no such entry. */
bool decode_part(const Buffer *b, const char *page, Mark *mark, uint32_t entry, int part,
                 const char *base, char *to);

/* How many of a page's first entries can be decoded. */
int sound_entries(const Buffer *b, const char *page);
