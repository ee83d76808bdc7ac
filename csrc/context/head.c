#include "context/head.h"

#include <string.h>

static PyTypeObject *head_type;

/* The variable's cell, in a node of this head's own. NULL if there is no memory. */
static hs_cell *
cell_to_write(hs_head *head, const hs_var *var)
{
    hs_cell *cell = &head->cells[var->index % HS_TRIE_WIDTH];
    for (int shift = HS_TRIE_BITS;; shift += HS_TRIE_BITS) {
        hs_trie_node *node = *cell & 1 ? (hs_trie_node *)(*cell - 1) : NULL;
        const hs_binding *occupant = node ? NULL : (hs_binding *)*cell;
        if (node == NULL && (occupant == NULL || occupant->var == var)) {
            return cell;
        }
        if (node == NULL || node->head != head) {
            hs_trie_node *own = PyMem_Calloc(1, sizeof(hs_trie_node));
            if (own == NULL) {
                return (void *)PyErr_NoMemory();
            }
            if (node != NULL) {
                *own = *node;
            }
            else {
                own->cells[(occupant->var->index >> shift) % HS_TRIE_WIDTH] = *cell;
            }
            own->head = head;
            own->next = head->nodes;
            head->nodes = node = own;
            *cell = (hs_cell)own + 1;
        }
        cell = &node->cells[(var->index >> shift) % HS_TRIE_WIDTH];
    }
}

PyObject *
hs_head_new(const hs_head *parent)
{
    hs_head *head = PyObject_GC_New(hs_head, head_type);
    if (head != NULL) {
        head->binding.value = head->memos = NULL;
        head->binding.shared = 1;
        head->nodes = NULL;
        hs_head_lay_over(head, parent);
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
    own->parent = link;
    *cell_to_write(head, own->var) = (hs_cell)link;  /* whose path is the head's already */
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
    hs_cell *cell = cell_to_write(head, var);
    if (cell == NULL) {
        return -1;
    }
    hs_binding *own = &head->binding;
    hs_binding_fill(own, own->parent, (hs_binding *)*cell, var, value, pushed, level, origin);
    *cell = (hs_cell)own;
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
    for (hs_trie_node *node; (node = head->nodes) != NULL; PyMem_Free(node)) {
        head->nodes = node->next;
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
    head_type = hs_new_binding_type("hotscope._native.Head", sizeof(hs_head), head_dealloc,
                                    head_traverse);
    return head_type ? 0 : -1;
}
