/* Core.read: finding the arrays that a read fills. */
#include "binding/binding.h"

#include "segment/sized.h"

#define MAX_KEY_DIMS 8
#define MAX_CELLS ((int64_t)1 << 31)
#define SMALLEST_SPARE ((size_t)64 << 10) /* malloc reuses smaller blocks by itself */
#define SPARES_SIZE ((size_t)256 << 20)

typedef struct {
    PyArray_Descr *dtype; /* borrowed */
    int ndim;
    npy_intp shape[MAX_KEY_DIMS + 2 + MAX_DIMS];
    size_t size;
} Form;

static bool has_form(PyObject *object, const Form *form) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyArray_TYPE(array) == form->dtype->type_num &&
           PyArray_ITEMSIZE(array) == PyDataType_ELSIZE(form->dtype) && PyArray_ISCARRAY(array) &&
           PyArray_NDIM(array) == form->ndim &&
           PyArray_CompareLists(PyArray_DIMS(array), form->shape, form->ndim);
}

static void drop_spare(Spares *spares, int i) {
    spares->total_size -= spares->sizes[i];
    spares->sizes[i] = 0;
    Py_CLEAR(spares->arrays[i]);
}

void spares_clear(Spares *spares) {
    for (int i = 0; i < MAX_SPARES; i++) drop_spare(spares, i);
}

/* Fresh pages cost more to fault in than to fill, so reuse a large array that callers have dropped.
 */
static PyObject *new_array(Spares *spares, const Form *form) {
    bool worth_keeping = form->size >= SMALLEST_SPARE && form->size <= SPARES_SIZE / 2 &&
                         form->dtype->type_num != NPY_OBJECT;
    for (int i = 0; worth_keeping && i < MAX_SPARES; i++) {
        PyObject *spare = spares->arrays[i];
        if (spare && Py_REFCNT(spare) == 1 && has_form(spare, form)) return Py_NewRef(spare);
    }
    Py_INCREF((PyObject *)form->dtype); /* which the array takes */
    PyObject *array = PyArray_SimpleNewFromDescr(form->ndim, form->shape, form->dtype);
    if (!array || !worth_keeping) return array;
    do drop_spare(spares, spares->next = (spares->next + 1) % MAX_SPARES);
    while (spares->arrays[spares->next] || spares->total_size + form->size > SPARES_SIZE);
    spares->arrays[spares->next] = Py_NewRef(array);
    spares->total_size += spares->sizes[spares->next] = form->size;
    return array;
}

/* spare(shape) gives an array of bytes, as a read would find one. */
PyObject *core_spare(Core *self, PyObject *shape) {
    Form form = {.dtype = PyArray_DescrFromType(NPY_UINT8)};
    Py_DECREF((PyObject *)form.dtype); /* which NumPy keeps for good */
    const int most = sizeof form.shape / sizeof *form.shape;
    if ((form.ndim = PyArray_IntpFromSequence(shape, form.shape, most)) < 0) return NULL;
    if (form.ndim > most) return PyErr_BadArgument(), NULL;
    form.size = (size_t)PyArray_MultiplyList(form.shape, form.ndim);
    if (form.size > os_physical_memory()) return too_large((double)form.size);
    return new_array(&self->spares, &form);
}

static size_t item_size(const Core *core, const Plan *plan, int i) {
    const Output *output = &plan->outputs[i];
    size_t size = plan->dtypes[i]                      ? (size_t)PyDataType_ELSIZE(plan->dtypes[i])
                  : gives_sized(&core->buffer, output) ? sizeof(Sized)
                                                       : core->buffer.leaves[output->leaf].size;
    return size * (size_t)values_an_item(&plan->query, output->source->extent) *
           (size_t)(output->spread ? output->spread : 1);
}

/* Extend the items' shape, whose first `axes` every output starts with, to one output's. */
static void extend_form(const Core *core, const Plan *plan, int i, int axes, Form *form) {
    const Output *output = &plan->outputs[i];
    const LeafType *leaf = &core->types[output->leaf];
    if (plan->query.window && output->source->extent == EACH_STEP)
        form->shape[axes++] = steps_shown(&plan->query);
    if (output->spread) form->shape[axes++] = output->spread;
    for (int axis = 0; !plan->dtypes[i] && axis < leaf->ndim; axis++)
        form->shape[axes++] = leaf->shape[axis];
    form->ndim = axes;
    form->dtype = plan->dtypes[i] ? plan->dtypes[i] : leaf->dtype;
}

static bool overlap(PyArrayObject *x, PyArrayObject *y) {
    return PyArray_BYTES(x) < PyArray_BYTES(y) + PyArray_NBYTES(y) &&
           PyArray_BYTES(y) < PyArray_BYTES(x) + PyArray_NBYTES(x);
}

static PyObject *given_array(PyObject *out, int i, const Form *form, PyObject *name) {
    PyObject *array = PyTuple_GetItem(out, i);
    bool usable = has_form(array, form);
    for (int j = 0; j < i && usable; j++) {
        PyObject *other = PyTuple_GetItem(out, j);
        usable = other == Py_None || !overlap((PyArrayObject *)array, (PyArrayObject *)other);
    }
    if (usable) return Py_NewRef(array);
    PyObject *shape = PyArray_IntTupleFromIntp(form->ndim, form->shape);
    if (shape)
        PyErr_Format(PyExc_ValueError,
                     "out's %R must be a writable, C-contiguous %S array of shape %S that overlaps "
                     "no other; pass a batch from an earlier call with the same options",
                     name, (PyObject *)form->dtype, shape);
    Py_XDECREF(shape);
    return NULL;
}

PyObject *too_large(double size) {
    return PyErr_Format(PyExc_MemoryError,
                        "this batch needs %lld MB, more than the machine has; ask for fewer rows",
                        (long long)(size / 1e6));
}

static bool size_is_possible(const Core *core, const Plan *plan, Read *r, const Form *items) {
    double size = (double)working_size(&core->buffer, r);
    for (int i = 0; i < r->n_outputs; i++)
        size += (double)(r->item_sizes[i] = item_size(core, plan, i)) * (double)items->size;
    if (size > 1e8 && size > (double)os_physical_memory()) return too_large(size);
    r->footprint = (size_t)size;
    return true;
}

/* Only a large read asks how many cores this process may use. */
static bool choose_threads(Read *r) {
    size_t threads = r->footprint / BYTES_A_THREAD;
    if (threads < 2 || r->count < 2) return true;
    PyObject *module = PyImport_ImportModule("shmreplay._os");
    PyObject *host = module ? PyObject_GetAttrString(module, "host") : NULL;
    PyObject *answer = host ? PyObject_CallMethod(host, "usable_cores", NULL) : NULL;
    size_t cores = answer ? PyLong_AsSize_t(answer) : 0;
    Py_XDECREF(answer);
    Py_XDECREF(host);
    Py_XDECREF(module);
    if (threads > cores) threads = cores;
    r->threads = threads < MAX_THREADS ? (int)threads : MAX_THREADS;
    return !PyErr_Occurred();
}

/* `out` has arrays, or None, for the first outputs. */
static PyObject *find_arrays(Core *core, const Plan *plan, Read *r, const Form *items,
                             PyObject *out) {
    PyObject *arrays = PyTuple_New(r->n_outputs);
    Form form = *items;
    for (int i = 0, given = (int)PyTuple_Size(out); arrays && i < r->n_outputs; i++) {
        extend_form(core, plan, i, items->ndim, &form);
        form.size = r->item_sizes[i] * items->size;
        r->has_sized |= gives_sized(&core->buffer, &r->outputs[i]);
        PyObject *array = i < given && PyTuple_GetItem(out, i) != Py_None
                              ? given_array(out, i, &form, PyTuple_GetItem(plan->names, i))
                              : new_array(&core->spares, &form);
        if (array) {
            r->data[i] = PyArray_DATA((PyArrayObject *)array);
            PyTuple_SetItem(arrays, i, array);
        } else {
            Py_CLEAR(arrays);
        }
    }
    return arrays;
}

/* The shape of the items: that of the given keys, or (batch,), or (members, batch). */
static bool parse_items(PyObject *object, Read *r, Form *items) {
    if (r->query->method == GIVEN) {
        Keys keys;
        if (!parse_keys(object, &keys)) return false;
        r->given = keys.data;
        items->ndim = PyArray_NDIM(keys.array);
        for (int i = 0; i < items->ndim && i < MAX_KEY_DIMS; i++)
            items->shape[i] = PyArray_DIM(keys.array, i);
    } else if ((items->ndim = PyArray_IntpFromSequence(object, items->shape, MAX_KEY_DIMS)) < 0) {
        return false;
    }
    const Query *q = r->query;
    double count = 1, cells = (double)(path_width(q) + (steps_shown(q) - 1) * q->history);
    for (int i = 0; i < items->ndim && i < MAX_KEY_DIMS; i++) count *= (double)items->shape[i];
    if (items->ndim > MAX_KEY_DIMS || count * cells > (double)MAX_CELLS) {
        PyErr_Format(PyExc_ValueError,
                     "a batch may have at most %d leading axes and touch at most "
                     "%lld steps; ask for fewer",
                     MAX_KEY_DIMS, (long long)MAX_CELLS);
        return false;
    }
    items->size = (size_t)(r->count = (int64_t)count);
    r->members = r->query->method == BOOTSTRAP ? items->shape[0] : 1;
    return true;
}

/* None, or (keys, edges) */
static bool parse_among(PyObject *given, Among *among) {
    Keys keys, edges;
    if (given == Py_None) return true;
    if (!PyArg_ParseTuple(given, "O&O&", parse_keys, &keys, parse_keys, &edges)) return false;
    *among = (Among){keys.data, keys.count, edges.data, edges.count ? edges.count - 1 : 0};
    return keys.count || PyErr_BadArgument();
}

/* None, or (owners, owner, key_offset): only the items where `owners` is `owner` are read. */
static bool parse_part(PyObject *given, Read *r) {
    Keys owners;
    int64_t owner, *places, count = 0;
    if (given == Py_None) return true;
    if (!PyArg_ParseTuple(given, "O&LL", parse_keys, &owners, &owner, &r->key_offset)) return false;
    if (owners.count != r->count) return PyErr_BadArgument();
    if (!(r->places = places = PyMem_New(int64_t, (size_t)r->count + 1))) return PyErr_NoMemory();
    for (int64_t i = 0; i < owners.count; i++) {
        places[count] = i;
        count += owners.data[i] == owner;
    }
    r->count = count;
    return true;
}

/* Without the GIL there can be no objects, so these are read as Sized, and made bytes afterwards.
 */
static bool read_with_sized(HostCall *host, Read *r, PyObject *arrays) {
    const Buffer *b = host->call.buffer;
    bool good = true;
    for (int i = 0; i < r->n_outputs; i++)
        if (gives_sized(b, &r->outputs[i])) {
            size_t count = (size_t)PyArray_SIZE((PyArrayObject *)PyTuple_GetItem(arrays, i));
            good &= (r->data[i] = PyMem_Calloc(count + 1, sizeof(Sized))) != NULL;
        }
    host->call.detail = (int64_t)r->footprint;
    good = finish(host, good ? read_rows(&host->call, r) : NO_MEMORY);
    for (int i = 0; i < r->n_outputs; i++) {
        if (!gives_sized(b, &r->outputs[i])) continue;
        PyObject **objects = PyArray_DATA((PyArrayObject *)PyTuple_GetItem(arrays, i));
        for (int64_t nth = 0, at; r->data[i] && (at = nth_sized(r, i, nth)) >= 0; nth++) {
            Sized value = ((Sized *)r->data[i])[at];
            if (good) {
                PyObject *old = objects[at];
                objects[at] = value.size && !value.data
                                  ? PyErr_NoMemory()
                                  : PyBytes_FromStringAndSize(value.data, (Py_ssize_t)value.size);
                good = objects[at] != NULL;
                Py_XDECREF(old);
            }
            free(value.data);
        }
        PyMem_Free(r->data[i]);
    }
    return good;
}

static PyObject *read_into_arrays(Core *self, const Plan *plan, Read *r, const Form *items,
                                  PyObject *out) {
    if (r->query->method == DISTINCT && r->min_size < r->count) r->min_size = r->count;
    if (r->query->method == QUEUED) r->min_size = r->count;
    if (r->query->method == QUEUED && !self->buffer.unroll_length) return PyErr_BadArgument(), NULL;
    if (!check_open(self) || !size_is_possible(self, plan, r, items) || !choose_threads(r))
        return NULL;
    PyObject *arrays = find_arrays(self, plan, r, items, out);
    HostCall host;
    if (arrays && begin(&host, self, Py_None)) {
        host.min_size = r->min_size;
        host.needs = plan->needs;
        if (r->has_sized ? read_with_sized(&host, r, arrays)
                         : finish(&host, read_rows(&host.call, r)))
            return arrays;
    }
    Py_XDECREF(arrays);
    return NULL;
}

PyObject *core_read(Core *self, PyObject *args) {
    char *data[MAX_OUTPUTS];
    size_t item_sizes[MAX_OUTPUTS];
    Read r = {.data = data, .item_sizes = item_sizes};
    Form items;
    Plan *plan;
    PyObject *shape_or_keys, *out, *among = Py_None, *part = Py_None;
    if (!PyArg_ParseTuple(args, "O!OdLO!|OO", plan_type, &plan, &shape_or_keys, &r.beta,
                          &r.min_size, &PyTuple_Type, &out, &among, &part))
        return NULL;
    r.query = &plan->query;
    r.outputs = plan->outputs;
    r.n_outputs = plan->n_outputs;
    for (int i = 0; i < r.n_outputs; i++)
        if (r.outputs[i].leaf < 0 || r.outputs[i].leaf >= self->buffer.n_leaves)
            return PyErr_Format(PyExc_ValueError, "this plan is for another buffer");
    if (!parse_items(shape_or_keys, &r, &items) || !parse_among(among, &r.among) ||
        !parse_part(part, &r))
        return NULL;
    PyObject *arrays = read_into_arrays(self, plan, &r, &items, out);
    PyMem_Free((void *)r.places);
    return arrays;
}
