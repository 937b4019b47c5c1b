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

Taking mutex_take_within(Mutex *mutex, int64_t nanoseconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    nanoseconds += deadline.tv_nsec;
    deadline = (struct timespec){deadline.tv_sec + nanoseconds / SECOND, nanoseconds % SECOND};
    return taking(pthread_mutex_timedlock(native(mutex), &deadline));
}

void mutex_mark_repaired(Mutex *mutex) { pthread_mutex_consistent(native(mutex)); }

bool mutex_release(Mutex *mutex) { return pthread_mutex_unlock(native(mutex)) == 0; }
