cdef inline int assign(hs_assignment *assignments, Py_ssize_t count) except -1:
    cdef hs_thread *thread = hs_thread_for_opening()
    cdef Py_ssize_t i
    if thread.hearing.listener != 0:
        for i in range(count):
            spoil_recordings_inside(thread, assignments[i].var)
    return hs_assign(thread, assignments, count)


cdef void spoil_recordings_inside(hs_thread *thread, hs_var *var) noexcept:
    """A hit on a call that is inside the variable's boundary would skip the assignment."""
    cdef int exists
    cdef hs_entry *entry
    cdef Py_ssize_t place = hs_place_of_set(thread, var, &exists)
    cdef Py_ssize_t listener = thread.hearing.listener
    while listener > place:
        entry = &thread.entries.items[listener - 1]
        if entry.action == HS_RECORD:
            (<Recording>entry.value).is_spoiled = True
        listener = entry.outer.listener


cdef inline int assign_one(Variable variable, PyObject *value) except -1:
    cdef hs_assignment assignment
    assignment.var = var_of(variable)
    assignment.value = value
    return assign(&assignment, 1)


def assign_all(dict values not None, /):
    cdef list pairs = list(values.items())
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
