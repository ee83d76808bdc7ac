/* What the store holds for one thread. store.h says how the parts fit together. */
#ifndef HS_STATE_H
#define HS_STATE_H

#include "binding.h"

typedef enum { HS_BIND, HS_PUSH, HS_SNAPSHOT, HS_NOTHING } hs_action;

/* Links an open scope to whoever must close it. Either side may go first, on any thread. */
typedef struct hs_ticket hs_ticket;

typedef struct {
    hs_ticket *ticket;    /* on the first entry of each scope, NULL on its others */
    hs_var *var;
    PyObject *value;      /* HS_SNAPSHOT: the head of its chain, or NULL */
    hs_binding *hidden;   /* HS_SNAPSHOT, while applied: the head that it replaced */
    uint8_t action;       /* an hs_action */
    char was_recorded;
    uint16_t generation;  /* HS_SNAPSHOT: trades places with the thread's while applied */
} hs_entry;

typedef struct {
    hs_entry *items;
    Py_ssize_t count;
    Py_ssize_t capacity;
} hs_entries;

typedef struct {
    hs_binding *binding;
    uint64_t watchers;           /* bit i: memos i, i + 64, ... were computed from this slot */
    uint64_t reported_era;       /* with the next field, see hs_needs_report */
    PyObject *reported_default;  /* compared, never dereferenced */
} hs_slot;

typedef struct {
    uint64_t owner;  /* the serial that `value` is valid for; 0 if none */
    uint64_t defaults_version;
    PyObject *value;
} hs_memo;

typedef struct hs_thread {
    hs_slot *slots;
    size_t slot_count;
    uint64_t drops_seen;     /* hs_drops at the last sweep */
    char recorded;           /* a recording is bound, perhaps beneath a snapshot */
    uint16_t generation;     /* how many snapshots the carried chain has passed through */
    uint64_t era;            /* changes whenever the set of recordings may have */
    uint64_t tstate_id;
    hs_binding *heads[2];
    hs_entries entries;
    Py_ssize_t scope_count;
    hs_binding *spare;       /* blank bindings, linked through `shadowed` */
    Py_ssize_t spare_count;
    hs_ticket *spare_ticket;
    hs_memo *memos;
    size_t memo_count;
    uint64_t stale_memos;    /* watcher bits whose values await release */
    uint64_t memo_attempts;
    char displaced_another;  /* TSS pointed at the state of another PyThreadState before */
    struct hs_thread *next_orphan;
} hs_thread;

/* No PyThreadState has this id. */
#define HS_NO_TSTATE UINT64_MAX

/* Stands in, never written to, for the state of a thread that has none. */
HS_INTERNAL hs_thread hs_blank_thread;
/* Counts the scopes that were abandoned away from their thread. */
HS_INTERNAL uint64_t hs_drops;

HS_INTERNAL int hs_thread_grow_slots(hs_thread *thread);

#ifdef HS_REMEMBER_THREAD
typedef struct {
    void *os_thread;
    hs_thread *thread;
    uint64_t epoch;
} hs_remembered_thread;

HS_INTERNAL hs_remembered_thread hs_last;
#endif

/* Call when TSS changes, or when a thread may no longer be quiet. */
static inline void
hs_forget_thread(void)
{
#ifdef HS_REMEMBER_THREAD
    hs_last.os_thread = NULL;
    __atomic_fetch_add(&hs_last.epoch, 1, __ATOMIC_RELAXED);
#endif
}

static inline int
hs_thread_reserve_slots(hs_thread *thread)
{
    return HS_LIKELY(thread->slot_count >= HS_LOAD(hs_var_count)) ? 0
                                                                  : hs_thread_grow_slots(thread);
}

static inline hs_binding *
hs_binding_of(const hs_thread *thread, const hs_var *var)
{
    return var->index < thread->slot_count ? thread->slots[var->index].binding : NULL;
}

/* Counts the unfinished recordings of the process. Snapshots may carry finished ones for good. */
HS_INTERNAL uint64_t hs_recordings;

static inline int
hs_is_recording(const hs_thread *thread)
{
    return thread->recorded && HS_LOAD(hs_recordings) != 0;
}

/* Whether this read is news to the thread's recordings. Notes that it no longer is. */
static inline int
hs_needs_report(hs_thread *thread, const hs_var *var, PyObject *default_value)
{
    if (var->index >= thread->slot_count) {
        return 1;
    }
    hs_slot *slot = &thread->slots[var->index];
    if (slot->reported_era == thread->era && slot->reported_default == default_value) {
        return 0;
    }
    slot->reported_era = thread->era;
    slot->reported_default = default_value;
    return 1;
}

#endif /* HS_STATE_H */
