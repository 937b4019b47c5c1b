/* Stream: one writer's private state. It has a lane for each environment, and a copy of each
 * lane's latest observation, which `add` compares against and `step` starts from. */
#include "binding/binding.h"

#include "segment/sized.h"

typedef struct {
    PyObject_HEAD
    Core *core;
    int64_t n_lanes;
    int64_t rows; /* the leading axis of `step` and `reset`: n_lanes, or ONE_ROW */
    bool limited, overwrite;
    bool busy;
    unsigned forks;
    Lane *lanes;
    bool *idle; /* lanes with no observation to step from */
    Column *last_obs;
    char *last_bytes;
} Stream;

/* Leave the lanes from `first` on with no episode and no observation. */
static void abandon(Stream *self, size_t first) {
    for (size_t i = first; i < (size_t)self->n_lanes; i++) {
        self->lanes[i].episode = NO_KEY;
        self->idle[i] = true;
    }
}

static void start_new_streams(Stream *self) {
    self->forks = os_forks;
    for (int64_t i = 0; i < self->n_lanes; i++)
        self->lanes[i] = (Lane){NO_KEY, NO_KEY, .page.key = NO_KEY};
}

static PyObject *stream_cut(Stream *self, PyObject *args) {
    unsigned first = 0;
    if (!PyArg_ParseTuple(args, "|I", &first)) return NULL;
    abandon(self, first);
    Py_RETURN_NONE;
}

static void stream_free(Stream *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    Py_XDECREF((PyObject *)self->core);
    PyMem_Free(self->lanes);
    PyMem_Free(self->idle);
    PyMem_Free(self->last_obs);
    PyMem_Free(self->last_bytes);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* A value that has a length is followed by room for its bytes. */
static size_t remembered_size(const Leaf *leaf) {
    size_t size = leaf->has_length ? sizeof(Sized) + leaf->most : leaf->size;
    return size + -size % _Alignof(Sized);
}

static PyObject *stream_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"core", "lanes", "limited", "overwrite", NULL};
    Core *core;
    unsigned lanes = 0;
    int limited = true, overwrite = false;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!|Ipp", names, core_type, &core, &lanes,
                                     &limited, &overwrite))
        return NULL;
    Stream *self = (Stream *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    const Buffer *b = &core->buffer;
    size_t n_lanes = lanes ? lanes : 1, obs_size = 0;
    for (int i = 0; i < b->n_obs; i++) obs_size += remembered_size(&b->leaves[i]);
    self->core = (Core *)Py_NewRef((PyObject *)core);
    self->n_lanes = (int64_t)n_lanes;
    self->rows = lanes ? self->n_lanes : ONE_ROW;
    self->limited = limited;
    self->overwrite = overwrite;
    self->lanes = PyMem_Calloc(n_lanes, sizeof(Lane));
    self->idle = PyMem_Calloc(n_lanes, sizeof(bool));
    self->last_obs = PyMem_Calloc((size_t)b->n_obs, sizeof(Column));
    self->last_bytes = PyMem_Calloc(n_lanes, obs_size);
    if (!self->lanes || !self->idle || !self->last_obs || !self->last_bytes) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    char *bytes = self->last_bytes;
    for (int i = 0; i < b->n_obs; bytes += n_lanes * self->last_obs[i++].stride)
        self->last_obs[i] = (Column){bytes, remembered_size(&b->leaves[i])};
    start_new_streams(self);
    abandon(self, 0);
    return (PyObject *)self;
}

/* Reserve the stream for one call, which must clear `busy` when it is done. */
static bool claim(Stream *self) {
    if (self->forks != os_forks) { /* the streams, and any call in flight, are the parent's */
        self->busy = false;
        start_new_streams(self);
    }
    if (!self->busy) return self->busy = true;
    PyErr_SetString(PyExc_RuntimeError, "this writer is in use by another call; give each thread "
                                        "its own with buffer.writer()");
    return false;
}

static void remember_bytes(Stream *self, int64_t lane, int leaf, Sized bytes) {
    char *to = (char *)cell(self->last_obs[leaf], lane);
    if (self->core->buffer.leaves[leaf].has_length) {
        *(Sized *)to = (Sized){to + sizeof(Sized), bytes.size};
        to += sizeof(Sized);
    }
    memcpy(to, bytes.data, bytes.size);
}

static inline void remember_obs(Stream *self, int64_t lane, const Column *obs, int64_t row) {
    const Buffer *b = &self->core->buffer;
    for (int i = 0; i < b->n_obs; i++) {
        char *value = (char *)cell(obs[i], row);
        const Leaf *leaf = &b->leaves[i];
        remember_bytes(self, lane, i,
                       leaf->has_length ? *as_sized(value) : (Sized){value, leaf->size});
    }
}

/* Note where a row leaves its lane. */
static void advance(Stream *self, int64_t lane, const Write *w, int64_t row) {
    const Buffer *b = &self->core->buffer;
    bool ended = *cell(w->columns[b->terminated], row) || *cell(w->columns[b->truncated], row);
    if (w->keys[row] == NO_KEY) self->lanes[lane].episode = NO_KEY;
    if (ended || w->joining == PARALLEL) self->idle[lane] = ended;
    remember_obs(self, lane, w->columns + b->first_next_obs, row);
}

/* Python words its advice from the bytes of each leaf of the row that found too few frames. */
static bool warn_of_frames(const Core *core, const Write *w, Shortage shortage) {
    const Buffer *b = &core->buffer;
    PyObject *row = PyList_New(b->n_leaves);
    for (int i = 0; row && i < b->n_leaves; i++) {
        size_t size = b->leaves[i].has_length ? 0 : b->leaves[i].size;
        PyObject *leaf =
            PyBytes_FromStringAndSize(cell(w->columns[i], shortage.row), (Py_ssize_t)size);
        if (!leaf || PyList_SetItem(row, i, leaf) < 0) Py_CLEAR(row);
    }
    PyObject *result =
        PyObject_CallFunction(core->on_few_frames, "NLL", row, shortage.size, shortage.streams);
    Py_XDECREF(result);
    return result;
}

/* Python reserves the pages, so that nobody waits for the lock meanwhile. */
static bool grow_pool(Core *core, Shortage shortage) {
    if (!check_open(core)) return false;
    PyObject *reserved = PyObject_CallFunction(core->on_few_frames, "OLL", core->memory,
                                               shortage.pages, shortage.wanted);
    long long pages = reserved ? PyLong_AsLongLong(reserved) : 0;
    Py_XDECREF(reserved);
    HostCall host;
    if (PyErr_Occurred() || !begin_locked(&host, core)) return false;
    frames_grow(&core->buffer, pages);
    return finish_locked(&host);
}

/* Growing and warning come before the rows, since either may be an error. */
static bool write_with_room(Core *core, Write *w, PyObject *timeout) {
    for (;;) {
        HostCall host;
        Shortage shortage;
        if (!begin(&host, core, timeout)) return false;
        Status status = write_rows(&host.call, w, &shortage);
        if (finish(&host, status) || status != FEW_FRAMES) return status == OK;
        if (!(core->buffer.grows ? grow_pool(core, shortage) : warn_of_frames(core, w, shortage)))
            return false;
    }
}

static bool store(Stream *self, Write *w, Input *input, int64_t rows, PyObject *const *args) {
    PyObject *priority = args[0], *timeout = args[1], *const *values = args + 2;
    Core *core = self->core;
    const Buffer *b = &core->buffer;
    for (int i = 0; i < b->n_leaves; i++) {
        if (w->skip && i < b->n_obs) input->columns[i] = self->last_obs[i];
        else if (!input_take(input, core, i, values[i], rows)) return false;
    }
    float one, *priorities = &one;
    if (priority != Py_None) {
        if (!b->index) {
            PyErr_SetString(PyExc_ValueError, "this buffer has no priorities; leave out priority=, "
                                              "or create it with Rank() or Proportional()");
            return false;
        }
        if (!input_take(input, core, b->n_leaves, priority, rows)) return false;
        if (w->count > 1 && !(priorities = PyMem_New(float, (size_t)w->count)))
            return PyErr_NoMemory();
        w->priorities = (Column){(char *)priorities, sizeof(float)};
    }
    bool stored = (priority == Py_None ||
                   narrow_priorities(input->columns[b->n_leaves], w->count, w->skip, priorities)) &&
                  write_with_room(core, w, timeout);
    if (priorities != &one) PyMem_Free(priorities);
    return stored;
}

/* How a call's first rows relate to their lanes' last ones. */
typedef enum {
    COMPARE, /* they follow if their obs is the last next_obs */
    FRESH,   /* they start an episode */
    STEP,    /* they have no obs, and take the last next_obs */
} Continuing;

/* `args` is priority, timeout and a value for each leaf. Returns a key, or an array of them. */
static PyObject *write_values(Stream *self, Joining joining, Continuing how, int64_t rows,
                              PyObject *const *args) {
    int64_t key;
    PyObject *keys = NULL;
    if (rows != ONE_ROW && !(keys = PyArray_SimpleNew(1, &(npy_intp){rows}, NPY_INT64)))
        return NULL;
    Input input;
    input.n_converted = 0;
    Write w = {
        .count = keys ? rows : 1,
        .columns = input.columns,
        .skip = how == STEP ? self->idle : NULL,
        .limited = self->limited,
        .overwrite = self->overwrite,
        .joining = joining,
        .fresh = how == FRESH,
        .lanes = self->lanes,
        .last_obs = self->last_obs,
        .keys = keys ? PyArray_DATA((PyArrayObject *)keys) : &key,
    };
    bool stored = claim(self);
    if (stored) {
        stored = store(self, &w, &input, rows, args);
        if (stored && joining == CONSECUTIVE && w.count) advance(self, 0, &w, w.count - 1);
        for (int64_t i = 0; stored && joining == PARALLEL && i < w.count; i++)
            advance(self, i, &w, i);
        self->busy = false;
    }
    input_release(&input);
    if (stored) return keys ? keys : PyLong_FromLongLong(key);
    Py_XDECREF(keys);
    return NULL;
}

/* A row for each lane. */
static PyObject *stream_add(Stream *self, PyObject *const *args, Py_ssize_t count) {
    return has_arguments(count, 2 + self->core->buffer.n_leaves)
               ? write_values(self, self->rows == ONE_ROW ? CONSECUTIVE : PARALLEL, COMPARE,
                              self->rows, args)
               : NULL;
}

static PyObject *stream_extend(Stream *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 5 + self->core->buffer.n_leaves)) return NULL;
    size_t rows = PyLong_AsSize_t(args[0]);
    if (PyErr_Occurred()) return NULL;
    Joining joining = args[1] == Py_True ? CONSECUTIVE : UNRELATED;
    return write_values(self, joining, args[2] == Py_True ? FRESH : COMPARE, (int64_t)rows,
                        args + 3);
}

/* An idle lane of a vector stream stores nothing, and takes next_obs as its first observation. */
static PyObject *stream_step(Stream *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 2 + self->core->buffer.n_leaves)) return NULL;
    if (self->rows != ONE_ROW || !self->idle[0])
        return write_values(self, PARALLEL, STEP, self->rows, args);
    PyErr_SetString(PyExc_ValueError, "call writer.reset(obs) before step: at first, after an "
                                      "episode ends, and after an error");
    return NULL;
}

static bool reset_lanes(Stream *self, Input *input, PyObject *obs, PyArrayObject *mask) {
    for (int i = 0; i < self->core->buffer.n_obs; i++)
        if (!input_take(input, self->core, i, PyTuple_GetItem(obs, i), self->rows)) return false;
    for (int64_t i = 0; i < self->n_lanes; i++) {
        if (mask && !(i < PyArray_SIZE(mask) && PyArray_BYTES(mask)[i])) continue;
        self->lanes[i].episode = NO_KEY;
        self->idle[i] = false;
        remember_obs(self, i, input->columns, i);
    }
    return true;
}

static PyObject *stream_reset(Stream *self, PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 2) || !check_open(self->core)) return NULL;
    PyArrayObject *mask = NULL;
    if (args[1] != Py_None && !(mask = as_flat_array(args[1], NPY_BOOL))) return NULL;
    Input input;
    input.n_converted = 0;
    bool done = claim(self);
    if (done) {
        done = reset_lanes(self, &input, args[0], mask);
        self->busy = false;
    }
    input_release(&input);
    Py_XDECREF((PyObject *)mask);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* For each lane: its last key, whether its episode is open, and its unroll's first key and steps.
 * A signal's handler may ask during a write's wait, so this works while the stream is busy. */
static PyObject *stream_lanes(Stream *self, PyObject *Py_UNUSED(ignored)) {
    if (self->forks != os_forks && claim(self)) self->busy = false;
    PyObject *lanes = PyList_New(self->n_lanes);
    for (int64_t i = 0; lanes && i < self->n_lanes; i++) {
        const Lane *lane = &self->lanes[i];
        PyObject *one = Py_BuildValue("LiLL", lane->key, lane->episode != NO_KEY,
                                      lane->unrolling.first, lane->unrolling.steps);
        if (!one || PyList_SetItem(lanes, i, one) < 0) Py_CLEAR(lanes);
    }
    return lanes;
}

/* resume(number, lane, obs) goes on after a stream's last row, given its next_obs as bytes. */
static PyObject *stream_resume(Stream *self, PyObject *args) {
    const Buffer *b = &self->core->buffer;
    Lane lane = {.page.key = NO_KEY};
    unsigned number;
    int is_open;
    PyObject *obs;
    if (!PyArg_ParseTuple(args, "I(LpLL)O!", &number, &lane.key, &is_open, &lane.unrolling.first,
                          &lane.unrolling.steps, &PyTuple_Type, &obs))
        return NULL;
    if (number >= self->n_lanes || self->busy) return PyErr_BadArgument(), NULL;
    for (int i = 0; i < b->n_obs; i++) {
        Py_ssize_t size;
        char *data;
        PyObject *bytes = PyTuple_GetItem(obs, i);
        if (!bytes || PyBytes_AsStringAndSize(bytes, &data, &size)) return NULL;
        if ((size_t)size > (b->leaves[i].has_length ? b->leaves[i].most : b->leaves[i].size))
            return PyErr_BadArgument(), NULL;
        remember_bytes(self, number, i, (Sized){data, (size_t)size});
    }
    HostCall host;
    if (!begin_locked(&host, self->core)) return NULL;
    const Ring ring = ring_now(b);
    const Link *last = is_live(&ring, lane.key) ? link_of(b, &ring, lane.key) : NULL;
    if (last && last->episode >= 0 && !last->next) {
        bool goes_on = is_open && !has_ended(b, record_at(b, slot_of(&ring, lane.key)));
        lane.episode = goes_on ? last->episode : NO_KEY;
        lane.step = last->step;
        self->lanes[number] = lane;
    }
    finish_locked(&host);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    METHOD("add", stream_add, METH_FASTCALL),      METHOD("extend", stream_extend, METH_FASTCALL),
    METHOD("step", stream_step, METH_FASTCALL),    METHOD("reset", stream_reset, METH_FASTCALL),
    METHOD("cut", stream_cut, METH_VARARGS),       METHOD("lanes", stream_lanes, METH_NOARGS),
    METHOD("resume", stream_resume, METH_VARARGS), {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, stream_new},
    {Py_tp_dealloc, stream_free},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec stream_spec = {"shmreplay._core.Stream", sizeof(Stream), 0, Py_TPFLAGS_DEFAULT, slots};
