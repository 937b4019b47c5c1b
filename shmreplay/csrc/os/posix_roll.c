#include <fcntl.h>
#include <pthread.h>

#include "os/roll.h"

static int roll;
static pthread_key_t held_key;

bool roll_open(int fd, Hooks hooks) {
    roll = fd;
    return !pthread_key_create(&held_key, hooks.at_thread_exit) &&
           !pthread_atfork(NULL, NULL, hooks.after_fork);
}

static struct flock byte_at(uint64_t token) {
    return (struct flock){
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)token, .l_len = 1};
}

bool roll_sign(uint64_t token) {
    struct flock byte = byte_at(token);
    return fcntl(roll, F_SETLK, &byte) == 0;
}

bool roll_has(uint64_t token) {
    struct flock byte = byte_at(token);
    return fcntl(roll, F_GETLK, &byte) != 0 || byte.l_type != F_UNLCK;
}

void *get_held(void) { return pthread_getspecific(held_key); }
void set_held(void *held) { pthread_setspecific(held_key, held); }
