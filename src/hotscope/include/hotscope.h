/* The C API of hotscope. `hotscope.get_include()` gives the folder of this file.
 *
 * Call Hotscope_Import() once in each source file that uses the rest, as from a module's exec
 * function. Every function needs an attached thread state, and sets an exception when it fails.
 */
#ifndef HOTSCOPE_H
#define HOTSCOPE_H

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if the table stops being compatible. New functions are added at its end. */
#define HOTSCOPE_API_VERSION 1
#define HOTSCOPE_CAPSULE_NAME "hotscope._c_api.capsule"

/* Variables live as long as the process, so a handle needs no reference count. */
typedef struct HotscopeVar HotscopeVar;

typedef struct {
    int version;
    size_t size;
    HotscopeVar *(*lookup)(const char *name);
    HotscopeVar *(*from_object)(PyObject *variable);
    PyObject *(*get)(HotscopeVar *var, PyObject *fallback);
    PyObject *(*enter)(HotscopeVar *var, PyObject *value);
    PyObject *(*push)(HotscopeVar *stack, PyObject *item);
    int (*exit)(PyObject *scope);
} Hotscope_API;

static const Hotscope_API *hotscope_api;

/* Returns 0, or -1 with ImportError on the pure core or on a mismatch of versions. */
static inline int
Hotscope_Import(void)
{
    PyObject *module = PyImport_ImportModule("hotscope._c_api");
    if (module == NULL) {
        return -1;
    }
    Py_DECREF(module);
    const Hotscope_API *api = (const Hotscope_API *)PyCapsule_Import(HOTSCOPE_CAPSULE_NAME, 0);
    if (api == NULL) {
        return -1;
    }
    if (api->version != HOTSCOPE_API_VERSION || api->size < sizeof(Hotscope_API)) {
        PyErr_Format(PyExc_ImportError,
                     "this extension needs version %d of hotscope's C API (%zu bytes), but the "
                     "installed hotscope has version %d (%zu bytes); rebuild the extension",
                     HOTSCOPE_API_VERSION, sizeof(Hotscope_API), api->version, api->size);
        return -1;
    }
    hotscope_api = api;
    return 0;
}

/* The variable of that name (UTF-8), or NULL with LookupError. */
static inline HotscopeVar *
Hotscope_Lookup(const char *name)
{
    return hotscope_api->lookup(name);
}

/* The handle of a Var, Flag or Stack, or NULL with TypeError. */
static inline HotscopeVar *
Hotscope_FromObject(PyObject *variable)
{
    return hotscope_api->from_object(variable);
}

/* A new reference to the value in force. If there is none, one to `fallback`, or NULL with
 * LookupError if that is NULL. The read counts for trace caches, so it may run Python code. */
static inline PyObject *
Hotscope_Get(HotscopeVar *var, PyObject *fallback)
{
    return hotscope_api->get(var, fallback);
}

/* These two open a scope, and return a new reference to it or NULL. */
static inline PyObject *
Hotscope_Enter(HotscopeVar *var, PyObject *value)
{
    return hotscope_api->enter(var, value);
}

static inline PyObject *
Hotscope_Push(HotscopeVar *stack, PyObject *item)
{
    return hotscope_api->push(stack, item);
}

/* Leaves a scope; the reference to it stays yours. An exception that is already set is kept, so
 * this may be called on an error path. Returns 0 or -1. */
static inline int
Hotscope_Exit(PyObject *scope)
{
    return hotscope_api->exit(scope);
}

#ifdef __cplusplus
}
#endif

#endif /* HOTSCOPE_H */
