/* Calls Python from thread states that Python did not make. */
#include <Python.h>
#include <pthread.h>

typedef struct {
    PyObject *function;
    int times;
} job;

static void
call(PyObject *function)
{
    PyObject *result = PyObject_CallNoArgs(function);
    if (result == NULL) {
        PyErr_WriteUnraisable(function);
    }
    Py_XDECREF(result);
}

static void *
take_and_drop(void *argument)
{
    job *work = argument;
    for (int i = 0; i < work->times; i++) {
        PyGILState_STATE state = PyGILState_Ensure();
        call(work->function);
        PyGILState_Release(state);
    }
    return NULL;
}

static PyObject *
on_foreign_thread(PyObject *module, PyObject *args)
{
    job work;
    pthread_t thread;
    if (!PyArg_ParseTuple(args, "Oi", &work.function, &work.times)) {
        return NULL;
    }
    Py_BEGIN_ALLOW_THREADS
    if (pthread_create(&thread, NULL, take_and_drop, &work) == 0) {
        pthread_join(thread, NULL);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *
in_second_thread_state(PyObject *module, PyObject *function)
{
    PyThreadState *second = PyThreadState_New(PyInterpreterState_Get());
    PyThreadState *first = PyThreadState_Swap(second);
    call(function);
    PyThreadState_Clear(second);
    PyThreadState_Swap(first);
    PyThreadState_Delete(second);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"on_foreign_thread", on_foreign_thread, METH_VARARGS, NULL},
    {"in_second_thread_state", in_second_thread_state, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "foreign", NULL, -1, methods};

PyMODINIT_FUNC
PyInit_foreign(void)
{
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module != NULL) {
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
    }
#endif
    return module;
}
