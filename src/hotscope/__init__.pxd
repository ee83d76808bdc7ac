# The C API, for `cimport hotscope`. hotscope.h documents it.

from cpython.object cimport PyObject


cdef extern from "hotscope.h":
    ctypedef struct HotscopeVar

    int Hotscope_Import() except -1
    HotscopeVar *Hotscope_Lookup(const char *name) except NULL
    HotscopeVar *Hotscope_FromObject(object variable) except NULL
    object Hotscope_Get(HotscopeVar *var, PyObject *fallback)
    object Hotscope_Enter(HotscopeVar *var, object value)
    object Hotscope_Push(HotscopeVar *stack, object item)
    int Hotscope_Exit(object scope) except -1
