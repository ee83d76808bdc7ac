#include "store/variable.h"

PyObject *hs_unset;
uint64_t hs_var_count;
uint64_t hs_defaults_version;

void
hs_var_init(hs_var *var, PyObject *object, int chain)
{
    var->readers_last_read = &var->last_read;
    var->quick_default = NULL;
    var->default_value = Py_NewRef(hs_unset);
    var->object = Py_NewRef(object);
    var->chain = chain;
    var->index = var->quick_index = (size_t)HS_ADD(hs_var_count, 1);
    hs_defer_refcount(object);
}

void
hs_var_look_in_contexts(hs_var *var, int store)
{
    HS_LOCK(var->object);
    var->quick_index = SIZE_MAX;
    HS_STORE_PTR(var->quick_default, NULL);
    var->store = store;
    HS_ADD(hs_defaults_version, 1);  /* which outdates the memos that did not look there */
    hs_forget_read(var);
    HS_UNLOCK();
}

/* Without the GIL, another thread could free a mortal default between a load and an incref. */
static int
needs_no_lock(PyObject *value)
{
#if !defined(Py_GIL_DISABLED)
    (void)value;
    return 1;
#elif PY_VERSION_HEX >= 0x030E0000
    return PyUnstable_IsImmortal(value);
#else
    return value == Py_None || PyBool_Check(value);
#endif
}

PyObject *
hs_var_default(hs_var *var)
{
    PyObject *value = (PyObject *)HS_LOAD_PTR(var->quick_default);
    if (value != NULL) {
        return Py_NewRef(value);
    }
    HS_LOCK(var->object);
    value = Py_NewRef(var->default_value);
    HS_UNLOCK();
    return value;
}

PyObject *
hs_var_swap_default(hs_var *var, PyObject *value)
{
    PyObject *previous;
    HS_LOCK(var->object);
    previous = var->default_value;
    HS_STORE_PTR(var->default_value, Py_NewRef(value));
    PyObject *quick = value != hs_unset && needs_no_lock(value) ? value : NULL;
    HS_STORE_PTR(var->quick_default, var->store == HS_ON_THREAD ? quick : NULL);
    HS_STORE_PTR(var->quick_context_default, quick);
    HS_ADD(hs_defaults_version, 1);
    hs_forget_read(var);
    HS_UNLOCK();
    return previous;
}
