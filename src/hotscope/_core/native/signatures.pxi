PyType_Ready(&hs_signature_type)
Signature = <object>&hs_signature_type

cdef list rules = shared.signature_rules


cdef object walk_call(parameters, tuple args, dict kwargs, list arrays):
    cdef hs_walk walk
    cdef Py_ssize_t i
    cdef dict keywords = kwargs.copy() if kwargs else None
    cdef tuple names = tuple(keywords) if keywords else ()
    cdef tuple values = args + tuple(keywords.values()) if keywords else args
    try:
        hs_walk_arguments(
            &walk, parameters, PySequence_Fast_ITEMS(values), len(args), <PyObject *>names
        )
        for i in range(0 if arrays is None else walk.array_count):
            arrays.append(<object>walk.arrays[i])
        return hs_new_signature(&walk)
    finally:
        hs_walk_release(&walk)


def signature(tuple args not None, dict kwargs not None, parameters=None, /):
    return walk_call(parameters, args, kwargs, None)


def signature_and_arrays(tuple args not None, dict kwargs not None, /):
    cdef list arrays = []
    return walk_call(None, args, kwargs, arrays), arrays


def note_new_rule():
    HS_ADD(hs_rules_version, 1)


cdef Py_ssize_t rule_number_of(cls) except -1:
    return shared.hooks.signatures.rule_number_of(cls)


cdef int refuse_signature(parameters, const char *problem, tokens, value) except -1:
    raise shared.hooks.signatures.refusal(parameters, problem.decode("ascii"), tokens, value)


cdef object describe_signature(signature):
    return shared.hooks.signatures.describe(signature)


hs_module.rules = <PyObject *>rules
hs_module.rule_number_of = rule_number_of
hs_module.refuse_signature = refuse_signature
hs_module.describe_signature = describe_signature
