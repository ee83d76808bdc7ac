/* Setting a variable without a scope.
 *
 * A set is an HS_SET entry that is slipped in after the entries of its boundary's scope, or at the
 * very bottom if it has no boundary. It has no ticket, so it moves and ends with that scope:
 *
 *     a.set(1)                          SET a=1
 *     with a.scope(2):                  BIND a=2    first scope
 *         with b.scope(3):              SET a=4
 *             a.set(4)                  BIND b=3    second scope
 *
 * A boundary holds one set for each variable at most, so repeated sets take no more memory.
 */
#ifndef HS_SET_H
#define HS_SET_H

#include "state.h"

typedef struct {
    hs_var *var;
    PyObject *value;  /* NULL to reset */
    uint32_t origin;
} hs_assignment;

/* Where the variable's set is among the entries, or else where it would go. */
static inline Py_ssize_t
hs_place_of_set(const hs_thread *thread, const hs_var *var, int *exists)
{
    Py_ssize_t end_of_scope = thread->entries.count;
    *exists = 0;
    for (Py_ssize_t i = thread->entries.count - 1; i >= 0; i--) {
        const hs_entry *entry = &thread->entries.items[i];
        if (entry->action <= HS_PUSH && entry->var == var) {
            *exists = entry->action == HS_SET;
            return *exists ? i : end_of_scope;
        }
        if (entry->action == HS_FLOOR || (entry->action == HS_GROUP && entry->value == var->group)
            || (entry->action == HS_SNAPSHOT && var->chain == HS_CARRIED)) {
            break;
        }
        if (entry->ticket != NULL) {
            end_of_scope = i;
        }
    }
    return end_of_scope;
}

/* Makes all the assignments or none. Their values are borrowed, and are overwritten. */
HS_INTERNAL int hs_assign(hs_thread *thread, hs_assignment *assignments, Py_ssize_t count);

#endif /* HS_SET_H */
