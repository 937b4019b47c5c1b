/* Taking values from Python. Well-formed ones are used where they lie. All others go to the
 * schema's converter, which is the one place that decides what is allowed. */
#include "binding/binding.h"

#include <float.h>
#include <math.h>

#include "segment/sized.h"

/* A read-only array may be a view of the very slot that is about to be written, so it is copied. */
static inline __attribute__((always_inline)) bool has_layout(PyObject *value, const LeafType *type,
                                                             int64_t rows) {
    if (!PyArray_CheckExact(value)) return false;
    PyArrayObject *array = (PyArrayObject *)value;
    int lead = rows != ONE_ROW;
    if (PyArray_NDIM(array) != lead + type->ndim || !PyArray_ISCARRAY(array)) return false;
    int kind = type->dtype->type_num;
    if (PyArray_TYPE(array) != kind && !PyArray_EquivTypenums(PyArray_TYPE(array), kind))
        return false;
    if (PyArray_ITEMSIZE(array) != PyDataType_ELSIZE(type->dtype)) return false; /* of text */
    if (lead && PyArray_DIM(array, 0) != rows) return false;
    for (int i = 0; i < type->ndim; i++)
        if (PyArray_DIM(array, lead + i) != type->shape[i]) return false;
    return true;
}

static bool is_in_bounds(const LeafType *type, const int64_t *values, npy_intp count) {
    if (!type->bounded) return true;
    if (type->dtype->type_num != NPY_INT64) return false;
    for (npy_intp i = 0; i < count; i++)
        if (values[i] < type->low || values[i] > type->high) return false;
    return true;
}

static bool take_scalar(const LeafType *type, PyObject *value, int64_t *to) {
    int kind = type->dtype->type_num;
    if (Py_TYPE(value) == type->dtype->typeobj && !PyTypeNum_ISSTRING(kind)) {
        PyArray_ScalarAsCtype(value, to);
    } else if (kind == NPY_BOOL && PyBool_Check(value)) {
        memset(to, value == Py_True, 1);
    } else if (kind == NPY_FLOAT64 && PyFloat_Check(value)) {
        memcpy(to, &(double){PyFloat_AsDouble(value)}, sizeof(double));
    } else if (kind == NPY_FLOAT32 && PyFloat_Check(value)) {
        double wide = PyFloat_AsDouble(value);
        if (fabs(wide) > FLT_MAX) return false;
        memcpy(to, &(float){(float)wide}, sizeof(float));
    } else if ((kind == NPY_INT64 || kind == NPY_FLOAT32) && PyLong_CheckExact(value)) {
        int overflow;
        *to = PyLong_AsLongLongAndOverflow(value, &overflow);
        if (overflow) return false;
        if (kind == NPY_FLOAT32) memcpy(to, &(float){(float)*to}, sizeof(float));
    } else {
        return false;
    }
    return is_in_bounds(type, to, 1);
}

static PyObject *converted(Input *input, const Core *core, int leaf, PyObject *value,
                           int64_t rows) {
    value = rows == ONE_ROW
                ? PyObject_CallFunction(core->convert, "iO()", leaf, value)
                : PyObject_CallFunction(core->convert, "iO(L)", leaf, value, (long long)rows);
    if (!value) return NULL;
    input->converted[input->n_converted++] = value;
    if (has_layout(value, &core->types[leaf], rows)) return value;
    return PyErr_Format(PyExc_SystemError, "the converter returned a malformed array");
}

/* The converter gives an array of its own, with each row's value as bytes. */
static bool take_sized(Input *input, const Core *core, int leaf, PyObject *value, int64_t rows) {
    PyArrayObject *values = (PyArrayObject *)converted(input, core, leaf, value, rows);
    if (!values) return false;
    npy_intp count = PyArray_SIZE(values),
             words = count * (npy_intp)(sizeof(Sized) / sizeof(void *));
    PyObject *memory = PyArray_SimpleNew(1, &words, NPY_INTP);
    if (!memory) return false;
    input->converted[input->n_converted++] = memory;
    Sized *column = PyArray_DATA((PyArrayObject *)memory);
    for (npy_intp i = 0; i < count; i++) {
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(((PyObject **)PyArray_DATA(values))[i], &column[i].data, &size))
            return false;
        if ((column[i].size = (size_t)size) > core->buffer.leaves[leaf].most)
            return PyErr_BadArgument();
    }
    input->columns[leaf] = (Column){(char *)column, sizeof(Sized)};
    return true;
}

bool input_take(Input *input, const Core *core, int leaf, PyObject *value, int64_t rows) {
    const LeafType *type = &core->types[leaf];
    Column *column = &input->columns[leaf];
    if (!value) return false;
    if (core->buffer.leaves[leaf].has_length) return take_sized(input, core, leaf, value, rows);
    column->stride = core->buffer.leaves[leaf].size;

    bool is_default_flag = leaf == core->buffer.truncated && value == Py_False;
    if (type->ndim == 0 && (rows == ONE_ROW || is_default_flag) &&
        take_scalar(type, value, &input->scalars[leaf])) {
        *column = (Column){(char *)&input->scalars[leaf], 0};
        return true;
    }
    PyArrayObject *array = (PyArrayObject *)value;
    if (!has_layout(value, type, rows) ||
        (type->bounded && !is_in_bounds(type, PyArray_DATA(array), PyArray_SIZE(array)))) {
        if (!(value = converted(input, core, leaf, value, rows))) return false;
    }
    column->data = PyArray_DATA((PyArrayObject *)value);
    return true;
}

void input_release(Input *input) {
    while (input->n_converted) Py_DECREF(input->converted[--input->n_converted]);
}

bool narrow_priorities(Column from, int64_t count, const bool *skip, float *to) {
    for (int64_t i = 0; i < count; i++) {
        double priority = skip && skip[i] ? 0 : fabs(*(const double *)cell(from, i));
        if (!(priority <= FLT_MAX)) {
            PyErr_Format(PyExc_ValueError,
                         "priorities must be finite in float32, but the one at index %lld is %s; "
                         "nothing was changed",
                         (long long)i, isnan(priority) ? "NaN" : "infinite");
            return false;
        }
        to[i] = (float)priority;
    }
    return true;
}

PyArrayObject *as_flat_array(PyObject *object, int type) {
    return (PyArrayObject *)PyArray_FROM_OTF(object, type,
                                             NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST);
}

bool has_arguments(Py_ssize_t given, Py_ssize_t wanted) {
    if (given != wanted) PyErr_Format(PyExc_TypeError, "expected %zd arguments", wanted);
    return given == wanted;
}
