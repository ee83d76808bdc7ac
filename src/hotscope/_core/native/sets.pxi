cdef inline int assign(hs_assignment *assignments, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    for i in range(count):
        assignments[i].origin = place_of_caller() | HS_SET_BIT
        if assignments[i].var.needs_key and assignments[i].value != NULL:
            require_key(<object>assignments[i].var.object, <object>assignments[i].value, False)
    cdef hs_thread *thread = hs_thread_for_opening()
    if thread.tracking.listener != 0:
        for i in range(count):
            mark_inner_calls_uncacheable(assignments[i].var)
        thread = hs_thread_for_opening()
    return hs_assign(thread, assignments, count)


cdef int mark_inner_calls_uncacheable(hs_var *var) except -1:
    cdef list listeners = []
    cdef hs_thread *thread = hs_thread_for_reading()
    cdef hs_entry *entry
    cdef Py_ssize_t end = hs_place_of_set(thread, var).end, listener = thread.tracking.listener
    while listener > end:
        entry = &thread.entries.items[listener - 1]
        if entry.action == HS_RECORD or entry.action == HS_SNAPSHOT:
            listeners.append(<object>entry.value)
        listener = entry.outer.listener
    for each in listeners:
        shared.recordings.mark_uncacheable_for_set(each, <object>var.object)
    return 0


cdef bint set_on_top(hs_var *var, PyObject *value) except -1:
    """Makes a set in the context, unless it must go beneath a scope. Returns whether it did."""
    cdef ContextEntry entry = new_context_entry(<object>value)
    cdef list newer = None
    entry.var, entry.is_set, entry.origin = var, True, place_of_caller() | HS_SET_BIT
    context = current_context()
    cdef Frame top = frame_to_build_on(context)
    cdef Frame frame = top, below = top
    while frame.context is context and frame.entry.is_set and frame.entry.var != var:
        if frame.entry.var == NULL:
            return False
        newer = newer or []
        newer.append(frame.entry)
        frame = frame.below
    if frame.context is not context:
        while frame.depth != 0 and frame.context is not context:
            frame = frame.below
        if frame.depth != 0:
            return False  # Another's frames lie above our own.
    elif frame.entry.var != var:
        return False
    elif frame.entry.is_set:
        below = frame.below
        while newer:
            below = frame_over(below, <ContextEntry>newer.pop(), context)
    return commit_frame(top, frame_over(below, entry, context))


cdef inline bint sets_in_context(hs_var *var, bint is_reset) except -1:
    if var.is_context_owned or is_bound_in_context(var):
        return True
    if not (var.is_unowned and is_in_request()):
        return False
    return shared.requests.takes_set(<object>var.object, is_reset)


cdef inline int assign_one(StoredVariable variable, PyObject *value) except -1:
    cdef hs_assignment assignment
    assignment.var = var_of(variable)
    if sets_in_context(assignment.var, value == NULL):
        if value != NULL and not assignment.var.needs_key and set_on_top(assignment.var, value):
            return 0
        values = {variable: unset if value == NULL else <object>value}
        shared.context_edits.assign_in_context(values)
        return 0
    assignment.value = value
    return assign(&assignment, 1)


def has_boundary_on_thread(variable, /):
    cdef hs_var *var = &active_variable(variable).var
    return hs_place_of_set(hs_thread_for_reading(), var).has_boundary


def markers_on_thread():
    cdef hs_thread *thread = hs_thread_for_reading()
    cdef bint has_layer = False, has_snapshot = False
    cdef Py_ssize_t i
    for i in range(thread.entries.count):
        has_layer |= thread.entries.items[i].action == HS_MARKER
        has_snapshot |= thread.entries.items[i].action == HS_SNAPSHOT
    return has_layer, has_snapshot


def assign_all(dict values not None, /):
    cdef dict in_context = {
        v: value for v, value in values.items()
        if sets_in_context(&active_variable(v).var, value is unset)
    }
    cdef list pairs = [pair for pair in values.items() if pair[0] not in in_context]
    if in_context:
        shared.context_edits.assign_in_context(in_context)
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
