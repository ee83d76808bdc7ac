/* The lifetime of a thread's state.
 *
 * TSS has no destructor, so a capsule in the PyThreadState's dict owns the state, and TSS only
 * points at it. threading.local would not do as the owner: it is cleared with its module.
 */
#include "store/thread.h"
#include "store/scope.h"

#define CAPSULE_NAME "hotscope.thread"

Py_tss_t hs_tss = Py_tss_NEEDS_INIT;
int hs_knows_tstate;

static PyObject *capsule_key;

/* In TSS, this says that the thread may have a state, but we do not know where. Its id makes
 * reads go and look. */
static hs_thread lost_thread = {.tstate_id = HS_NO_TSTATE};

/* Leaves the struct blank. The state stays attached while it empties, so that finalizers which
 * open scopes use it rather than make one that nothing would free. */
static void
clear_thread(hs_thread *thread, int is_callers)
{
    do {
        Py_CLEAR(thread->kept);
        hs_close_all(thread, is_callers && !hs_is_finalizing());
    } while (thread->kept != NULL);
    while (thread->spare_recording_count > 0) {
        Py_DECREF(thread->spare_recordings[--thread->spare_recording_count]);
    }
    Py_CLEAR(thread->spare_frame);
    PyMem_Free(thread->entries.items);
    hs_thread_free_slots(thread);
    PyMem_Free(thread->memos);
    Py_XDECREF(thread->current_context);
    Py_XDECREF(thread->classified_context);
    *thread = hs_blank_thread;
    hs_forget_thread();
}

#ifdef HS_REMEMBER_THREAD
static void
remember(hs_thread *thread)
{
    int is_swept = thread == &hs_blank_thread || thread->drops_seen == hs_drops;
    if (is_swept && hs_knows_tstate) {
        hs_last.tstate_id = hs_peek_tstate_id();
        hs_last.unrecorded_tstate_id = HS_NO_TSTATE;
        hs_last.thread = thread;
        (void)hs_known_thread();
    }
}
#else
#  define remember(thread) ((void)0)
#endif

#ifdef HS_THREAD_LOCAL
HS_THREAD_LOCAL hs_thread *hs_tss_copy;
#endif

static int
attach(hs_thread *thread)
{
    int status = PyThread_tss_set(&hs_tss, thread);
#ifdef HS_THREAD_LOCAL
    hs_tss_copy = PyThread_tss_get(&hs_tss);
#endif
    return status;
}

int
hs_outdate_contextvar_caches(void)
{
    int gc_was_enabled = hs_pause_gc();
    PyObject *other = PyContext_New();
    hs_resume_gc(gc_was_enabled);
    int has_switched = other != NULL && PyContext_Enter(other) == 0 && PyContext_Exit(other) == 0;
    Py_XDECREF(other);
    return has_switched ? 0 : -1;
}

static void
destroy_thread(PyObject *capsule)
{
    hs_thread *thread = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    hs_thread *successor = thread->displaced_another ? &lost_thread : NULL;
    int is_callers = PyThread_tss_get(&hs_tss) == thread;
    int has_used_context = thread->current_context != NULL;
    clear_thread(thread, is_callers);
    if (is_callers && has_used_context && hs_outdate_contextvar_caches() < 0) {
        PyErr_WriteUnraisable(NULL);
    }

    /* In the child of a fork and at shutdown we are on another thread, whose TSS we cannot
     * reach. It may still point here, so the blank struct stays behind. */
    if (PyThread_tss_get(&hs_tss) == thread) {
        attach(successor);
        PyMem_RawFree(thread);
    }
}

static hs_thread *
new_thread(PyObject *tstate_dict)
{
    hs_thread *thread = PyMem_RawCalloc(1, sizeof(hs_thread));
    if (thread == NULL) {
        PyErr_NoMemory();
        return NULL;
    }
    thread->tstate_id = hs_tstate_id();
    thread->drops_seen = HS_LOAD(hs_drops);
    thread->audience_version = 1;

    PyObject *capsule = PyCapsule_New(thread, CAPSULE_NAME, NULL);
    if (capsule == NULL || PyDict_SetItem(tstate_dict, capsule_key, capsule) < 0) {
        Py_XDECREF(capsule);
        PyMem_RawFree(thread);
        return NULL;
    }
    PyCapsule_SetDestructor(capsule, destroy_thread);
    Py_DECREF(capsule);
    return thread;
}

static hs_thread *
look_up_thread(int create)
{
    /* A collection in here could run a finalizer that makes a second state. */
    int gc_was_enabled = hs_pause_gc();
    PyObject *tstate_dict = PyThreadState_GetDict();
    PyObject *capsule = tstate_dict ? PyDict_GetItem(tstate_dict, capsule_key) : NULL;
    hs_thread *thread = capsule ? PyCapsule_GetPointer(capsule, CAPSULE_NAME) : NULL;
    if (thread == NULL && tstate_dict != NULL && create) {
        thread = new_thread(tstate_dict);
    }
    hs_resume_gc(gc_was_enabled);
    return thread;
}

hs_thread *
hs_thread_find(int create)
{
    hs_thread *attached = PyThread_tss_get(&hs_tss);
    if (attached == NULL && !create) {
        remember(&hs_blank_thread);
        return &hs_blank_thread;
    }

    hs_thread *thread = attached;
    if (attached == NULL || attached->tstate_id != hs_tstate_id()) {
        hs_forget_thread();
        if ((thread = look_up_thread(create)) == NULL && create) {
            return PyErr_Occurred() ? NULL : (void *)PyErr_NoMemory();
        }
        if (thread == NULL || attach(thread)) {
            return create ? (void *)PyErr_NoMemory() : &hs_blank_thread;
        }
        thread->displaced_another |= attached != NULL;
    }

    uint64_t drops = HS_LOAD(hs_drops);
    if (thread->drops_seen != drops) {
        thread->drops_seen = drops;
        hs_sweep(thread);
    }
    remember(thread);
    return thread;
}

/* Whether the fields of PyThreadState that we read hold what the public functions say. */
static int
is_tstate_as_known(void)
{
#ifdef HS_PUBLIC_API_ONLY
    return 0;
#else
    PyObject *context = PyContext_New();
    int is_known = 0;
    if (context != NULL && PyContext_Enter(context) == 0) {
        is_known = hs_peek_tstate_id() == hs_tstate_id() && PyThreadState_Get()->context == context;
        is_known &= PyContext_Exit(context) == 0;
    }
    PyErr_Clear();
    Py_XDECREF(context);
    return is_known;
#endif
}

int
hs_init(PyObject *unset)
{
    if (PyThread_tss_create(&hs_tss) != 0) {
        PyErr_SetString(PyExc_ImportError, "no thread-specific storage key is left for hotscope");
        return -1;
    }
    hs_knows_tstate = is_tstate_as_known();
    hs_forget_thread();
    hs_unset = Py_NewRef(unset);
    capsule_key = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    return capsule_key ? hs_binding_init_type() : -1;
}
