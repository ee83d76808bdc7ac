/* Setting a variable without a scope.
 *
 * A set is an HS_SET entry that is slipped in after the entries of its boundary's scope, or at the
 * very bottom if it has no boundary. It has no scope id, so it moves and ends with that scope:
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

#include "store/state.h"

typedef struct {
    hs_var *var;
    PyObject *value;  /* NULL to reset */
    uint32_t origin;
} hs_assignment;

typedef struct {
    Py_ssize_t old;  /* the index of the variable's set, or -1 if its boundary has none */
    Py_ssize_t end;  /* where the boundary's entries and sets end, which is where a new set goes */
    int has_boundary;
} hs_set_place;

/* The rule for boundaries. hotscope/_core/shared/sets.py has it for contexts and the pure core. */
static inline hs_set_place
hs_place_of_set(const hs_thread *thread, const hs_var *var)
{
    hs_set_place place = {-1, thread->entries.count, 1};
    for (Py_ssize_t i = thread->entries.count - 1; i >= 0; i--) {
        const hs_entry *entry = &thread->entries.items[i];
        if (entry->action <= HS_PUSH && entry->var == var) {
            place.old = entry->action == HS_SET ? i : -1;
            return place;
        }
        if (entry->action == HS_MARKER || (entry->action == HS_GROUP && entry->value == var->group)
            || (entry->action == HS_SNAPSHOT && var->chain == HS_CARRIED)
            || (entry->action == HS_TEST_MARKER && !var->sets_globally)) {
            return place;
        }
        if (entry->scope_id != NULL) {
            place.end = i;
        }
    }
    place.has_boundary = 0;
    return place;
}

/* Makes all the assignments or none. Their values are borrowed, and are overwritten. */
HS_INTERNAL int hs_assign(hs_thread *thread, hs_assignment *assignments, Py_ssize_t count);

#endif /* HS_SET_H */
