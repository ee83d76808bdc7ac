/* The hot path. It is C so that it needs no stack frame: a miss is a tail call. */
#include "calls.h"

hs_fastcall hs_get_slowly;

PyObject *
hs_get(PyObject *self, PyObject *const *args, Py_ssize_t nargs)
{
    PyObject *value = hs_hot_read(&((hs_variable_object *)self)->var);
    if (HS_LIKELY(value != NULL && nargs <= 1)) {
        return Py_NewRef(value);
    }
    return hs_get_slowly(self, args, nargs);
}

PyObject *
hs_call_reader(PyObject *home, PyObject *const *args, Py_ssize_t nargs)
{
    if (HS_UNLIKELY(nargs != 0)) {
        return PyErr_Format(PyExc_TypeError, "this function takes no arguments (%zd given)", nargs);
    }
    PyObject *variable = hs_function_target(home);
    PyObject *value = hs_hot_read(&((hs_variable_object *)variable)->var);
    return HS_LIKELY(value != NULL) ? Py_NewRef(value) : hs_get_slowly(variable, args, 0);
}

static PyObject *
new_home(PyObject *target, PyObject *module)
{
    static PyType_Slot slots[] = {{0, NULL}};
    static PyType_Spec spec = {"hotscope._native_core.FunctionHome", sizeof(hs_function_home), 0,
                               Py_TPFLAGS_DEFAULT, slots};
    static PyObject *type;

    if ((size_t)PyModule_Type.tp_basicsize > offsetof(hs_function_home, target)) {
        PyErr_SetString(PyExc_SystemError, "module objects have outgrown hs_function_home");
        return NULL;
    }
    if (type == NULL && !(type = PyType_FromSpecWithBases(&spec, (PyObject *)&PyModule_Type))) {
        return NULL;
    }
    PyObject *home = PyObject_CallOneArg(type, module);
    if (home != NULL) {
        ((hs_function_home *)home)->target = Py_NewRef(target);
    }
    return home;
}

PyObject *
hs_new_function(hs_fastcall function, PyObject *target, PyObject *module, const char *name,
                const char *doc)
{
    PyMethodDef *definition = hs_new_definition(name, function, doc);
    PyObject *home = definition ? new_home(target, module) : NULL;
    if (home == NULL) {
        return NULL;
    }
    PyObject *builtin = PyCFunction_NewEx(definition, home, module);
    Py_DECREF(home);
    if (builtin != NULL) {
        hs_defer_refcount(builtin);
    }
    return builtin;
}
