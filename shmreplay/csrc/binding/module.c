/* shmreplay._core: its constants, and the system calls that Python lacks. */
#define DEFINE_NUMPY_API
#include "binding/binding.h"

PyObject *core_type, *plan_type;

static void unmap(PyObject *capsule) {
    os_unmap(PyCapsule_GetPointer(capsule, NULL), (size_t)PyCapsule_GetContext(capsule));
}

/* The mapping lasts for as long as the array or any view of it. */
static PyObject *map_file(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    npy_intp size;
    if (!PyArg_ParseTuple(args, "in", &fd, &size)) return NULL;
    void *memory = os_map(fd, (size_t)size);
    if (!memory) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *owner = PyCapsule_New(memory, NULL, unmap);
    if (!owner) {
        os_unmap(memory, (size_t)size);
        return NULL;
    }
    PyCapsule_SetContext(owner, (void *)size);
    PyObject *array = PyArray_SimpleNewFromData(1, &size, NPY_UINT8, memory);
    if (!array) Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0) Py_CLEAR(array);
    return array;
}

static PyObject *use_huge_pages(PyObject *Py_UNUSED(module), PyObject *args) {
    PyArrayObject *memory;
    if (!PyArg_ParseTuple(args, "O!", &PyArray_Type, &memory)) return NULL;
    return PyBool_FromLong(os_use_huge_pages(PyArray_DATA(memory), (size_t)PyArray_SIZE(memory)));
}

static PyObject *start_writeback(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    os_start_writeback(fd);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    METHOD("map_file", map_file, METH_VARARGS),
    METHOD("start_writeback", start_writeback, METH_VARARGS),
    METHOD("use_huge_pages", use_huge_pages, METH_VARARGS),
    {0},
};

#define CONSTANT(name) {#name, (long)name}

static const struct {
    const char *name;
    long value;
} constants[] = {
    CONSTANT(LAYOUT_VERSION), CONSTANT(HUGE_PAGE), CONSTANT(MAX_KEY),   CONSTANT(MAX_CAPACITY),
    CONSTANT(MAX_LEAVES),     CONSTANT(MAX_DIMS),  CONSTANT(MAX_STACK),
};

static bool populate(PyObject *module) {
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    if (PyModule_AddStringConstant(module, "MUTEX_KIND", mutex_kind) < 0) return false;
    core_type = PyType_FromSpec(&core_spec);
    if (PyModule_AddObjectRef(module, "Core", core_type) < 0) return false;
    plan_type = PyType_FromSpec(&plan_spec);
    if (PyModule_AddObjectRef(module, "Plan", plan_type) < 0) return false;
    return PyModule_AddObject(module, "Pause", PyType_FromSpec(&pause_spec)) == 0 &&
           PyModule_AddObject(module, "Pin", PyType_FromSpec(&pin_spec)) == 0 &&
           PyModule_AddObject(module, "Stream", PyType_FromSpec(&stream_spec)) == 0;
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "shmreplay._core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void) {
    import_array();
    os_init();
    PyObject *module = PyModule_Create(&definition);
    if (module && !populate(module)) Py_CLEAR(module);
    return module;
}
