#include "cache/signature.h"
#include "cache/module.h"
#include "cache/values.h"
#include "store/thread.h"

/* These are as in hotscope/_core/shared/signatures.py. */
enum { INT, TUPLE, LIST, DICT, FIELDS, ALIAS, KIND_BITS = 3 };
enum { IS_ARRAY, READERS, SHORTCUT };  /* the items of a rule */
#define MAX_DEPTH 200
#define MAX_TOKENS 4000000

#define LARGEST_NUMBER (INTPTR_MAX >> (KIND_BITS + 1))

uint64_t hs_rules_version;

/* Tokens */

static inline int
is_number(hs_token token)
{
    return token & 1;
}

static void
release_tokens(const hs_token *tokens, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!is_number(tokens[i])) {
            Py_DECREF((PyObject *)tokens[i]);
        }
    }
}

static int
are_same_tokens(const hs_token *a, const hs_token *b, Py_ssize_t count)
{
    if (memcmp(a, b, (size_t)count * sizeof(hs_token)) == 0) {
        return 1;
    }
    if (hs_enter_recursion(" while comparing signatures") < 0) {
        return -1;
    }
    int same = 1;
    hs_token equal[2] = {0, 0};  /* the last pair that was compared, which tends to recur */
    for (Py_ssize_t i = 0; same == 1 && i < count; i++) {
        if (a[i] != b[i] && (a[i] != equal[0] || b[i] != equal[1])) {
            same = is_number(a[i] | b[i]) ? 0 : hs_are_same((PyObject *)a[i], (PyObject *)b[i]);
            equal[0] = a[i], equal[1] = b[i];
        }
    }
    hs_leave_recursion();
    return same;
}

static PyObject *
list_of_tokens(const hs_token *tokens, Py_ssize_t count)
{
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list != NULL && i < count; i++) {
        PyObject *token = is_number(tokens[i]) ? PyLong_FromSsize_t(((intptr_t)tokens[i] - 1) / 2)
                                               : Py_NewRef((PyObject *)tokens[i]);
        PyList_SET_ITEM(list, i, token);
        if (token == NULL) {
            Py_CLEAR(list);
        }
    }
    return list;
}

/* Raises the error for `problem`, which was met where the tokens so far end. */
static HS_NOINLINE int
refuse(hs_walk *walk, const char *problem, PyObject *value)
{
    PyObject *tokens = list_of_tokens(walk->tokens, value == NULL ? 0 : walk->count);
    if (tokens != NULL) {
        (void)hs_module.refuse_signature(walk->parameters, problem, tokens, value ? value : Py_None);
        Py_DECREF(tokens);
    }
    return -1;
}

static HS_NOINLINE int
grow_tokens(hs_walk *walk)
{
    if (walk->count == MAX_TOKENS) {
        return refuse(walk, "size", NULL);
    }
    Py_ssize_t capacity = Py_MIN(8 * walk->count, MAX_TOKENS);
    hs_token *tokens = PyMem_New(hs_token, capacity);
    if (tokens == NULL) {
        return PyErr_NoMemory(), -1;
    }
    memcpy(tokens, walk->tokens, (size_t)walk->count * sizeof(hs_token));
    if (walk->tokens != walk->few_tokens) {
        PyMem_Free(walk->tokens);
    }
    walk->tokens = tokens;
    walk->capacity = capacity;
    return 0;
}

static inline int
add_token(hs_walk *walk, hs_token token, uint64_t hash)
{
    if (HS_UNLIKELY(walk->count == walk->capacity) && grow_tokens(walk) < 0) {
        return -1;
    }
    walk->tokens[walk->count++] = token;
    walk->hash_state = hs_mix(walk->hash_state, hash);
    return 0;
}

static inline int
add_number(hs_walk *walk, int kind, intptr_t number)
{
    hs_token token = ((hs_token)number << KIND_BITS | (hs_token)kind) << 1 | 1;
    return add_token(walk, token, token);
}

static inline int
add_object(hs_walk *walk, PyObject *object, Py_hash_t hash)
{
    int status = add_token(walk, (hs_token)object, (uint64_t)hash);
    if (status == 0) {
        Py_INCREF(object);
    }
    return status;
}

/* Leaves */

static int
add_leaf(hs_walk *walk, PyObject *value)
{
    Py_hash_t hash = value == walk->last_leaf ? walk->last_leaf_hash : hs_hash(value, NULL);
    if (HS_UNLIKELY(hash == -1)) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) {
            return -1;
        }
        PyErr_Clear();
        return refuse(walk, "unhashable", value);
    }
    walk->last_leaf = value;
    walk->last_leaf_hash = hash;
    return add_object(walk, value, hash);
}

/* Takes the reference to `value`, which may be NULL. */
static HS_NOINLINE int
add_huge_int(hs_walk *walk, PyObject *value)
{
    PyObject *bits = value ? PyLong_FromLong(KIND_BITS) : NULL;
    PyObject *token = bits ? PyNumber_Lshift(value, bits) : NULL;
    int status = token ? add_object(walk, token, hs_plain_hash(token)) : -1;
    Py_XDECREF(token);
    Py_XDECREF(bits);
    Py_XDECREF(value);
    return status;
}

static inline int
add_int(hs_walk *walk, int64_t value)
{
    return HS_LIKELY(-LARGEST_NUMBER <= value && value <= LARGEST_NUMBER)
               ? add_number(walk, INT, (intptr_t)value)
               : add_huge_int(walk, PyLong_FromLongLong(value));
}

static inline int
add_int_object(hs_walk *walk, PyObject *value)
{
    int overflows = 0;
    int64_t number = hs_is_small_int(value) ? hs_small_int(value)
                                            : PyLong_AsLongLongAndOverflow(value, &overflows);
    return overflows ? add_huge_int(walk, Py_NewRef(value)) : add_int(walk, number);
}

/* Arrays that are one object */

static uint32_t *
position_of(hs_walk *walk, PyObject *array)
{
    size_t mask = 2 * (size_t)walk->array_capacity - 1;
    size_t i = (size_t)(hs_mix(0, (uintptr_t)array) >> 32) & mask;
    while (walk->positions[i] != 0 && walk->arrays[walk->positions[i] - 1] != array) {
        i = (i + 1) & mask;
    }
    return &walk->positions[i];
}

static HS_NOINLINE int
grow_arrays(hs_walk *walk)
{
    size_t count = (size_t)walk->array_count, capacity = 4 * count;
    PyObject **arrays = PyMem_Calloc(capacity, sizeof(PyObject *) + 2 * sizeof(uint32_t));
    if (arrays == NULL) {
        return PyErr_NoMemory(), -1;
    }
    memcpy(arrays, walk->arrays, count * sizeof(PyObject *));
    if (walk->arrays != walk->few_arrays) {
        PyMem_Free(walk->arrays);
    }
    walk->arrays = arrays;
    walk->positions = (uint32_t *)(arrays + capacity);
    walk->array_capacity = (Py_ssize_t)capacity;
    for (size_t i = 0; i < count; i++) {
        *position_of(walk, arrays[i]) = (uint32_t)i + 1;
    }
    return 0;
}

/* Returns the index of `array` if it was met before. Else lists it, and returns how many are. */
static inline Py_ssize_t
note_array(hs_walk *walk, PyObject *array)
{
    if (HS_UNLIKELY(walk->array_count == walk->array_capacity) && grow_arrays(walk) < 0) {
        return -1;
    }
    if (walk->positions != NULL) {
        uint32_t *position = position_of(walk, array);
        if (*position != 0) {
            return (Py_ssize_t)*position - 1;
        }
        *position = (uint32_t)walk->array_count + 1;
    }
    for (Py_ssize_t i = 0; walk->positions == NULL && i < walk->array_count; i++) {
        if (walk->arrays[i] == array) {
            return i;
        }
    }
    walk->arrays[walk->array_count++] = Py_NewRef(array);
    return walk->array_count;
}

/* Any value */

/* The containers that the walk is inside of, from the innermost out. */
typedef struct ancestor {
    PyObject *value;
    const struct ancestor *parent;
    int depth;
} ancestor;

static int walk_other(hs_walk *walk, PyObject *value, const ancestor *parent);

static inline int
walk_value(hs_walk *walk, PyObject *value, const ancestor *parent)
{
    if (PyLong_CheckExact(value)) {
        return add_int_object(walk, value);
    }
    Py_hash_t hash = hs_plain_hash(value);
    return hash != -1 ? add_object(walk, value, hash) : walk_other(walk, value, parent);
}

/* Takes the reference to `value`, which may be NULL. */
static inline int
walk_owned(hs_walk *walk, PyObject *value, const ancestor *parent)
{
    int status = value == NULL ? -1 : walk_value(walk, value, parent);
    Py_XDECREF(value);
    return status;
}

/* Shortcuts. Each gives the tokens that a rule's first readers would, and returns how many readers
 * it has stood in for. */

/* How an ndarray begins in the ABI of NumPy 1 and 2. */
typedef struct {
    PyObject_HEAD
    char *data;
    int ndim;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} numpy_array;

enum { NUMPY_ALIGNED = 0x100, NUMPY_WRITEABLE = 0x400 };

static inline int
add_sizes(hs_walk *walk, const Py_ssize_t *sizes, int count)
{
    int status = add_number(walk, TUPLE, count);
    for (int i = 0; status == 0 && i < count; i++) {
        status = add_int(walk, sizes[i]);
    }
    return status;
}

static inline int
add_bool(hs_walk *walk, int truth)
{
    return add_object(walk, truth ? Py_True : Py_False, truth != 0);
}

static inline Py_ssize_t
read_numpy(hs_walk *walk, const ancestor *here)
{
    const numpy_array *array = (numpy_array *)here->value;
    if (add_sizes(walk, array->shape, array->ndim) < 0
        || add_sizes(walk, array->strides, array->ndim) < 0
        || add_bool(walk, array->flags & NUMPY_WRITEABLE) < 0
        || add_bool(walk, array->flags & NUMPY_ALIGNED) < 0) {
        return -1;
    }
    /* Its type may have a rule. */
    PyObject *dtype = array->dtype;
    int status = dtype == walk->last_leaf ? add_object(walk, dtype, walk->last_leaf_hash)
                                          : walk_owned(walk, Py_NewRef(dtype), here);
    return status < 0 ? -1 : 5;
}

/* The parts of DLPack 1 that describe a tensor without exporting it. */
typedef struct {
    void *data;
    int64_t device;  /* its type and its number */
    int32_t ndim;
    uint32_t dtype;
    Py_ssize_t *shape, *strides;  /* of int64_t */
    uint64_t offset;
} dlpack_tensor;

typedef struct {
    uint32_t major, minor;
    void *others[4];
    int (*describe)(void *object, dlpack_tensor *tensor);
} dlpack_api;

/* PyTorch takes a millisecond to say that it cannot describe a tensor, such as a sparse or a meta
 * one. So that many tensors then go without the shortcut. Threads may miscount. */
#define TENSORS_AFTER_FAILURE 100000
static uint64_t tensors_to_skip;

static Py_ssize_t
read_dlpack(hs_walk *walk, PyObject *rule, const ancestor *here)
{
    PyObject *array = here->value;
    uint64_t to_skip = HS_LOAD(tensors_to_skip);
    if (to_skip != 0) {
        HS_STORE(tensors_to_skip, to_skip - 1);
        return 0;
    }
    dlpack_tensor tensor;
    dlpack_api *api = PyCapsule_GetPointer(PyTuple_GET_ITEM(rule, SHORTCUT), "dlpack_exchange_api");
    if (api == NULL || api->major != 1 || api->describe == NULL || sizeof(Py_ssize_t) != 8) {
        return api == NULL ? -1 : 0;
    }
    if (api->describe(array, &tensor) != 0) {
        HS_STORE(tensors_to_skip, TENSORS_AFTER_FAILURE);
        return PyErr_ExceptionMatches(PyExc_Exception) ? (PyErr_Clear(), 0) : -1;
    }
    if (add_sizes(walk, tensor.shape, tensor.ndim) < 0
        || add_sizes(walk, tensor.strides, tensor.ndim) < 0) {
        return -1;
    }
    if (walk->last_device != NULL && walk->last_device_id == tensor.device) {
        return add_object(walk, walk->last_device, walk->last_device_hash) < 0 ? -1 : 3;
    }
    PyObject *device =
        PyObject_GetAttr(array, PyTuple_GET_ITEM(PyTuple_GET_ITEM(rule, READERS), 2));
    int status = device == NULL ? -1 : walk_value(walk, device, here);
    walk->last_device = device == walk->last_leaf ? device : NULL;
    walk->last_device_hash = walk->last_leaf_hash;
    walk->last_device_id = tensor.device;
    Py_XDECREF(device);
    return status < 0 ? -1 : 3;
}

/* Containers and fields */

static inline PyObject *
item_of_list(PyObject *list, Py_ssize_t i)
{
#ifdef Py_GIL_DISABLED
    return PyList_GetItemRef(list, i);
#else
    return Py_XNewRef(PyList_GetItem(list, i));
#endif
}

static int
walk_tuple(hs_walk *walk, PyObject *const *items, Py_ssize_t count, const ancestor *here)
{
    int status = add_number(walk, TUPLE, count);
    for (Py_ssize_t i = 0; status == 0 && i < count; i++) {
        status = walk_value(walk, items[i], here);
    }
    return status;
}

static int
walk_list(hs_walk *walk, PyObject *list, const ancestor *here)
{
    Py_ssize_t count = PyList_GET_SIZE(list);
    int status = add_number(walk, LIST, count);
    for (Py_ssize_t i = 0; status == 0 && i < count; i++) {
        PyObject *item = item_of_list(list, i);
        if (item == NULL) {
            return PyErr_Clear(), refuse(walk, "change", NULL);
        }
        status = walk_owned(walk, item, here);
    }
    return status == 0 && count != PyList_GET_SIZE(list) ? refuse(walk, "change", NULL) : status;
}

static int
walk_dict(hs_walk *walk, PyObject *dict, const ancestor *here)
{
    Py_ssize_t count = PyDict_GET_SIZE(dict), position = 0;
    int status = add_number(walk, DICT, count);
    for (Py_ssize_t i = 0; status == 0 && i < count; i++) {
        PyObject *key, *item;
        int has_next;
        HS_LOCK(dict);
        if ((has_next = PyDict_Next(dict, &position, &key, &item))) {
            Py_INCREF(key);
            Py_INCREF(item);
        }
        HS_UNLOCK();
        if (!has_next) {
            return refuse(walk, "change", NULL);
        }
        status = walk_owned(walk, key, here) < 0 ? -1 : walk_value(walk, item, here);
        Py_DECREF(item);
    }
    return status == 0 && count != PyDict_GET_SIZE(dict) ? refuse(walk, "change", NULL) : status;
}

static PyObject *
read_field(PyObject *value, PyObject *reader)
{
    if (!PyUnicode_CheckExact(reader)) {
        return PyObject_CallOneArg(reader, value);
    }
    PyObject *field = PyObject_GetAttr(value, reader);
    if (field == NULL && PyErr_ExceptionMatches(PyExc_AttributeError)) {
        PyErr_Clear();
        return Py_NewRef(hs_unset);
    }
    return field;
}

/* Walks the fields from `start` on, which is -1 if an error is set. */
static int
walk_fields(hs_walk *walk, PyObject *readers, Py_ssize_t start, const ancestor *here)
{
    int status = start < 0 ? -1 : 0;
    for (Py_ssize_t i = start; status == 0 && i < PyTuple_GET_SIZE(readers); i++) {
        status = walk_owned(walk, read_field(here->value, PyTuple_GET_ITEM(readers, i)), here);
    }
    return status;
}

/* One word for each type that was seen lately, as for `comparisons` in values.c. */
static uint64_t rule_numbers[1024];

/* 0 is for a leaf. */
static inline Py_ssize_t
rule_number_of(PyTypeObject *type)
{
    unsigned int version = type->tp_version_tag;
    uint64_t *word = &rule_numbers[version % Py_ARRAY_LENGTH(rule_numbers)];
    uint64_t mask = hs_mix((uintptr_t)type, HS_LOAD(hs_rules_version)) ^ ((uint64_t)version << 32);
    uint64_t known = HS_LOAD(*word) ^ mask;
    if (HS_LIKELY(known <= UINT16_MAX)) {
        return (Py_ssize_t)known;
    }
    Py_ssize_t number = hs_module.rule_number_of((PyObject *)type);
    if (number >= 0 && number <= UINT16_MAX && version != 0) {
        HS_STORE(*word, mask ^ (uint64_t)number);
    }
    return number;
}

static inline int
refuse_if_cycle(hs_walk *walk, const ancestor *here)
{
    for (const ancestor *outer = here->parent; outer != NULL; outer = outer->parent) {
        if (HS_UNLIKELY(outer->value == here->value)) {
            return refuse(walk, "cycle", here->value);
        }
    }
    return 0;
}

static int
enter(hs_walk *walk, const ancestor *here)
{
    if (refuse_if_cycle(walk, here) < 0) {
        return -1;
    }
    if (HS_UNLIKELY(here->depth > MAX_DEPTH)) {
        return refuse(walk, "depth", here->value);
    }
    return Py_EnterRecursiveCall(" while making a signature") ? -1 : 0;
}

static inline int
walk_by_rule(hs_walk *walk, PyTypeObject *type, Py_ssize_t number, const ancestor *here)
{
    PyObject *value = here->value, *rule = item_of_list(hs_module.rules, number);
    if (rule == NULL) {
        return -1;
    }
    Py_DECREF(rule);  /* The list only grows. */
    PyObject *shortcut = PyTuple_GET_ITEM(rule, SHORTCUT);
    if (PyTuple_GET_ITEM(rule, IS_ARRAY) == Py_True) {
        Py_ssize_t index = note_array(walk, value);
        if (index < walk->array_count) {
            return index < 0 || refuse_if_cycle(walk, here) ? -1 : add_number(walk, ALIAS, index);
        }
    }
    if (enter(walk, here) < 0) {
        return -1;
    }
    int status = add_number(walk, FIELDS, number);
    if (status == 0) {
        status = add_object(walk, (PyObject *)type, (Py_hash_t)(uintptr_t)type);
    }
    /* A shape is one level further down. */
    Py_ssize_t start = status < 0 || shortcut == Py_None || here->depth == MAX_DEPTH ? status
                       : shortcut == Py_True ? read_numpy(walk, here)
                                             : read_dlpack(walk, rule, here);
    status = walk_fields(walk, PyTuple_GET_ITEM(rule, READERS), start, here);
    Py_LeaveRecursiveCall();
    return status;
}

static int
walk_other(hs_walk *walk, PyObject *value, const ancestor *parent)
{
    const ancestor here = {value, parent, parent == NULL ? 1 : parent->depth + 1};
    PyTypeObject *type = Py_TYPE(value);
    int status;
    if (type != &PyTuple_Type && type != &PyList_Type && type != &PyDict_Type) {
        Py_INCREF(type);  /* `__class__` can be assigned. */
        Py_ssize_t number = type == &PyFloat_Type ? 0 : rule_number_of(type);
        status = number < 0    ? -1
                 : number == 0 ? add_leaf(walk, value)
                               : walk_by_rule(walk, type, number, &here);
        Py_DECREF(type);
        return status;
    }
    if (enter(walk, &here) < 0) {
        return -1;
    }
    status = type == &PyDict_Type   ? walk_dict(walk, value, &here)
             : type == &PyList_Type ? walk_list(walk, value, &here)
                                    : walk_tuple(walk, PySequence_Fast_ITEMS(value),
                                                 PyTuple_GET_SIZE(value), &here);
    Py_LeaveRecursiveCall();
    return status;
}

int
hs_walk_arguments(hs_walk *walk, PyObject *parameters, PyObject *const *args, Py_ssize_t count,
                  PyObject *names)
{
    walk->tokens = walk->few_tokens;
    walk->arrays = walk->few_arrays;
    walk->count = walk->array_count = 0;
    walk->capacity = HS_FEW_TOKENS;
    walk->array_capacity = HS_FEW_ARRAYS;
    walk->hash_state = 1;
    walk->positions = NULL;
    walk->last_leaf = walk->last_device = NULL;
    walk->parameters = parameters;

    /* A reader may make a signature itself, and a walk is large. */
    if (hs_enter_recursion(" while making a signature") < 0) {
        return -1;
    }
    Py_ssize_t name_count = names == NULL ? 0 : PyTuple_GET_SIZE(names);
    int status = walk_tuple(walk, args, count, NULL) < 0 ? -1 : add_number(walk, DICT, name_count);
    for (Py_ssize_t i = 0; status == 0 && i < name_count; i++) {
        status = walk_value(walk, PyTuple_GET_ITEM(names, i), NULL) < 0
                     ? -1
                     : walk_value(walk, args[count + i], NULL);
    }
    hs_leave_recursion();
    return status;
}

void
hs_walk_release(hs_walk *walk)
{
    release_tokens(walk->tokens, walk->count);
    for (Py_ssize_t i = 0; i < walk->array_count; i++) {
        Py_DECREF(walk->arrays[i]);
    }
    if (walk->tokens != walk->few_tokens) {
        PyMem_Free(walk->tokens);
    }
    if (walk->arrays != walk->few_arrays) {
        PyMem_Free(walk->arrays);
    }
}

/* The object */

typedef struct {
    PyObject_VAR_HEAD
    Py_hash_t hash;
    PyObject *weak_references;
    hs_token tokens[];
} signature;

Py_hash_t
hs_walk_hash(const hs_walk *walk)
{
    return hs_finish_hash(walk->hash_state);
}

static int
has_tokens(PyObject *object, Py_hash_t hash, const hs_token *tokens, Py_ssize_t count)
{
    const signature *self = (signature *)object;
    if (!Py_IS_TYPE(object, &hs_signature_type) || self->hash != hash || Py_SIZE(self) != count) {
        return 0;
    }
    return are_same_tokens(self->tokens, tokens, count);
}

int
hs_walk_matches(const hs_walk *walk, PyObject *other)
{
    return has_tokens(other, hs_walk_hash(walk), walk->tokens, walk->count);
}

PyObject *
hs_new_signature(const hs_walk *walk)
{
    signature *self = PyObject_GC_NewVar(signature, &hs_signature_type, walk->count);
    if (self == NULL) {
        return NULL;
    }
    self->hash = hs_walk_hash(walk);
    self->weak_references = NULL;
    for (Py_ssize_t i = 0; i < walk->count; i++) {
        if (!is_number(self->tokens[i] = walk->tokens[i])) {
            Py_INCREF((PyObject *)self->tokens[i]);
        }
    }
    PyObject_GC_Track(self);
    return (PyObject *)self;
}

static void
dealloc(PyObject *object)
{
    signature *self = (signature *)object;
    PyObject_GC_UnTrack(object);
    Py_TRASHCAN_BEGIN(object, dealloc)
    if (self->weak_references != NULL) {
        PyObject_ClearWeakRefs(object);
    }
    release_tokens(self->tokens, Py_SIZE(self));
    PyObject_GC_Del(object);
    Py_TRASHCAN_END
}

static int
traverse(PyObject *object, visitproc visit, void *arg)
{
    const signature *self = (signature *)object;
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++) {
        if (!is_number(self->tokens[i])) {
            Py_VISIT((PyObject *)self->tokens[i]);
        }
    }
    return 0;
}

static Py_hash_t
hash(PyObject *self)
{
    return ((signature *)self)->hash;
}

static PyObject *
compare(PyObject *object, PyObject *other, int operator)
{
    const signature *self = (signature *)object;
    if ((operator != Py_EQ && operator != Py_NE) || !Py_IS_TYPE(other, &hs_signature_type)) {
        Py_RETURN_NOTIMPLEMENTED;
    }
    int same = has_tokens(other, self->hash, self->tokens, Py_SIZE(self));
    return same < 0 ? NULL : PyBool_FromLong(same == (operator == Py_EQ));
}

static PyObject *
repr(PyObject *self)
{
    return hs_module.describe_signature(self);
}

static PyObject *
get_tokens(PyObject *self, void *Py_UNUSED(closure))
{
    return list_of_tokens(((signature *)self)->tokens, Py_SIZE(self));
}

static PyObject *
deep_copy(PyObject *self, PyObject *Py_UNUSED(memo))
{
    return Py_NewRef(self);
}

static PyMethodDef methods[] = {
    {"__deepcopy__", deep_copy, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef getters[] = {
    {"tokens", get_tokens, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

/* It never changes, so like a tuple it needs no tp_clear. */
PyTypeObject hs_signature_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hotscope._core._native.Signature",
    .tp_basicsize = offsetof(signature, tokens),
    .tp_itemsize = sizeof(hs_token),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = dealloc,
    .tp_traverse = traverse,
    .tp_hash = hash,
    .tp_richcompare = compare,
    .tp_repr = repr,
    .tp_weaklistoffset = offsetof(signature, weak_references),
    .tp_methods = methods,
    .tp_getset = getters,
};
