/* The table behind hotscope.h. Only reading has to be fast; the rest goes through Python. */
#include "glue/c_api.h"
#include "glue/reader.h"
#include "store/thread.h"
#include "hotscope.h"

static PyObject *variable_type;

static HotscopeVar *
api_from_object(PyObject *variable)
{
    if (!PyObject_TypeCheck(variable, (PyTypeObject *)variable_type)) {
        PyErr_Format(PyExc_TypeError, "expected a hotscope variable, not %R", variable);
        return NULL;
    }
    return (HotscopeVar *)variable;
}

static HotscopeVar *
api_lookup(const char *name)
{
    PyObject *package = PyImport_ImportModule("hotscope");
    PyObject *variable = package ? PyObject_CallMethod(package, "lookup", "s", name) : NULL;
    HotscopeVar *var = variable ? api_from_object(variable) : NULL;
    Py_XDECREF(variable);
    Py_XDECREF(package);
    return var;
}

/* Out of line, so that api_get needs no stack frame for `&fallback`. */
static HS_NOINLINE PyObject *
get_slowly(HotscopeVar *var, PyObject *fallback)
{
    return hs_get((PyObject *)var, &fallback, fallback != NULL);
}

static PyObject *
api_get(HotscopeVar *var, PyObject *fallback)
{
    hs_var *inner = &((hs_variable_object *)var)->var;
    PyObject *value = hs_hot_read(inner, &inner->last_read);
    return HS_LIKELY(value != NULL) ? Py_NewRef(value) : get_slowly(var, fallback);
}

static PyObject *
open_scope(HotscopeVar *var, const char *method, PyObject *value)
{
    PyObject *scope = PyObject_CallMethod((PyObject *)var, method, "(O)", value);
    PyObject *result = scope ? PyObject_CallMethod(scope, "__enter__", NULL) : NULL;
    if (result == NULL) {
        Py_CLEAR(scope);
    }
    Py_XDECREF(result);
    return scope;
}

static PyObject *
api_enter(HotscopeVar *var, PyObject *value)
{
    return open_scope(var, "scope", value);
}

static PyObject *
api_push(HotscopeVar *stack, PyObject *item)
{
    return open_scope(stack, "push", item);
}

static int
api_exit(PyObject *scope)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *result = PyObject_CallMethod(scope, "__exit__", "OOO", Py_None, Py_None, Py_None);
    Py_XDECREF(result);
    if (type != NULL) {
        if (result == NULL) {
            PyErr_WriteUnraisable(scope);
        }
        PyErr_Restore(type, value, traceback);
    }
    return result ? 0 : -1;
}

PyObject *
hs_new_capsule(PyObject *base_of_variables)
{
    static const Hotscope_API api = {
        HOTSCOPE_API_VERSION, sizeof(Hotscope_API),
        api_lookup, api_from_object, api_get, api_enter, api_push, api_exit,
    };
    variable_type = base_of_variables;
    return PyCapsule_New((void *)&api, HOTSCOPE_CAPSULE_NAME, NULL);
}
