#include "context/holder.h"

/* In a context that has more variables, the search could cost more than it saves. */
#define MOST_VARIABLES 64

PyTypeObject *hs_holder_type;
static destructor on_freeing;

PyObject *
hs_holder_new(PyObject *frame)
{
    hs_holder *holder = PyObject_GC_New(hs_holder, hs_holder_type);
    if (holder != NULL) {
        holder->frame = Py_NewRef(frame);
        PyObject_GC_Track(holder);
    }
    return (PyObject *)holder;
}

/* Whether it is part of a context's mapping. If CPython renames those, we only lose speed. */
static inline int
is_hamt(const PyTypeObject *type)
{
    const char *name = type->tp_name;
    return name[0] == 'h' && name[1] == 'a' && name[2] == 'm' && name[3] == 't'
           && (type->tp_flags & (Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HEAPTYPE)) == Py_TPFLAGS_HAVE_GC;
}

/* Follows only sole references, so there is no other path to what it finds. */
static int
seek(PyObject *object, void *holder)
{
    if (Py_REFCNT(object) != 1) {
        return 0;
    }
    if (object == holder) {
        return 1;
    }
    return is_hamt(Py_TYPE(object)) ? Py_TYPE(object)->tp_traverse(object, seek, holder) : 0;
}

int
hs_is_held_only_by(PyObject *holder, PyObject *context)
{
    return Py_REFCNT(holder) == 1
           && PyContext_Type.tp_as_mapping->mp_length(context) <= MOST_VARIABLES
           && PyContext_Type.tp_traverse(context, seek, holder);
}

static int
holder_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((hs_holder *)self)->frame);
    return 0;
}

static void
holder_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    on_freeing(self);
    Py_DECREF(((hs_holder *)self)->frame);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

int
hs_holder_init_type(destructor before_freeing)
{
    PyType_Slot slots[] = {
        {Py_tp_dealloc, (void *)holder_dealloc},
        {Py_tp_traverse, (void *)holder_traverse},
        {0, NULL},
    };
    unsigned int flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE
                         | Py_TPFLAGS_DISALLOW_INSTANTIATION;
    PyType_Spec spec = {"hotscope._native.Holder", sizeof(hs_holder), 0, flags, slots};
    on_freeing = before_freeing;
    hs_holder_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return hs_holder_type ? 0 : -1;
}
