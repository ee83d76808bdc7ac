/* Heads: the newest binding of a context's chain, with a table of all that the chain binds.
 *
 * A thread keeps its slots up to date, but nothing tells us when it switches to another context.
 * So each chain brings its own. A new head copies the table, which costs O(variables bound).
 */
#ifndef HS_HEAD_H
#define HS_HEAD_H

#include "binding.h"

#define HS_SMALL_TABLE 4

typedef struct {
    hs_binding binding;
    hs_binding **table;  /* open addressing by the variable's index; borrows from the chain */
    size_t mask;
    size_t count;
    PyObject *memos;     /* a list of what was computed from these bindings, or NULL */
    hs_binding *small_table[HS_SMALL_TABLE];
} hs_head;

HS_INTERNAL int hs_head_init_type(void);
/* A head over `parent`, which may be NULL, with room for `extra` bindings. Make one at least. */
HS_INTERNAL PyObject *hs_head_new(const hs_head *parent, size_t extra);
/* Only for a head that nothing else has seen yet. */
HS_INTERNAL int hs_head_bind(hs_head *head, hs_var *var, PyObject *value, int pushed,
                             Py_ssize_t level, uint32_t origin);

/* The variable's cell, or else an empty one. */
static inline hs_binding **
hs_head_cell(const hs_head *head, const hs_var *var)
{
    size_t i = var->index & head->mask;
    while (head->table[i] != NULL && HS_UNLIKELY(head->table[i]->var != var)) {
        i = (i + 1) & head->mask;
    }
    return &head->table[i];
}

static inline hs_binding *
hs_head_find(const hs_head *head, const hs_var *var)
{
    return head ? *hs_head_cell(head, var) : NULL;
}

#endif /* HS_HEAD_H */
