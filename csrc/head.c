#include "head.h"

#include <string.h>

static PyTypeObject *head_type;

static int
copy_table(hs_head *head, const hs_head *parent, size_t extra)
{
    size_t size = parent ? parent->mask + 1 : HS_SMALL_TABLE;
    head->count = parent ? parent->count : 0;
    while (4 * (head->count + extra) > 3 * size) {
        size *= 2;
    }
    if (size > HS_SMALL_TABLE && (head->table = PyMem_New(hs_binding *, size)) == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    head->mask = size - 1;
    if (parent != NULL && parent->mask == head->mask) {
        memcpy(head->table, parent->table, size * sizeof(hs_binding *));
        return 0;
    }
    memset(head->table, 0, size * sizeof(hs_binding *));
    for (size_t i = 0; parent != NULL && i <= parent->mask; i++) {
        if (parent->table[i] != NULL) {
            *hs_head_cell(head, parent->table[i]->var) = parent->table[i];
        }
    }
    return 0;
}

PyObject *
hs_head_new(const hs_head *parent, size_t extra)
{
    hs_head *head = PyObject_GC_New(hs_head, head_type);
    if (head == NULL) {
        return NULL;
    }
    head->binding.value = head->memos = NULL;
    head->binding.parent = (hs_binding *)Py_XNewRef((PyObject *)parent);
    head->binding.shared = 1;
    head->table = head->small_table;
    if (copy_table(head, parent, extra) < 0) {
        Py_CLEAR(head);
    }
    return (PyObject *)head;
}

/* Moves the head's own binding into a link beneath it. */
static int
make_way(hs_head *head)
{
    hs_binding *own = &head->binding, *link = hs_binding_alloc();
    if (link == NULL) {
        return -1;
    }
    hs_binding_fill(link, own->parent, own->shadowed, own->var, own->value, own->pushed, own->level,
                    own->origin);
    link->shared = 1;
    PyObject_GC_Track(link);
    *hs_head_cell(head, own->var) = own->parent = link;
    Py_CLEAR(own->value);
    return 0;
}

int
hs_head_bind(hs_head *head, hs_var *var, PyObject *value, int pushed, Py_ssize_t level,
             uint32_t origin)
{
    int is_first = head->binding.value == NULL;
    if (!is_first && make_way(head) < 0) {
        return -1;
    }
    hs_binding **cell = hs_head_cell(head, var);
    head->count += *cell == NULL;
    hs_binding_fill(&head->binding, head->binding.parent, *cell, var, value, pushed, level, origin);
    *cell = &head->binding;
    if (is_first) {
        PyObject_GC_Track(head);
    }
    return 0;
}

static int
head_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((hs_head *)self)->memos);
    return hs_binding_type->tp_traverse(self, visit, arg);
}

static void
head_dealloc(PyObject *self)
{
    hs_head *head = (hs_head *)self;
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_TRASHCAN_BEGIN(self, head_dealloc)
    if (head->table != head->small_table) {
        PyMem_Free(head->table);
    }
    Py_XDECREF(head->memos);
    Py_XDECREF(head->binding.value);
    Py_XDECREF(head->binding.parent);
    PyObject_GC_Del(self);
    Py_DECREF(type);
    Py_TRASHCAN_END
}

int
hs_head_init_type(void)
{
    head_type = hs_new_binding_type("hotscope._native_core.Head", sizeof(hs_head), head_dealloc,
                                    head_traverse);
    return head_type ? 0 : -1;
}
