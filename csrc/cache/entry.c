#include "cache/entry.h"

#include <structmember.h>

static int
traverse(PyObject *self, visitproc visit, void *arg)
{
    hs_cache_entry *entry = (hs_cache_entry *)self;
    Py_VISIT(entry->arguments);
    Py_VISIT(entry->result);
    Py_VISIT(entry->selection);
    Py_VISIT(entry->key);
    Py_VISIT(entry->effects);
    return 0;
}

static void
dealloc(PyObject *self)
{
    hs_cache_entry *entry = (hs_cache_entry *)self;
    if (Py_IS_TYPE(self, &hs_cache_entry_type)) {
        PyObject_GC_UnTrack(self);
        if (entry->weak_references != NULL) {
            PyObject_ClearWeakRefs(self);
        }
    }
    Py_DECREF(entry->arguments);
    Py_DECREF(entry->result);
    Py_XDECREF(entry->selection);
    Py_XDECREF(entry->key);
    Py_XDECREF(entry->effects);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *
get_effects(PyObject *self, void *Py_UNUSED(closure))
{
    PyObject *effects = ((hs_cache_entry *)self)->effects;
    return effects ? Py_NewRef(effects) : PyTuple_New(0);
}

static PyMemberDef members[] = {
    {"result", T_OBJECT_EX, offsetof(hs_cache_entry, result), READONLY, NULL},
    {"selection", T_OBJECT_EX, offsetof(hs_cache_entry, selection), READONLY, NULL},
    {"key", T_OBJECT_EX, offsetof(hs_cache_entry, key), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyGetSetDef getters[] = {
    {"effects", get_effects, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

/* An entry never changes, so it needs no tp_clear: its cache breaks any cycle. */
PyTypeObject hs_cache_entry_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hotscope._core._native.CacheEntry",
    .tp_basicsize = sizeof(hs_cache_entry),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = dealloc,
    .tp_traverse = traverse,
    .tp_weaklistoffset = offsetof(hs_cache_entry, weak_references),
    .tp_members = members,
    .tp_getset = getters,
};

PyTypeObject hs_acyclic_entry_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hotscope._core._native.AcyclicCacheEntry",
    .tp_basicsize = offsetof(hs_cache_entry, weak_references),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = dealloc,
    .tp_members = members,
    .tp_getset = getters,
};
