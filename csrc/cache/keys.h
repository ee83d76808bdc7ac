/* The inner loops of making and comparing keys. Cython would count references on every item.
 *
 * Each handles the easy items from `start` on, runs no Python code, and returns the index of the
 * first item that it must leave to the caller, or the length.
 */
#ifndef HS_KEYS_H
#define HS_KEYS_H

#include "cache/values.h"
#include "context/context.h"
#include "store/thread.h"

/* How each Key begins. */
typedef struct {
    PyObject_HEAD
    PyObject *sources, *values;
    Py_hash_t *hashes;
    /* The sources, if they are a few variables with no key function; else NULL. They belong to the
     * selection, so only an entry, which holds both, may use them. */
    hs_var **vars;
} hs_key;

/* Fills the new tuple `values`. In these two, a NULL in `vars` is a source of another kind. */
static inline Py_ssize_t
hs_read_run(hs_var *const *vars, PyObject *values, Py_ssize_t start)
{
    const hs_thread *thread = hs_unrecorded_thread();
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

/* Whether the very objects in `values` are in force; if not, equal ones may be. `head` is the
 * context's, or NULL. No item of `vars` is NULL. */
static inline int
hs_are_in_force(const hs_thread *thread, const hs_head *head, hs_var *const *vars, PyObject *values)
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
