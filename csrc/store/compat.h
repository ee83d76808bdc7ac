/* What differs between compilers, and between builds with and without the GIL. */
#ifndef HS_COMPAT_H
#define HS_COMPAT_H

#include <Python.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) || defined(__clang__)
#  define HS_LIKELY(x) __builtin_expect(!!(x), 1)
#  define HS_UNLIKELY(x) __builtin_expect(!!(x), 0)
#  define HS_NOINLINE __attribute__((noinline))
#  define HS_INLINE inline __attribute__((always_inline))
#  define HS_ASSUME(x) ((x) ? (void)0 : __builtin_unreachable())
#else
#  define HS_LIKELY(x) (x)
#  define HS_UNLIKELY(x) (x)
#  define HS_NOINLINE __declspec(noinline)
#  define HS_INLINE __forceinline
#  define HS_ASSUME(x) ((void)0)
#endif

/* `make sanitize` defines HS_CHECK_INVARIANTS. CPython's own flags switch assert() off. */
#define HS_REQUIRE(condition) ((condition) ? (void)0 : Py_FatalError("broken: " #condition))

/* Hidden symbols are reached without the GOT or the PLT. */
#if (defined(__GNUC__) || defined(__clang__)) && !defined(_WIN32)
#  define HS_INTERNAL extern __attribute__((visibility("hidden")))
#else
#  define HS_INTERNAL extern
#endif

/* HS_ADD returns the value before the addition. */
#ifdef Py_GIL_DISABLED
#  define HS_LOAD(word) _Py_atomic_load_uint64_acquire(&(word))
#  define HS_STORE(word, value) _Py_atomic_store_uint64_release(&(word), (value))
#  define HS_ADD(word, amount) _Py_atomic_add_uint64(&(word), (uint64_t)(amount))
#  define HS_LOAD_PTR(pointer) _Py_atomic_load_ptr_acquire(&(pointer))
#  define HS_STORE_PTR(pointer, value) _Py_atomic_store_ptr_release(&(pointer), (value))
#  define HS_LOCK(object) Py_BEGIN_CRITICAL_SECTION(object)
#  define HS_UNLOCK() Py_END_CRITICAL_SECTION()
#else
#  define HS_LOAD(word) (word)
#  define HS_STORE(word, value) ((word) = (value))
#  define HS_ADD(word, amount) hs_fetch_add(&(word), (uint64_t)(amount))
#  define HS_LOAD_PTR(pointer) (pointer)
#  define HS_STORE_PTR(pointer, value) ((pointer) = (value))
#  define HS_LOCK(object) { (void)(object);
#  define HS_UNLOCK() }

static inline uint64_t
hs_fetch_add(uint64_t *word, uint64_t amount)
{
    uint64_t before = *word;
    *word += amount;
    return before;
}
#endif

/* For what neither waits, runs Python code nor releases a reference. It starts zeroed.
 *
 * A PyMutex can be handed to a waiter that is detached, and that a fork or the shutdown then stops
 * for good. Here a waiter stays attached, so the world only stops while the lock is free. */
#ifdef Py_GIL_DISABLED
#  ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void);
#    define hs_yield_processor() SwitchToThread()
#  else
#    include <sched.h>
#    define hs_yield_processor() sched_yield()
#  endif

typedef int hs_mutex;

static inline void
hs_mutex_lock(hs_mutex *mutex)
{
    while (HS_UNLIKELY(_Py_atomic_exchange_int(mutex, 1))) {
        hs_yield_processor();
    }
}

#  define hs_mutex_unlock(mutex) _Py_atomic_store_int_release((mutex), 0)
#else
typedef char hs_mutex;
#  define hs_mutex_lock(mutex) ((void)(mutex))
#  define hs_mutex_unlock(mutex) ((void)(mutex))
#endif

/* Whether the caller has the only reference. */
#if PY_VERSION_HEX >= 0x030E0000
#  define hs_is_unshared(object) PyUnstable_Object_IsUniquelyReferenced(object)
#else
#  define hs_is_unshared(object) (Py_REFCNT(object) == 1)
#endif

/* Without the GIL, threads contend for the reference count of a global that they all use, unless
 * it is left to the collector. As CPython does for functions, this does so only for an object that
 * the body of a module or class is making. */
static inline void
hs_defer_refcount_if_global(PyObject *object)
{
#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
    PyFrameObject *frame = PyEval_GetFrame();
    PyCodeObject *code = frame == NULL ? NULL : PyFrame_GetCode(frame);
    if (code != NULL && !(code->co_flags & CO_OPTIMIZED)) {
        (void)PyUnstable_Object_EnableDeferredRefcount(object);
    }
    Py_XDECREF(code);
#else
    (void)object;
#endif
}

/* For an exact int. One that is small is its own hash, but for -1. */
#if PY_VERSION_HEX >= 0x030C0000
#  define hs_is_small_int(value) PyUnstable_Long_IsCompact((PyLongObject *)(value))
#  define hs_small_int(value) PyUnstable_Long_CompactValue((PyLongObject *)(value))
#else
#  define hs_is_small_int(value) ((size_t)(Py_SIZE(value) + 1) < 3)
#  define hs_small_int(value) \
      (Py_SIZE(value) ? Py_SIZE(value) * (Py_ssize_t)((PyLongObject *)(value))->ob_digit[0] : 0)
#endif

typedef struct {
    PyObject *type, *value, *traceback;
} hs_saved_error;

static inline void
hs_drop_error(hs_saved_error *saved)
{
    Py_CLEAR(saved->type);
    Py_CLEAR(saved->value);
    Py_CLEAR(saved->traceback);
}

/* Takes the exception that is set, if any, in place of the one that `saved` has. */
static inline void
hs_save_error(hs_saved_error *saved)
{
    hs_saved_error earlier = *saved;
    PyErr_Fetch(&saved->type, &saved->value, &saved->traceback);
    hs_drop_error(&earlier);
}

static inline int
hs_restore_error(hs_saved_error *saved)
{
    PyErr_Restore(saved->type, saved->value, saved->traceback);
    return -1;
}

/* The GIL lets us remember the last TSS lookup, and the id of the PyThreadState that made it. */
#ifdef Py_GIL_DISABLED
#  define HS_HAS_GIL 0
#else
#  define HS_HAS_GIL 1
#  define HS_REMEMBER_THREAD 1
#endif

/* Without the GIL, each thread keeps a copy of its TSS value, which is faster to read. */
#if defined(Py_GIL_DISABLED) && defined(_MSC_VER)
#  define HS_THREAD_LOCAL __declspec(thread)
#elif defined(Py_GIL_DISABLED)
#  define HS_THREAD_LOCAL _Thread_local
#endif

/* Before 3.12 any allocation of a container may collect, and so run finalizers. */
#if PY_VERSION_HEX < 0x030C0000
#  define hs_pause_gc() PyGC_Disable()
#else
#  define hs_pause_gc() 0
#endif

static inline void
hs_resume_gc(int was_enabled)
{
    if (was_enabled) {
        PyGC_Enable();
    }
}

/* Python 3.12 and 3.13 count C calls rather than measure the stack, and allow each only 600 to 800
 * bytes. A cycle through a cached hash or key function can take several times that. */
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000
#  define HS_CALLS_PER_CYCLE 4
#else
#  define HS_CALLS_PER_CYCLE 1
#endif

static inline int
hs_enter_recursion(const char *where)
{
    for (int entered = 0; entered < HS_CALLS_PER_CYCLE; entered++) {
        if (Py_EnterRecursiveCall(where)) {
            while (entered-- > 0) {
                Py_LeaveRecursiveCall();
            }
            return -1;
        }
    }
    return 0;
}

static inline void
hs_leave_recursion(void)
{
    for (int entered = HS_CALLS_PER_CYCLE; entered > 0; entered--) {
        Py_LeaveRecursiveCall();
    }
}

#if PY_VERSION_HEX < 0x030D0000
#  define hs_is_finalizing() _Py_IsFinalizing()
#else
#  define hs_is_finalizing() Py_IsFinalizing()
#endif

/* `object` is alive, so comparing addresses is enough, and spares counting a reference. */
static inline int
hs_refers_to(PyObject *reference, PyObject *object)
{
#ifndef HS_PUBLIC_API_ONLY
    return HS_LOAD_PTR(((PyWeakReference *)reference)->wr_object) == object && object != Py_None;
#elif PY_VERSION_HEX >= 0x030D0000
    PyObject *referent;
    if (PyWeakref_GetRef(reference, &referent) <= 0) {
        return 0;
    }
    Py_DECREF(referent);
    return referent == object;
#else
    return PyWeakref_GET_OBJECT(reference) == object && object != Py_None;
#endif
}

/* Whether this thread can count references to `object` without contending with its maker. */
#ifdef Py_GIL_DISABLED
#  define hs_is_callers(object) _Py_IsOwnedByCurrentThread(object)
#else
#  define hs_is_callers(object) 1
#endif

/* Spares threads from contending for the reference count of an object that is never freed. */
static inline void
hs_defer_refcount(PyObject *object)
{
#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
    (void)PyUnstable_Object_EnableDeferredRefcount(object);
#else
    (void)object;
#endif
}

#endif /* HS_COMPAT_H */
