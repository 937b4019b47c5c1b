/* shmreplay._core: its constants and types. */
#define DEFINE_NUMPY_API
#include "binding/binding.h"

PyObject *core_type, *plan_type;

#define CONSTANT(name) {#name, name}

static const struct {
    const char *name;
    long long value;
} constants[] = {
    CONSTANT(LAYOUT_VERSION), CONSTANT(OLDEST_LAYOUT),  CONSTANT(MAX_KEY),
    CONSTANT(MAX_CAPACITY),   CONSTANT(MAX_LEAVES),     CONSTANT(MAX_DIMS),
    CONSTANT(MAX_STACK),      CONSTANT(ENTRY_BITS),     CONSTANT(ENTRY_UNIT),
    CONSTANT(SECTION_HEADER), CONSTANT(SILENT_SECONDS), CONSTANT(DISCARDED),
};

static bool populate(PyObject *module) {
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddObject(module, constants[i].name, PyLong_FromLongLong(constants[i].value)))
            return false;
    if (PyModule_AddStringConstant(module, "MUTEX_KIND", mutex_kind) < 0) return false;
    if (PyModule_AddFunctions(module, system_functions) < 0) return false;
    core_type = PyType_FromSpec(&core_spec);
    if (PyModule_AddObjectRef(module, "Core", core_type) < 0) return false;
    plan_type = PyType_FromSpec(&plan_spec);
    if (PyModule_AddObjectRef(module, "Plan", plan_type) < 0) return false;
    return PyModule_AddObject(module, "Pause", PyType_FromSpec(&pause_spec)) == 0 &&
           PyModule_AddObject(module, "Pin", PyType_FromSpec(&pin_spec)) == 0 &&
           PyModule_AddObject(module, "Stream", PyType_FromSpec(&stream_spec)) == 0;
}

static PyMethodDef functions[] = {METHOD("deal", deal, METH_VARARGS), {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "shmreplay._core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void) {
    import_array();
    os_init();
    cpu_init();
    PyObject *module = PyModule_Create(&definition);
    if (module && !populate(module)) Py_CLEAR(module);
    return module;
}
