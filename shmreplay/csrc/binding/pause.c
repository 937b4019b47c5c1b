/* Pause: the context manager of `paused()`. It is in C so that no KeyboardInterrupt can come
 * between taking the pause and entering the block, or between leaving the block and resuming. */
#include "binding/binding.h"
#include "sync/pause.h"

typedef struct {
    PyObject_HEAD
    Core *core;
    PyObject *timeout;
    int depth;
    unsigned forks;
    PyObject *pinned; /* the kernel points at a held mutex, so it must stay mapped */
} Pause;

static PyObject *pause_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *core, *timeout;
    if (!PyArg_ParseTuple(args, "O!O", core_type, &core, &timeout)) return NULL;
    Pause *self = (Pause *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->core = (Core *)Py_NewRef(core);
    self->timeout = Py_NewRef(timeout);
    return (PyObject *)self;
}

static void resume(Pause *self) {
    if (self->pinned && resume_writers(&self->core->buffer)) Py_CLEAR(self->pinned);
}

static void pause_free(Pause *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    resume(self);
    Py_DECREF(self->core);
    Py_DECREF(self->timeout);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* Inside another pause of the same thread, there is nothing to do. */
static PyObject *pause_enter(Pause *self, PyObject *Py_UNUSED(ignored)) {
    HostCall host;
    if (!begin(&host, self->core, self->timeout)) return NULL;
    PyObject *memory = Py_NewRef(host.memory);
    Status status = pause_writers(&host.call);
    bool entered = finish(&host, status == PAUSED_BY_CALLER ? OK : status);
    self->forks = os_forks;
    if (status == OK) self->pinned = memory;
    else Py_DECREF(memory);
    self->depth += entered;
    return entered ? Py_NewRef(Py_None) : NULL;
}

static PyObject *pause_exit(Pause *self, PyObject *Py_UNUSED(args)) {
    if (self->depth == 1) resume(self);
    if (self->depth == 1 && self->pinned && self->forks == os_forks) {
        PyErr_SetString(PyExc_RuntimeError, "leave paused() in the thread that entered it");
        return NULL;
    }
    self->depth--;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    METHOD("__enter__", pause_enter, METH_NOARGS),
    METHOD("__exit__", pause_exit, METH_VARARGS),
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, pause_new},
    {Py_tp_dealloc, pause_free},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec pause_spec = {"shmreplay._core.Pause", sizeof(Pause), 0, Py_TPFLAGS_DEFAULT, slots};
