/* Core.read: finding the arrays that a read fills. */
#include "binding.h"

#include "../read.h"

#define MAX_OUTPUTS (2 * MAX_LEAVES + N_SOURCES)
#define MAX_KEY_DIMS 8
#define MAX_CELLS ((int64_t)1 << 31)
#define SMALLEST_SPARE ((size_t)64 << 10) /* malloc reuses smaller blocks by itself */
#define SPARES_SIZE ((size_t)256 << 20)

typedef struct {
    int type, ndim;
    npy_intp shape[MAX_KEY_DIMS + 1 + MAX_DIMS];
    size_t size;
} Form;

static bool has_form(PyObject *object, const Form *form) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyArray_TYPE(array) == form->type && PyArray_ISCARRAY(array) &&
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

/* Fresh pages cost more to fault in than to fill, so use a large array again if we alone hold it.
 */
static PyObject *new_array(Spares *spares, const Form *form) {
    bool worth_keeping = form->size >= SMALLEST_SPARE && form->size <= SPARES_SIZE / 2;
    for (int i = 0; worth_keeping && i < MAX_SPARES; i++) {
        PyObject *spare = spares->arrays[i];
        if (spare && Py_REFCNT(spare) == 1 && has_form(spare, form)) return Py_NewRef(spare);
    }
    PyObject *array = PyArray_SimpleNew(form->ndim, form->shape, form->type);
    if (!array || !worth_keeping) return array;
    do drop_spare(spares, spares->next = (spares->next + 1) % MAX_SPARES);
    while (spares->arrays[spares->next] || spares->total_size + form->size > SPARES_SIZE);
    spares->arrays[spares->next] = Py_NewRef(array);
    spares->total_size += spares->sizes[spares->next] = form->size;
    return array;
}

static const struct {
    int type;
    size_t size;
} derived_types[N_SOURCES] = {
    [OUT_KEY] = {NPY_INT64, 8},           [OUT_MASK] = {NPY_BOOL, 1},
    [OUT_START_KEY] = {NPY_INT64, 8},     [OUT_WEIGHT] = {NPY_FLOAT32, 4},
    [OUT_PROBABILITY] = {NPY_FLOAT64, 8}, [OUT_RETURN] = {NPY_FLOAT32, 4},
    [OUT_DISCOUNT] = {NPY_FLOAT32, 4},    [OUT_STEPS] = {NPY_INT64, 8},
    [OUT_HAS_NEXT] = {NPY_BOOL, 1},       [OUT_SLOT] = {NPY_INT64, 8},
    [OUT_EPISODE] = {NPY_INT64, 8},       [OUT_EDITS] = {NPY_INT64, 8},
    [OUT_TO_NEXT] = {NPY_INT64, 8},
};

/* `items` is the shape that every output starts with. */
static Form form_of(const Core *core, const Read *r, const Form *items, const Output *output) {
    const Query *q = &r->query;
    Form form = *items;
    form.type = derived_types[output->source].type;
    form.size = derived_types[output->source].size;
    if (is_wide(q, output->source)) form.shape[form.ndim++] = output_width(q, output->source);
    if (output->source < N_TRACKS) {
        const LeafType *type = &core->types[output->leaf];
        form.type = type->dtype->type_num;
        form.size = core->buffer.leaves[output->leaf].size;
        for (int i = 0; i < type->ndim; i++) form.shape[form.ndim++] = type->shape[i];
    }
    form.size *= (size_t)(r->count * output_width(q, output->source));
    return form;
}

static bool overlap(PyArrayObject *x, PyArrayObject *y) {
    return PyArray_BYTES(x) < PyArray_BYTES(y) + PyArray_NBYTES(y) &&
           PyArray_BYTES(y) < PyArray_BYTES(x) + PyArray_NBYTES(x);
}

static PyObject *given_array(PyObject *out, int i, const Form *form, PyObject *name) {
    PyObject *array = PyTuple_GetItem(out, i);
    if (!array) return NULL;
    bool usable = has_form(array, form);
    for (int j = 0; j < i && usable; j++)
        usable = !overlap((PyArrayObject *)array, (PyArrayObject *)PyTuple_GetItem(out, j));
    if (usable) return Py_NewRef(array);
    PyObject *shape = PyArray_IntTupleFromIntp(form->ndim, form->shape);
    PyObject *dtype = (PyObject *)PyArray_DescrFromType(form->type);
    if (shape)
        PyErr_Format(PyExc_ValueError,
                     "out's %R must be a writable, C-contiguous %S array of shape %S that overlaps "
                     "no other; pass a batch from an earlier call with the same options",
                     name, dtype, shape);
    Py_XDECREF(shape);
    Py_DECREF(dtype);
    return NULL;
}

/* Each of `wanted` is (source, leaf, name). */
static bool parse_outputs(const Core *core, Read *r, PyObject *wanted) {
    if ((r->n_outputs = (int)PyTuple_Size(wanted)) > MAX_OUTPUTS) return false;
    for (int i = 0; i < r->n_outputs; i++) {
        PyObject *entry = PyTuple_GetItem(wanted, i);
        if (PyTuple_Size(entry) != 3) return false;
        long source = PyLong_AsLong(PyTuple_GetItem(entry, 0));
        long leaf = PyLong_AsLong(PyTuple_GetItem(entry, 1));
        if (source < 0 || source >= N_SOURCES || leaf < 0 || leaf >= core->buffer.n_leaves)
            return false;
        r->outputs[i] = (Output){(int)source, (int)leaf, NULL};
    }
    return true;
}

static bool size_is_possible(const Core *core, Read *r, const Form *items) {
    double size = (double)(r->count * (3 + 2 * path_width(&r->query))) * sizeof(int64_t);
    for (int i = 0; i < r->n_outputs; i++)
        size += (double)form_of(core, r, items, &r->outputs[i]).size;
    if (size > 1e8 && size > (double)os_physical_memory()) {
        PyErr_Format(PyExc_MemoryError,
                     "this batch needs %lld MB, more than the machine has; ask for fewer rows",
                     (long long)(size / 1e6));
        return false;
    }
    r->footprint = (size_t)size;
    return true;
}

static PyObject *find_arrays(Core *core, Read *r, const Form *items, PyObject *wanted,
                             PyObject *out) {
    PyObject *arrays = PyTuple_New(r->n_outputs);
    for (int i = 0; arrays && i < r->n_outputs; i++) {
        Form form = form_of(core, r, items, &r->outputs[i]);
        PyObject *array =
            out == Py_None || i >= PyTuple_Size(out)
                ? new_array(&core->spares, &form)
                : given_array(out, i, &form, PyTuple_GetItem(PyTuple_GetItem(wanted, i), 2));
        if (array) {
            r->outputs[i].data = PyArray_DATA((PyArrayObject *)array);
            PyTuple_SetItem(arrays, i, array);
        } else {
            Py_CLEAR(arrays);
        }
    }
    return arrays;
}

static bool parse_query(PyObject *tuple, Query *q) {
    int method, by, padding, window, stacked, following;
    long long behind, span, stride;
    double gamma;
    if (!PyArg_ParseTuple(tuple, "iiipppLLLd", &method, &by, &padding, &window, &stacked,
                          &following, &behind, &span, &stride, &gamma))
        return false;
    *q = (Query){(Method)method, (Unit)by, (Padding)padding, window, stacked, following,
                 behind,         span,     stride,           gamma};
    return true;
}

/* The shape of the items: that of the given keys, or (batch,), or (members, batch). */
static bool parse_items(PyObject *object, Read *r, Form *items) {
    if (r->query.method == GIVEN) {
        Keys keys;
        if (!parse_keys(object, &keys)) return false;
        r->given = keys.data;
        items->ndim = PyArray_NDIM(keys.array);
        for (int i = 0; i < items->ndim && i < MAX_KEY_DIMS; i++)
            items->shape[i] = PyArray_DIM(keys.array, i);
    } else if ((items->ndim = PyArray_IntpFromSequence(object, items->shape, MAX_KEY_DIMS)) < 0) {
        return false;
    }
    double count = 1;
    for (int i = 0; i < items->ndim && i < MAX_KEY_DIMS; i++) count *= (double)items->shape[i];
    if (items->ndim > MAX_KEY_DIMS || count * (double)path_width(&r->query) > (double)MAX_CELLS) {
        PyErr_Format(PyExc_ValueError,
                     "a batch may have at most %d leading axes and touch at most "
                     "%lld steps; ask for fewer",
                     MAX_KEY_DIMS, (long long)MAX_CELLS);
        return false;
    }
    r->count = (int64_t)count;
    r->members = r->query.method == BOOTSTRAP ? items->shape[0] : 1;
    return true;
}

PyObject *core_read(Core *self, PyObject *args) {
    Output outputs[MAX_OUTPUTS];
    Read r = {.outputs = outputs};
    Form items;
    PyObject *query, *wanted, *needs, *shape_or_keys, *timeout, *out;
    if (!PyArg_ParseTuple(args, "O!O!UOdLOO", &PyTuple_Type, &query, &PyTuple_Type, &wanted, &needs,
                          &shape_or_keys, &r.beta, &r.min_size, &timeout, &out) ||
        !parse_query(query, &r.query) || !parse_items(shape_or_keys, &r, &items))
        return NULL;
    if (!parse_outputs(self, &r, wanted)) {
        PyErr_BadInternalCall();
        return NULL;
    }
    r.wait_for_rows = timeout != Py_None;

    bool sampling = is_sample(&r.query);
    if (!check_usable(self, sampling) || !size_is_possible(self, &r, &items)) return NULL;
    PyObject *arrays = find_arrays(self, &r, &items, wanted, out);
    HostCall host;
    if (arrays && begin(&host, self, timeout)) {
        host.sampling = sampling;
        host.min_size = r.min_size;
        host.needs = needs;
        if (finish(&host, read_rows(&host.call, &r))) return arrays;
    }
    Py_XDECREF(arrays);
    return NULL;
}
