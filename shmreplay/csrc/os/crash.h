/* Named points at which the stress tests kill or stop a process. */
#pragma once

/* A test build dies here on request. Release builds contain nothing of it. */
#ifdef SHMREPLAY_CRASH_POINTS
void os_crash_point(const char *name);
#define CRASH_POINT(name) os_crash_point(name)
#else
#define CRASH_POINT(name) ((void)0)
#endif
