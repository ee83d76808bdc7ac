#include "glue/method.h"

#include <string.h>
#include <structmember.h>

PyMethodDef *
hs_new_definition(const char *name, hs_fastcall function, const char *doc)
{
    size_t name_size = strlen(name) + 1, doc_size = strlen(doc) + 1;
    PyMethodDef *definition = PyMem_RawMalloc(sizeof(PyMethodDef) + name_size + doc_size);
    if (definition == NULL) {
        PyErr_NoMemory();
        return NULL;
    }
    char *text = (char *)(definition + 1);
    definition->ml_name = memcpy(text, name, name_size);
    definition->ml_doc = memcpy(text + name_size, doc, doc_size);
    definition->ml_meth = (PyCFunction)(void (*)(void))function;
    definition->ml_flags = METH_FASTCALL;
    return definition;
}

/* Steals the reference to `descriptor`, which may be NULL. */
static int
add_descriptor(PyTypeObject *type, PyMethodDef *definition, PyObject *descriptor)
{
    if (descriptor == NULL) {
        return -1;
    }
    int status = PyDict_SetItemString(type->tp_dict, definition->ml_name, descriptor);
    Py_DECREF(descriptor);
    PyType_Modified(type);
    return status;
}

int
hs_add_method(PyTypeObject *type, const char *name, hs_fastcall function, const char *doc)
{
    PyMethodDef *definition = hs_new_definition(name, function, doc);
    return definition ? add_descriptor(type, definition, PyDescr_NewMethod(type, definition)) : -1;
}

int
hs_add_keyword_method(PyTypeObject *type, const char *name, hs_fastcall function, const char *doc)
{
    PyMethodDef *definition = hs_new_definition(name, function, doc);
    if (definition == NULL) {
        return -1;
    }
    definition->ml_flags |= METH_KEYWORDS;
    return add_descriptor(type, definition, PyDescr_NewMethod(type, definition));
}

int
hs_own_method(PyTypeObject *type, PyObject *name)
{
    PyObject *inherited = PyObject_GetAttr((PyObject *)type, name);
    if (inherited == NULL) {
        return -1;
    }
    int status = 0;
    if (Py_IS_TYPE(inherited, &PyMethodDescr_Type)) {
        PyMethodDef *definition = ((PyMethodDescrObject *)inherited)->d_method;
        status = add_descriptor(type, definition, PyDescr_NewMethod(type, definition));
    }
    else if (Py_IS_TYPE(inherited, &PyGetSetDescr_Type)) {
        PyObject *own = PyDescr_NewGetSet(type, ((PyGetSetDescrObject *)inherited)->d_getset);
        status = own ? PyObject_SetAttr((PyObject *)type, name, own) : -1;
        Py_XDECREF(own);
    }
    Py_DECREF(inherited);
    return status;
}

#if PY_VERSION_HEX >= 0x030E0000 || defined(Py_GIL_DISABLED)
int
hs_add_with_method(PyTypeObject *type, const char *name, hs_fastcall function, const char *doc)
{
    return hs_add_method(type, name, function, doc);
}
#else
/* Allocating two bound builtins was a third of the cost of a `with` statement. This type plays
 * the same part, both unbound and bound, and is recycled. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyMethodDescrObject *descriptor;  /* the ordinary one; never freed */
    PyObject *self;                   /* NULL if unbound */
} with_method;

#  define POOL_SIZE 16

static PyTypeObject with_method_type;
static with_method *pool[POOL_SIZE];
static int pool_count;

static PyObject *
with_method_call(PyObject *callable, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    with_method *method = (with_method *)callable;
    if (HS_UNLIKELY(method->self == NULL)) {
        return PyObject_Vectorcall((PyObject *)method->descriptor, args, nargsf, kwnames);
    }
    PyMethodDef *definition = method->descriptor->d_method;
    if (HS_UNLIKELY(kwnames != NULL && PyTuple_GET_SIZE(kwnames) > 0)) {
        return PyErr_Format(PyExc_TypeError, "%s() takes no keyword arguments",
                            definition->ml_name);
    }
    hs_fastcall function = (hs_fastcall)(void (*)(void))definition->ml_meth;
    return function(method->self, args, PyVectorcall_NARGS(nargsf));
}

static PyObject *
new_with_method(PyMethodDescrObject *descriptor, PyObject *self)
{
    with_method *method;
    if (HS_LIKELY(pool_count > 0)) {
        method = pool[--pool_count];
        PyObject_Init((PyObject *)method, &with_method_type);
    }
    else if ((method = PyObject_GC_New(with_method, &with_method_type)) == NULL) {
        return NULL;
    }
    method->vectorcall = with_method_call;
    method->descriptor = descriptor;
    method->self = Py_XNewRef(self);
    PyObject_GC_Track(method);
    return (PyObject *)method;
}

static PyObject *
with_method_bind(PyObject *unbound, PyObject *self, PyObject *owner)
{
    with_method *method = (with_method *)unbound;
    if (HS_UNLIKELY(method->self != NULL)) {
        return Py_NewRef(unbound);
    }
    if (HS_LIKELY(self != NULL && Py_IS_TYPE(self, PyDescr_TYPE(method->descriptor)))) {
        return new_with_method(method->descriptor, self);
    }
    return PyMethodDescr_Type.tp_descr_get((PyObject *)method->descriptor, self, owner);
}

static int
with_method_traverse(PyObject *method, visitproc visit, void *arg)
{
    Py_VISIT(((with_method *)method)->self);
    return 0;
}

static void
with_method_dealloc(PyObject *method)
{
    PyObject *self = ((with_method *)method)->self;
    PyObject_GC_UnTrack(method);
    if (HS_LIKELY(pool_count < POOL_SIZE)) {
        pool[pool_count++] = (with_method *)method;
    }
    else {
        PyObject_GC_Del(method);
    }
    Py_XDECREF(self);
}

static PyObject *
with_method_describe(PyObject *method, void *attribute)
{
    return PyObject_GetAttrString((PyObject *)((with_method *)method)->descriptor, attribute);
}

/* Tools that bind a method by themselves, as Dynamo does, know only the ordinary kind. */
static PyObject *
with_method_class(PyObject *method, void *Py_UNUSED(closure))
{
    return Py_NewRef(((with_method *)method)->self ? &with_method_type : &PyMethodDescr_Type);
}

static PyMemberDef with_method_members[] = {
    {"__self__", T_OBJECT, offsetof(with_method, self), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyGetSetDef with_method_getset[] = {
    {"__name__", with_method_describe, NULL, NULL, "__name__"},
    {"__qualname__", with_method_describe, NULL, NULL, "__qualname__"},
    {"__objclass__", with_method_describe, NULL, NULL, "__objclass__"},
    {"__class__", with_method_class, NULL, NULL, NULL},
    {"__doc__", with_method_describe, NULL, NULL, "__doc__"},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyTypeObject with_method_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hotscope._core._native.WithMethod",
    .tp_basicsize = sizeof(with_method),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(with_method, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = with_method_bind,
    .tp_traverse = with_method_traverse,
    .tp_dealloc = with_method_dealloc,
    .tp_members = with_method_members,
    .tp_getset = with_method_getset,
};

int
hs_add_with_method(PyTypeObject *type, const char *name, hs_fastcall function, const char *doc)
{
    if (PyType_Ready(&with_method_type) < 0) {
        return -1;
    }
    PyMethodDef *definition = hs_new_definition(name, function, doc);
    PyObject *descriptor = definition ? PyDescr_NewMethod(type, definition) : NULL;
    if (descriptor == NULL) {
        return -1;
    }
    return add_descriptor(type, definition,
                          new_with_method((PyMethodDescrObject *)descriptor, NULL));
}
#endif
