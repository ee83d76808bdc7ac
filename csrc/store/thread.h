/* Finding the caller's state, and the reads that need nothing else. */
#ifndef HS_THREAD_H
#define HS_THREAD_H

#include "store/state.h"

HS_INTERNAL int hs_init(PyObject *unset);

/* Fast paths read `id` and `context` from the PyThreadState. If the check at import has failed, this
 * is 0: no lookup is then remembered, so that a peeked id matches nothing. */
HS_INTERNAL int hs_knows_tstate;
#define hs_peek_tstate_id() (PyThreadState_Get()->id)
#define hs_tstate_id() PyThreadState_GetID(PyThreadState_Get())

/* An ending thread frees its context, whose values stay in the ContextVars' caches, where a
 * finalizer would find them. This outdates those, by a switch of contexts. */
HS_INTERNAL int hs_outdate_contextvar_caches(void);

HS_INTERNAL Py_tss_t hs_tss;
#ifdef HS_THREAD_LOCAL
HS_INTERNAL HS_THREAD_LOCAL hs_thread *hs_tss_copy;
#endif

/* The state of the current PyThreadState. May run finalizers. Without `create` it never fails. */
HS_INTERNAL hs_thread *hs_thread_find(int create);

/* The caller's state if it is known to have no abandoned scopes to sweep, else NULL. */
static inline hs_thread *
hs_known_thread(void)
{
#ifdef HS_REMEMBER_THREAD
    if (HS_UNLIKELY(hs_last.tstate_id != hs_peek_tstate_id())) {
        return NULL;
    }
    if (!hs_last.thread->tracking.recorded) {
        hs_last.unrecorded_tstate_id = hs_last.tstate_id;
    }
    return hs_last.thread;
#else
    hs_thread *thread = hs_tss_copy;
    if (thread == NULL) {
        return &hs_blank_thread;
    }
    int is_known = thread->drops_seen == HS_LOAD(hs_drops) && thread->tstate_id != HS_NO_TSTATE;
    return is_known ? thread : NULL;
#endif
}

/* The same, but NULL too if it has reads to report. */
static inline hs_thread *
hs_unrecorded_thread(void)
{
#ifdef HS_REMEMBER_THREAD
    return HS_LIKELY(hs_last.unrecorded_tstate_id == hs_peek_tstate_id()) ? hs_last.thread : NULL;
#else
    hs_thread *thread = hs_known_thread();
    return thread != NULL && !thread->tracking.recorded ? thread : NULL;
#endif
}

static inline hs_thread *
hs_thread_for_reading(void)
{
    hs_thread *thread = hs_known_thread();
    return HS_LIKELY(thread != NULL) ? thread : hs_thread_find(0);
}

/* One OS thread may be given a new PyThreadState, so writes check whose state they found. */
static inline hs_thread *
hs_thread_for_writing(int create)
{
    hs_thread *thread = hs_known_thread();
#ifdef HS_REMEMBER_THREAD
    int is_callers = thread != NULL && thread->tstate_id == hs_last.tstate_id;
#else
    int is_callers = thread != NULL && thread->tstate_id == hs_tstate_id();
#endif
    return HS_LIKELY(is_callers) ? thread : hs_thread_find(create);
}

static inline hs_thread *
hs_thread_for_opening(void)
{
    return hs_thread_for_writing(1);
}

static inline hs_thread *
hs_thread_for_closing(void)
{
    return hs_thread_for_writing(0);
}

/* These two return a borrowed value, or NULL, with no exception, if there is more to do.
 * The second is the fastest when one variable is read again and again. */

static inline PyObject *
hs_quick_value(const hs_thread *unrecorded_thread, hs_var *var)
{
    size_t i = var->quick_index;
    hs_binding *binding =
        i < unrecorded_thread->slot_count ? unrecorded_thread->slots[i].binding : NULL;
    return binding ? binding->quick_value : (PyObject *)HS_LOAD_PTR(var->quick_default);
}

static inline PyObject *
hs_hot_read(hs_var *var, hs_last_read *last)
{
#ifdef HS_REMEMBER_THREAD
    uint64_t id = hs_peek_tstate_id();
    if (HS_LIKELY(last->tstate_id == id && last->epoch == hs_last.epoch)) {
        HS_ASSUME(last->value != NULL);
        return last->value;
    }
    int may_be_quick = var->store == HS_ON_THREAD && hs_last.unrecorded_tstate_id == id;
    PyObject *value = may_be_quick ? hs_quick_value(hs_last.thread, var) : NULL;
    if (value != NULL) {
        *last = (hs_last_read){id, hs_last.epoch, value};
    }
    return value;
#else
    (void)last;
    hs_thread *thread = hs_unrecorded_thread();
    return HS_LIKELY(thread != NULL) ? hs_quick_value(thread, var) : NULL;
#endif
}

/* Spares the next reads the slow path. The variable's binding or its default owns `value`. */
static inline void
hs_remember_read(hs_var *var, PyObject *value)
{
#ifdef HS_REMEMBER_THREAD
    if (value != hs_unset && hs_knows_tstate) {
        var->last_read = (hs_last_read){hs_peek_tstate_id(), hs_last.epoch, value};
        *var->readers_last_read = var->last_read;
    }
#else
    (void)var, (void)value;
#endif
}

#endif /* HS_THREAD_H */
