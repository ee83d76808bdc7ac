/* Finding what the current `contextvars` context has bound.
 *
 * One ContextVar holds the top of an immutable list of frames, one for each open scope. Whatever
 * copies a context therefore copies its bindings, and a switch of contexts costs us nothing.
 * hotscope/_context_edits.py describes the frames, and the Cython module makes them.
 */
#ifndef HS_CONTEXT_H
#define HS_CONTEXT_H

#include "head.h"
#include "state.h"

/* How each frame begins. */
typedef struct {
    PyObject_HEAD
    uint64_t quiet_at;  /* while this is hs_context_drops, a read has nothing to report or sweep */
    hs_head *head;      /* NULL if nothing is bound */
} hs_frame;

HS_INTERNAL PyObject *hs_frames;  /* the ContextVar */
HS_INTERNAL hs_frame *hs_bottom_frame;
/* Whether any variable has ever been owned by contexts. Until then, no frame is made. */
HS_INTERNAL uint64_t hs_contexts_in_use;
/* Counts the scopes that were abandoned, from 1. */
HS_INTERNAL uint64_t hs_context_drops;

HS_INTERNAL int hs_context_init(PyObject *bottom_frame);
/* A borrowed weak reference to the current context, the same one each time. */
HS_INTERNAL PyObject *hs_context_owner(hs_thread *thread);
/* Makes `frame` the top one. Returns 1, or 0 if `top`, which the caller holds, is out of date. */
HS_INTERNAL int hs_context_commit(hs_thread *thread, PyObject *top, PyObject *frame);

/* Borrowed from the context. Other code can reach the ContextVar, and put anything in it. */
static inline hs_frame *
hs_top_frame(void)
{
    PyObject *found;
    (void)PyContextVar_Get(hs_frames, NULL, &found);  /* fails only if that is no ContextVar */
    if (found == NULL) {
        return hs_bottom_frame;
    }
    int is_frame = Py_IS_TYPE(found, Py_TYPE(hs_bottom_frame));
    Py_DECREF(found);
    return is_frame ? (hs_frame *)found : hs_bottom_frame;
}

/* The top frame if it is known to be quiet, else NULL. */
static inline hs_frame *
hs_quiet_frame(void)
{
    hs_frame *frame = hs_top_frame();
    return HS_LIKELY(HS_LOAD(frame->quiet_at) == HS_LOAD(hs_context_drops)) ? frame : NULL;
}

/* As hs_quick_value, for a variable that is HS_IN_CONTEXT. */
static inline PyObject *
hs_quick_context_value(const hs_frame *quiet_frame, hs_var *var)
{
    hs_binding *binding = hs_head_find(quiet_frame->head, var);
    return binding ? binding->quick_value : (PyObject *)HS_LOAD_PTR(var->quick_context_default);
}

#endif /* HS_CONTEXT_H */
