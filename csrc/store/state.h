/* What the store holds for one thread. store.h says how the parts fit together. */
#ifndef HS_STATE_H
#define HS_STATE_H

#include "store/binding.h"

typedef enum {
    /* These make a binding. A set has no scope of its own: it follows its boundary's entries. */
    HS_BIND,
    HS_SET,
    HS_PUSH,

    HS_NOTHING,
    HS_MARKER,  /* a boundary for every variable */
    HS_TEST_MARKER,  /* the same, but for the variables that are set globally */
    HS_GROUP,  /* a boundary for the variables whose `group` is its value */

    /* These change which recordings are told of the thread's reads. */
    HS_SNAPSHOT,
    HS_LISTEN,  /* adds a snapshot's recordings, but not its bindings */
    HS_RECORD,
    HS_MUTE,
} hs_action;

/* Which recordings are told of a thread's reads. hotscope/_sources/recordings.py has an example. */
typedef struct {
    Py_ssize_t level;  /* at least that of every recording that listens, and of every binding */
    int32_t listener;  /* one more than the index of the newest entry that matters; 0 if none */
    char recorded;     /* a recording may be listening */
    char observed;     /* one is a trace of specialize, whose compiler may need to hear of changes */
} hs_tracking;

/* Links an open scope to whoever must close it. Either side may go first, on any thread. */
typedef struct hs_scope_id hs_scope_id;

typedef struct {
    hs_scope_id *scope_id;    /* on the first entry of each scope, NULL on its others */
    hs_var *var;
    PyObject *value;      /* what is bound or pushed, or else the group, snapshot or recording */
    uint32_t origin;      /* for its binding */
    uint8_t action;       /* an hs_action */

    /* HS_SNAPSHOT: these two trade places with the thread's while the entry is applied. */
    uint16_t generation;
    hs_binding *head;     /* the snapshot keeps its own alive; other entries borrow their binding */

    hs_tracking adds;     /* a snapshot's or a recording's; `listener` only says if there is one */
    hs_tracking outer;    /* while applied: the thread's before it */
} hs_entry;

typedef struct {
    hs_entry *items;
    Py_ssize_t count;
    Py_ssize_t capacity;
} hs_entries;

typedef struct {
    hs_binding *binding;
    uint64_t watchers;           /* bit i: memos i, i + 64, ... were computed from this slot */
    uint64_t reported_at;        /* with the next field, see hs_was_reported */
    PyObject *reported_default;  /* compared, never dereferenced */
} hs_slot;

typedef struct {
    uint64_t valid_for;  /* the serial of the memo that `value` belongs to; 0 if none */
    uint64_t defaults_version;
    uint64_t reported_in;  /* the audience_version at which the sources of `value` were reported */
    PyObject *value;
} hs_memo;

#define HS_SPARE_RECORDINGS 16

typedef struct hs_thread {
    hs_slot *slots;
    size_t slot_count;
    uint64_t drops_seen;     /* hs_drops at the last sweep */
    hs_tracking tracking;
    uint16_t generation;     /* how many snapshots the carried chain has passed through */
    uint64_t audience_version;  /* changes whenever `tracking` does */
    /* Counts the snapshots and `untracked()` scopes that were left from beneath a recording. That
     * recording hands its reads only to the audience that it began with, so the recordings which
     * the scope had hidden would miss them. It compares the count as it ends, and marks those
     * uncacheable. */
    uint64_t early_exits;
    uint64_t tstate_id;
    hs_binding *heads[2];
    hs_entries entries;
    Py_ssize_t scope_count;
    Py_ssize_t holes;        /* at least how many of those scopes were left, but are still listed */
    hs_binding *spare;       /* blank bindings, linked through `shadowed` */
    Py_ssize_t spare_count;
    hs_scope_id *spare_scope_id;
    PyObject *spare_recordings[HS_SPARE_RECORDINGS];
    int spare_recording_count;
    PyObject *spare_frame;   /* an emptied frame for a context's next scope, or NULL */
    hs_memo *memos;
    size_t memo_count;
    uint64_t stale_memos;    /* watcher bits whose values await release */
    uint64_t changed_bits;   /* the follow bits of changes that hs_announce has yet to hear of */
    uint64_t memo_attempts;
    PyObject *current_context; /* what hs_current_context last returned */
    PyObject *classified_context;  /* an earlier answer, which `is_request` is about; or NULL */
    char is_request;
    PyObject *kept;          /* a list for hs_context_keep, or NULL */
    char displaced_another;  /* TSS pointed at the state of another PyThreadState before */
    struct hs_thread *next, **link_to_it;  /* among the states that have slots */
} hs_thread;

/* No PyThreadState has this id. */
#define HS_NO_TSTATE UINT64_MAX

/* Stands in, never written to, for the state of a thread that has none. */
HS_INTERNAL hs_thread hs_blank_thread;
/* Counts the scopes that were abandoned away from their thread. */
HS_INTERNAL uint64_t hs_drops;

HS_INTERNAL int hs_thread_grow_slots(hs_thread *thread);
HS_INTERNAL void hs_thread_free_slots(hs_thread *thread);
HS_INTERNAL int hs_is_bound_elsewhere(const hs_thread *caller, const hs_var *var);

/* The bit of `changed_bits` for a thread that has become observed or ceased to be. Setting it
 * beforehand asks to hear of the thread's next change. */
#define HS_OBSERVED_BIT ((uint64_t)1)

/* Tells other libraries of a thread's changes. It cannot fail. The Cython module sets it. */
typedef void (*hs_announcer)(uint64_t changed_bits);
HS_INTERNAL hs_announcer hs_announce;

#ifdef HS_CHECK_INVARIANTS
/* Aborts unless the chains, the slots and the tracking all follow from the entries. */
HS_INTERNAL void hs_check_thread(const hs_thread *thread);
#else
#  define hs_check_thread(thread) ((void)0)
#endif

#ifdef HS_REMEMBER_THREAD
typedef struct {
    uint64_t tstate_id;        /* of the thread whose state `thread` is, with nothing to sweep */
    uint64_t unrecorded_tstate_id;  /* the same, if it also has no reads to report */
    hs_thread *thread;
    uint64_t epoch;  /* raising it invalidates each variable's cached read */
} hs_remembered_thread;

HS_INTERNAL hs_remembered_thread hs_last;
#endif

/* Call when reads that were remembered may have to be reported. */
static inline void
hs_forget_reads(void)
{
#ifdef HS_REMEMBER_THREAD
    hs_last.unrecorded_tstate_id = HS_NO_TSTATE;
    hs_last.epoch++;
#endif
}

/* Call when TSS changes, or when a thread may have scopes to sweep. */
static inline void
hs_forget_thread(void)
{
#ifdef HS_REMEMBER_THREAD
    hs_last.tstate_id = HS_NO_TSTATE;
#endif
    hs_forget_reads();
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

/* Whether the recordings that listen now have heard this very answer. `default_value` is the
 * default if the answer draws on it, else NULL. */
static inline int
hs_was_reported(const hs_thread *thread, const hs_var *var, PyObject *default_value)
{
    if (var->index >= thread->slot_count) {
        return 0;
    }
    const hs_slot *slot = &thread->slots[var->index];
    /* Both counters only grow, so their sum changes when either does. Without the GIL a new
     * default shows before its version does. */
    return slot->reported_at == thread->audience_version + HS_LOAD(hs_defaults_version)
           && slot->reported_default == default_value;
}

static inline void
hs_mark_reported(hs_thread *thread, const hs_var *var, PyObject *default_value)
{
    if (var->index < thread->slot_count) {
        thread->slots[var->index].reported_at =
            thread->audience_version + HS_LOAD(hs_defaults_version);
        thread->slots[var->index].reported_default = default_value;
    }
}

/* Makes the thread report each of its reads anew. */
static inline void
hs_outdate_reports(hs_thread *thread)
{
    thread->audience_version++;
    hs_forget_reads();
}

#endif /* HS_STATE_H */
