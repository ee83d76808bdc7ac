#include "context/context.h"
#include "store/chain.h"

PyTypeObject *hs_frame_type;
hs_frame *hs_bottom_frame;
uint64_t hs_contexts_in_use;
uint64_t hs_context_drops = 1;

static PyObject *frames;

#ifdef HS_PEEKS_AT_CACHE
static hs_contextvar blank_cache;
hs_contextvar *hs_frames_cache = &blank_cache;

/* Whether a set shows in the fields, and a switch of contexts outdates them. */
static int
is_layout_as_known(PyObject *probe, PyObject *context)
{
    if (PyContextVar_Type.tp_basicsize != sizeof(hs_contextvar) || PyContext_Enter(context) < 0) {
        return 0;
    }
    PyObject *token = PyContextVar_Set(probe, context);
    int shows_set = token != NULL && hs_cached_value((hs_contextvar *)probe) == context;
    int shows_reset = shows_set && PyContextVar_Reset(probe, token) == 0
                      && hs_cached_value((hs_contextvar *)probe) == NULL;
    Py_XDECREF(token);
    if (shows_reset) {
        Py_XDECREF(PyContextVar_Set(probe, Py_True));
    }
    return PyContext_Exit(context) == 0 && shows_reset && ((hs_contextvar *)probe)->value == Py_True
           && hs_cached_value((hs_contextvar *)probe) == NULL;
}

static void
peek_if_possible(void)
{
    PyObject *probe = PyContextVar_New("hotscope.probe", NULL);
    PyObject *context = probe ? PyContext_New() : NULL;
    if (context != NULL && hs_knows_tstate && is_layout_as_known(probe, context)) {
        hs_frames_cache = (hs_contextvar *)frames;
    }
    PyErr_Clear();
    Py_XDECREF(context);
    Py_XDECREF(probe);
}
#else
#  define peek_if_possible() ((void)0)
#endif

int
hs_context_init(PyObject *bottom_frame)
{
    hs_frame_type = Py_TYPE(bottom_frame);
    hs_bottom_frame = (hs_frame *)Py_NewRef(bottom_frame);
    if ((frames = PyContextVar_New("hotscope", NULL)) == NULL) {
        return -1;
    }
    peek_if_possible();
    return hs_head_init_type();
}

PyObject *
hs_look_up_frames(void)
{
    PyObject *found;
    (void)PyContextVar_Get(frames, NULL, &found);  /* fails only for what is no ContextVar */
    Py_XDECREF(found);
    return found ? found : Py_None;
}

static HS_NOINLINE PyObject *
renew_reference(hs_thread *thread, PyThreadState *tstate)
{
    /* A copy gives the thread a context. It may have none because it is ending. */
    if (tstate->context == NULL && hs_outdate_contextvar_caches() == 0) {
        Py_XDECREF(PyContext_CopyCurrent());
    }
    PyObject *reference = tstate->context ? PyWeakref_NewRef(tstate->context, NULL) : NULL;
    if (reference != NULL) {
        Py_XSETREF(thread->current_context, reference);
    }
    return reference;
}

/* No function returns the current context itself, so this takes it from the PyThreadState. */
PyObject *
hs_current_context(hs_thread *thread)
{
    PyThreadState *tstate = PyThreadState_Get();
    PyObject *reference = thread->current_context;
    if (HS_LIKELY(reference != NULL && hs_refers_to(reference, tstate->context))) {
        return reference;
    }
    return renew_reference(thread, tstate);
}

int
hs_context_keep(hs_thread *thread, PyObject *thing)
{
    if (thread->kept == NULL && (thread->kept = PyList_New(0)) == NULL) {
        return -1;
    }
    return PyList_Append(thread->kept, thing);
}

int
hs_context_commit(hs_thread *thread, PyObject *top, PyObject *frame, int keeps)
{
    if ((PyObject *)hs_top_frame() != top) {
        return 0;
    }
    /* CPython does not survive a finalizer that sets a ContextVar in the middle of this one. */
    int gc_was_enabled = hs_pause_gc();
    /* Threads would contend for the bottom frame's reference count. */
    PyObject *token =
        PyContextVar_Set(frames, frame == (PyObject *)hs_bottom_frame ? Py_None : frame);
    hs_resume_gc(gc_was_enabled);
    if (token == NULL) {
        return -1;
    }
    Py_DECREF(token);
    if (HS_UNLIKELY(thread->changed_bits != 0)) {
        hs_announce_changes(thread);
    }
    if (HS_UNLIKELY(thread->kept != NULL) && !keeps) {
        Py_CLEAR(thread->kept);
    }
    return 1;
}
