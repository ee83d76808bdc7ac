#include "cache/cached_call.h"

hs_call_beginner hs_begin_call;
hs_call_ender hs_end_call;

/* An error in ending, such as an interrupt, takes the place of the function's. */
static HS_NOINLINE void
end_after_error(PyObject *flight)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (hs_end_call(flight, NULL) == 0) {
        PyErr_Restore(type, value, traceback);
        return;
    }
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

PyObject *
hs_call_cached(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    PyObject *function = NULL;
    PyObject *found = hs_begin_call(self, args, nargsf, kwnames, &function);
    if (HS_LIKELY(function == NULL)) {
        return found;
    }
    PyObject *flight = found, *result = NULL;
    if (Py_EnterRecursiveCall(" while calling a cached function") == 0) {
        result = PyObject_Vectorcall(function, args, nargsf, kwnames);
        Py_LeaveRecursiveCall();
    }
    if (result == NULL) {
        end_after_error(flight);
    }
    else if (hs_end_call(flight, result) < 0) {
        Py_CLEAR(result);
    }
    Py_DECREF(flight);
    return result;
}
