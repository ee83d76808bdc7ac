#include "store/state.h"

#include <string.h>

hs_thread hs_blank_thread = {.tstate_id = HS_NO_TSTATE};
uint64_t hs_drops;
hs_announcer hs_announce;

#ifdef HS_REMEMBER_THREAD
hs_remembered_thread hs_last;
#endif

static hs_thread *threads_with_slots;

/* Guards that list, and keeps its states' slots from being freed. */
#ifdef Py_GIL_DISABLED
static PyMutex slots_mutex;
#  define lock_slots() PyMutex_Lock(&slots_mutex)
#  define unlock_slots() PyMutex_Unlock(&slots_mutex)
#else
#  define lock_slots() ((void)0)
#  define unlock_slots() ((void)0)
#endif

int
hs_thread_grow_slots(hs_thread *thread)
{
    size_t count = (size_t)HS_LOAD(hs_var_count);
    count += count / 2;
    hs_slot *slots = PyMem_Calloc(count, sizeof(hs_slot));
    if (slots == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    lock_slots();
    if (thread->slots != NULL) {
        memcpy(slots, thread->slots, thread->slot_count * sizeof(hs_slot));
        PyMem_Free(thread->slots);
    }
    else {
        if ((thread->next = threads_with_slots) != NULL) {
            thread->next->link_to_it = &thread->next;
        }
        thread->link_to_it = &threads_with_slots;
        threads_with_slots = thread;
    }
    thread->slots = slots;
    thread->slot_count = count;
    unlock_slots();
    return 0;
}

void
hs_thread_free_slots(hs_thread *thread)
{
    lock_slots();
    if (thread->slots != NULL && (*thread->link_to_it = thread->next) != NULL) {
        thread->next->link_to_it = thread->link_to_it;
    }
    unlock_slots();
    PyMem_Free(thread->slots);
}

int
hs_is_bound_elsewhere(const hs_thread *caller, const hs_var *var)
{
    int found = 0;
    lock_slots();
    for (const hs_thread *thread = threads_with_slots; thread != NULL; thread = thread->next) {
        found |= thread != caller && hs_binding_of(thread, var) != NULL;
    }
    unlock_slots();
    return found;
}

#ifdef HS_CHECK_INVARIANTS
/* The checks walk everything, so they pass over states that would make a test quadratic. */
#  define MOST_CHECKED 256

static void
check_entries(const hs_thread *thread)
{
    const hs_binding *heads[] = {thread->heads[HS_CARRIED], thread->heads[HS_LOCAL]};
    hs_tracking tracking = thread->tracking;
    Py_ssize_t scopes = 0;
    for (Py_ssize_t i = thread->entries.count - 1; i >= 0; i--) {
        const hs_entry *entry = &thread->entries.items[i];
        scopes += entry->scope_id != NULL;
        HS_REQUIRE(entry->action != HS_SET || entry->scope_id == NULL);
        if (entry->action <= HS_PUSH) {
            const hs_binding *head = heads[entry->var->chain];
            HS_REQUIRE(head != NULL && head->var == entry->var && head->value == entry->value);
            HS_REQUIRE(head->pushed == (entry->action == HS_PUSH));
            HS_REQUIRE(head == entry->head && head->level == tracking.level);
            heads[entry->var->chain] = head->parent;
        }
        else if (entry->action >= HS_SNAPSHOT) {
            HS_REQUIRE(tracking.level == Py_MAX(entry->outer.level, entry->adds.level));
            int matters = entry->outer.listener || entry->adds.listener;
            HS_REQUIRE(tracking.listener == (matters ? i + 1 : 0));
            HS_REQUIRE(tracking.listener || !tracking.recorded);
            tracking = entry->outer;
            if (entry->action == HS_SNAPSHOT) {
                HS_REQUIRE(heads[HS_CARRIED] == NULL || heads[HS_CARRIED]->shared);
                heads[HS_CARRIED] = entry->head;
            }
        }
    }
    HS_REQUIRE(heads[HS_CARRIED] == NULL && heads[HS_LOCAL] == NULL);
    HS_REQUIRE(tracking.level == 0 && tracking.listener == 0 && !tracking.recorded);
    HS_REQUIRE(scopes == thread->scope_count);
}

/* Returns how many variables the chain binds. */
static size_t
check_chain(const hs_thread *thread, const hs_binding *head)
{
    size_t variables = 0;
    for (const hs_binding *link = head; link != NULL; link = link->parent) {
        const hs_binding *parent = link->parent, *older = parent, *newest = head;
        while (older != NULL && older->var != link->var) {
            older = older->parent;
        }
        while (newest->var != link->var) {
            newest = newest->parent;
        }
        HS_REQUIRE(link->shadowed == older);
        HS_REQUIRE(hs_binding_of(thread, link->var) == newest);
        HS_REQUIRE(link->depth > (parent ? parent->depth : 0));
        HS_REQUIRE(link->level <= thread->tracking.level);
        HS_REQUIRE(!parent || (parent->level <= link->level && parent->shared >= link->shared));
        variables += older == NULL;
    }
    return variables;
}

void
hs_check_thread(const hs_thread *thread)
{
    const hs_binding *carried = thread->heads[HS_CARRIED];
    if (thread->entries.count > MOST_CHECKED || (carried && carried->depth > MOST_CHECKED)) {
        return;
    }
    check_entries(thread);
    size_t bound = check_chain(thread, carried) + check_chain(thread, thread->heads[HS_LOCAL]);
    if (thread->slot_count <= 4 * MOST_CHECKED) {
        for (size_t i = 0; i < thread->slot_count; i++) {
            bound -= thread->slots[i].binding != NULL;
        }
        HS_REQUIRE(bound == 0);
    }
}
#endif
