cdef extern from "Python.h":
    Py_hash_t PyObject_Hash(object) except -1
    bint Py_EnterRecursiveCall(const char *where) except *
    void Py_LeaveRecursiveCall()


cdef inline Py_hash_t hash_of(object value) except -1:
    cdef Py_hash_t plain = hs_plain_hash(value)
    return plain if plain != -1 else hash_of_other(value)


cdef Py_hash_t hash_of_other(object value) except -1:
    cdef uint64_t state = 1
    if hs_compares_as_tuple(value):
        Py_EnterRecursiveCall(" while hashing a key")
        try:
            for item in <tuple>value:
                state = hs_mix(state, hash_of(item))
        finally:
            Py_LeaveRecursiveCall()
        return hs_finish_hash(state)
    if type(value) is float:
        return 0 if isnan(<double>value) else PyObject_Hash(value)
    if hs_may_be_floating(value) and equality().is_floating(value):
        return equality().hash_floating(value)
    return PyObject_Hash(value)


cdef inline bint are_same(object a, object b) except -1:
    return a is b or (type(a) is type(b) and are_equal(a, b))


cdef bint are_equal(object a, object b) except -1:
    cdef double x, y
    if hs_compares_as_tuple(a):
        return len(<tuple>a) == len(<tuple>b) and have_same_items(<tuple>a, <tuple>b)
    if type(a) is float:
        x, y = a, b
        return isnan(y) != 0 if isnan(x) else x == y and copysign(1, x) == copysign(1, y)
    try:
        if hs_may_be_floating(a) and equality().is_floating(a):
            return equality().same_floating(a, b)
        return bool(a == b)
    except Exception:
        return False


cdef bint have_same_items(tuple a, tuple b) except -1:
    cdef Py_ssize_t i = hs_identical_run(a, b, 0)
    if i == len(a):
        return True
    Py_EnterRecursiveCall(" while comparing keys")
    try:
        while i < len(a) and are_same(a[i], b[i]):
            i = hs_identical_run(a, b, i + 1)
        return i == len(a)
    finally:
        Py_LeaveRecursiveCall()


cdef object equality():
    import hotscope._equality
    return hotscope._equality


def hash_value(value, /):
    return hash_of(value)


def same(a, b, /):
    return are_same(a, b)
