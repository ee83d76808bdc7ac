/* Builtins that do nothing: the least that any call can cost. */
#include <Python.h>

static PyObject *
empty(PyObject *self, PyObject *const *args, Py_ssize_t nargs)
{
    Py_RETURN_FALSE;
}

static PyMethodDef methods[] = {
    {"empty", (PyCFunction)(void (*)(void))empty, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot type_slots[] = {{Py_tp_methods, methods}, {0, NULL}};
static PyType_Spec type_spec = {"floor.Floor", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT, type_slots};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "floor", NULL, -1, methods};

PyMODINIT_FUNC
PyInit_floor(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module == NULL || PyModule_AddObject(module, "Floor", PyType_FromSpec(&type_spec)) < 0) {
        return NULL;
    }
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
