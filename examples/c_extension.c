/* An extension that reads a hotscope variable and opens a scope. */
#include "hotscope.h"

static HotscopeVar *dtype;

static PyObject *
current_dtype(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    return Hotscope_Get(dtype, NULL);
}

static PyObject *
call_with_dtype(PyObject *module, PyObject *args)
{
    PyObject *value, *function;
    if (!PyArg_ParseTuple(args, "OO", &value, &function)) {
        return NULL;
    }
    PyObject *scope = Hotscope_Enter(dtype, value);
    if (scope == NULL) {
        return NULL;
    }
    PyObject *result = PyObject_CallNoArgs(function);
    if (Hotscope_Exit(scope) < 0) {
        Py_CLEAR(result);
    }
    Py_DECREF(scope);
    return result;
}

static int
exec_module(PyObject *module)
{
    if (Hotscope_Import() < 0) {
        return -1;
    }
    dtype = Hotscope_Lookup("mylib.dtype");  /* declared in Python, before this import */
    return dtype == NULL ? -1 : 0;
}

static PyMethodDef methods[] = {
    {"current_dtype", current_dtype, METH_NOARGS, NULL},
    {"call_with_dtype", call_with_dtype, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, (void *)exec_module},
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "c_extension", NULL, 0, methods, slots};

PyMODINIT_FUNC
PyInit_c_extension(void)
{
    return PyModuleDef_Init(&definition);
}
