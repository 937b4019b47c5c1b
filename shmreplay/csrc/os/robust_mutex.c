/* Linux's robust mutex: the kernel marks it when its holder dies. */
#include <errno.h>
#include <time.h>

#include "os/mutex.h"
#include "os/os.h"

#ifdef __GLIBC__
const char *const mutex_kind = "glibc";
#else
const char *const mutex_kind = "musl";
#endif

void mutex_init(Mutex *mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex->native, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

/* glibc aborts the process on a mutex whose kind is damaged, so look before locking. */
bool mutex_is_intact(const Mutex *mutex) {
#ifdef __GLIBC__
    Mutex model;
    mutex_init(&model);
    return mutex->native.__data.__kind == model.native.__data.__kind;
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

Taking mutex_try(Mutex *mutex) { return taking(pthread_mutex_trylock(&mutex->native)); }

Taking mutex_take_within(Mutex *mutex, int64_t nanoseconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    nanoseconds += deadline.tv_nsec;
    deadline = (struct timespec){deadline.tv_sec + nanoseconds / SECOND, nanoseconds % SECOND};
    return taking(pthread_mutex_timedlock(&mutex->native, &deadline));
}

void mutex_mark_repaired(Mutex *mutex) { pthread_mutex_consistent(&mutex->native); }

bool mutex_release(Mutex *mutex) { return pthread_mutex_unlock(&mutex->native) == 0; }
