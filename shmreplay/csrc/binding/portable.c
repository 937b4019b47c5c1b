/* What Python must do for the mutex of macOS and Windows. */
#include "binding/binding.h"

#include "os/roll.h"

static PyObject *enroll(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    return PyArg_ParseTuple(args, "i", &fd) ? PyBool_FromLong(mutex_enroll(fd)) : NULL;
}

PyMethodDef system_functions[] = {METHOD("enroll", enroll, METH_VARARGS), {0}};
