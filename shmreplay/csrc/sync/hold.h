/* Holds keep writers out for longer than the lock may be held. Draws go on beside all of them.
 *
 *   PAUSE       keeps out every write, for `paused()`.
 *   LONG_WRITE  keeps out every other write and hold, while one shares the lock with readers.
 *   a pin       keeps out only what would change the rows that a long copy has yet to read.
 *
 * A hold's mutex is only ever tried, and only under the lock. It ends with its holder's death. */
#pragma once

#include "sync/lock.h"

/* Whether a write would change or drop any of the live keys [from, to). Called with the lock. */
typedef bool Touches(Buffer *b, const void *write, int64_t from, int64_t to);

/* As `lock`, once no hold stands in this write's way. */
Status lock_for_writing(Call *call, Touches *touches, const void *write);

/* As `lock`, having also taken a hold: the pause, or a free pin on every live row. `after_pause`
 * makes a pin wait for another thread's pause. Inside the caller's own, *hold is -1 for a pause. */
Status lock_and_hold(Call *call, bool pin, bool after_pause, int *hold);

/* These two need the lock. */
Status hold_status(Call *call, int hold); /* OK, PAUSED or PAUSED_BY_CALLER */
bool take_hold(Buffer *b, int hold);

void move_pin(Buffer *b, int hold, int64_t from);
bool end_hold(Buffer *b, int hold); /* false unless this thread took it */
