cdef int comparison_of(cls) except -1:
    return shared.equality.comparison_of(cls)


cdef bint are_matching_nans(a, b, int comparison) except -1:
    return shared.equality.are_matching_nans(a, b, comparison)


cdef str DATACLASS_FIELDS = "__dataclass_fields__"
hs_module.dataclass_fields = <PyObject *>DATACLASS_FIELDS
hs_module.comparison_of, hs_module.are_matching_nans = comparison_of, are_matching_nans


def hash_value(value, /):
    return hs_hash(value, NULL)


def same(a, b, /):
    return hs_are_same(a, b)


cdef object token_of(source, function, value, bint is_strict, Py_hash_t *token_hash):
    token = value if function is None or value is unset else call_guarded(function, value)
    try:
        token_hash[0] = hs_hash(token, NULL)
    except Exception as error:
        token = shared.keys.token_for_unhashable(source, token, error, is_strict)
        token_hash[0] = hs_hash(token, NULL)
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
