#include "frames/entry.h"

#include <string.h>

#include "frames/sized.h"

/* A draft is a flag, and then each part's Section and patch. Returns the entry's size. */
static size_t draft_sections(const Buffer *b, Frame frame, Frame before, char **draft,
                             bool *stands_alone) {
    size_t size = 0;
    *stands_alone = true;
    for (int i = 0; i < b->n_parts; i++) {
        char *patch = *draft + sizeof(Section);
        Section section = draft_section(&b->parts[i], frame[i], before ? before[i] : NULL, patch);
        memcpy(*draft, &section, sizeof section);
        *draft = patch + patch_size(section);
        *stands_alone &= section.kind != AFTER;
        size += section_size(&b->parts[i], section);
    }
    return size;
}

char *draft_entry(const Buffer *b, Frame frame, Frame before, Mark *end, char *draft) {
    bool is_open = end->entries && (b->has_lengths || end->entries < PAGE_ENTRIES);
    bool stands_alone = true;
    size_t left = is_open ? b->frame_stride - end->offset : 0;
    char *after = draft + 1;
    size_t size = b->has_lengths
                      ? sized_entry_size(b, frame)
                      : draft_sections(b, frame, is_open ? before : NULL, &after, &stands_alone);
    if (size > left && !stands_alone) {
        after = draft + 1;
        size = draft_sections(b, frame, NULL, &after, &stands_alone);
    }
    if ((*draft = size > left)) *end = (Mark){0};
    *end = (Mark){end->entries + 1, end->offset + (uint32_t)size};
    return after;
}

uint32_t write_entry(const Buffer *b, Frame frame, const char **draft, char *page, Mark *end) {
    if (begins_page((*draft)++)) *end = (Mark){0};
    const Mark start = *end;
    end->entries++;
    if (b->has_lengths) {
        write_sized_entry(b, frame, page + start.offset);
        end->offset += (uint32_t)sized_entry_size(b, frame);
        return start.offset / ENTRY_UNIT;
    }
    for (int i = 0; i < b->n_parts; i++) {
        Section section;
        memcpy(&section, *draft, sizeof section);
        write_section(&b->parts[i], section, frame[i], *draft += sizeof section,
                      page + end->offset);
        CRASH_POINT("frames:packing");
        *draft += patch_size(section);
        end->offset += (uint32_t)section_size(&b->parts[i], section);
    }
    return start.entries;
}
