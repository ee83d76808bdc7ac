/* The hot path. It is C so that it needs no stack frame: a miss is a tail call. */
#include "calls.h"

hs_fastcall hs_get_slowly;

typedef struct {
    PyObject_HEAD
    hs_var var;
} variable_object;

PyObject *
hs_get(PyObject *self, PyObject *const *args, Py_ssize_t nargs)
{
    PyObject *value = hs_hot_read(&((variable_object *)self)->var);
    if (HS_LIKELY(value != NULL && nargs <= 1)) {
        return Py_NewRef(value);
    }
    return hs_get_slowly(self, args, nargs);
}

/* help() and pickle take a builtin for a plain function only if its `self` is a module. So a
 * reader's `self` is an empty module that also points at the variable. */
typedef struct {
    PyObject *module[24];  /* room for a module, whose struct is private */
    hs_var *var;
} reader_home;

static PyObject *
call_reader(PyObject *self, PyObject *const *args, Py_ssize_t nargs)
{
    if (HS_UNLIKELY(nargs != 0)) {
        return PyErr_Format(PyExc_TypeError, "this function takes no arguments (%zd given)", nargs);
    }
    hs_var *var = ((reader_home *)self)->var;
    PyObject *value = hs_hot_read(var);
    return HS_LIKELY(value != NULL) ? Py_NewRef(value) : hs_get_slowly(var->object, args, 0);
}

static PyObject *
new_reader_home(hs_var *var, PyObject *module)
{
    static PyType_Slot slots[] = {{0, NULL}};
    static PyType_Spec spec = {"hotscope._native.core.ReaderHome", sizeof(reader_home), 0,
                               Py_TPFLAGS_DEFAULT, slots};
    static PyObject *type;

    if ((size_t)PyModule_Type.tp_basicsize > offsetof(reader_home, var)) {
        PyErr_SetString(PyExc_SystemError, "module objects have outgrown reader_home");
        return NULL;
    }
    if (type == NULL && !(type = PyType_FromSpecWithBases(&spec, (PyObject *)&PyModule_Type))) {
        return NULL;
    }
    PyObject *home = PyObject_CallOneArg(type, module);
    if (home != NULL) {
        ((reader_home *)home)->var = var;
    }
    return home;
}

PyObject *
hs_new_reader(hs_var *var, PyObject *module, const char *name, const char *doc)
{
    PyMethodDef *definition = hs_new_definition(name, call_reader, doc);
    PyObject *home = definition ? new_reader_home(var, module) : NULL;
    if (home == NULL) {
        return NULL;
    }
    PyObject *reader = PyCFunction_NewEx(definition, home, module);
    Py_DECREF(home);
    if (reader != NULL) {
        hs_defer_refcount(reader);
    }
    return reader;
}
