/* Plan(outputs, needs, **query): a read's description, parsed once and used many times. */
#include "binding/binding.h"

static bool parse_choice(PyObject *value, const char *const *names, int *choice) {
    for (*choice = 0; PyUnicode_Check(value) && names[*choice]; ++*choice)
        if (PyUnicode_CompareWithASCIIString(value, names[*choice]) == 0) return true;
    return PyErr_Format(PyExc_ValueError, "the core has no choice %R", value);
}

#define AS_NAME(name) #name,
#define CHOICE_PARSER(Type, CHOICES) \
    static bool parse_##Type(PyObject *value, Type *to) { \
        int choice; \
        if (!parse_choice(value, (const char *[]){CHOICES(AS_NAME) NULL}, &choice)) return false; \
        *to = (Type)choice; \
        return true; \
    }

CHOICE_PARSER(Method, METHODS)
CHOICE_PARSER(Unit, UNITS)
CHOICE_PARSER(Pad, PADS)
CHOICE_PARSER(Future, FUTURES)

static bool parse_bool(PyObject *value, bool *to) {
    *to = value == Py_True;
    return PyBool_Check(value) || PyErr_BadArgument();
}

static bool parse_int64_t(PyObject *value, int64_t *to) { return PyArg_Parse(value, "L", to); }
static bool parse_double(PyObject *value, double *to) { return PyArg_Parse(value, "d", to); }

static bool parse_query(PyObject *options, Query *q) {
    Py_ssize_t known = 0;
    PyObject *value;
#define PARSE(type, name, fallback) \
    q->name = fallback; \
    if (options && (value = PyDict_GetItemString(options, #name))) { \
        if (!parse_##type(value, &q->name)) return false; \
        known++; \
    }
    QUERY_OPTIONS(PARSE)
    return !options || known == PyDict_Size(options) ||
           PyErr_Format(PyExc_TypeError, "the core lacks one of the options in %R", options);
}

/* A number of frames to stack, or a tuple of offsets. */
static bool parse_spread(PyObject *given, Output *output) {
    if (!PyTuple_Check(given)) return parse_int64_t(given, &output->spread);
    output->spread = PyTuple_Size(given);
    if (!(output->offsets = PyMem_New(int64_t, (size_t)output->spread))) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < output->spread; i++)
        if (!parse_int64_t(PyTuple_GetItem(given, i), &output->offsets[i])) return false;
    return true;
}

/* An entry is (name, source, leaf, spread, column, of_future). */
static bool parse_output(Plan *self, int i, PyObject *entry) {
    Output *output = &self->outputs[i];
    PyObject *name, *spread;
    const char *wanted;
    int of_future;
    if (!PyArg_ParseTuple(entry, "UsiOLp", &name, &wanted, &output->leaf, &spread, &output->column,
                          &of_future) ||
        !parse_spread(spread, output))
        return false;
    output->of_future = of_future;
    PyTuple_SetItem(self->names, i, Py_NewRef(name));
    for (output->source = sources; output->source->name; output->source++) {
        if (strcmp(output->source->name, wanted) != 0) continue;
        if (!output->source->dtype) return true;
        PyObject *dtype = PyUnicode_FromString(output->source->dtype);
        bool converted = dtype && PyArray_DescrConverter(dtype, &self->dtypes[i]);
        Py_XDECREF(dtype);
        return converted;
    }
    return PyErr_Format(PyExc_ValueError, "the core has no source %s", wanted);
}

static bool parse(Plan *self, PyObject *args, PyObject *options) {
    PyObject *outputs, *needs;
    if (!PyArg_ParseTuple(args, "O!U", &PyList_Type, &outputs, &needs)) return false;
    self->needs = Py_NewRef(needs);
    Py_ssize_t count = PyList_Size(outputs);
    if (count > MAX_OUTPUTS) return PyErr_BadArgument();
    self->names = PyTuple_New(count);
    self->outputs = PyMem_Calloc((size_t)count, sizeof *self->outputs);
    self->dtypes = PyMem_Calloc((size_t)count, sizeof *self->dtypes);
    if (!self->names || !self->outputs || !self->dtypes) return PyErr_NoMemory();
    self->n_outputs = (int)count;
    for (int i = 0; i < count; i++)
        if (!parse_output(self, i, PyList_GetItem(outputs, i))) return false;
    return parse_query(options, &self->query);
}

static PyObject *plan_new(PyTypeObject *type, PyObject *args, PyObject *options) {
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !parse((Plan *)self, args, options)) Py_CLEAR(self);
    return self;
}

static void plan_free(Plan *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    for (int i = 0; i < self->n_outputs; i++) {
        Py_XDECREF((PyObject *)self->dtypes[i]);
        PyMem_Free(self->outputs[i].offsets);
    }
    Py_XDECREF(self->names);
    Py_XDECREF(self->needs);
    PyMem_Free(self->outputs);
    PyMem_Free(self->dtypes);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyType_Slot slots[] = {{Py_tp_new, plan_new}, {Py_tp_dealloc, plan_free}, {0}};

PyType_Spec plan_spec = {"shmreplay._core.Plan", sizeof(Plan), 0, Py_TPFLAGS_DEFAULT, slots};
