cdef int MAX_GENERATIONS = shared.MAX_GENERATIONS
cdef Py_ssize_t SHORT_CHAIN = shared.SHORT_CHAIN
# Counts the redeclarations that changed a key function.
cdef uint64_t key_functions_version = 1


# hs_get expects `var` directly after the header, so no cdef methods: they add a vtable.
@cython.internal
cdef class StoredVariable:
    cdef hs_var var
    cdef readonly str name
    cdef object default_source
    cdef object key_function

    @property
    @cython.critical_section
    def _default_source(self):
        return self.default_source

    @property
    @cython.critical_section
    def _key(self):
        return self.key_function

    @_key.setter
    @cython.critical_section
    def _key(self, function):
        previous = self.key_function
        self.key_function = function
        self.var.has_key_function = function is not None
        if function is not previous and self.name in registry:
            HS_ADD(key_functions_version, 1)


cdef inline hs_var *var_of(StoredVariable variable) except NULL:
    if variable.var.object == NULL:
        raise TypeError("this variable was never declared")
    return &variable.var


cdef inline StoredVariable active_variable(object variable):
    if not isinstance(variable, StoredVariable):
        raise TypeError(f"expected a hotscope variable, not {variable!r}")
    var_of(<StoredVariable>variable)
    return <StoredVariable>variable


@cython.freelist(16)
@cython.no_gc_clear
@cython.internal
cdef class StoredSnapshot:
    cdef readonly object _head
    cdef readonly object _context_head
    cdef readonly int _generation
    cdef object audience
    cdef hs_tracking tracking


cdef StoredSnapshot context_part(StoredSnapshot snapshot):
    if snapshot._head is None:
        return snapshot
    cdef StoredSnapshot part = StoredSnapshot.__new__(type(snapshot))
    part._context_head, part._generation = snapshot._context_head, snapshot._generation
    part.audience, part.tracking = snapshot.audience, snapshot.tracking
    return part


@cython.final
@cython.no_gc_clear
cdef class Boundary:
    cdef readonly str group  # interned, since the store compares addresses
    cdef readonly object variable

    def __cinit__(self, str group not None, variable):
        self.group = intern(group)
        self.variable = variable

    def __init__(self, group, variable):
        pass

    def __reduce__(self):
        return shared.rebuild_boundary, (self.group, self.variable)


cdef inline uint32_t place_of_caller() except? 1:
    return shared.places.place_of_caller() if is_debugging else 0


cdef inline void fill_entry(
    hs_entry *entry, hs_var *var, hs_action action, PyObject *value
) noexcept:
    entry.origin = 0
    entry.var = var
    entry.action = action
    entry.value = value


cdef inline int open_snapshot(StoredSnapshot snapshot, guard, hs_scope_id **handle) except -1:
    cdef hs_entry entry
    fill_entry(&entry, NULL, HS_SNAPSHOT, <PyObject *>snapshot)
    entry.head = NULL if snapshot._head is None else <hs_binding *><PyObject *>snapshot._head
    entry.adds = snapshot.tracking
    entry.generation = min(snapshot._generation + 1, MAX_GENERATIONS)
    return hs_open(hs_thread_for_opening(), guard, handle, &entry, 1)


cdef object new_function(hs_fastcall function, target, str module, str name, str doc):
    text = f"{name}($module, /)\n--\n\n{doc}".encode()
    return hs_new_function(function, target, module, name.encode(), text)


def note_new_key_function():
    HS_ADD(key_functions_version, 1)


def note_shared_change():
    HS_ADD(hs_defaults_version, 1)
