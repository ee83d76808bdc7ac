/* Finding what the current `contextvars` context has bound.
 *
 * One ContextVar holds the top of an immutable list of frames, one for each open scope. Whatever
 * copies a context therefore copies its bindings, and a switch of contexts costs us nothing.
 * hotscope/_core/shared/context_edits.py describes the frames, and the Cython module makes them.
 */
#ifndef HS_CONTEXT_H
#define HS_CONTEXT_H

#include "context/head.h"
#include "store/thread.h"

/* How each frame begins. */
typedef struct {
    PyObject_HEAD
    /* While this is hs_context_drops, a read has nothing to report or sweep. */
    uint64_t unrecorded_at;
    hs_head *head;      /* NULL if nothing is bound */
    uint64_t swept_at;  /* while this is hs_context_drops, no scope beneath it is abandoned */
    Py_ssize_t level;
    PyObject *audience;
    int is_recorded;    /* `audience` may still be listening */
} hs_frame;

HS_INTERNAL PyTypeObject *hs_frame_type;
HS_INTERNAL hs_frame *hs_bottom_frame;
/* Whether any variable has ever been owned by contexts. Until then, no frame is made. */
HS_INTERNAL uint64_t hs_contexts_in_use;
/* Counts the scopes that were abandoned, from 1. */
HS_INTERNAL uint64_t hs_context_drops;

HS_INTERNAL int hs_context_init(PyObject *bottom_frame);
/* The ContextVar's value, borrowed from the context; or None. */
HS_INTERNAL PyObject *hs_look_up_frames(void);
/* A borrowed weak reference to the current context, the same one each time. It needs
 * hs_knows_tstate. */
HS_INTERNAL PyObject *hs_current_context(hs_thread *thread);
/* Keeps `thing` alive until the thread ends, or commits a frame without `keeps`. */
HS_INTERNAL int hs_context_keep(hs_thread *thread, PyObject *thing);
/* Makes `frame` the top one. Returns 1, or 0 if `top`, which the caller holds, is out of date. */
HS_INTERNAL int hs_context_commit(hs_thread *thread, PyObject *top, PyObject *frame, int keeps);

/* Under the GIL a ContextVar remembers its last value. Looking at that here makes a read about a
 * fifth faster than PyContextVar_Get does. The layout is private to CPython, so it is used only
 * on versions where it is known, and only if it passes the self-test in context.c. */
#if !defined(Py_GIL_DISABLED) && PY_VERSION_HEX < 0x03100000 && !defined(HS_PUBLIC_API_ONLY)
#  define HS_PEEKS_AT_CACHE 1

typedef struct {
    PyObject_HEAD
    PyObject *name, *default_value;
    PyObject *value;
    uint64_t tstate_id, context_version;
    Py_hash_t hash;
} hs_contextvar;

/* Our ContextVar, or else a blank that never matches. */
HS_INTERNAL hs_contextvar *hs_frames_cache;

static inline PyObject *
hs_cached_value(const hs_contextvar *cache)
{
    PyThreadState *tstate = PyThreadState_Get();
    int is_valid = cache->tstate_id == tstate->id && cache->context_version == tstate->context_ver;
    return HS_LIKELY(is_valid) ? cache->value : NULL;
}

/* The cache borrows its value, and still passes for valid while an ending thread frees its
 * context. So a frame that is freed while it is in there outdates the cache. */
static inline void
hs_uncache_frame(PyObject *frame)
{
    if (HS_UNLIKELY(hs_frames_cache->value == frame) && hs_cached_value(hs_frames_cache) == frame
        && hs_outdate_contextvar_caches() < 0) {
        PyErr_WriteUnraisable(NULL);
    }
}
#else
#  define hs_cached_value(cache) NULL
#  define hs_uncache_frame(frame) ((void)0)
#endif

/* Borrowed from the context. Other code can reach the ContextVar, and put anything in it. */
static inline hs_frame *
hs_top_frame(void)
{
    PyObject *found = hs_cached_value(hs_frames_cache);
    if (HS_UNLIKELY(found == NULL)) {
        found = hs_look_up_frames();
    }
    return Py_IS_TYPE(found, hs_frame_type) ? (hs_frame *)found : hs_bottom_frame;
}

/* The top frame if a read there has nothing to report or sweep, else NULL. */
static inline hs_frame *
hs_unrecorded_frame(void)
{
    hs_frame *frame = hs_top_frame();
    return HS_LIKELY(HS_LOAD(frame->unrecorded_at) == HS_LOAD(hs_context_drops)) ? frame : NULL;
}

/* Whether `reference`, which may be NULL, is evidently to the current context. */
static inline int
hs_is_current_context(PyObject *reference)
{
    return reference != NULL && hs_knows_tstate
           && hs_refers_to(reference, PyThreadState_Get()->context);
}

static inline void
hs_set_is_request(hs_thread *thread, PyObject *reference, int is_request)
{
    thread->is_request = (char)is_request;
    Py_XSETREF(thread->classified_context, Py_NewRef(reference));
}

/* Whether some `Context.run` is running in `context`. */
static inline int
hs_is_entered(PyObject *context)
{
    if (PyContext_Enter(context) == 0) {
        return PyContext_Exit(context);
    }
    PyErr_Clear();
    return 1;
}

/* As hs_quick_value, for a variable that is not HS_ON_THREAD. */
static inline PyObject *
hs_quick_context_value(const hs_thread *unrecorded_thread, const hs_frame *unrecorded_frame,
                       hs_var *var)
{
    hs_binding *binding = hs_binding_in_force(unrecorded_thread, unrecorded_frame->head, var);
    return binding ? binding->quick_value : (PyObject *)HS_LOAD_PTR(var->quick_context_default);
}

#endif /* HS_CONTEXT_H */
