cdef extern from "Python.h":
    Py_hash_t PyObject_Hash(object) except -1
    Py_complex PyComplex_AsCComplex(object) except *

    ctypedef struct Py_complex:
        double real
        double imag


cdef inline int comparison_of(object value) except -1:
    cdef int comparison = hs_known_comparison(value)
    return comparison if comparison != HS_UNDECIDED else decide_comparison(type(value))


cdef int decide_comparison(object cls) except -1:
    cdef int comparison = shared.equality.comparison_of(cls)
    hs_remember_comparison(cls, comparison)
    return comparison


cdef inline Py_hash_t hash_of(object value, bint *may_be_nan) except -1:
    """With `may_be_nan`, numbers are taken not to be NaNs, and it is set if there were any."""
    cdef Py_hash_t plain = hs_plain_hash(value)
    return plain if plain != -1 else hash_of_other(value, may_be_nan)


cdef Py_hash_t hash_of_other(object value, bint *may_be_nan) except -1:
    if type(value) is float:
        return 0 if isnan(<double>value) else PyObject_Hash(value)
    cdef int comparison = comparison_of(value)
    if comparison == HS_TUPLE and isinstance(value, tuple):
        return hash_of_items(<tuple>value, may_be_nan)
    cdef Py_hash_t result
    # A __hash__ that is itself cached would recurse with no Python frame to stop it.
    hs_enter_recursion(" while hashing a key")
    try:
        result = PyObject_Hash(value)
    finally:
        hs_leave_recursion()
    if comparison == HS_PLAIN:
        return result
    if may_be_nan != NULL:
        may_be_nan[0] = True
        return result
    # The hash of a NaN depends on its address.
    return 0 if value != value else result


cdef Py_hash_t hash_of_items(tuple items, bint *may_be_nan) except -1:
    cdef uint64_t state = 1
    hs_enter_recursion(" while hashing a key")
    try:
        for item in items:
            state = hs_mix(state, hash_of(item, may_be_nan))
    finally:
        hs_leave_recursion()
    return hs_finish_hash(state)


cdef inline bint are_same(object a, object b) except -1:
    return a is b or (type(a) is type(b) and are_equal(a, b))


cdef bint are_equal(object a, object b) except -1:
    if type(a) is float:
        return are_same_doubles(a, b)
    if type(a) is int or type(a) is str:
        return a == b
    cdef int comparison = comparison_of(a)
    if comparison == HS_TUPLE and isinstance(a, tuple) and isinstance(b, tuple):
        return len(<tuple>a) == len(<tuple>b) and have_same_items(<tuple>a, <tuple>b)
    try:
        if comparison == HS_PLAIN:
            return bool(a == b)
        if not a == b:
            return shared.equality.are_matching_nans(a, b, comparison)
    except Exception:
        return False
    return have_same_signs(a, b, comparison)


cdef inline bint are_same_doubles(double x, double y) noexcept:
    return isnan(y) != 0 if isnan(x) else x == y and copysign(1, x) == copysign(1, y)


cdef bint have_same_signs(object a, object b, int comparison) except -1:
    cdef Py_complex x, y
    hs_enter_recursion(" while comparing keys")
    try:
        if comparison == HS_REAL:
            return bool(hs_has_truth_value(a) and a) or are_same_doubles(a, b)
        x = PyComplex_AsCComplex(a)
        y = PyComplex_AsCComplex(b)
    except Exception:
        return True
    finally:
        hs_leave_recursion()
    return are_same_doubles(x.real, y.real) and are_same_doubles(x.imag, y.imag)


cdef bint have_same_items(tuple a, tuple b) except -1:
    cdef Py_ssize_t i = hs_identical_run(a, b, 0)
    if i == len(a):
        return True
    hs_enter_recursion(" while comparing keys")
    try:
        while i < len(a) and are_same(a[i], b[i]):
            i = hs_identical_run(a, b, i + 1)
        return i == len(a)
    finally:
        hs_leave_recursion()


def hash_value(value, /):
    return hash_of(value, NULL)


def same(a, b, /):
    return are_same(a, b)


cdef object token_of(source, function, value, bint is_strict, Py_hash_t *token_hash):
    token = value if function is None or value is unset else call_guarded(function, value)
    try:
        token_hash[0] = hash_of(token, NULL)
    except Exception as error:
        token = shared.keys.token_for_unhashable(source, token, error, is_strict)
        token_hash[0] = hash_of(token, NULL)
    return token


cdef object call_guarded(function, value):
    """A cached function adds no Python frame, so nothing else would stop it calling itself."""
    hs_enter_recursion(" while making a key")
    try:
        return function(value)
    finally:
        hs_leave_recursion()


cpdef require_key(StoredVariable variable, value, bint pushed):
    cdef Py_hash_t token_hash
    active_variable(variable)
    function = variable._key if var_of(variable).has_key_function else None
    token_of(variable, function, (value,) if pushed else value, True, &token_hash)
