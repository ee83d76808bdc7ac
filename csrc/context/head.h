/* Heads: the newest binding of a context's chain, with a table of all that the chain binds.
 *
 * A thread keeps its slots up to date, but nothing tells us when it switches to another context.
 * So each chain brings its own. The table is a trie over the variable's index, three bits at a
 * time. A new head copies the nodes on the path that it changes, and shares the rest with the heads
 * beneath it, which its chain keeps alive. Binding and finding cost O(log(variables bound)).
 */
#ifndef HS_HEAD_H
#define HS_HEAD_H

#include "store/state.h"

#define HS_TRIE_BITS 3
#define HS_TRIE_WIDTH (1 << HS_TRIE_BITS)

/* 0, the address of a binding, or one more than the address of a node. */
typedef uintptr_t hs_cell;

typedef struct hs_trie_node {
    hs_cell cells[HS_TRIE_WIDTH];
    const void *head;           /* that made it, and frees it */
    struct hs_trie_node *next;  /* of the same head */
} hs_trie_node;

typedef struct {
    hs_binding binding;
    hs_cell cells[HS_TRIE_WIDTH];
    hs_trie_node *nodes;
    PyObject *memos;  /* a list of what was computed from these bindings, or NULL */
} hs_head;

HS_INTERNAL int hs_head_init_type(void);
/* A head over `parent`, which may be NULL. Give it one binding at least. */
HS_INTERNAL PyObject *hs_head_new(const hs_head *parent);
/* Only for a head that nothing else has seen yet. */
HS_INTERNAL int hs_head_bind(hs_head *head, hs_var *var, PyObject *value, int pushed,
                             Py_ssize_t level, uint32_t origin);

/* For a head that is new, or has been emptied. */
static inline void
hs_head_lay_over(hs_head *head, const hs_head *parent)
{
    static const hs_cell no_cells[HS_TRIE_WIDTH];
    head->binding.parent = (hs_binding *)Py_XNewRef((PyObject *)parent);
    memcpy(head->cells, parent ? parent->cells : no_cells, sizeof(head->cells));
}

/* Empties a head that nothing else holds, to be used again. Returns whether it could. */
static inline int
hs_head_empty(hs_head *head)
{
    if (!hs_is_unshared((PyObject *)head) || head->nodes != NULL || head->memos != NULL) {
        return 0;
    }
    PyObject_GC_UnTrack(head);
    Py_CLEAR(head->binding.value);
    Py_CLEAR(head->binding.parent);
    return 1;
}

static inline hs_binding *
hs_head_find(const hs_head *head, const hs_var *var)
{
    size_t index = var->index;
    hs_cell cell = head ? head->cells[index % HS_TRIE_WIDTH] : 0;
    while (HS_UNLIKELY(cell & 1)) {
        index >>= HS_TRIE_BITS;
        cell = ((const hs_trie_node *)(cell - 1))->cells[index % HS_TRIE_WIDTH];
    }
    return cell != 0 && ((hs_binding *)cell)->var == var ? (hs_binding *)cell : NULL;
}

/* The newest binding that a read finds, of a variable with any owner. */
static inline hs_binding *
hs_binding_in_force(const hs_thread *thread, const hs_head *head, const hs_var *var)
{
    hs_binding *binding = var->store == HS_ON_THREAD ? NULL : hs_head_find(head, var);
    return binding != NULL || var->store == HS_IN_CONTEXT ? binding : hs_binding_of(thread, var);
}

#endif /* HS_HEAD_H */
