/* The inner loops of making and comparing keys. Cython would count references on every item.
 *
 * Each handles the easy items from `start` on, runs no Python code, and returns the index of the
 * first item that it must leave to the caller, or the length.
 */
#ifndef HS_KEYS_H
#define HS_KEYS_H

#include "context/context.h"
#include "store/thread.h"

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
        return value == Py_None ? 0x4E6F6E65 : value == Py_True;
    }
    if (PyUnicode_CheckExact(value) || PyLong_CheckExact(value)) {
        return Py_TYPE(value)->tp_hash(value);
    }
    return -1;
}

/* How the instances of a type compare, as hotscope/_equality.py decides. */
enum { HS_PLAIN, HS_TUPLE, HS_REAL, HS_COMPLEX, HS_UNDECIDED };

/* One word for each type that was seen lately, so it needs no lock and keeps no type alive. The
 * version tag changes with the type, and tells it from an earlier one at its address. */
static uint64_t hs_comparisons[4096];

static inline uint64_t
hs_type_signature(PyTypeObject *type, unsigned int version)
{
    return (uint64_t)(uintptr_t)type ^ ((uint64_t)version << 32);
}

static inline int
hs_known_comparison(PyObject *value)
{
    unsigned int version = Py_TYPE(value)->tp_version_tag;
    uint64_t word = HS_LOAD(hs_comparisons[version % Py_ARRAY_LENGTH(hs_comparisons)]);
    return (int)Py_MIN(word ^ hs_type_signature(Py_TYPE(value), version), HS_UNDECIDED);
}

static inline void
hs_remember_comparison(PyObject *type, int kind)
{
    unsigned int version = ((PyTypeObject *)type)->tp_version_tag;
    if (version != 0) {
        uint64_t word = hs_type_signature((PyTypeObject *)type, version) | (uint64_t)kind;
        HS_STORE(hs_comparisons[version % Py_ARRAY_LENGTH(hs_comparisons)], word);
    }
}

static inline int
hs_has_truth_value(PyObject *value)
{
    return Py_TYPE(value)->tp_as_number && Py_TYPE(value)->tp_as_number->nb_bool;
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
hs_hash_run(hs_var *const *vars, PyObject *values, Py_ssize_t start, Py_hash_t *hashes)
{
    Py_ssize_t i = start;
    for (; i < PyTuple_GET_SIZE(values) && vars[i] != NULL && !vars[i]->has_key_function; i++) {
        if ((hashes[i] = hs_plain_hash(PyTuple_GET_ITEM(values, i))) == -1) {
            break;
        }
    }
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

/* Whether the very objects in `values` are in force; if not, equal ones may be. With
 * `if_reported`, the recordings must also have heard of them. No item of `vars` is NULL. */
static inline int
hs_are_in_force(const hs_thread *thread, hs_var *const *vars, PyObject *values, int if_reported)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(values); i++) {
        PyObject *value = PyTuple_GET_ITEM(values, i);
        const hs_binding *binding = hs_binding_of(thread, vars[i]);
        if (value != (binding ? binding->quick_value : HS_LOAD_PTR(vars[i]->default_value))
            || vars[i]->has_key_function || vars[i]->store != HS_ON_THREAD
            || (if_reported && !hs_was_reported(thread, vars[i], binding ? NULL : value))) {
            return 0;
        }
    }
    return 1;
}

/* The same for variables of either owner, without regard to recordings. */
static inline int
hs_are_in_force_in(const hs_thread *thread, const hs_head *head, hs_var *const *vars,
                   PyObject *values)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(values); i++) {
        hs_var *var = vars[i];
        const hs_binding *binding = hs_binding_in_force(thread, head, var);
        PyObject *in_force = binding ? binding->quick_value : HS_LOAD_PTR(var->default_value);
        if (in_force != PyTuple_GET_ITEM(values, i) || var->has_key_function) {
            return 0;
        }
    }
    return 1;
}

/* A new reference to the item, or to None. Cython's dict.get would borrow it first, which is not
 * safe without the GIL. */
static inline PyObject *
hs_dict_get(PyObject *dict, PyObject *key)
{
    PyObject *item;
#if PY_VERSION_HEX >= 0x030D0000
    return PyDict_GetItemRef(dict, key, &item) == 0 ? Py_NewRef(Py_None) : item;
#else
    item = PyDict_GetItemWithError(dict, key);
    return item == NULL && !PyErr_Occurred() ? Py_NewRef(Py_None) : Py_XNewRef(item);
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
