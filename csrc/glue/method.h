/* Callables that the interpreter calls by its fastest route.
 *
 * It specializes calls to exact builtins that take METH_FASTCALL without keywords, and to method
 * descriptors only on instances of their exact type. Cython makes neither.
 */
#ifndef HS_METHOD_H
#define HS_METHOD_H

#include "store/compat.h"

typedef PyObject *(*hs_fastcall)(PyObject *self, PyObject *const *args, Py_ssize_t nargs);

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
/* Gives `type` a descriptor of its own for a native method or property that it inherits. */
HS_INTERNAL int hs_own_method(PyTypeObject *type, PyObject *name);

/* For a static type whose instances hold a vectorcallfunc at `offset`, and bind like functions. */
static inline void
hs_enable_vectorcall(PyTypeObject *type, Py_ssize_t offset)
{
    type->tp_vectorcall_offset = offset;
    type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR;
}

#endif /* HS_METHOD_H */
