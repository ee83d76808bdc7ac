/* Applying and undoing entries, which keeps a thread's chains and slots in step with them.
 * Only hs_settle runs Python code. This is a header so that it inlines into its callers. */
#ifndef HS_CHAIN_H
#define HS_CHAIN_H

#include "store/memo.h"

static inline int
hs_entries_reserve(hs_entries *entries, Py_ssize_t extra)
{
    Py_ssize_t needed = entries->count + extra;
    if (HS_LIKELY(needed <= entries->capacity)) {
        return 0;
    }
    Py_ssize_t capacity = needed + needed / 2 + 2;
    hs_entry *items = PyMem_Realloc(entries->items, (size_t)capacity * sizeof(hs_entry));
    if (items == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    entries->items = items;
    entries->capacity = capacity;
    return 0;
}

static inline void
add_spare(hs_thread *thread, hs_binding *binding)
{
    binding->shadowed = thread->spare;
    thread->spare = binding;
    thread->spare_count++;
}

static inline hs_binding *
take_spare(hs_thread *thread)
{
    hs_binding *binding = thread->spare;
    thread->spare = binding->shadowed;
    thread->spare_count--;
    return binding;
}

static inline void
hs_trim_spares(hs_thread *thread, Py_ssize_t keep)
{
    while (thread->spare_count > keep) {
        Py_DECREF(take_spare(thread));
    }
}

/* After this, that many calls of hs_apply cannot fail. */
static inline int
hs_reserve(hs_thread *thread, Py_ssize_t extra_entries)
{
    while (HS_UNLIKELY(thread->spare_count < extra_entries)) {
        hs_binding *binding = hs_binding_alloc();
        if (binding == NULL) {
            return -1;
        }
        add_spare(thread, binding);
    }
    if (hs_entries_reserve(&thread->entries, extra_entries) < 0) {
        return -1;
    }
    return hs_thread_reserve_slots(thread);
}

static inline void
set_slot(hs_thread *thread, hs_var *var, hs_binding *binding)
{
    hs_slot *slot = &thread->slots[var->index];
    slot->binding = binding;
    slot->reported_at = 0;
    thread->changed_bits |= var->follow_bit;
    hs_forget_read(var);
    if (slot->watchers) {
        hs_memos_invalidate(thread, slot->watchers);
        slot->watchers = 0;
    }
}

static inline Py_ssize_t
depth_of(const hs_binding *binding)
{
    return binding ? binding->depth : 0;
}

/* Makes the slots show the chain `to` instead of `from`. */
static inline void
reroot(hs_thread *thread, hs_binding *from, hs_binding *to)
{
    hs_binding *common = to;
    while (from != common) {
        if (depth_of(from) >= depth_of(common)) {
            set_slot(thread, from->var, from->shadowed);
            from = from->parent;
        }
        else {
            common = common->parent;
        }
    }
    /* The walk goes from new to old, so the first binding of each variable wins. */
    for (; to != common; to = to->parent) {
        if (depth_of(thread->slots[to->var->index].binding) < to->depth) {
            set_slot(thread, to->var, to);
        }
    }
}

static inline void
trade_chains(hs_thread *thread, hs_entry *entry)
{
    hs_binding *head = thread->heads[HS_CARRIED];
    reroot(thread, head, entry->head);
    thread->heads[HS_CARRIED] = entry->head;
    entry->head = head;

    uint16_t generation = thread->generation;
    thread->generation = entry->generation;
    entry->generation = generation;
}

/* `entry` is the top one. */
static inline void
change_tracking(hs_thread *thread, hs_entry *entry)
{
    hs_tracking *tracking = &thread->tracking;
    entry->outer = *tracking;
    tracking->level = Py_MAX(tracking->level, entry->adds.level);
    if (tracking->listener || entry->adds.listener) {
        tracking->listener = (int32_t)thread->entries.count;
        tracking->recorded |= entry->adds.recorded;
        tracking->recorded &= entry->action != HS_MUTE;
        tracking->observed |= entry->adds.observed;
        thread->changed_bits |= tracking->observed != entry->outer.observed ? HS_OBSERVED_BIT : 0;
        hs_outdate_reports(thread);
    }
}

/* Takes over the reference to the entry's value. */
static HS_INLINE void
hs_apply(hs_thread *thread, const hs_entry *wanted, hs_scope_id *scope_id)
{
    /* Field by field: copying the struct would stall on the caller's narrower stores. */
    hs_entry *entry = &thread->entries.items[thread->entries.count++];
    entry->scope_id = scope_id;
    entry->var = wanted->var;
    entry->value = wanted->value;
    entry->origin = wanted->origin;
    entry->action = wanted->action;
    thread->scope_count += entry->scope_id != NULL;

    if (HS_LIKELY(entry->action <= HS_PUSH)) {
        hs_var *var = entry->var;
        hs_binding *head = take_spare(thread);
        hs_binding_fill(head, thread->heads[var->chain], thread->slots[var->index].binding, var,
                        entry->value, entry->action == HS_PUSH, thread->tracking.level,
                        entry->origin);
        thread->heads[var->chain] = entry->head = head;
        set_slot(thread, var, head);
    }
    else if (entry->action >= HS_SNAPSHOT) {
        entry->adds.level = wanted->adds.level;
        entry->adds.listener = wanted->adds.listener;
        entry->adds.recorded = wanted->adds.recorded;
        entry->adds.observed = wanted->adds.observed;
        change_tracking(thread, entry);
        if (entry->action == HS_SNAPSHOT) {
            entry->generation = wanted->generation;
            entry->head = (hs_binding *)Py_XNewRef((PyObject *)wanted->head);
            trade_chains(thread, entry);
        }
    }
}

/* Returns the top entry, whose references pass to the caller. The next change overwrites it. */
static inline const hs_entry *
hs_undo(hs_thread *thread)
{
    hs_entry *entry = &thread->entries.items[--thread->entries.count];
    thread->scope_count -= entry->scope_id != NULL;

    if (HS_LIKELY(entry->action <= HS_PUSH)) {
        hs_var *var = entry->var;
        hs_binding *head = thread->heads[var->chain];
        thread->heads[var->chain] = head->parent;
        set_slot(thread, var, head->shadowed);
        if (HS_LIKELY(!head->shared)) {
            head->parent = NULL;
            Py_CLEAR(head->value);
            add_spare(thread, head);
        }
        else {
            Py_XINCREF(head->parent);
            Py_DECREF(head);
        }
    }
    else if (entry->action >= HS_SNAPSHOT) {
        if (thread->tracking.listener) {
            thread->changed_bits |=
                thread->tracking.observed != entry->outer.observed ? HS_OBSERVED_BIT : 0;
            hs_outdate_reports(thread);
        }
        thread->tracking = entry->outer;
        if (entry->action == HS_SNAPSHOT) {
            trade_chains(thread, entry);
            Py_XDECREF(entry->head);  /* the reference that `heads` had */
        }
    }
    return entry;
}

/* Takes the binding of the entry at `index` out of the middle of its chain, and returns the entry's
 * value. Nothing else may have seen that binding, and no snapshot may be entered. */
static inline PyObject *
hs_unlink(hs_thread *thread, Py_ssize_t index)
{
    hs_entry *entry = &thread->entries.items[index];
    hs_binding *binding = entry->head, *newest = thread->slots[entry->var->index].binding;
    hs_binding **from_child = &thread->heads[entry->var->chain], **from_shadower = &newest;
    for (hs_entry *above = entry + 1; *from_child != binding || *from_shadower != binding; above++) {
        if (above->action <= HS_PUSH && above->head->parent == binding) {
            from_child = &above->head->parent;
        }
        if (above->action <= HS_PUSH && above->head->shadowed == binding) {
            from_shadower = &above->head->shadowed;
        }
    }
    *from_child = binding->parent;
    *from_shadower = binding->shadowed;
    set_slot(thread, entry->var, newest);
    binding->parent = NULL;
    Py_CLEAR(binding->value);
    add_spare(thread, binding);

    PyObject *value = entry->value;
    *entry = (hs_entry){.scope_id = entry->scope_id, .action = HS_NOTHING};
    return value;
}

/* Undoes the entries from `start` on into `layer`, which is empty and has room. */
static inline void
hs_lift(hs_thread *thread, Py_ssize_t start, hs_entries *layer)
{
    layer->count = thread->entries.count - start;
    for (Py_ssize_t i = layer->count - 1; i >= 0; i--) {
        layer->items[i] = *hs_undo(thread);
    }
}

static inline void
hs_announce_changes(hs_thread *thread)
{
    uint64_t changed_bits = thread->changed_bits;
    thread->changed_bits = 0;
    hs_announce(changed_bits);
}

#define HS_SPARES_KEPT 64

/* Ends every change, once the state is whole again. */
static inline void
hs_settle(hs_thread *thread)
{
    hs_check_thread(thread);
    if (HS_UNLIKELY(thread->spare_count > HS_SPARES_KEPT)) {
        hs_trim_spares(thread, HS_SPARES_KEPT);
    }
    if (HS_UNLIKELY(thread->changed_bits != 0)) {
        hs_announce_changes(thread);
    }
    if (thread->stale_memos) {
        hs_memos_release_stale(thread);
    }
}

#endif /* HS_CHAIN_H */
