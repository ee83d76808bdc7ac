cdef extern from "Python.h":
    object PyObject_GenericGetAttr(object instance, object name)


@cython.final
@cython.no_gc_clear
cdef class Options:
    cdef readonly str group
    cdef readonly dict variables
    cdef tuple boundary
    cdef Memo memo  # of the dict of their values

    def __cinit__(self, str group not None, dict variables not None):
        self.group = intern(group)
        self.variables = dict(variables)
        self.boundary = self.group, None, None
        self.memo = Memo(tuple(variables.values()))
        for variable in variables.values():
            variable._group = group

    def __init__(self, group, variables):
        pass

    def __reduce__(self):
        return upward.reduce_options(self)

    cdef dict values(self):
        cdef uint64_t era = hs_thread_for_reading().era
        cdef uint64_t attempt = self.memo.begin()
        values = {name: read_variable(<Variable>v, True) for name, v in self.variables.items()}
        self.memo.finish(attempt, values)
        hs_memo_mark_reported(hs_thread_for_reading(), &self.memo.id, values, era)
        return values


cdef class ConfigBase:
    cdef Options options

    def __cinit__(self):
        self.options = getattr(type(self), "__options__", None)

    def __getattribute__(self, name):
        # Nothing changes the dict, so borrowing from it is safe without the GIL.
        cdef PyObject *variable
        if self.options is not None:
            variable = PyDict_GetItem(self.options.variables, name)
            if variable != NULL:
                return hs_get(<object>variable, NULL, 0)
        return PyObject_GenericGetAttr(self, name)

    def __getattr__(self, name):
        raise upward.unknown_option_error(type(self), name, AttributeError)


cdef inline Options options_of(ConfigBase config):
    if config.options is None:
        options = <Options?>upward.options_of(type(config))
        with cython.critical_section(config):
            if config.options is None:
                config.options = options
    return config.options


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
    cdef list steps = [options.boundary]
    for i in range(count):
        name, value = (<tuple>names)[i], <object>args[i]
        variable = options.variables.get(name)
        if variable is None:
            raise upward.unknown_option_error(type(config), name, TypeError)
        if (<Variable>variable)._checked or value is unset:
            value = variable._check(value)
        steps.append((variable, value, False))
    return new_scope(NULL, HS_BIND, tuple(steps))


hs_add_method(
    <PyTypeObject *>ConfigBase, "as_dict", <hs_fastcall>config_as_dict,
    b"as_dict($self, /)\n--\n\nReturn a new dict of the values in force, in declaration order.",
)
hs_add_keyword_method(
    <PyTypeObject *>ConfigBase, "scope", <hs_fastcall>config_scope,
    b"scope($self, /, **values)\n--\n\n"
    b"Return a scope, or decorator, that binds `values` and is a boundary for all the options.\n\n"
    b"An unknown option is a `TypeError`, and a bad value raises as in `Var.scope`.",
)
