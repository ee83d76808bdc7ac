/* The hot path. It is C so that it needs no stack frame: a miss is a tail call. */
#include "glue/reader.h"
#include "cache/recording.h"
#include "context/context.h"
#include "store/thread.h"

hs_fastcall hs_get_slowly;

static HS_NOINLINE PyObject *
get_in_context(PyObject *self, PyObject *const *args, Py_ssize_t nargs)
{
    hs_thread *thread = hs_unrecorded_thread();
    hs_frame *frame = HS_LIKELY(thread != NULL) ? hs_unrecorded_frame() : NULL;
    if (HS_LIKELY(frame != NULL && nargs <= 1)) {
        PyObject *value = hs_quick_context_value(thread, frame, &((hs_variable_object *)self)->var);
        if (HS_LIKELY(value != NULL)) {
            return Py_NewRef(value);
        }
    }
    return hs_get_slowly(self, args, nargs);
}

static HS_NOINLINE PyObject *
get_on_thread(PyObject *self, PyObject *const *args, Py_ssize_t nargs)
{
    hs_thread *thread = hs_known_thread();
    if (thread != NULL && thread->tracking.recorded && nargs <= 1) {
        hs_var *var = &((hs_variable_object *)self)->var;
        PyObject *value = hs_read_and_record(thread, var);
        if (value != NULL) {
            hs_remember_read(var, value);
            return Py_NewRef(value);
        }
    }
    return hs_get_slowly(self, args, nargs);
}

PyObject *
hs_get(PyObject *self, PyObject *const *args, Py_ssize_t nargs)
{
    hs_var *var = &((hs_variable_object *)self)->var;
    PyObject *value = hs_hot_read(var, &var->last_read);
    if (HS_LIKELY(value != NULL && nargs <= 1)) {
        return Py_NewRef(value);
    }
    return (var->store == HS_ON_THREAD ? get_on_thread : get_in_context)(self, args, nargs);
}

static HS_NOINLINE int
read_flag_slowly(PyObject *self)
{
    PyObject *value = hs_get(self, NULL, 0);
    Py_XDECREF(value);
    return value == NULL ? -1 : value == Py_True;
}

int
hs_read_flag(PyObject *self)
{
    hs_var *var = &((hs_variable_object *)self)->var;
    PyObject *value = hs_hot_read(var, &var->last_read);
    return HS_LIKELY(value != NULL) ? value == Py_True : read_flag_slowly(self);
}

PyObject *
hs_call_reader(PyObject *home, PyObject *const *args, Py_ssize_t nargs)
{
    if (HS_UNLIKELY(nargs != 0)) {
        return PyErr_Format(PyExc_TypeError, "this function takes no arguments (%zd given)", nargs);
    }
    PyObject *variable = hs_function_target(home);
    PyObject *value =
        hs_hot_read(&((hs_variable_object *)variable)->var, &((hs_function_home *)home)->last_read);
    return HS_LIKELY(value != NULL) ? Py_NewRef(value) : get_on_thread(variable, args, 0);
}

static PyObject *
new_home(PyObject *target, PyObject *module)
{
    static PyType_Slot slots[] = {{0, NULL}};
    static PyType_Spec spec = {"hotscope._native.FunctionHome", sizeof(hs_function_home), 0,
                               Py_TPFLAGS_DEFAULT, slots};
    static PyObject *type;

    if ((size_t)PyModule_Type.tp_basicsize > offsetof(hs_function_home, target)) {
        /* The import of the core fails, and the pure one takes its place. */
        PyErr_SetString(PyExc_ImportError, "module objects have outgrown hs_function_home");
        return NULL;
    }
    if (type == NULL && !(type = PyType_FromSpecWithBases(&spec, (PyObject *)&PyModule_Type))) {
        return NULL;
    }
    PyObject *home = PyObject_CallOneArg(type, module);
    if (home != NULL) {
        ((hs_function_home *)home)->target = Py_NewRef(target);
    }
    return home;
}

/* A variable keeps one home for good, which the readers of a re-imported module share. */
static PyObject *
reader_home(PyObject *variable, PyObject *module)
{
    hs_var *var = &((hs_variable_object *)variable)->var;
    if (var->readers_last_read == &var->last_read) {
        hs_function_home *home = (hs_function_home *)new_home(variable, module);
        if (home == NULL) {
            return NULL;
        }
        var->readers_last_read = &home->last_read;
    }
    return Py_NewRef((char *)var->readers_last_read - offsetof(hs_function_home, last_read));
}

PyObject *
hs_new_function(hs_fastcall function, PyObject *target, PyObject *module, const char *name,
                const char *doc)
{
    PyMethodDef *definition = hs_new_definition(name, function, doc);
    PyObject *home = NULL;
    if (definition != NULL) {
        home = function == hs_call_reader ? reader_home(target, module) : new_home(target, module);
    }
    if (home == NULL) {
        return NULL;
    }
    PyObject *builtin = PyCFunction_NewEx(definition, home, module);
    Py_DECREF(home);
    if (builtin != NULL) {
        hs_defer_refcount(builtin);
    }
    return builtin;
}
