/* How arguments and values hash and compare. hotscope/_core/pure/values.py is the twin. */
#ifndef HS_VALUES_H
#define HS_VALUES_H

#include "store/compat.h"

/* How the instances of a type compare, as hotscope/_core/shared/equality.py decides. */
enum { HS_PLAIN, HS_TUPLE, HS_REAL, HS_COMPLEX, HS_UNDECIDED };

HS_INTERNAL Py_hash_t hs_hash_other(PyObject *value, int *may_be_nan);
HS_INTERNAL int hs_are_equal(PyObject *a, PyObject *b);
HS_INTERNAL int hs_are_equal_data(PyObject *a, PyObject *b, int depth);
HS_INTERNAL int hs_have_same_items(PyObject *a, PyObject *b);
/* Whether `value` is a list, dict, set or dataclass, or a tuple that may hold one. */
HS_INTERNAL int hs_may_have_contents(PyObject *value);
/* Whether `value` is a little builtin data, which is quicker to see than that no trace runs. */
HS_INTERNAL int hs_is_plain_data(PyObject *value);

static inline uint64_t
hs_mix(uint64_t state, uint64_t item)
{
    return (state + item) * UINT64_C(0x9E3779B97F4A7C15);
}

static inline Py_hash_t
hs_finish_hash(uint64_t state)
{
    return (Py_hash_t)((size_t)(state ^ (state >> 32)) >> 1);
}

static inline int
hs_is_scalar(PyObject *value)
{
    return PyLong_CheckExact(value) || PyUnicode_CheckExact(value) || value == Py_None
           || PyBool_Check(value) || PyFloat_CheckExact(value);
}

/* The hash of None, a bool, a str or an int, which cannot fail. Otherwise -1. */
static inline Py_hash_t
hs_plain_hash(PyObject *value)
{
    if (PyLong_CheckExact(value) && hs_is_small_int(value) && hs_small_int(value) != -1) {
        return hs_small_int(value);
    }
    if (PyUnicode_CheckExact(value) || PyLong_CheckExact(value)) {
        return Py_TYPE(value)->tp_hash(value);
    }
    return value == Py_None ? 0x4E6F6E65 : PyBool_Check(value) ? value == Py_True : -1;
}

/* Given `may_be_nan`, it takes no number for a NaN, and sets that if there was any number. */
static inline Py_hash_t
hs_hash(PyObject *value, int *may_be_nan)
{
    Py_hash_t plain = hs_plain_hash(value);
    return HS_LIKELY(plain != -1) ? plain : hs_hash_other(value, may_be_nan);
}

static inline int
hs_are_same(PyObject *a, PyObject *b)
{
    return a == b ? 1 : Py_TYPE(a) == Py_TYPE(b) ? hs_are_equal(a, b) : 0;
}

/* The same, but it runs no Python code, so 0 may also mean that it cannot tell. */
static inline int
hs_are_evidently_same(PyObject *a, PyObject *b)
{
    return a == b || hs_are_equal_data(a, b, 0);
}

/* For tuples of one length: the first position from `start` on with two objects, or the length. */
static inline Py_ssize_t
hs_identical_run(PyObject *a, PyObject *b, Py_ssize_t start)
{
    Py_ssize_t i = start;
    while (i < PyTuple_GET_SIZE(a) && PyTuple_GET_ITEM(a, i) == PyTuple_GET_ITEM(b, i)) {
        i++;
    }
    return i;
}

#endif /* HS_VALUES_H */
