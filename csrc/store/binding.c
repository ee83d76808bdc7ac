#include "store/binding.h"

#include <structmember.h>

PyTypeObject *hs_binding_type;

hs_binding *
hs_binding_alloc(void)
{
    int gc_was_enabled = hs_pause_gc();
    hs_binding *binding = PyObject_GC_New(hs_binding, hs_binding_type);
    hs_resume_gc(gc_was_enabled);
    if (binding != NULL) {
        binding->value = NULL;
        binding->parent = NULL;
        binding->shared = 0;
    }
    return binding;
}

/* Until now only a thread held these bindings, so none of them could be garbage. */
PyObject *
hs_binding_share(hs_binding *binding)
{
    for (hs_binding *link = binding; link != NULL && !link->shared; link = link->parent) {
        link->shared = 1;
        PyObject_GC_Track(link);
    }
    return Py_NewRef(binding ? (PyObject *)binding : Py_None);
}

PyObject *
hs_binding_items(hs_binding *top, PyObject *default_items)
{
    Py_ssize_t pushes = 0;
    hs_binding *below = top;
    for (; below != NULL && below->pushed; below = below->shadowed) {
        pushes++;
    }
    PyObject *base = below ? below->value : default_items;
    if (!PyTuple_Check(base)) {
        PyErr_SetString(PyExc_SystemError, "pushed onto a variable that is not a stack");
        return NULL;
    }
    Py_ssize_t size = PyTuple_GET_SIZE(base) + pushes;

    int gc_was_enabled = hs_pause_gc();
    PyObject *items = PyTuple_New(size);
    hs_resume_gc(gc_was_enabled);
    if (items == NULL) {
        return NULL;
    }
    for (hs_binding *link = top; link != below; link = link->shadowed) {
        PyTuple_SET_ITEM(items, --size, Py_NewRef(link->value));
    }
    for (Py_ssize_t i = 0; i < size; i++) {
        PyTuple_SET_ITEM(items, i, Py_NewRef(PyTuple_GET_ITEM(base, i)));
    }
    return items;
}

/* Like a tuple, a binding is immutable and needs no tp_clear. */
static int
binding_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((hs_binding *)self)->value);
    Py_VISIT(((hs_binding *)self)->parent);
    return 0;
}

static void
binding_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_TRASHCAN_BEGIN(self, binding_dealloc)
    Py_XDECREF(((hs_binding *)self)->value);
    Py_XDECREF(((hs_binding *)self)->parent);
    PyObject_GC_Del(self);
    Py_DECREF(type);
    Py_TRASHCAN_END
}

static PyObject *
binding_variable(PyObject *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(((hs_binding *)self)->var->object);
}

static PyMemberDef binding_members[] = {
    {"value", T_OBJECT, offsetof(hs_binding, value), READONLY, NULL},
    {"parent", T_OBJECT, offsetof(hs_binding, parent), READONLY, NULL},
    {"shadowed", T_OBJECT, offsetof(hs_binding, shadowed), READONLY, NULL},
    {"depth", T_PYSSIZET, offsetof(hs_binding, depth), READONLY, NULL},
    {"pushed", T_BOOL, offsetof(hs_binding, pushed), READONLY, NULL},
    {"level", T_PYSSIZET, offsetof(hs_binding, level), READONLY, NULL},
    {"origin", T_UINT, offsetof(hs_binding, origin), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyGetSetDef binding_getset[] = {
    {"variable", binding_variable, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

PyTypeObject *
hs_new_binding_type(const char *name, int size, destructor dealloc, traverseproc traverse)
{
    PyType_Slot slots[] = {
        {Py_tp_dealloc, (void *)dealloc},
        {Py_tp_traverse, (void *)traverse},
        {Py_tp_members, binding_members},
        {Py_tp_getset, binding_getset},
        {0, NULL},
    };
    unsigned int flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE
                         | Py_TPFLAGS_DISALLOW_INSTANTIATION;
    return (PyTypeObject *)PyType_FromSpec(&(PyType_Spec){name, size, 0, flags, slots});
}

int
hs_binding_init_type(void)
{
    hs_binding_type = hs_new_binding_type("hotscope._native.Binding", sizeof(hs_binding),
                                          binding_dealloc, binding_traverse);
    return hs_binding_type ? 0 : -1;
}
