cdef extern from "Python.h":
    object PyObject_GenericGetAttr(object instance, object name)


cdef struct OptionSlot:
    PyObject *name
    PyObject *variable


@cython.final
@cython.no_gc_clear
cdef class Options:
    cdef readonly str group
    cdef readonly dict variables
    cdef readonly Boundary boundary
    # An open-addressed table by the address of the interned name. It borrows from `rows`.
    cdef OptionSlot *slots
    cdef size_t mask
    cdef tuple rows
    cdef Memo memo  # of the dict of their values

    def __cinit__(self, str group not None, dict variables not None):
        self.group = intern(group)
        self.variables = dict(variables)
        self.boundary = Boundary(group, next(iter(variables.values()), None))
        self.memo = Memo(tuple(variables.values()))
        self.rows = tuple([(intern(name), variable) for name, variable in variables.items()])
        self.mask = (4 << len(variables).bit_length()) - 1
        self.slots = <OptionSlot *>PyMem_Calloc(self.mask + 1, sizeof(OptionSlot))
        if self.slots == NULL:
            raise MemoryError
        for name, variable in self.rows:
            self.slot_of(name)[0] = OptionSlot(<PyObject *>name, <PyObject *>variable)
            variable._group = group

    def __dealloc__(self):
        PyMem_Free(self.slots)

    def __init__(self, group, variables):
        pass

    def __reduce__(self):
        return shared.options.reduce_options(self)

    cdef inline OptionSlot *slot_of(self, name) noexcept:
        """The name's slot, or else an empty one. A name that is not interned is never found."""
        cdef size_t i = <size_t>(hs_mix(0, <size_t><PyObject *>name) >> 32) & self.mask
        while self.slots[i].name != <PyObject *>name and self.slots[i].name != NULL:
            i = (i + 1) & self.mask
        return &self.slots[i]

    cdef dict values(self):
        if self.memo.needs_context():
            if is_recorded(hs_thread_for_reading()):
                return read_options(self)
            return self.memo.get_in_context(self, read_options)
        cdef uint64_t audience_version = hs_thread_for_reading().audience_version
        cdef uint64_t attempt = self.memo.begin()
        values = read_options(self)
        self.memo.finish(attempt, values)
        hs_memo_mark_reported(hs_thread_for_reading(), &self.memo.id, values, audience_version)
        return values


cdef object read_options(options):
    cdef dict variables = (<Options>options).variables
    return {name: read_variable(<Variable>variable, True) for name, variable in variables.items()}


cdef class ConfigBase:
    cdef Options options

    def __cinit__(self):
        self.options = getattr(type(self), "__options__", None)

    def __getattribute__(self, name):
        # With a __getattr__, subclasses would reach this only through a slow wrapper.
        cdef PyObject *variable = NULL
        if self.options is not None:
            variable = self.options.slot_of(name).variable
        if variable == NULL:
            return other_attribute(self, name)
        return hs_get(<object>variable, NULL, 0)


cdef object other_attribute(config, name):
    try:
        return PyObject_GenericGetAttr(config, name)
    except AttributeError:
        if hasattr(type(config), name):
            raise
    raise shared.options.unknown_option_error(type(config), name, AttributeError)


cdef inline Options options_of(ConfigBase config):
    if config.options is None:
        options = <Options?>shared.options.options_of(type(config))
        with cython.critical_section(config):
            if config.options is None:
                config.options = options
    return config.options


cdef object config_set_attribute(ConfigBase config, PyObject **args, Py_ssize_t nargs):
    if nargs != 2:
        raise TypeError(f"__setattr__() takes exactly 2 arguments ({nargs} given)")
    cdef PyObject *variable = NULL
    if config.options is not None:
        variable = config.options.slot_of(<object>args[0]).variable
    if variable != NULL and type(<object>args[1]) is not property:  # as from @dataclass
        set_variable(<Variable>variable, <object>args[1])
    else:
        shared.options.require_settable(config, <object>args[0])
        (<object>super)(ConfigBase, config).__setattr__(<object>args[0], <object>args[1])


cdef object config_as_dict(ConfigBase config, PyObject **_args, Py_ssize_t nargs):
    if nargs != 0:
        raise TypeError(f"as_dict() takes no arguments ({nargs} given)")
    options = options_of(config)
    cdef PyObject *known = hs_memo_get_reported(hs_thread_for_reading(), &options.memo.id)
    values = <dict>known if known != NULL else options.values()
    return values.copy()


cdef object config_scope(ConfigBase config, PyObject **args, Py_ssize_t nargs, PyObject *names):
    if nargs != 0:
        raise TypeError("scope() takes options as keywords only")
    options = options_of(config)
    cdef Py_ssize_t i, count = 0 if names == NULL else len(<tuple>names)
    cdef PyObject *found
    cdef list steps = [options.boundary] * (count + 1)
    for i in range(count):
        name, value = (<tuple>names)[i], <object>args[i]
        found = options.slot_of(name).variable
        variable = options.variables.get(name) if found == NULL else <object>found
        if variable is None:
            raise shared.options.unknown_option_error(type(config), name, TypeError)
        if (<Variable>variable)._checked and value is not unset:
            value = checked(<Variable>variable, value)
        steps[i + 1] = variable, value, False
    return new_scope(NULL, HS_BIND, tuple(steps))


hs_add_method(
    <PyTypeObject *>ConfigBase, "__set_attribute__", <hs_fastcall>config_set_attribute,
    b"__set_attribute__($self, name, value, /)\n--\n\n",
)
hs_add_method(
    <PyTypeObject *>ConfigBase, "as_dict", <hs_fastcall>config_as_dict,
    b"as_dict($self, /)\n--\n\n"
    b"Return a new dict of each option's current value, in declaration order.",
)
hs_add_keyword_method(
    <PyTypeObject *>ConfigBase, "scope", <hs_fastcall>config_scope,
    b"scope($self, /, **values)\n--\n\n"
    b"Return a context manager, also usable as a decorator, that binds the given options.\n\n"
    b"Assignments made inside it to any option of this `Config` are undone when it ends. Passing\n"
    b"`UNSET`, which `as_dict` reports for an option with no value, binds that option "
    b"to no value.\n"
    b"Raises `TypeError` for an unknown option, and whatever `validate` raises.",
)
