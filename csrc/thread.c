/* The lifetime of a thread's state.
 *
 * TSS has no destructor, so a capsule in the PyThreadState's dict owns the state, and TSS only
 * points at it. threading.local would not do as the owner: it is cleared with its module.
 */
#include "store.h"

#include <string.h>

#define CAPSULE_NAME "hotscope._native.core.thread"

/* No PyThreadState has this id. */
#define NO_TSTATE UINT64_MAX

Py_tss_t hs_tss = Py_tss_NEEDS_INIT;
hs_thread hs_blank_thread = {.tstate_id = NO_TSTATE};
uint64_t hs_drops;
uint64_t hs_recordings;

static PyObject *capsule_key;

#ifdef HS_REMEMBER_THREAD
#  include <pthread.h>

hs_remembered_thread hs_last;

static pthread_key_t exit_key;

/* A finalizer can make a state after its thread's dict was cleared, and nothing destroys that
 * one. The next thread at the same address must not inherit it. This runs without the GIL. */
static void
forget_exiting_thread(void *Py_UNUSED(thread))
{
    __atomic_store_n(&hs_last.os_thread, NULL, __ATOMIC_RELAXED);
    __atomic_fetch_add(&hs_last.epoch, 1, __ATOMIC_RELAXED);
}

static int
prepare_remembering(void)
{
    return pthread_key_create(&exit_key, forget_exiting_thread);
}

static int
watch_for_exit(hs_thread *thread)
{
    return pthread_setspecific(exit_key, thread);
}

static void
remember(hs_thread *thread)
{
    if (!thread->recorded && (thread == &hs_blank_thread || thread->drops_seen == hs_drops)) {
        hs_last.os_thread = hs_os_thread();
        hs_last.thread = thread;
    }
}
#else
#  define prepare_remembering() 0
#  define watch_for_exit(thread) 0
#  define remember(thread) ((void)0)
#endif

static void
destroy_thread(PyObject *capsule)
{
    hs_thread *thread = PyCapsule_GetPointer(capsule, CAPSULE_NAME);

    /* The state stays attached while it empties, so that finalizers which open scopes use it
     * rather than make one that nothing would free. */
    hs_close_all(thread);

    PyMem_Free(thread->entries.items);
    PyMem_Free(thread->slots);
    PyMem_Free(thread->memos);
    *thread = hs_blank_thread;
    hs_forget_thread();

    /* In the child of a fork and at shutdown we are on another thread, whose TSS we cannot
     * reach. It may still point here, so the blank struct stays behind. */
    if (PyThread_tss_get(&hs_tss) == thread) {
        (void)watch_for_exit(NULL);
        PyThread_tss_set(&hs_tss, NULL);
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

/* Points TSS at the state of the current PyThreadState, making one if need be. */
static hs_thread *
attach_thread(void)
{
    /* A collection in here could run a finalizer that attaches a second state. */
    int gc_was_enabled = hs_pause_gc();
    PyObject *tstate_dict = PyThreadState_GetDict();
    hs_thread *thread = NULL;
    if (tstate_dict == NULL) {
        PyErr_NoMemory();
    }
    else {
        PyObject *capsule = PyDict_GetItem(tstate_dict, capsule_key);
        thread = capsule ? PyCapsule_GetPointer(capsule, CAPSULE_NAME) : new_thread(tstate_dict);
    }
    hs_resume_gc(gc_was_enabled);

    hs_forget_thread();
    if (thread != NULL && (watch_for_exit(thread) || PyThread_tss_set(&hs_tss, thread))) {
        PyErr_NoMemory();
        return NULL;
    }
    return thread;
}

static hs_thread *
bring_up_to_date(hs_thread *thread)
{
    uint64_t drops = HS_LOAD(hs_drops);
    if (thread != &hs_blank_thread && thread->drops_seen != drops) {
        thread->drops_seen = drops;
        hs_sweep(thread);
    }
    remember(thread);
    return thread;
}

hs_thread *
hs_thread_for_reading(void)
{
    hs_thread *thread = hs_quiet_thread();
    if (thread != NULL) {
        return thread;
    }
    thread = PyThread_tss_get(&hs_tss);
    return bring_up_to_date(thread ? thread : &hs_blank_thread);
}

hs_thread *
hs_thread_find(int create)
{
    hs_thread *thread = PyThread_tss_get(&hs_tss);
    if (thread == NULL || thread->tstate_id != PyThreadState_Get()->id) {
        if (!create) {
            return &hs_blank_thread;
        }
        if ((thread = attach_thread()) == NULL) {
            return NULL;
        }
    }
    return bring_up_to_date(thread);
}

int
hs_thread_grow_slots(hs_thread *thread)
{
    size_t count = (size_t)HS_LOAD(hs_var_count);
    count += count / 2;
    hs_slot *slots = PyMem_Calloc(count, sizeof(hs_slot));
    if (slots == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    if (thread->slots != NULL) {
        memcpy(slots, thread->slots, thread->slot_count * sizeof(hs_slot));
        PyMem_Free(thread->slots);
    }
    thread->slots = slots;
    thread->slot_count = count;
    return 0;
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
