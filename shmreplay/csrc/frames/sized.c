#include "frames/sized.h"

#include "segment/sized.h"

static bool has_length(const Buffer *b, int part) {
    return b->leaves[b->parts[part].leaf].has_length;
}

static Sized bytes_of(const Buffer *b, Frame frame, int part) {
    return has_length(b, part) ? *as_sized(frame[part])
                               : (Sized){(char *)frame[part], b->parts[part].size};
}

size_t sized_entry_size(const Buffer *b, Frame frame) {
    size_t size = ENTRY_UNIT - 1;
    for (int i = 0; i < b->n_parts; i++) size += SECTION_HEADER + bytes_of(b, frame, i).size;
    return size - size % ENTRY_UNIT;
}

void write_sized_entry(const Buffer *b, Frame frame, char *to) {
    const char *end = to + sized_entry_size(b, frame);
    for (int i = 0; i < b->n_parts; i++) {
        Sized bytes = bytes_of(b, frame, i);
        memcpy(to, &(uint32_t){(uint32_t)bytes.size << 2 | SIZED}, SECTION_HEADER);
        memcpy(to + SECTION_HEADER, bytes.data, bytes.size);
        CRASH_POINT("frames:packing");
        to += SECTION_HEADER + bytes.size;
    }
    memset(to, 0, (size_t)(end - to));
}

/* Each header is read once, since a writer may be changing it. */
const char *find_sized_part(const Buffer *b, const char *page, uint32_t id, int part,
                            size_t *size) {
    size_t offset = id % ((size_t)1 << b->entry_bits) * ENTRY_UNIT;
    for (int i = 0;; i++, offset += *size) {
        uint32_t header;
        if ((offset += SECTION_HEADER) > b->frame_stride) return NULL;
        memcpy(&header, page + offset - SECTION_HEADER, sizeof header);
        __asm__("" : "+r"(header));
        *size = header >> 2;
        bool fits = has_length(b, i) ? *size <= b->parts[i].size : *size == b->parts[i].size;
        if ((header & 3) != SIZED || !fits || *size > b->frame_stride - offset) return NULL;
        if (i == part) return page + offset;
    }
}

size_t sized_entry_end(const Buffer *b, const char *page, uint32_t id) {
    size_t size;
    const char *last = find_sized_part(b, page, id, b->n_parts - 1, &size);
    return last ? (size_t)(last - page) + size : 0;
}
