cdef enum:
    # The kinds of read. shared/__init__.py has the same numbers, and says what they mean.
    CARRIED = 1
    LOCAL = 2
    SHARED = 4
    EFFECTS = 8
    CONTEXT = 16
    EVERYTHING = 31


@cython.final
@cython.internal
@cython.freelist(16)
@cython.no_gc_clear
cdef class Read:
    cdef object source
    cdef object value
    cdef Py_ssize_t level
    cdef uint64_t made_at
    cdef int kind
    cdef bint uses_default
    cdef object default
    # What outer recordings need: a stack's binding, a derived value's reads, or a function.
    cdef object detail
    # If a request could have bound the variable, the thread's binding. `detail` is the context's.
    cdef object on_thread


cdef inline Read new_read(source, value, Py_ssize_t level, int kind):
    cdef Read read = Read.__new__(Read)
    read.source = source
    read.value = value
    read.level = level
    read.kind = kind
    return read


cdef inline object resolve(hs_binding *binding, object default):
    if binding == NULL:
        return default
    return hs_binding_items(binding, default) if binding.pushed else <object>binding.value


cdef inline hs_binding *beneath_pushes(hs_binding *binding, Py_ssize_t level) noexcept:
    """Skips the pushes that were made at `level` or above."""
    while binding != NULL and binding.pushed and binding.level >= level:
        binding = binding.shadowed
    return binding


cdef inline int kind_on_thread(hs_var *var) noexcept:
    return CARRIED if var.chain == HS_CARRIED else LOCAL


cdef Read read_of_variable(hs_var *var, hs_binding *binding, object default):
    # Allocating the Read may run a finalizer that undoes the binding, so that comes last.
    cdef Py_ssize_t level = 0 if binding == NULL else binding.level
    cdef bint uses_default = beneath_pushes(binding, 0) == NULL
    detail = hs_binding_share(binding) if binding != NULL and binding.pushed else None
    value = resolve(binding, default)
    cdef int kind = kind_on_thread(var)
    read = new_read(<object>var.object, value, level, CONTEXT if var.is_context_owned else kind)
    read.detail = detail
    if uses_default:
        read.uses_default = True
        read.default = default
    return read


cdef Read read_of_both(hs_var *var, hs_binding *in_context, hs_binding *on_thread, default):
    cdef hs_binding *newest = on_thread if in_context == NULL else in_context
    cdef Py_ssize_t level = 0 if newest == NULL else newest.level
    above, beneath = hs_binding_share(in_context), hs_binding_share(on_thread)
    value = resolve(in_context, resolve(on_thread, default))
    read = new_read(<object>var.object, value, level, CARRIED | CONTEXT)
    read.detail, read.on_thread, read.default = above, beneath, default
    read.uses_default = beneath_pushes(in_context, 0) == NULL == beneath_pushes(on_thread, 0)
    return read


cdef inline hs_binding *as_binding(object shared_binding) noexcept:
    return NULL if shared_binding is None else <hs_binding *><PyObject *>shared_binding


cdef tuple both_outside(Read read, Py_ssize_t level):
    cdef hs_binding *in_context = beneath_pushes(as_binding(read.detail), level)
    cdef hs_binding *on_thread = as_binding(read.on_thread)
    if in_context == NULL:
        on_thread = beneath_pushes(on_thread, level)
        if on_thread != NULL and on_thread.level >= level:
            return ()
    elif in_context.level >= level:
        return ()
    return (read_of_both(&(<StoredVariable>read.source).var, in_context, on_thread, read.default),)


cdef Read side_of(Read read, int kind, Py_ssize_t level):
    """The thread's share of such a read, or the context's. None if it had no part in it."""
    if kind == CARRIED and beneath_pushes(as_binding(read.detail), 0) != NULL:
        return None
    side = shared.requests.side_of(read.source, kind)
    outside = side.outside(read.detail if kind == CONTEXT else read.on_thread, read.default)
    value, outer_level = outside(level)
    part = new_read(side, value, outer_level, kind)
    part.detail = outside
    return part


cdef tuple parts_outside(Read read, Py_ssize_t level):
    cdef hs_binding *binding
    if read.kind == CARRIED | CONTEXT:
        return both_outside(read, level)
    if read.detail is None:
        return ()
    if type(read.detail) is tuple:
        return <tuple>read.detail
    if isinstance(read.source, StoredVariable):
        binding = beneath_pushes(<hs_binding *><PyObject *>read.detail, level)
        if binding != NULL and binding.level >= level:
            return ()
        return (read_of_variable(&(<StoredVariable>read.source).var, binding, read.default),)
    value, outer_level = read.detail(level)
    part = new_read(read.source, value, outer_level, read.kind)
    part.detail = read.detail
    return (part,)


cdef list defaults_in(Read read):
    if read.uses_default:
        return [new_read((<StoredVariable>read.source)._default_source, read.default, 0, SHARED)]
    if type(read.detail) is tuple:
        return [default for part in <tuple>read.detail for default in defaults_in(part)]
    return []
