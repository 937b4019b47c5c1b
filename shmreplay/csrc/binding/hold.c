/* Pause and Pin: context managers that keep a hold. They are in C so that no KeyboardInterrupt can
 * come between taking the hold and entering the block, or between leaving it and ending the hold.
 */
#include "binding/binding.h"
#include "sync/hold.h"

typedef struct {
    PyObject_HEAD
    Core *core;
    PyObject *timeout;
    int after_pause, notes_draws;
    Draws draws;
    int hold, depth;
    unsigned forks;
    PyObject *memory; /* while it is held, since its mutex must stay mapped */
} Holder;

/* Pause(core, timeout), Pin(core, timeout, after_pause[, notes_draws]) */
static PyObject *holder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *core, *timeout;
    int after_pause = true, notes_draws = false;
    if (!PyArg_ParseTuple(args, "O!O|pp", core_type, &core, &timeout, &after_pause, &notes_draws))
        return NULL;
    Holder *self = (Holder *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->core = (Core *)Py_NewRef(core);
    self->timeout = Py_NewRef(timeout);
    self->after_pause = after_pause;
    self->notes_draws = notes_draws;
    if (notes_draws && !draws_open(&self->draws, &self->core->buffer)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void release(Holder *self) {
    if (self->memory && end_hold(&self->core->buffer, self->hold)) Py_CLEAR(self->memory);
}

static void holder_free(Holder *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    release(self);
    draws_close(&self->draws);
    Py_DECREF(self->core);
    Py_DECREF(self->timeout);
    PyObject_Free(self);
    Py_DECREF(type);
}

static bool enter(Holder *self, bool pin, Counts *counts) {
    HostCall host;
    if (!begin(&host, self->core, self->timeout)) return false;
    PyObject *memory = Py_NewRef(host.memory);
    int hold;
    Status status = lock_and_hold(&host.call, pin, self->after_pause, &hold);
    if (!status) {
        *counts = read_counts(host.call.buffer);
        if (self->notes_draws) draws_read(&self->draws, host.call.buffer);
        unlock(&host.call);
    }
    bool entered = finish(&host, status);
    self->forks = os_forks;
    self->depth += entered;
    if (entered && hold >= 0) {
        self->hold = hold;
        self->memory = memory;
    } else {
        Py_DECREF(memory);
    }
    return entered;
}

static PyObject *pause_enter(Holder *self, PyObject *Py_UNUSED(ignored)) {
    return enter(self, false, &(Counts){0}) ? Py_NewRef(Py_None) : NULL;
}

/* Gives the counts at the moment of pinning. */
static PyObject *pin_enter(Holder *self, PyObject *Py_UNUSED(ignored)) {
    Counts counts;
    return enter(self, true, &counts) ? counts_as_tuple(&counts) : NULL;
}

/* As they were at that moment, or None. */
static PyObject *pin_draws(Holder *self, PyObject *Py_UNUSED(ignored)) {
    return self->notes_draws ? draws_as_tuple(&self->draws) : Py_NewRef(Py_None);
}

static PyObject *pin_move(Holder *self, PyObject *args) {
    long long key;
    if (!PyArg_ParseTuple(args, "L", &key)) return NULL;
    if (self->memory) move_pin(&self->core->buffer, self->hold, key);
    Py_RETURN_NONE;
}

static PyObject *holder_exit(Holder *self, PyObject *Py_UNUSED(args)) {
    if (self->depth == 1) release(self);
    if (self->depth == 1 && self->memory && self->forks == os_forks) {
        PyErr_SetString(PyExc_RuntimeError, "leave paused() in the thread that entered it");
        return NULL;
    }
    self->depth--;
    Py_RETURN_NONE;
}

static PyMethodDef pause_methods[] = {
    METHOD("__enter__", pause_enter, METH_NOARGS),
    METHOD("__exit__", holder_exit, METH_VARARGS),
    {0},
};

static PyMethodDef pin_methods[] = {
    METHOD("__enter__", pin_enter, METH_NOARGS),
    METHOD("__exit__", holder_exit, METH_VARARGS),
    METHOD("draws", pin_draws, METH_NOARGS),
    METHOD("move_to", pin_move, METH_VARARGS),
    {0},
};

#define SLOTS(methods) \
    (PyType_Slot[]) { \
        {Py_tp_new, holder_new}, {Py_tp_dealloc, holder_free}, {Py_tp_methods, methods}, {0} \
    }

PyType_Spec pause_spec = {"shmreplay._core.Pause", sizeof(Holder), 0, Py_TPFLAGS_DEFAULT,
                          SLOTS(pause_methods)};
PyType_Spec pin_spec = {"shmreplay._core.Pin", sizeof(Holder), 0, Py_TPFLAGS_DEFAULT,
                        SLOTS(pin_methods)};
