/* Bindings: the links of the immutable chains. Python code can look at them, but not make them. */
#ifndef HS_BINDING_H
#define HS_BINDING_H

#include "store/variable.h"

#define HS_SET_BIT 1

typedef struct hs_binding {
    PyObject_HEAD
    PyObject *quick_value;        /* `value` if it is all that a reader needs, else NULL */
    PyObject *value;
    hs_var *var;
    struct hs_binding *parent;
    struct hs_binding *shadowed;  /* the previous binding of `var`; `parent` keeps it alive */
    Py_ssize_t depth;
    Py_ssize_t level;             /* its thread's when it was made; see hs_tracking */
    uint32_t origin;              /* HS_SET_BIT, and under HOTSCOPE_DEBUG the number of a place */
    char pushed;                  /* `value` is one more item on a stack */
    char shared;                  /* seen outside its thread: tracked by the GC, never reused */
} hs_binding;

HS_INTERNAL PyTypeObject *hs_binding_type;

HS_INTERNAL int hs_binding_init_type(void);
/* For a struct that begins with a binding. */
HS_INTERNAL PyTypeObject *hs_new_binding_type(const char *name, int size, destructor dealloc,
                                              traverseproc traverse);
HS_INTERNAL hs_binding *hs_binding_alloc(void);
/* A new reference that Python code may keep. NULL gives None. */
HS_INTERNAL PyObject *hs_binding_share(hs_binding *binding);
/* The items of a stack whose newest binding is `top`, over the tuple `default_items`. */
HS_INTERNAL PyObject *hs_binding_items(hs_binding *top, PyObject *default_items);

/* Steals the reference to `parent`. */
static inline void
hs_binding_fill(hs_binding *binding, hs_binding *parent, hs_binding *shadowed, hs_var *var,
                PyObject *value, int pushed, Py_ssize_t level, uint32_t origin)
{
    binding->quick_value = pushed || value == hs_unset ? NULL : value;
    binding->value = Py_NewRef(value);
    binding->var = var;
    binding->parent = parent;
    binding->shadowed = shadowed;
    binding->depth = parent ? parent->depth + 1 : 1;
    binding->pushed = (char)pushed;
    binding->level = level;
    binding->origin = origin;
}

#endif /* HS_BINDING_H */
