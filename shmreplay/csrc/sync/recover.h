/* Deriving a buffer's state from its truth, and checking that the two agree. */
#pragma once

#include "segment/ring.h"

/* Set up a new segment in which the rows [tail, head) are already in place. */
void initialize(Buffer *b, int64_t origin, int64_t tail, int64_t head);

/* Before any link is unmade, so that a reader which sees that sees this too. */
void announce_rebuild(Buffer *b);

/* Take over a file that no process has open, whatever its last users left in its locks. Returns
 * what is wrong with it, or NULL. */
const char *renew(Buffer *b);

/* Rebuild everything derived. Needs the lock. A death inside leaves the truth as it was. */
void recover(Buffer *b);

/* The same once every row is gone, in a time that follows their number and not the capacity. */
void forget_rows(Buffer *b, const Ring *gone);

/* The first invariant that does not hold, or NULL. Needs the lock. */
const char *find_damage(Buffer *b);
