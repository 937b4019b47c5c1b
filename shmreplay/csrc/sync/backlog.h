/* Keeping a queue's waiting unrolls from being overwritten. All under the lock. */
#pragma once

#include "sync/hold.h"

/* OK, QUEUE_FULL, or QUEUE_NEEDS_CALLER. `evicts` says whether the write could reach a key. */
Status backlog_status(Call *call, Touches *evicts, const void *write);

/* For a taker that wants this many unrolls, each with `reach` earlier steps. */
void backlog_note_taker(Buffer *b, int64_t wanted, int64_t reach);
