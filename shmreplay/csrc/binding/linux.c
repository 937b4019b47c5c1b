/* The system calls that Python lacks. */
#include "binding/binding.h"

#include "os/linux.h"

static void unmap(PyObject *capsule) {
    os_unmap(PyCapsule_GetPointer(capsule, NULL), (size_t)PyCapsule_GetContext(capsule));
}

/* map_file(fd, size, array_type). The mapping lasts for as long as the array or any view of it. */
static PyObject *map_file(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    npy_intp size;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(args, "inO!", &fd, &size, &PyType_Type, &type)) return NULL;
    void *memory = os_map(fd, (size_t)size);
    if (!memory) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *owner = PyCapsule_New(memory, NULL, unmap);
    if (!owner) {
        os_unmap(memory, (size_t)size);
        return NULL;
    }
    PyCapsule_SetContext(owner, (void *)size);
    PyObject *array =
        PyArray_New(type, 1, &size, NPY_UINT8, NULL, memory, 0, NPY_ARRAY_CARRAY, NULL);
    if (!array) Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0) Py_CLEAR(array);
    return array;
}

static PyObject *use_huge_pages(PyObject *Py_UNUSED(module), PyObject *args) {
    PyArrayObject *memory;
    if (!PyArg_ParseTuple(args, "O!", &PyArray_Type, &memory)) return NULL;
    void *start = PyArray_DATA(memory);
    size_t size = (size_t)PyArray_SIZE(memory);
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done = os_use_huge_pages(start, size);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(is_done);
}

static PyObject *start_writeback(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    os_start_writeback(fd);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

PyMethodDef system_functions[] = {
    METHOD("map_file", map_file, METH_VARARGS),
    METHOD("start_writeback", start_writeback, METH_VARARGS),
    METHOD("use_huge_pages", use_huge_pages, METH_VARARGS),
    {0},
};
