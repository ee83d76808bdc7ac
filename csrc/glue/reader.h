/* The functions and methods that read a variable. */
#ifndef HS_READER_H
#define HS_READER_H

#include "glue/method.h"
#include "store/variable.h"

/* How each Python variable begins. */
typedef struct {
    PyObject_HEAD
    hs_var var;
} hs_variable_object;

/* Every read that the hot path cannot answer goes here. The Cython module sets it. */
HS_INTERNAL hs_fastcall hs_get_slowly;

/* The method `get` of variables. */
HS_INTERNAL PyObject *hs_get(PyObject *self, PyObject *const *args, Py_ssize_t nargs);
/* The same for a flag's truth value. */
HS_INTERNAL int hs_read_flag(PyObject *self);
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

#endif /* HS_READER_H */
