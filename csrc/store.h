/* The store: which value each variable has on each thread.
 *
 * A thread's state, found through PyThread TSS, has three parts.
 *
 *   entries  The open scopes, oldest first. They are the truth; the rest follows from them.
 *   heads    Two immutable chains of bindings, one for the variables that snapshots carry and
 *            one for those that stay on their thread. A snapshot is the head of the first.
 *   slots    For each variable, its newest binding in the chains, so that a read is a load.
 *
 * Every change applies an entry on top or undoes the top one. Leaving a scope out of order and
 * suspending a generator both undo the entries above a point, and later apply them again.
 *
 *   read, enter, exit        O(1)
 *   exit out of order        O(scopes opened since)
 *   take a snapshot          O(1), amortized
 *   enter or leave one       O(bindings that the two chains do not share)
 *
 * Invariants:
 *
 *   1. No Python code runs while the three parts disagree. A change reserves its memory first,
 *      then stores, and releases references last, because a finalizer may call back in.
 *   2. An entry owns the value that it binds, so undoing it frees nothing that has a finalizer.
 *   3. Only its own thread touches a state, until that thread's PyThreadState is cleared.
 *   4. No pointer into `entries`, `slots` or `memos` is held across Python code: they move.
 *
 * Every function needs an attached thread state. Those that return int give 0, or -1 with an
 * exception set, unless they say otherwise.
 */
#ifndef HS_STORE_H
#define HS_STORE_H

#include "compat.h"

#define HS_MAX_SCOPES 100000

HS_INTERNAL int hs_init(PyObject *unset);

/* Variables (variable.c) */

enum { HS_CARRIED, HS_LOCAL };

/* The first two variables, one for each chain, bind the recordings that listen to reads. */
#define HS_RECORDING_VARS 2

/* Stands until a slot of its variable, the default or the epoch changes. */
typedef struct {
    void *os_thread;
    uint64_t epoch;
    PyObject *value;
} hs_last_read;

typedef struct {
    hs_last_read last_read;
    hs_last_read *readers_last_read;  /* its reader function's, or else `last_read` again */
    PyObject *quick_default;  /* the default if a reader may simply take it, else NULL */
    size_t index;
    PyObject *default_value;  /* hs_unset if there is none */
    PyObject *object;         /* the Python variable that embeds this struct; never freed */
    int chain;
    int has_key_function;
} hs_var;

static inline void
hs_forget_read(hs_var *var)
{
#ifdef HS_REMEMBER_THREAD
    var->last_read.os_thread = NULL;
    var->readers_last_read->os_thread = NULL;
#else
    (void)var;
#endif
}

HS_INTERNAL PyObject *hs_unset;
HS_INTERNAL uint64_t hs_var_count;
HS_INTERNAL uint64_t hs_defaults_version;

HS_INTERNAL void hs_var_init(hs_var *var, PyObject *object, int chain);
HS_INTERNAL PyObject *hs_var_default(hs_var *var);
HS_INTERNAL PyObject *hs_var_swap_default(hs_var *var, PyObject *value);

/* Bindings (binding.c) */

typedef struct hs_binding {
    PyObject_HEAD
    PyObject *quick_value;        /* `value` if it is all that a reader needs, else NULL */
    PyObject *value;
    hs_var *var;
    struct hs_binding *parent;
    struct hs_binding *shadowed;  /* the previous binding of `var`; `parent` keeps it alive */
    Py_ssize_t depth;
    char pushed;                  /* `value` is one more item on a stack */
    char recorded;                /* a recording is bound here or below */
    char shared;                  /* seen outside its thread: tracked by the GC, never reused */
} hs_binding;

HS_INTERNAL PyTypeObject *hs_binding_type;

HS_INTERNAL int hs_binding_init_type(void);
HS_INTERNAL hs_binding *hs_binding_alloc(void);
/* A new reference that Python code may keep. NULL gives None. */
HS_INTERNAL PyObject *hs_binding_share(hs_binding *binding);
/* The items of a stack whose newest binding is `top`, over the tuple `default_items`. */
HS_INTERNAL PyObject *hs_binding_items(hs_binding *top, PyObject *default_items);

/* Steals the reference to `parent`. */
static inline void
hs_binding_fill(hs_binding *binding, hs_binding *parent, hs_binding *shadowed, hs_var *var,
                PyObject *value, int pushed)
{
    binding->quick_value = pushed || value == hs_unset ? NULL : value;
    binding->value = Py_NewRef(value);
    binding->var = var;
    binding->parent = parent;
    binding->shadowed = shadowed;
    binding->depth = parent ? parent->depth + 1 : 1;
    binding->pushed = (char)pushed;
    binding->recorded = var->index < HS_RECORDING_VARS || (parent && parent->recorded);
}

/* Threads (thread.c) */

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

HS_INTERNAL Py_tss_t hs_tss;
/* Stands in, never written to, for the state of a thread that has none. */
HS_INTERNAL hs_thread hs_blank_thread;
/* Counts the scopes that were abandoned away from their thread. */
HS_INTERNAL uint64_t hs_drops;

/* The state of the current PyThreadState. May run finalizers. Without `create` it never fails. */
HS_INTERNAL hs_thread *hs_thread_find(int create);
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

/* A quiet thread has no reads to report and no abandoned scopes to sweep. Returns the caller's
 * state if it is known to be quiet, else NULL. */
static inline hs_thread *
hs_quiet_thread(void)
{
#ifdef HS_REMEMBER_THREAD
    return HS_LIKELY(hs_last.os_thread == hs_os_thread()) ? hs_last.thread : NULL;
#else
    hs_thread *thread = (hs_thread *)PyThread_tss_get(&hs_tss);
    if (thread == NULL) {
        return &hs_blank_thread;
    }
    return !thread->recorded && thread->drops_seen == HS_LOAD(hs_drops) ? thread : NULL;
#endif
}

static inline hs_thread *
hs_thread_for_reading(void)
{
    hs_thread *thread = hs_quiet_thread();
    return HS_LIKELY(thread != NULL) ? thread : hs_thread_find(0);
}

/* One OS thread may be given a new PyThreadState, so writes check whose state they found. */
static inline hs_thread *
hs_thread_for_writing(int create)
{
    hs_thread *thread = hs_quiet_thread();
    if (HS_LIKELY(thread && thread->tstate_id == PyThreadState_Get()->id)) {
        return thread;
    }
    return hs_thread_find(create);
}

static inline int
hs_thread_reserve_slots(hs_thread *thread)
{
    return HS_LIKELY(thread->slot_count >= HS_LOAD(hs_var_count)) ? 0
                                                                  : hs_thread_grow_slots(thread);
}

/* Reading */

static inline hs_binding *
hs_binding_of(const hs_thread *thread, const hs_var *var)
{
    return var->index < thread->slot_count ? thread->slots[var->index].binding : NULL;
}

/* These three return a borrowed value, or NULL, with no exception, if there is more to do.
 * The last is the fastest when one variable is read again and again. */

static inline PyObject *
hs_quick_value(const hs_thread *quiet_thread, hs_var *var)
{
    hs_binding *binding = hs_binding_of(quiet_thread, var);
    return binding ? binding->quick_value : (PyObject *)HS_LOAD_PTR(var->quick_default);
}

static inline PyObject *
hs_quick_read(hs_var *var)
{
    hs_thread *thread = hs_quiet_thread();
    return HS_LIKELY(thread != NULL) ? hs_quick_value(thread, var) : NULL;
}

static inline PyObject *
hs_hot_read(hs_var *var, hs_last_read *last)
{
#ifdef HS_REMEMBER_THREAD
    if (HS_LIKELY(last->os_thread == hs_os_thread() && last->epoch == hs_last.epoch)) {
        HS_ASSUME(last->value != NULL);
        return last->value;
    }
    PyObject *value = hs_quick_read(var);
    if (value != NULL) {
        *last = (hs_last_read){hs_os_thread(), hs_last.epoch, value};
    }
    return value;
#else
    (void)last;
    return hs_quick_read(var);
#endif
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

/* Scopes (scope.c). A handle is NULL unless its scope is open; `guard` is the object that
 * holds it, locked while it is examined. */

enum { HS_DONE, HS_ALREADY_OPEN, HS_NOT_OPEN, HS_OPEN_ELSEWHERE };

/* Opens one scope from `count` (one or more) entries whose references are borrowed.
 * These two return one of the codes above, or -1. */
HS_INTERNAL int hs_open(PyObject *guard, hs_ticket **handle, const hs_entry *wanted,
                        Py_ssize_t count);
HS_INTERNAL int hs_close(PyObject *guard, hs_ticket **handle);
/* Gives a handle up, on any thread. Returns whether its scope was still in place. */
HS_INTERNAL int hs_abandon(hs_ticket **handle);
/* Closes a scope of one entry, and with it all that were opened since. */
HS_INTERNAL int hs_discard(hs_ticket **handle);
HS_INTERNAL void hs_sweep(hs_thread *thread);
HS_INTERNAL void hs_close_all(hs_thread *thread);

/* A layer holds scopes that are open but in force nowhere, such as a paused generator's.
 * Resuming opens a scope that binds nothing, `floor`, and the layer's above it. Suspending
 * closes `floor` and moves what is above it into the empty layer. With a NULL `floor` the
 * layer is all of the thread's scopes. The caller keeps others away from the layer meanwhile. */
HS_INTERNAL int hs_layer_resume(hs_entries *layer, hs_ticket **floor);
HS_INTERNAL int hs_layer_suspend(hs_entries *layer, hs_ticket **floor);
HS_INTERNAL int hs_layer_traverse(hs_entries *layer, visitproc visit, void *arg);
HS_INTERNAL void hs_layer_free(hs_entries *layer);

/* Memos (memo.c): values that a thread keeps until a variable they came from changes. */

typedef struct {
    size_t index;     /* unique among live ids, and reused */
    uint64_t serial;  /* never reused */
} hs_memo_id;

HS_INTERNAL void hs_memo_id_init(hs_memo_id *id, size_t index);
/* Call before computing. Returns the attempt to pass to hs_memo_finish, or 0 on error. */
HS_INTERNAL uint64_t hs_memo_begin(const hs_memo_id *id, hs_var *const *vars, Py_ssize_t count);
/* Keeps `value`, unless one of the variables has changed since hs_memo_begin. */
HS_INTERNAL void hs_memo_finish(const hs_memo_id *id, uint64_t attempt, PyObject *value);
HS_INTERNAL void hs_memo_forget(const hs_memo_id *id);
HS_INTERNAL void hs_memos_invalidate(hs_thread *thread, uint64_t watchers);
HS_INTERNAL void hs_memos_release_stale(hs_thread *thread);

/* A borrowed value, or NULL with no exception. */
static inline PyObject *
hs_memo_get(const hs_thread *thread, const hs_memo_id *id)
{
    if (id->index >= thread->memo_count) {
        return NULL;
    }
    const hs_memo *memo = &thread->memos[id->index];
    return memo->owner == id->serial && memo->defaults_version == HS_LOAD(hs_defaults_version)
               ? memo->value
               : NULL;
}

#endif /* HS_STORE_H */
