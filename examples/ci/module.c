// The functions of marks.c as a Python extension.
#include <Python.h>
#include "marks.h"

static PyObject *total(PyObject *self, PyObject *count) {
    total_of(PyLong_AsLong(count));
    Py_RETURN_NONE;
}

static PyObject *first(PyObject *self, PyObject *count) {
    first_of(PyLong_AsLong(count));
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"total", total, METH_O}, {"first", first, METH_O}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "marks", NULL, -1, methods};

PyMODINIT_FUNC PyInit_marks(void) { return PyModule_Create(&module); }
