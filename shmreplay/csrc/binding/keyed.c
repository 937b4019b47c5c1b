/* Core's methods that take keys, as a C-contiguous int64 array of any shape. */
#include "binding/binding.h"

#include <math.h>

#include "ops/starts.h"
#include "segment/journal.h"

int parse_keys(PyObject *object, Keys *keys) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || !PyArray_EquivTypenums(PyArray_TYPE(array), NPY_INT64) ||
        !PyArray_ISCARRAY_RO(array)) {
        PyErr_SetString(PyExc_TypeError, "keys must be a C-contiguous int64 array");
        return false;
    }
    *keys = (Keys){array, PyArray_DATA(array), PyArray_SIZE(array)};
    return true;
}

static PyObject *shaped_like(Keys keys, int type) {
    return PyArray_SimpleNew(PyArray_NDIM(keys.array), PyArray_DIMS(keys.array), type);
}

/* `values` has an entry for each leaf: None, or a value for each key. */
PyObject *core_update(Core *self, PyObject *args) {
    Keys keys;
    PyObject *values, *timeout;
    if (!PyArg_ParseTuple(args, "O&O!O", parse_keys, &keys, &PyTuple_Type, &values, &timeout))
        return NULL;
    Input input;
    input.n_converted = 0;
    bool good = true;
    for (int i = 0; good && i < self->buffer.n_leaves; i++) {
        PyObject *value = PyTuple_GetItem(values, i);
        input.columns[i].data = NULL;
        if (value != Py_None) good = input_take(&input, self, i, value, keys.count);
    }
    HostCall host;
    int64_t applied = 0;
    good = good && begin(&host, self, timeout) &&
           finish(&host, edit_rows(&host.call, keys.data, keys.count, input.columns, &applied));
    input_release(&input);
    return good ? PyLong_FromLongLong(applied) : NULL;
}

PyObject *core_discard(Core *self, PyObject *args) {
    Keys keys;
    PyObject *timeout;
    HostCall host;
    int64_t rows = 0;
    bool good = PyArg_ParseTuple(args, "O&O", parse_keys, &keys, &timeout) &&
                begin(&host, self, timeout) &&
                finish(&host, discard_episodes(&host.call, keys.data, keys.count, &rows));
    return good ? PyLong_FromLongLong(rows) : NULL;
}

/* A row that has left the ring does not count as one. */
PyObject *core_are_discarded(Core *self, PyObject *object) {
    const Buffer *b = &self->buffer;
    Keys keys;
    PyObject *result = parse_keys(object, &keys) ? shaped_like(keys, NPY_BOOL) : NULL;
    HostCall host;
    if (!result || !begin_locked(&host, self)) return Py_XDECREF(result), NULL;
    const Ring ring = ring_now(b);
    bool *discarded = PyArray_DATA((PyArrayObject *)result);
    for (int64_t i = 0; i < keys.count; pulse(b, i++))
        discarded[i] = is_live(&ring, keys.data[i]) && !is_stored(b, &ring, keys.data[i]);
    finish_locked(&host);
    return result;
}

PyObject *core_update_priorities(Core *self, PyObject *args) {
    Keys keys;
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O&O", parse_keys, &keys, &given)) return NULL;
    PyArrayObject *errors = as_flat_array(given, NPY_FLOAT64);
    if (!errors) return NULL;
    float *priorities = PyMem_Malloc((size_t)keys.count * (sizeof(float) + sizeof(bool)));
    HostCall host;
    int64_t applied = 0;
    bool good = false;
    if (!priorities) {
        PyErr_NoMemory();
    } else if (PyArray_SIZE(errors) != keys.count || !self->buffer.index) {
        PyErr_BadInternalCall();
    } else {
        bool *skip = (bool *)(priorities + keys.count);
        for (int64_t i = 0; i < keys.count; i++) skip[i] = keys.data[i] == NO_KEY;
        good =
            narrow_priorities((Column){PyArray_DATA(errors), sizeof(double)}, keys.count, skip,
                              priorities) &&
            begin(&host, self, Py_None) &&
            finish(&host, set_priorities(&host.call, keys.data, keys.count, priorities, &applied));
    }
    PyMem_Free(priorities);
    Py_DECREF(errors);
    return good ? PyLong_FromLongLong(applied) : NULL;
}

PyObject *core_priorities(Core *self, PyObject *object) {
    const Buffer *b = &self->buffer;
    Keys keys;
    PyObject *result = parse_keys(object, &keys) ? shaped_like(keys, NPY_FLOAT32) : NULL;
    HostCall host;
    if (!result || !begin_locked(&host, self)) return Py_XDECREF(result), NULL;
    Ring ring = ring_now(b);
    float *priorities = PyArray_DATA((PyArrayObject *)result);
    for (int64_t i = 0; i < keys.count; pulse(b, i++)) {
        int64_t key = keys.data[i];
        priorities[i] = is_live(&ring, key) && has_priority(b, link_of(b, &ring, key))
                            ? b->priorities[slot_of(&ring, key)]
                            : NAN;
    }
    finish_locked(&host);
    return result;
}

/* Which rows could start an item of a plan that stays within episodes. */
PyObject *core_suits(Core *self, PyObject *args) {
    const Buffer *b = &self->buffer;
    Plan *plan;
    Keys keys;
    if (!PyArg_ParseTuple(args, "O!O&", plan_type, &plan, parse_keys, &keys)) return NULL;
    PyObject *result = shaped_like(keys, NPY_BOOL);
    HostCall host;
    if (!result || !begin_locked(&host, self)) return Py_XDECREF(result), NULL;
    const Read r = {.query = &plan->query, .ring = ring_now(b)};
    bool *suits = PyArray_DATA((PyArrayObject *)result);
    for (int64_t i = 0, hops = 0; i < keys.count; pulse(b, i++)) {
        int64_t key = keys.data[i];
        suits[i] = is_readable(b, &r, key) && span_fits(b, &r, key, &hops) &&
                   link_of(b, &r.ring, key)->step % r.query->stride == 0 &&
                   (!r.query->needs_next || has_next_or_terminates(b, &r, key));
    }
    finish_locked(&host);
    return result;
}

/* Which rows are live, and not written back since the count of edits was `then`. */
PyObject *core_unchanged(Core *self, PyObject *args) {
    const Buffer *b = &self->buffer;
    Keys keys;
    long long then;
    if (!PyArg_ParseTuple(args, "O&L", parse_keys, &keys, &then)) return NULL;
    PyObject *result = shaped_like(keys, NPY_BOOL);
    HostCall host;
    atomic_thread_fence(memory_order_acquire); /* the caller has been reading rows */
    if (!result || !begin_locked(&host, self)) return Py_XDECREF(result), NULL;
    Ring ring = ring_now(b);
    bool *unchanged = PyArray_DATA((PyArrayObject *)result);
    for (int64_t i = 0; i < keys.count; pulse(b, i++)) {
        int64_t key = keys.data[i];
        unchanged[i] = is_stored(b, &ring, key) && !was_edited(b, link_of(b, &ring, key), then);
    }
    finish_locked(&host);
    return result;
}
