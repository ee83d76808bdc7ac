/* Callables that the interpreter calls by its fastest route.
 *
 * It specializes calls to exact builtins that take METH_FASTCALL without keywords, and to method
 * descriptors only on instances of their exact type. Cython makes neither.
 */
#ifndef HS_CALLS_H
#define HS_CALLS_H

#include "store.h"

typedef PyObject *(*hs_fastcall)(PyObject *self, PyObject *const *args, Py_ssize_t nargs);

/* How each Python variable begins. */
typedef struct {
    PyObject_HEAD
    hs_var var;
} hs_variable_object;

/* The capsule of hotscope.h (c_api.c). */
HS_INTERNAL PyObject *hs_new_capsule(PyObject *base_of_variables);

/* Readers (reader.c) */

/* Every read that the hot path cannot answer goes here. The Cython module sets it. */
HS_INTERNAL hs_fastcall hs_get_slowly;

/* The method `get` of variables. */
HS_INTERNAL PyObject *hs_get(PyObject *self, PyObject *const *args, Py_ssize_t nargs);
/* The same as a function, for hs_new_function with a variable as the target. */
HS_INTERNAL PyObject *hs_call_reader(PyObject *home, PyObject *const *args, Py_ssize_t nargs);

/* A builtin that passes for a function of `module`. It keeps `target` for good. */
HS_INTERNAL PyObject *hs_new_function(hs_fastcall function, PyObject *target, PyObject *module,
                                      const char *name, const char *doc);

/* help() and pickle take a builtin for a plain function only if its `self` is a module. So
 * `self` is an empty module that also points at the target. */
typedef struct {
    PyObject *module[24];  /* room for a module, whose struct is private */
    PyObject *target;
    hs_last_read last_read;  /* a reader has its own, which spares it a load */
} hs_function_home;

static inline PyObject *
hs_function_target(PyObject *home)
{
    return ((hs_function_home *)home)->target;
}

/* Methods (method.c) */

/* Copies the strings. The definition is never freed: descriptors and builtins borrow it. */
HS_INTERNAL PyMethodDef *hs_new_definition(const char *name, hs_fastcall function,
                                           const char *doc);
HS_INTERNAL int hs_add_method(PyTypeObject *type, const char *name, hs_fastcall function,
                              const char *doc);
/* The same for a function that takes `kwnames` as a fourth argument. */
HS_INTERNAL int hs_add_keyword_method(PyTypeObject *type, const char *name, hs_fastcall function,
                                      const char *doc);
/* The same for `__enter__` and `__exit__`, which `with` binds anew each time before 3.14. */
HS_INTERNAL int hs_add_with_method(PyTypeObject *type, const char *name, hs_fastcall function,
                                   const char *doc);
/* Gives `type` a descriptor of its own for a native method that it inherits. */
HS_INTERNAL int hs_own_method(PyTypeObject *type, PyObject *name);

/* For a static type whose instances hold a vectorcallfunc at `offset`, and bind like functions. */
static inline void
hs_enable_vectorcall(PyTypeObject *type, Py_ssize_t offset)
{
    type->tp_vectorcall_offset = offset;
    type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR;
}

#endif /* HS_CALLS_H */
