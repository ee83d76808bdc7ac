#include "cache/values.h"
#include "cache/module.h"

#include <math.h>

#define MAX_DEPTH_WITHOUT_GUARD 8
#define PLAIN_DATA_OBJECTS 20

/* One word for each type that was seen lately, so it needs no lock and keeps no type alive. The
 * version tag changes with the type, and tells it from an earlier one at its address. */
static uint64_t comparisons[4096];

static int
comparison_of(PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    unsigned int version = type->tp_version_tag;
    uint64_t *word = &comparisons[version % Py_ARRAY_LENGTH(comparisons)];
    uint64_t signature = (uint64_t)(uintptr_t)type ^ ((uint64_t)version << 32);
    uint64_t known = HS_LOAD(*word) ^ signature;
    if (HS_LIKELY(known < HS_UNDECIDED)) {
        return (int)known;
    }
    int comparison = hs_module.comparison_of((PyObject *)type);
    if (comparison >= 0 && version != 0) {
        HS_STORE(*word, signature | (uint64_t)comparison);
    }
    return comparison;
}

static Py_hash_t
hash_items(PyObject *items, int *may_be_nan)
{
    uint64_t state = 1;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
        Py_hash_t item = hs_hash(PyTuple_GET_ITEM(items, i), may_be_nan);
        if (item == -1) {
            return -1;
        }
        state = hs_mix(state, item);
    }
    return hs_finish_hash(state);
}

static int
is_flat_tuple(PyObject *value)
{
    Py_ssize_t i = 0;
    while (i < PyTuple_GET_SIZE(value) && hs_is_scalar(PyTuple_GET_ITEM(value, i))) {
        i++;
    }
    return i == PyTuple_GET_SIZE(value);
}

static int
compares(PyObject *a, PyObject *b, int operator)
{
    PyObject *answer = PyObject_RichCompare(a, b, operator);
    int truth = answer == NULL ? -1 : PyObject_IsTrue(answer);
    Py_XDECREF(answer);
    return truth;
}

Py_hash_t
hs_hash_other(PyObject *value, int *may_be_nan)
{
    if (PyFloat_CheckExact(value)) {
        return isnan(PyFloat_AS_DOUBLE(value)) ? 0 : PyFloat_Type.tp_hash(value);
    }
    if (PyTuple_CheckExact(value) && is_flat_tuple(value)) {
        return hash_items(value, NULL);
    }
    int comparison = comparison_of(value);
    if (comparison == HS_PLAIN && Py_TYPE(value)->tp_hash == PyBaseObject_Type.tp_hash) {
        return PyBaseObject_Type.tp_hash(value);
    }
    /* A __hash__ that is itself cached would recurse with no Python frame to stop it. */
    if (comparison < 0 || hs_enter_recursion(" while hashing a key") < 0) {
        return -1;
    }
    int is_tuple = comparison == HS_TUPLE && PyTuple_Check(value);
    Py_hash_t hash = is_tuple ? hash_items(value, may_be_nan) : PyObject_Hash(value);
    hs_leave_recursion();
    if (hash == -1 || is_tuple || comparison == HS_PLAIN) {
        return hash;
    }
    if (may_be_nan != NULL) {
        *may_be_nan = 1;
        return hash;
    }
    /* The hash of a NaN depends on its address. */
    int is_nan = compares(value, value, Py_NE);
    return is_nan < 0 ? -1 : is_nan ? 0 : hash;
}

static inline int
are_same_doubles(double x, double y)
{
    return isnan(x) ? isnan(y) != 0 : x == y && !signbit(x) == !signbit(y);
}

/* An error that is an Exception gives `answer` instead. */
static int
on_error(int answer)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception)) {
        return -1;
    }
    PyErr_Clear();
    return answer;
}

/* Tells 0.0 from -0.0, in either part of two equal numbers. */
static int
have_same_signs(PyObject *a, PyObject *b, int comparison)
{
    if (hs_enter_recursion(" while comparing keys") < 0) {
        return -1;
    }
    Py_complex x = {0, 0}, y = {0, 0};
    int has_truth = Py_TYPE(a)->tp_as_number && Py_TYPE(a)->tp_as_number->nb_bool;
    if (comparison == HS_COMPLEX) {
        x = PyComplex_AsCComplex(a);
        y = PyErr_Occurred() ? y : PyComplex_AsCComplex(b);
    }
    else if (!(has_truth && PyObject_IsTrue(a))) {
        x.real = PyFloat_AsDouble(a);
        y.real = PyErr_Occurred() ? 0 : PyFloat_AsDouble(b);
    }
    hs_leave_recursion();
    if (PyErr_Occurred()) {
        return on_error(1);
    }
    return are_same_doubles(x.real, y.real) && are_same_doubles(x.imag, y.imag);
}

int
hs_are_equal_data(PyObject *a, PyObject *b, int depth)
{
    if (Py_TYPE(a) != Py_TYPE(b)) {
        return 0;
    }
    if (PyLong_CheckExact(a) && hs_is_small_int(a) && hs_is_small_int(b)) {
        return hs_small_int(a) == hs_small_int(b);
    }
    if (PyUnicode_CheckExact(a)) {
        size_t size = (size_t)PyUnicode_GET_LENGTH(a) * PyUnicode_KIND(a);
        return PyUnicode_GET_LENGTH(a) == PyUnicode_GET_LENGTH(b)
               && PyUnicode_KIND(a) == PyUnicode_KIND(b) && size != 0
               && memcmp(PyUnicode_DATA(a), PyUnicode_DATA(b), size) == 0;
    }
    if (PyFloat_CheckExact(a)) {
        return are_same_doubles(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
    }
    if (!PyTuple_CheckExact(a) || PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)
        || depth == MAX_DEPTH_WITHOUT_GUARD) {
        return 0;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); i++) {
        PyObject *x = PyTuple_GET_ITEM(a, i), *y = PyTuple_GET_ITEM(b, i);
        if (x != y && !hs_are_equal_data(x, y, depth + 1)) {
            return 0;
        }
    }
    return 1;
}

int
hs_have_same_items(PyObject *a, PyObject *b)
{
    Py_ssize_t i = hs_identical_run(a, b, 0);
    if (i == PyTuple_GET_SIZE(a)) {
        return 1;
    }
    if (hs_enter_recursion(" while comparing keys") < 0) {
        return -1;
    }
    int same = 1;
    for (; same == 1 && i < PyTuple_GET_SIZE(a); i = hs_identical_run(a, b, i + 1)) {
        same = hs_are_same(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i));
    }
    hs_leave_recursion();
    return same;
}

/* For two objects of one type. */
int
hs_are_equal(PyObject *a, PyObject *b)
{
    if (hs_is_scalar(a)) {
        return PyFloat_CheckExact(a) ? hs_are_equal_data(a, b, 0) : compares(a, b, Py_EQ);
    }
    int comparison = comparison_of(a);
    if (comparison < 0) {
        return -1;
    }
    if (comparison == HS_TUPLE && PyTuple_Check(a) && PyTuple_Check(b)) {
        return PyTuple_GET_SIZE(a) == PyTuple_GET_SIZE(b) ? hs_have_same_items(a, b) : 0;
    }
    int equal = compares(a, b, Py_EQ);
    if (equal == 1 && comparison != HS_PLAIN) {
        return have_same_signs(a, b, comparison);
    }
    if (equal == 0 && comparison != HS_PLAIN) {
        equal = hs_module.are_matching_nans(a, b, comparison);
    }
    return equal < 0 ? on_error(0) : equal;
}

static int
is_container_or_dataclass(PyObject *value)
{
    if (hs_is_scalar(value)) {
        return 0;
    }
    if (PyList_Check(value) || PyDict_Check(value) || PySet_Check(value)) {
        return 1;
    }
    /* `hasattr` would make an exception for each value that is none, and could run Python code. */
    PyObject *bases = Py_TYPE(value)->tp_mro;
    for (Py_ssize_t i = 0; bases != NULL && i < PyTuple_GET_SIZE(bases); i++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(bases, i);
        if (PyType_HasFeature(base, Py_TPFLAGS_HEAPTYPE)
            && PyDict_GetItem(base->tp_dict, hs_module.dataclass_fields) != NULL) {
            return 1;
        }
    }
    return 0;
}

int
hs_may_have_contents(PyObject *value)
{
    if (!PyTuple_Check(value)) {
        return is_container_or_dataclass(value);
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); i++) {
        PyObject *item = PyTuple_GET_ITEM(value, i);
        if (PyTuple_Check(item) || is_container_or_dataclass(item)) {
            return 1;
        }
    }
    return 0;
}

/* Takes 1 for each object in `value`. It is negative unless all are builtin data, and few. */
static Py_ssize_t
budget_after(PyObject *value, Py_ssize_t budget)
{
    budget--;
    if (PyTuple_CheckExact(value) || (HS_HAS_GIL && PyList_CheckExact(value))) {
        for (Py_ssize_t i = 0; budget >= 0 && i < PySequence_Fast_GET_SIZE(value); i++) {
            budget = budget_after(PySequence_Fast_GET_ITEM(value, i), budget);
        }
        return budget;
    }
    if (HS_HAS_GIL && PyDict_CheckExact(value)) {
        PyObject *key, *item;
        for (Py_ssize_t i = 0; budget >= 0 && PyDict_Next(value, &i, &key, &item);) {
            budget = budget_after(item, budget_after(key, budget));
        }
        return budget;
    }
    return hs_is_scalar(value) ? budget : -1;
}

int
hs_is_plain_data(PyObject *value)
{
    return budget_after(value, PLAIN_DATA_OBJECTS) >= 0;
}
