#include "os/crash.h"

#ifdef SHMREPLAY_CRASH_POINTS
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* SHMREPLAY_CRASH_AT="n signal fd [name]": at the nth point, or the nth of that name, write its
 * name to fd and raise the signal. */
void os_crash_point(const char *name) {
    static int visits;
    const char *request = getenv("SHMREPLAY_CRASH_AT");
    int wanted, signal_number, fd;
    char only[64] = "";
    if (!request || sscanf(request, "%d %d %d %63s", &wanted, &signal_number, &fd, only) < 3)
        return;
    if ((*only && strcmp(only, name) != 0) || ++visits != wanted) return;
    dprintf(fd, "%s\n", name);
    raise(signal_number);
}
#endif
