#include <windows.h>

#include <bcrypt.h>
#include <psapi.h>

#include "os/os.h"

static int64_t ticks_a_second;
int32_t os_pid;
unsigned os_forks;

void os_init(void) {
    LARGE_INTEGER frequency;
    QueryPerformanceFrequency(&frequency);
    ticks_a_second = frequency.QuadPart;
    os_pid = (int32_t)GetCurrentProcessId();
}

uint64_t os_entropy(void) {
    uint64_t bits;
    if (!BCryptGenRandom(NULL, (PUCHAR)&bits, sizeof bits, BCRYPT_USE_SYSTEM_PREFERRED_RNG))
        return bits;
    return (uint64_t)os_now() ^ ((uint64_t)os_pid << 40);
}

void os_die(void) { TerminateProcess(GetCurrentProcess(), 9); }

size_t os_physical_memory(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? status.ullTotalPhys : SIZE_MAX;
}

int64_t os_now(void) {
    LARGE_INTEGER counter;
    QueryPerformanceCounter(&counter);
    int64_t seconds = counter.QuadPart / ticks_a_second, ticks = counter.QuadPart % ticks_a_second;
    return seconds * SECOND + ticks * SECOND / ticks_a_second;
}

/* Sleep rounds up to the system's tick, of about 16 ms, so it is only for when this timer fails. */
void os_sleep(int64_t nanoseconds) {
    HANDLE timer =
        CreateWaitableTimerExW(NULL, NULL, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    LARGE_INTEGER due = {.QuadPart = -nanoseconds / 100};
    if (timer && SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    else Sleep((DWORD)(nanoseconds / MILLISECOND) + 1);
    if (timer) CloseHandle(timer);
}

void os_yield(void) { SwitchToThread(); }

static DWORD WINAPI run_task(void *argument) {
    const Task *task = argument;
    task->work(task->shared, task->number);
    return 0;
}

void os_side_by_side(Task task, int count) {
    Task tasks[MAX_THREADS];
    HANDLE threads[MAX_THREADS];
    int started = 1;
    for (; started < count; started++) {
        tasks[started] = (Task){task.work, task.shared, started};
        threads[started] = CreateThread(NULL, THREAD_STACK, run_task, &tasks[started],
                                        STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
        if (!threads[started]) break;
    }
    run_task(&task);
    while (--started) {
        WaitForSingleObject(threads[started], INFINITE);
        CloseHandle(threads[started]);
    }
}

/* Only a page that this process has touched counts, so a handle's first reads are taken as cold. */
bool os_is_resident(const void *address) {
    PSAPI_WORKING_SET_EX_INFORMATION page = {.VirtualAddress = (void *)address};
    return !QueryWorkingSetEx(GetCurrentProcess(), &page, sizeof page) ||
           page.VirtualAttributes.Valid;
}

void os_start_reading(const void *start, size_t size) {
    PrefetchVirtualMemory(GetCurrentProcess(), 1, &(WIN32_MEMORY_RANGE_ENTRY){(void *)start, size},
                          0);
}
