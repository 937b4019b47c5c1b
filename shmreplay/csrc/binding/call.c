/* Entering and leaving the core: the GIL, signals, and turning a Status into an exception. */
#include "binding/binding.h"

#include <math.h>

PyObject *raise_error(const char *name, const char *format, ...) {
    PyObject *errors = PyImport_ImportModule("shmreplay._errors");
    PyObject *type = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (type) {
        va_list arguments;
        va_start(arguments, format);
        PyErr_FormatV(type, format, arguments);
        va_end(arguments);
    }
    Py_XDECREF(type);
    Py_XDECREF(errors);
    return NULL;
}

bool check_open(const Core *core) {
    return core->memory || raise_error("BufferClosed", "this handle is closed; attach a new one");
}

/* A fork is not one of a file's users until it needs to be: see _store/lease.py. */
static bool join_as_fork(Core *core) {
    PyObject *done = PyObject_CallMethod(core->memory, "join_as_fork", NULL);
    if (!done) return false;
    Py_DECREF(done);
    core->forks = os_forks;
    return check_open(core);
}

bool begin(HostCall *host, Core *core, PyObject *timeout) {
    double seconds = INFINITY;
    if (timeout != Py_None && !((seconds = PyFloat_AsDouble(timeout)) >= 0)) {
        PyObject *type = PyErr_Occurred() ? PyExc_TypeError : PyExc_ValueError;
        PyErr_Clear();
        PyErr_Format(type, "timeout must be None or at least 0 seconds, not %R", timeout);
        return false;
    }
    if (!check_open(core)) return false;
    if (core->buffer.in_file && core->forks != os_forks && !join_as_fork(core)) return false;
    *host = (HostCall){
        .call = {.buffer = &core->buffer, .timeout = seconds},
        .core = core,
        .memory = Py_NewRef(core->memory),
    };
    return true;
}

void host_release(Call *call) {
    HostCall *host = (HostCall *)call;
    if (!host->thread) host->thread = PyEval_SaveThread();
}

static void retake_gil(HostCall *host) {
    if (host->thread) PyEval_RestoreThread(host->thread);
    host->thread = NULL;
}

bool host_interrupted(Call *call) {
    HostCall *host = (HostCall *)call;
    retake_gil(host);
    if (PyErr_CheckSignals() < 0 || !check_open(host->core)) return true;
    host_release(call);
    return false;
}

/* Once for each handle and reason. */
bool host_explains_wait(Call *call, Status reason) {
    HostCall *host = (HostCall *)call;
    if (reason != RATE_LIMITED && reason != QUEUE_FULL) return true;
    retake_gil(host);
    if (host->core->explained >> reason & 1) return true;
    host->core->explained |= 1u << reason;
    PyObject *module = PyImport_ImportModule("shmreplay._util.warn");
    const char *message =
        reason == QUEUE_FULL
            ? "this write is still waiting for room in the queue; check that a learner is calling "
              "take(), or pass Queue(depth=None) to drop unrolls instead"
            : "this write is still waiting for the rate limit; check that a learner is sampling";
    PyObject *done = module ? PyObject_CallMethod(module, "warn", "s", message) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(done);
    return done;
}

static void raise_status(const HostCall *host, Status status) {
    long long detail = host->call.detail;
    switch (status) {
    case OK:
    case FEW_FRAMES:
    case INTERRUPTED: break;
    case LOCK_STUCK:
        raise_error("LockTimeout",
                    detail ? "process %lld holds the buffer's lock and made no progress within "
                             "lock_timeout; if it is stopped, continue it or kill it"
                           : "a process holds the buffer's lock and made no progress within "
                             "lock_timeout; if one is stopped, continue it or kill it",
                    detail);
        break;
    case PAUSED:
        raise_error("LockTimeout",
                    "process %lld held this call back past its timeout, with a pause, a save, a "
                    "snapshot or a long write",
                    detail);
        break;
    case PAUSED_BY_CALLER:
        PyErr_SetString(PyExc_RuntimeError,
                        "this thread is inside paused(), so its write would wait forever; "
                        "write after the block");
        break;
    case RATE_LIMITED:
        raise_error("RateLimited", "the rate limit held this call back past its timeout; check "
                                   "that both writers and a learner are running");
        break;
    case QUEUE_FULL:
        raise_error("RateLimited", "the queue stayed full past this call's timeout; check that a "
                                   "learner is calling take(), or raise Queue(depth=...)");
        break;
    case QUEUE_NEEDS_CALLER:
        raise_error("BufferFull",
                    "this write would overwrite an unroll that waits, and no other thread or "
                    "process is taking, so nothing was stored; call take() first, raise the "
                    "capacity, or pass Queue(depth=None) to drop such unrolls");
        break;
    case QUEUE_TOO_SMALL:
        raise_error("BufferFull",
                    "this write's unrolls need a capacity of %lld rows, so nothing was stored; "
                    "raise it, or pass Queue(depth=None) to drop those that do not fit",
                    detail);
        break;
    case TOO_FEW_UNROLLS:
        raise_error("NotEnoughData",
                    "%lld unrolls are waiting, and this call needs %lld; add more steps, give a "
                    "(longer) timeout to wait for them, or pass partial=True",
                    detail, (long long)host->min_size);
        break;
    case TOO_FEW_ROWS:
        raise_error("NotEnoughData",
                    "the buffer holds %lld rows, and this call needs %lld; add more, or give a "
                    "(longer) timeout to wait for them",
                    detail, (long long)host->min_size);
        break;
    case NO_START:
        raise_error("NotEnoughData",
                    "the buffer holds %lld rows, but this call needs %U; or add more rows, or give "
                    "a (longer) timeout to wait for them",
                    detail, host->needs);
        break;
    case STALE_KEY:
        raise_error("StaleKeyError",
                    "the row of key %lld has been overwritten, cleared or discarded", detail);
        break;
    case UNKNOWN_KEY:
        raise_error("StaleKeyError",
                    detail == NO_KEY
                        ? "key %lld marks padding, or a step that stored no row; leave those out, "
                          "as in keys[keys >= 0]"
                        : "key %lld is not one that this buffer has given out",
                    detail);
        break;
    case STALE_FRAMES:
        raise_error("StaleKeyError",
                    "the frames before key %lld have been overwritten; lower n_frames or raise the "
                    "least of offsets, or leave out the oldest keys",
                    detail);
        break;
    case SHORT_WINDOW:
        raise_error("NotEnoughData", "the window at key %lld needs %U", detail, host->needs);
        break;
    case NOT_LAST_STEP:
        PyErr_Format(PyExc_ValueError,
                     "the episode of key %lld goes on after it, so it cannot have a flag; give the "
                     "key of its last row. Nothing was changed",
                     detail);
        break;
    case FULL:
        raise_error("BufferFull", "the buffer has no room for this call's rows, and stored none; "
                                  "clear() it, or create it with on_full=\"overwrite\"");
        break;
    case OUTGROWN:
        raise_error("OutOfSharedMemory",
                    "the pool of frames has outgrown what this process could map; raise its limit "
                    "on address space (ulimit -v), or cap the pool with SharedFrames(memory=...)");
        break;
    case DAMAGED:
        raise_error("FormatError", "the buffer's lock or cursors are damaged; remove the buffer");
        break;
    case DAMAGED_FRAME:
        raise_error("FormatError", "one of the buffer's compressed frames is damaged; clear() it");
        break;
    case NO_MEMORY:
        PyErr_Format(PyExc_MemoryError,
                     "this call needs %lld MB, more than this process can get; ask for fewer rows",
                     detail / 1000000 + 1);
        break;
    }
}

bool finish(HostCall *host, Status status) {
    retake_gil(host);
    Py_DECREF(host->memory);
    raise_status(host, status);
    return status == OK;
}

/* Between these two the GIL may be gone, and no Python may run. */
bool begin_locked(HostCall *host, Core *core) {
    if (!begin(host, core, Py_None)) return false;
    Status status = lock(&host->call);
    return status == OK || finish(host, status);
}

bool finish_locked(HostCall *host) {
    unlock(&host->call);
    return finish(host, OK);
}
