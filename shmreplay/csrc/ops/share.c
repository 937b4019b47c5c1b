/* Sharing out a read's blocks. Threads live for one copy, so a fork never lacks any. */
#include <stdlib.h>
#include <string.h>

#include "ops/read.h"
#include "segment/sized.h"

#define BYTES_A_TURN ((size_t)256 << 10)

/* Each thread takes the next block that is left, so one that lacks a core does little. */
typedef struct {
    const Buffer *b;
    const Read *r;
    Pass pass;
    int64_t items; /* in a block */
    _Atomic int64_t next;
    _Atomic bool found_damage;
} Job;

static void take_blocks(Job *job, Read *own) {
    if (own->outgoing) memset(own->outgoing, 0, sizeof *own->outgoing);
    for (int64_t item; (item = atomic_fetch_add(&job->next, job->items)) < own->count;) {
        Read block = block_of(own, item, job->items), future;
        if (own->future) {
            future = block_of(own->future, item, job->items);
            block.future = &future;
        }
        gather_block(job->b, &block, item, job->pass);
    }
    if (own->outgoing && own->outgoing->found_damage) job->found_damage = true;
}

static void help(void *shared, int number) {
    Job *job = shared;
    Read own = *job->r;
    if (number == 0) {
        take_blocks(job, &own);
        return;
    }
    size_t length = gather_scratch_length(job->b, &own);
    if (!(own.scratch = malloc(length * sizeof(int64_t) + outgoing_size(job->b)))) return;
    if (own.outgoing) own.outgoing = (Outgoing *)(own.scratch + length);
    CRASH_POINT("read:helping");
    take_blocks(job, &own);
    free(own.scratch);
}

int64_t nth_sized(const Read *r, int output, int64_t i) {
    int64_t each = (int64_t)(r->item_sizes[output] / sizeof(Sized));
    if (i == r->count * each) return -1;
    return r->places ? r->places[i / each] * each + i % each : i;
}

void free_sized(const Buffer *b, const Read *r) {
    for (int output = 0; output < r->n_outputs; output++) {
        Sized *values = gives_sized(b, &r->outputs[output]) ? (Sized *)r->data[output] : NULL;
        for (int64_t i = 0, at; values && (at = nth_sized(r, output, i)) >= 0; i++) {
            free(values[at].data);
            values[at] = (Sized){0};
        }
    }
}

void gather(const Buffer *b, Read *r, Pass pass) {
    if (r->has_sized) free_sized(b, r); /* of a copy that a writer spoilt */
    r->least_mass = r->lone_mass;
    for (int64_t i = 0; r->total_mass != 0 && i < r->count; i++)
        if (r->masses[i] < r->least_mass) r->least_mass = r->masses[i];

    Job job = {b, r, pass, items_a_block(r), 0, false};
    if (pass == COPY && r->threads > 1) {
        int64_t items = r->count / (int64_t)(r->footprint / BYTES_A_TURN) + 1;
        if (items < job.items) job.items = items;
        os_side_by_side((Task){help, &job, 0}, r->threads);
    } else {
        take_blocks(&job, r);
    }
    r->found_damage = job.found_damage;
}
