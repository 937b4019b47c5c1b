#include "ops/paging.h"

#include "frames/pool.h"

#define COLD_READS 256                /* after a miss, for this many reads */
#define SWEEP_SHARE 20                /* sweeps take at most one part in this of a reader's time */
#define WRITE_AHEAD ((size_t)1 << 18) /* bytes of rows to make ready at once */

/* Writers may be moving the cursors, so only this is safe to find a slot with. */
static int64_t any_slot(const Buffer *b, int64_t key) {
    return (int64_t)(((uint64_t)key - (uint64_t)b->state->origin) % (uint64_t)b->capacity);
}

static const volatile uint32_t *frame_ids(const Buffer *b, int64_t slot) {
    return (const volatile uint32_t *)record_at(b, slot);
}

/* Asking about every row would cost more than copying it, so each read asks about one. */
static bool a_row_is_missing(const Buffer *b, uint64_t probe) {
    int64_t tail = b->state->tail, size = b->state->head - tail;
    if (size <= 0) return false;
    uint64_t scattered = probe * 0x9E3779B97F4A7C15 >> 16;
    int64_t slot = any_slot(b, tail + (int64_t)(scattered % (uint64_t)size));
    if (!os_is_resident(record_at(b, slot) + (b->pool_size ? 0 : scattered % b->record_size)))
        return true;
    return b->pool_size && !os_is_resident(frame_at(b, frame_ids(b, slot)[0]));
}

/* Reading the pages of the links and indexes also tells the system that they are the ones to keep.
 */
static void sweep(Buffer *b) {
    int64_t start = os_now();
    if (start < b->paging.next_sweep) return;
    size_t end = b->regions.frame_refs + (size_t)b->safe_pages * sizeof *b->frame_refs;
    for (size_t at = 0; at < end; at += SMALL_PAGE) (void)((const volatile char *)b->state)[at];
    int64_t now = os_now(), rest = (now - start) * SWEEP_SHARE;
    b->paging.next_sweep = now + (rest < 10 * SECOND ? rest : 10 * SECOND);
}

bool paging_before_read(Call *call) {
    Buffer *b = call->buffer;
    uint64_t probe = ++b->paging.probes;
    if (a_row_is_missing(b, probe)) b->paging.cold_until = probe + COLD_READS;
    if (probe >= b->paging.cold_until) return false;
    host_release(call);
    sweep(b);
    return true;
}

/* Take each page's write fault now. The store is atomic, so it undoes no writer's. */
static void make_writable(void *start, size_t size) {
    char *end = (char *)start + size;
    for (char *at = start; at < end; at += SMALL_PAGE - (uintptr_t)at % SMALL_PAGE)
        atomic_fetch_or_explicit((volatile _Atomic char *)at, 0, memory_order_relaxed);
}

/* The `nth` row from now takes a frame that is free already, or one that eviction frees. */
static void make_frames_writable(const Buffer *b, int64_t slot, int64_t nth, int64_t unused) {
    int64_t place = *(const volatile int64_t *)&b->state->free_frames - 1 - nth;
    if (nth >= unused && !b->entry_bits) {
        make_writable(frame_at(b, frame_ids(b, slot)[0]), b->frame_stride);
    } else if (place >= 0 && place < b->safe_pages) {
        uint32_t page = ((const volatile uint32_t *)b->free_list)[place];
        make_writable(frame_at(b, page << b->entry_bits), b->frame_stride);
    }
}

void paging_before_write(Call *call, int64_t rows) {
    Buffer *b = call->buffer;
    int64_t head = b->state->head, unused = b->capacity - (head - b->state->tail);
    if (head + rows <= b->paging.ready_until) return;
    size_t row_size = b->record_size + b->frame_size;
    if ((size_t)rows * row_size < WRITE_AHEAD) rows += (int64_t)(WRITE_AHEAD / row_size);
    if (rows > b->capacity) rows = b->capacity;
    host_release(call);
    for (int64_t done = 0, run; done < rows; done += run) {
        int64_t slot = any_slot(b, head + done);
        run = rows - done < b->capacity - slot ? rows - done : b->capacity - slot;
        make_writable(record_at(b, slot), (size_t)run * b->record_size);
        make_writable(&b->links[slot], (size_t)run * sizeof(Link));
        for (int64_t i = 0; b->pool_size && i < run; i++)
            make_frames_writable(b, slot + i, done + i, unused);
    }
    b->paging.ready_until = head + rows;
}

void paging_before_edit(Call *call, const int64_t *keys, int64_t count) {
    const Buffer *b = call->buffer;
    if (count) host_release(call);
    for (int64_t i = 0; i < count; i++)
        if (keys[i] >= b->state->tail && keys[i] < b->state->head)
            make_writable(record_at(b, any_slot(b, keys[i])), b->editable_size);
}

void request_add(Request *request, const char *start, size_t size) {
    const char *end = start + size;
    if (request->start && (uintptr_t)start <= (uintptr_t)request->end + SMALL_PAGE &&
        (uintptr_t)end + SMALL_PAGE >= (uintptr_t)request->start) {
        if (start < request->start) request->start = start;
        if (end > request->end) request->end = end;
    } else {
        request_send(request);
        *request = (Request){start, end};
    }
}

void request_send(Request *request) {
    if (request->start) os_start_reading(request->start, (size_t)(request->end - request->start));
}
