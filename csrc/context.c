#include "context.h"
#include "chain.h"

PyObject *hs_frames;
hs_frame *hs_bottom_frame;
uint64_t hs_contexts_in_use;
uint64_t hs_context_drops = 1;

int
hs_context_init(PyObject *bottom_frame)
{
    hs_bottom_frame = (hs_frame *)Py_NewRef(bottom_frame);
    hs_frames = PyContextVar_New("hotscope", NULL);
    return hs_frames ? hs_head_init_type() : -1;
}

static HS_NOINLINE PyObject *
renew_owner(hs_thread *thread, PyThreadState *tstate)
{
    if (tstate->context == NULL) {
        Py_XDECREF(PyContext_CopyCurrent());  /* which gives the thread its first */
    }
    PyObject *owner = tstate->context ? PyWeakref_NewRef(tstate->context, NULL) : NULL;
    if (owner != NULL) {
        Py_XSETREF(thread->context_owner, owner);
    }
    return owner;
}

/* No function returns the current context itself, so this takes it from the PyThreadState. */
PyObject *
hs_context_owner(hs_thread *thread)
{
    PyThreadState *tstate = PyThreadState_Get();
    PyObject *owner = thread->context_owner;
    if (HS_LIKELY(owner != NULL && hs_refers_to(owner, tstate->context))) {
        return owner;
    }
    return renew_owner(thread, tstate);
}

int
hs_context_commit(hs_thread *thread, PyObject *top, PyObject *frame)
{
    if ((PyObject *)hs_top_frame() != top) {
        return 0;
    }
    /* CPython does not survive a finalizer that sets a ContextVar in the middle of this one. */
    int gc_was_enabled = hs_pause_gc();
    /* Threads would contend for the bottom frame's reference count. */
    PyObject *token =
        PyContextVar_Set(hs_frames, frame == (PyObject *)hs_bottom_frame ? Py_None : frame);
    hs_resume_gc(gc_was_enabled);
    if (token == NULL) {
        return -1;
    }
    Py_DECREF(token);
    if (HS_UNLIKELY(thread->news != 0)) {
        hs_announce_news(thread);
    }
    return 1;
}
