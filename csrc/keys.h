/* The inner loops of making and comparing keys. Cython would count references on every item.
 *
 * Each handles the easy items from `start` on, runs no Python code, and returns the index of the
 * first item that it must leave to the caller, or the length.
 */
#ifndef HS_KEYS_H
#define HS_KEYS_H

#include "thread.h"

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

/* The hash of None, a bool, a str or an int, which cannot fail. Otherwise -1. */
static inline Py_hash_t
hs_plain_hash(PyObject *value)
{
    if (value == Py_None || PyBool_Check(value)) {
        return value == Py_True;
    }
    if (PyUnicode_CheckExact(value) || PyLong_CheckExact(value)) {
        return Py_TYPE(value)->tp_hash(value);
    }
    return -1;
}

/* Named tuples do. A subclass with an __eq__ of its own does not. */
static inline int
hs_compares_as_tuple(PyObject *value)
{
    return PyTuple_Check(value) && Py_TYPE(value)->tp_richcompare == PyTuple_Type.tp_richcompare;
}

static inline int
hs_may_be_floating(PyObject *value)
{
    PyNumberMethods *number = Py_TYPE(value)->tp_as_number;
    return number && !number->nb_index && (number->nb_float || PyComplex_Check(value));
}

/* Fills the new tuple `values`. In these two, a NULL in `vars` is a source of another kind. */
static inline Py_ssize_t
hs_read_run(hs_var *const *vars, PyObject *values, Py_ssize_t start)
{
    const hs_thread *thread = hs_quiet_thread();
    if (thread == NULL) {
        return start;
    }
    /* Copies, or each new reference would make the compiler load these again. */
    const hs_thread view = {.slots = thread->slots, .slot_count = thread->slot_count};
    const Py_ssize_t count = PyTuple_GET_SIZE(values);
    Py_ssize_t i = start;
    for (; i < count && vars[i] != NULL; i++) {
        PyObject *value = hs_quick_value(&view, vars[i]);
        if (value == NULL) {
            break;
        }
        PyTuple_SET_ITEM(values, i, Py_NewRef(value));
    }
    return i;
}

static inline Py_ssize_t
hs_hash_run(hs_var *const *vars, PyObject *values, Py_ssize_t start, uint64_t *state)
{
    uint64_t mixed = *state;
    Py_ssize_t i = start;
    for (; i < PyTuple_GET_SIZE(values) && vars[i] != NULL && !vars[i]->has_key_function; i++) {
        Py_hash_t hash = hs_plain_hash(PyTuple_GET_ITEM(values, i));
        if (hash == -1) {
            break;
        }
        mixed = hs_mix(mixed, (uint64_t)hash);
    }
    *state = mixed;
    return i;
}

/* For tuples of one length. */
static inline Py_ssize_t
hs_identical_run(PyObject *a, PyObject *b, Py_ssize_t start)
{
    Py_ssize_t i = start;
    while (i < PyTuple_GET_SIZE(a) && PyTuple_GET_ITEM(a, i) == PyTuple_GET_ITEM(b, i)) {
        i++;
    }
    return i;
}

/* A new reference to a bucket, or to `empty`. Cython's dict.get would borrow it first, which is
 * not safe without the GIL. */
static inline PyObject *
hs_bucket(PyObject *dict, PyObject *key, PyObject *empty)
{
    PyObject *bucket;
#if PY_VERSION_HEX >= 0x030D0000
    return PyDict_GetItemRef(dict, key, &bucket) == 0 ? Py_NewRef(empty) : bucket;
#else
    bucket = PyDict_GetItemWithError(dict, key);
    return bucket == NULL && !PyErr_Occurred() ? Py_NewRef(empty) : Py_XNewRef(bucket);
#endif
}

/* A new reference to the referent, or to None. */
static inline PyObject *
hs_referent(PyObject *reference)
{
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *referent;
    return PyWeakref_GetRef(reference, &referent) == 0 ? Py_NewRef(Py_None) : referent;
#else
    return Py_NewRef(PyWeakref_GET_OBJECT(reference));
#endif
}

#endif /* HS_KEYS_H */
