#include "os/crash.h"

#ifdef SHMREPLAY_CRASH_POINTS
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/os.h"

/* SHMREPLAY_CRASH_AT="n die|wait name|* path": at the nth point of that name, or of any, write its
 * name to the file. Then die, or stand still until the file is emptied. */
void os_crash_point(const char *name) {
    static int visits;
    const char *request = getenv("SHMREPLAY_CRASH_AT");
    int wanted, path;
    char action[8], only[64];
    if (!request || sscanf(request, "%d %7s %63s %n", &wanted, action, only, &path) < 3) return;
    if ((*only != '*' && strcmp(only, name) != 0) || ++visits != wanted) return;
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
