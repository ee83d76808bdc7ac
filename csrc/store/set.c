#include "store/set.h"
#include "store/chain.h"

/* No snapshot has seen the set's binding, so it need not stay as it is. */
static inline PyObject *
overwrite(hs_thread *thread, hs_entry *entry, hs_binding *binding, hs_assignment wanted)
{
    PyObject *previous = entry->value, *value = wanted.value;
    entry->origin = binding->origin = wanted.origin;
    entry->value = Py_NewRef(value);
    binding->quick_value = value;
    Py_SETREF(binding->value, Py_NewRef(value));
    set_slot(thread, entry->var, binding);
    return previous;
}

static inline Py_ssize_t
start_of(hs_set_place place)
{
    return place.old >= 0 ? place.old : place.end;
}

/* Returns the entry's reference to the value that was set before, or NULL. `lifted` has room. */
static PyObject *
assign(hs_thread *thread, hs_assignment wanted, hs_entries *lifted)
{
    hs_set_place place = hs_place_of_set(thread, wanted.var);
    Py_ssize_t i = place.old >= 0, start = start_of(place);
    if (place.old < 0 && wanted.value == NULL) {
        return NULL;
    }
    hs_lift(thread, start, lifted);
    for (; i < place.end - start; i++) {
        hs_apply(thread, &lifted->items[i], NULL);
    }
    if (wanted.value != NULL) {
        hs_entry set = {.var = wanted.var, .value = Py_NewRef(wanted.value), .action = HS_SET};
        set.origin = wanted.origin;
        hs_apply(thread, &set, NULL);
    }
    for (; i < lifted->count; i++) {
        hs_apply(thread, &lifted->items[i], lifted->items[i].scope_id);
    }
    return place.old >= 0 ? lifted->items[0].value : NULL;
}

static HS_NOINLINE int
assign_all(hs_thread *thread, hs_assignment *assignments, Py_ssize_t count)
{
    Py_ssize_t lowest = thread->entries.count;
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_ssize_t start = start_of(hs_place_of_set(thread, assignments[i].var));
        lowest = Py_MIN(lowest, start);
    }
    Py_ssize_t room = thread->entries.count - lowest + count;
    hs_entries lifted = {NULL, 0, 0};
    if (hs_reserve(thread, room) < 0 || hs_entries_reserve(&lifted, room) < 0) {
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        assignments[i].value = assign(thread, assignments[i], &lifted);
    }
    PyMem_Free(lifted.items);
    hs_settle(thread);
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_XDECREF(assignments[i].value);
    }
    return 0;
}

int
hs_assign(hs_thread *thread, hs_assignment *assignments, Py_ssize_t count)
{
    if (HS_LIKELY(count == 1 && assignments->value != NULL)) {
        hs_set_place place = hs_place_of_set(thread, assignments->var);
        hs_binding *binding = hs_binding_of(thread, assignments->var);
        if (HS_LIKELY(place.old >= 0 && place.old == place.end - 1 && !binding->shared)) {
            hs_entry *entry = &thread->entries.items[place.old];
            PyObject *previous = overwrite(thread, entry, binding, *assignments);
            hs_settle(thread);
            Py_DECREF(previous);
            return 0;
        }
    }
    return assign_all(thread, assignments, count);
}
