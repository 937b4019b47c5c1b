#include "os/crash.h"

#ifdef SHMREPLAY_CRASH_POINTS
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/os.h"

/* SHMREPLAY_CRASH_AT="n die|wait names path": at the nth point that has one of the names, each with
 * a comma before and after it, or at the nth of all for "*", write its name to the file. Then die,
 * or stand still until the file is emptied. */
void os_crash_point(const char *name) {
    static int visits;
    const char *request = getenv("SHMREPLAY_CRASH_AT");
    int wanted, path;
    char action[8], names[2048], entry[64];
    if (!request || sscanf(request, "%d %7s %2047s %n", &wanted, action, names, &path) < 3) return;
    snprintf(entry, sizeof entry, ",%s,", name);
    if ((*names != '*' && !strstr(names, entry)) || ++visits != wanted) return;
    FILE *file = fopen(request + path, "w");
    fputs(name, file);
    fclose(file);
    if (strcmp(action, "die") == 0) os_die();
    while ((file = fopen(request + path, "r"))) {
        bool is_empty = fgetc(file) == EOF;
        fclose(file);
        if (is_empty) return;
        os_sleep(MILLISECOND);
    }
}
#endif
