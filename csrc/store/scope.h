/* Opening, closing, suspending and resuming scopes.
 *
 * `thread` is always the caller's own, from hs_thread_for_writing. A handle is NULL unless its
 * scope is open; `guard` is the object that holds it, locked while it is examined.
 */
#ifndef HS_SCOPE_H
#define HS_SCOPE_H

#include "store/state.h"

#define HS_MAX_SCOPES 100000

enum { HS_DONE, HS_ALREADY_OPEN, HS_NOT_OPEN, HS_OPEN_ELSEWHERE };

/* Opens one scope from `count` (one or more) entries whose references are borrowed.
 * These two return one of the codes above, or -1. */
HS_INTERNAL int hs_open(hs_thread *thread, PyObject *guard, hs_scope_id **handle,
                        const hs_entry *wanted, Py_ssize_t count);
HS_INTERNAL int hs_close(hs_thread *thread, PyObject *guard, hs_scope_id **handle);
/* The same for a recording's own scope, which only its thread opens. hs_close_listener needs it to
 * be the top one. */
HS_INTERNAL int hs_open_listener(hs_thread *thread, PyObject *recording, hs_tracking adds,
                                 hs_scope_id **handle);
HS_INTERNAL void hs_close_listener(hs_thread *thread, hs_scope_id **handle);
/* The index of the scope's first entry, or -1 if it is in a layer or on another thread. */
HS_INTERNAL Py_ssize_t hs_index_of_scope(const hs_thread *thread, const hs_scope_id *scope_id);
/* Whether a scope that is still listed has lost its handle. */
HS_INTERNAL int hs_is_abandoned(hs_scope_id *scope_id);
/* Gives a handle up, on any thread. Returns whether its scope was still in place. */
HS_INTERNAL int hs_abandon(hs_thread *thread, hs_scope_id **handle);
/* Closes a scope of one entry, and with it its sets and all the scopes opened since. */
HS_INTERNAL int hs_discard(hs_thread *thread, hs_scope_id **handle);
HS_INTERNAL void hs_sweep(hs_thread *thread);
/* `announces` is for a state whose OS thread is the caller's, and may outlive it. */
HS_INTERNAL void hs_close_all(hs_thread *thread, int announces);

/* A layer holds scopes that are open but in force nowhere, such as a paused generator's.
 * Resuming opens a boundary, `marker`, and the layer's above it. Suspending
 * closes `marker` and moves what is above it into the empty layer. With a NULL `marker` the
 * layer is all of the thread's scopes. The caller keeps others away from the layer meanwhile. */
HS_INTERNAL int hs_layer_resume(hs_thread *thread, hs_entries *layer, hs_scope_id **marker,
                                hs_action kind_of_marker);
HS_INTERNAL int hs_layer_suspend(hs_thread *thread, hs_entries *layer, hs_scope_id **marker);
HS_INTERNAL int hs_layer_traverse(hs_entries *layer, visitproc visit, void *arg);
HS_INTERNAL void hs_layer_free(hs_entries *layer);

/* Whether the scope has one entry, and nothing lies above that. */
static inline int
hs_is_top_scope(const hs_thread *thread, const hs_scope_id *scope_id)
{
    Py_ssize_t count = thread->entries.count;
    return scope_id != NULL && count > 0 && thread->entries.items[count - 1].scope_id == scope_id;
}

#endif /* HS_SCOPE_H */
