cdef inline int assign(hs_assignment *assignments, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    for i in range(count):
        assignments[i].origin = place_of_caller() | HS_SET_BIT
        if assignments[i].var.needs_key and assignments[i].value != NULL:
            require_key(<Variable>assignments[i].var.object, <object>assignments[i].value, False)
    if hs_thread_for_reading().hearing.listener != 0:
        for i in range(count):
            spoil_recordings_inside(assignments[i].var)
    return hs_assign(hs_thread_for_opening(), assignments, count)


cdef int spoil_recordings_inside(hs_var *var) except -1:
    """A hit on a call that is inside the variable's boundary would skip the assignment."""
    cdef list brought = []
    cdef hs_thread *thread = hs_thread_for_reading()
    cdef int exists
    cdef hs_entry *entry
    cdef Py_ssize_t place = hs_place_of_set(thread, var, &exists)
    cdef Py_ssize_t listener = thread.hearing.listener
    while listener > place:
        entry = &thread.entries.items[listener - 1]
        if entry.action == HS_RECORD:
            (<Recording>entry.value).was_spoiled = True
        elif entry.action == HS_SNAPSHOT:
            brought.append((<Snapshot>entry.value)._audience)
        listener = entry.outer.listener
    for audience in brought:
        spoil_all(audience)
    return 0


cdef inline int assign_one(Variable variable, PyObject *value) except -1:
    cdef hs_assignment assignment
    assignment.var = var_of(variable)
    if assignment.var.is_contexts:
        upward.assign_in_context({variable: unset if value == NULL else <object>value})
        return 0
    assignment.value = value
    return assign(&assignment, 1)


def assign_all(dict values not None, /):
    cdef list pairs = [pair for pair in values.items() if not is_contexts(pair[0])]
    if len(pairs) < len(values):
        upward.assign_in_context({v: value for v, value in values.items() if is_contexts(v)})
    cdef hs_assignment *assignments = <hs_assignment *>PyMem_Malloc(
        (len(pairs) + 1) * sizeof(hs_assignment)
    )
    if assignments == NULL:
        raise MemoryError
    try:
        for i, (variable, value) in enumerate(pairs):
            assignments[i].var = &active_variable(variable).var
            assignments[i].value = NULL if value is unset else <PyObject *>value
        assign(assignments, len(pairs))
    finally:
        PyMem_Free(assignments)
