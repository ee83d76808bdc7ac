/* The lifetime of a thread's state.
 *
 * TSS has no destructor, so a capsule in the PyThreadState's dict owns the state, and TSS only
 * points at it. threading.local would not do as the owner: it is cleared with its module.
 */
#include "thread.h"
#include "context.h"
#include "scope.h"

#define CAPSULE_NAME "hotscope._native_core.thread"

Py_tss_t hs_tss = Py_tss_NEEDS_INIT;

static PyObject *capsule_key;

/* In TSS, this says that the thread may have a state, but we do not know where. It is not quiet,
 * so reads go and look. */
static hs_thread lost_thread = {.tstate_id = HS_NO_TSTATE, .hearing.recorded = 1};

/* Leaves the struct blank. The state stays attached while it empties, so that finalizers which
 * open scopes use it rather than make one that nothing would free. */
static void
clear_thread(hs_thread *thread, int is_callers)
{
    do {
        Py_CLEAR(thread->kept);
        hs_close_all(thread, is_callers && !hs_is_finalizing());
    } while (thread->kept != NULL);
    PyMem_Free(thread->entries.items);
    hs_thread_free_slots(thread);
    PyMem_Free(thread->memos);
    Py_XDECREF(thread->context_owner);
    *thread = hs_blank_thread;
    hs_forget_thread();
}

#ifdef HS_MARKS_OS_THREADS
#  include <pthread.h>

static pthread_key_t exit_key;
static hs_thread *orphans;

/* A finalizer can make a state after its thread's dict was cleared, and nothing destroys that
 * one. The next thread at the same address must not inherit it. This runs without the GIL. */
static void
orphan_thread(void *state)
{
    __atomic_store_n(&hs_last.mark, 0, __ATOMIC_RELAXED);
    __atomic_fetch_add(&hs_last.epoch, 1, __ATOMIC_RELAXED);

    hs_thread *thread = state, *next = __atomic_load_n(&orphans, __ATOMIC_RELAXED);
    do {
        __atomic_store_n(&thread->next_orphan, next, __ATOMIC_RELAXED);
    } while (!__atomic_compare_exchange_n(&orphans, &next, thread, 1, __ATOMIC_RELEASE,
                                          __ATOMIC_RELAXED));
}

/* Their capsules still point at the structs, so those stay. */
static void
clear_orphans(void)
{
    hs_thread *next = __atomic_exchange_n(&orphans, NULL, __ATOMIC_ACQUIRE);
    while (next != NULL) {
        hs_thread *thread = next;
        next = thread->next_orphan;
        clear_thread(thread, 0);
    }
}

static int
prepare_remembering(void)
{
    return pthread_key_create(&exit_key, orphan_thread);
}

static int
watch_for_exit(hs_thread *thread)
{
    return pthread_setspecific(exit_key, thread);
}
#else
#  define clear_orphans() ((void)0)
#  define prepare_remembering() 0
#  define watch_for_exit(thread) 0
#endif

#ifdef HS_REMEMBER_THREAD
static void
remember(hs_thread *thread)
{
    if (!thread->hearing.recorded && (thread == &hs_blank_thread || thread->drops_seen == hs_drops)) {
        hs_last.mark = hs_caller_mark();
        hs_last.thread = thread;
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

static void
destroy_thread(PyObject *capsule)
{
    hs_thread *thread = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    hs_thread *successor = thread->displaced_another ? &lost_thread : NULL;
    int is_callers = PyThread_tss_get(&hs_tss) == thread;
    int has_used_context = thread->context_owner != NULL;
    clear_thread(thread, is_callers);
    if (is_callers && has_used_context && hs_context_outdate_caches() < 0) {
        PyErr_WriteUnraisable(NULL);
    }

    /* In the child of a fork and at shutdown we are on another thread, whose TSS we cannot
     * reach. It may still point here, so the blank struct stays behind. */
    if (PyThread_tss_get(&hs_tss) == thread) {
        (void)watch_for_exit(NULL);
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
    thread->tstate_id = PyThreadState_Get()->id;
    thread->drops_seen = HS_LOAD(hs_drops);
    thread->era = 1;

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
existing_thread(void)
{
    PyObject *tstate_dict = PyThreadState_Get()->dict;
    PyObject *capsule = tstate_dict ? PyDict_GetItem(tstate_dict, capsule_key) : NULL;
    return capsule ? PyCapsule_GetPointer(capsule, CAPSULE_NAME) : NULL;
}

static hs_thread *
create_thread(void)
{
    /* A collection in here could run a finalizer that makes a second state. */
    int gc_was_enabled = hs_pause_gc();
    PyObject *tstate_dict = PyThreadState_GetDict();
    hs_thread *thread = tstate_dict ? new_thread(tstate_dict) : (void *)PyErr_NoMemory();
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
    if (attached == NULL || attached->tstate_id != PyThreadState_Get()->id) {
        hs_forget_thread();
        if ((thread = existing_thread()) == NULL && create && (thread = create_thread()) == NULL) {
            return NULL;
        }
        if (thread == NULL || watch_for_exit(thread) || attach(thread)) {
            return create ? (void *)PyErr_NoMemory() : &hs_blank_thread;
        }
        thread->displaced_another |= attached != NULL;
        clear_orphans();
    }

    uint64_t drops = HS_LOAD(hs_drops);
    if (thread->drops_seen != drops) {
        thread->drops_seen = drops;
        hs_sweep(thread);
    }
    remember(thread);
    return thread;
}

int
hs_init(PyObject *unset)
{
    if (PyThread_tss_create(&hs_tss) != 0 || prepare_remembering() != 0) {
        PyErr_SetString(PyExc_ImportError, "no thread-specific storage key is left for hotscope");
        return -1;
    }
    hs_unset = Py_NewRef(unset);
    capsule_key = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    return capsule_key ? hs_binding_init_type() : -1;
}
