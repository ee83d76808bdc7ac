/* Loops of reads from C, through hotscope and through contextvars. */
#include "hotscope.h"

#define READS 1000

static PyObject *
read_hotscope(PyObject *module, PyObject *variable)
{
    HotscopeVar *var = Hotscope_FromObject(variable);
    for (int i = 0; var != NULL && i < READS; i++) {
        PyObject *value = Hotscope_Get(var, NULL);
        if (value == NULL) {
            return NULL;
        }
        Py_DECREF(value);
    }
    return var ? Py_NewRef(Py_None) : NULL;
}

static PyObject *
read_context_var(PyObject *module, PyObject *var)
{
    for (int i = 0; i < READS; i++) {
        PyObject *value;
        if (PyContextVar_Get(var, Py_None, &value) < 0) {
            return NULL;
        }
        Py_DECREF(value);
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"read_hotscope", read_hotscope, METH_O, NULL},
    {"read_context_var", read_context_var, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "c_reads", NULL, -1, methods};

PyMODINIT_FUNC
PyInit_c_reads(void)
{
    PyObject *module = Hotscope_Import() < 0 ? NULL : PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module != NULL) {
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
    }
#endif
    return module;
}
