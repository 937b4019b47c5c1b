/* Linux's robust mutex: the kernel marks it when its holder dies. */
#include <errno.h>
#include <pthread.h>
#include <time.h>

#include "os/mutex.h"
#include "os/os.h"

#ifdef __GLIBC__
const char *const mutex_kind = "glibc";
#else
const char *const mutex_kind = "musl";
#endif

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(Mutex), "it must fit");

static pthread_mutex_t *native(const Mutex *mutex) { return (pthread_mutex_t *)mutex; }

static void init(pthread_mutex_t *mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

void mutex_init(Mutex *mutex) { init(native(mutex)); }

/* glibc aborts the process on a mutex whose kind is damaged, so look before locking. */
bool mutex_is_intact(const Mutex *mutex) {
#ifdef __GLIBC__
    pthread_mutex_t model;
    init(&model);
    return native(mutex)->__data.__kind == model.__data.__kind;
#else
    (void)mutex;
    return true;
#endif
}

static Taking taking(int error) {
    if (!error) return TAKEN;
    if (error == EOWNERDEAD) return TAKEN_FROM_DEAD;
    return error == EBUSY || error == ETIMEDOUT ? BUSY : BROKEN;
}

Taking mutex_try(Mutex *mutex) { return taking(pthread_mutex_trylock(native(mutex))); }

/* musl lacks this, as does glibc before 2.30. It is weak, so that a wheel that was built on an old
 * glibc finds it on a new one. pthread_mutex_timedlock would follow the wall clock. */
__attribute__((weak)) int pthread_mutex_clocklock(pthread_mutex_t *, clockid_t,
                                                  const struct timespec *);

Taking mutex_take_within(Mutex *mutex, int64_t nanoseconds) {
    if (!pthread_mutex_clocklock) return mutex_poll_within(mutex, nanoseconds);
    int64_t end = os_now() + nanoseconds;
    struct timespec deadline = {end / SECOND, end % SECOND};
    return taking(pthread_mutex_clocklock(native(mutex), CLOCK_MONOTONIC, &deadline));
}

void mutex_mark_repaired(Mutex *mutex) { pthread_mutex_consistent(native(mutex)); }

bool mutex_release(Mutex *mutex) { return pthread_mutex_unlock(native(mutex)) == 0; }
