/* Frames with a part that has a length. docs/reference/formats.md has the format, which saved files
 * share.
 *
 * Each entry stands alone, and starts on a multiple of ENTRY_UNIT, which the low bits of its id
 * count. It has a section for each part. Reading takes any bytes, and stays within the page. */
#pragma once

#include "frames/entry.h"

size_t sized_entry_size(const Buffer *b, Frame frame);
void write_sized_entry(const Buffer *b, Frame frame, char *to);

/* A part's bytes in the entry with this id, and their `size`; or NULL if there is no such entry. */
const char *find_sized_part(const Buffer *b, const char *page, uint32_t id, int part, size_t *size);

/* In its page; or 0 if there is no such entry. */
size_t sized_entry_end(const Buffer *b, const char *page, uint32_t id);
