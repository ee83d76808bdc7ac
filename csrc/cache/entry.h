/* A cache entry: a result, with the arguments and the key that it holds under. */
#ifndef HS_ENTRY_H
#define HS_ENTRY_H

#include "cache/index.h"
#include "cache/keys.h"

typedef struct {
    PyObject_HEAD
    hs_leaf leaf;
    /* One argument stands for itself. Else they make a tuple, which ends with their keywords. */
    PyObject *arguments;
    PyObject *result;
    PyObject *selection;  /* these two are NULL until it is given a key */
    hs_key *key;
    PyObject *effects;    /* a tuple of what each hit calls; NULL if there is nothing */
    PyObject *weak_references;  /* an acyclic entry ends before this field */
} hs_cache_entry;

/* The second is for an entry that can be in no cycle. It is no container, so making one does not
 * bring the next collection nearer. */
HS_INTERNAL PyTypeObject hs_cache_entry_type, hs_acyclic_entry_type;

/* It has no key yet, and the collector does not know it. */
static inline hs_cache_entry *
hs_new_cache_entry(PyObject *arguments, PyObject *result, int is_acyclic)
{
    hs_cache_entry *entry = is_acyclic ? PyObject_New(hs_cache_entry, &hs_acyclic_entry_type)
                                       : PyObject_GC_New(hs_cache_entry, &hs_cache_entry_type);
    if (entry != NULL) {
        entry->leaf = (hs_leaf){.hashes = NULL};
        entry->arguments = Py_NewRef(arguments);
        entry->result = Py_NewRef(result);
        entry->selection = entry->effects = NULL;
        entry->key = NULL;
        if (!is_acyclic) {
            entry->weak_references = NULL;
        }
    }
    return entry;
}

/* Call it once. `effects` may be NULL. */
static inline void
hs_give_key(hs_cache_entry *entry, PyObject *selection, PyObject *key, PyObject *effects)
{
    entry->selection = Py_NewRef(selection);
    entry->key = (hs_key *)Py_NewRef(key);
    entry->effects = effects && PyTuple_GET_SIZE(effects) ? Py_NewRef(effects) : NULL;
    entry->leaf.node.sources = entry->key->sources;
    entry->leaf.hashes = entry->key->hashes;
    if (Py_IS_TYPE(entry, &hs_cache_entry_type)) {
        PyObject_GC_Track(entry);
    }
}

static inline hs_cache_entry *
hs_entry_at(void *leaf)
{
    return leaf == NULL ? NULL : (hs_cache_entry *)hs_link_owner(leaf);
}

#endif /* HS_ENTRY_H */
