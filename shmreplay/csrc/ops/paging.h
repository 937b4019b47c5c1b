/* For a segment in a file: meeting the disk before the lock is taken, and for many pages at once.
 *
 * All of this reads the segment without the lock, so what it finds is only ever a hint. */
#pragma once

#include "sync/lock.h"

/* Whether rows have lately been missing from memory. If so, this brings in what a draw reads under
 * the lock, and the read should ask for its rows' pages before it copies any. */
bool paging_before_read(Call *call);

void paging_before_write(Call *call, int64_t rows);
void paging_before_edit(Call *call, const int64_t *keys, int64_t count);

/* Ranges that are wanted soon. Neighbours go to the system as one. */
typedef struct {
    const char *start, *end;
} Request;

void request_add(Request *request, const char *start, size_t size);
void request_send(Request *request);
