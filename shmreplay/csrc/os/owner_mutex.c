/* A mutex for systems that have no robust one.
 *
 * One word holds the random token of the holder's process. A taker that finds it set looks for that
 * token on the roll, and if it is missing, swaps in its own. Tokens are never used again, so unlike
 * a pid, a dead one stays dead. */
#include <stdatomic.h>

#include "os/os.h"
#include "os/roll.h"

#define FREE 0
#define ABANDONED 1 /* by a thread that ended; nobody signs with this */
#define LEAST_TOKEN ((uint64_t)1 << 61)
#define MARK 0x4F574E4552574F52

typedef struct Owned {
    _Atomic uint64_t owner;
    uint64_t mark;
    struct Owned *next_held; /* by the same thread, and only that thread looks */
} Owned;
_Static_assert(sizeof(Owned) <= sizeof(Mutex), "it must fit");

const char *const mutex_kind = "owner word";
static uint64_t token; /* FREE until this process is on the roll */

static void sign(void) {
    token = LEAST_TOKEN + os_entropy() % LEAST_TOKEN;
    if (!roll_sign(token)) token = FREE;
}

static void after_fork(void) {
    set_held(NULL);
    sign();
}

static void abandon(void *held) {
    for (Owned *mutex = held, *next; mutex; mutex = next) {
        next = mutex->next_held;
        mutex->owner = ABANDONED;
    }
}

bool mutex_enroll(int roll) {
    if (!token && roll_open(roll, (Hooks){after_fork, abandon})) sign();
    return token;
}

void mutex_init(Mutex *mutex) { *(Owned *)mutex = (Owned){.owner = FREE, .mark = MARK}; }

bool mutex_is_intact(const Mutex *mutex) {
    const Owned *self = (const Owned *)mutex;
    return self->mark == MARK && self->owner < 2 * LEAST_TOKEN;
}

Taking mutex_try(Mutex *mutex) {
    Owned *self = (Owned *)mutex;
    uint64_t owner = FREE;
    if (!token) return BROKEN;
    if (!atomic_compare_exchange_strong(&self->owner, &owner, token) &&
        (owner == token || roll_has(owner) ||
         !atomic_compare_exchange_strong(&self->owner, &owner, token)))
        return BUSY;
    self->next_held = get_held();
    set_held(self);
    return owner == FREE ? TAKEN : TAKEN_FROM_DEAD;
}

/* Windows cannot wake another process through a word, and macOS only since 14.4. */
Taking mutex_take_within(Mutex *mutex, int64_t nanoseconds) {
    return mutex_poll_within(mutex, nanoseconds);
}

/* A taker that dies in the repair leaves its own dead token, so there is nothing to mark. */
void mutex_mark_repaired(Mutex *mutex) { (void)mutex; }

bool mutex_release(Mutex *mutex) {
    Owned *self = (Owned *)mutex, *later = get_held();
    if (later == self) {
        set_held(self->next_held);
    } else {
        while (later && later->next_held != self) later = later->next_held;
        if (!later) return false;
        later->next_held = self->next_held;
    }
    atomic_store_explicit(&self->owner, FREE, memory_order_release);
    return true;
}
