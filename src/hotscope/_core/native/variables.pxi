cdef object GenericAlias = type(list[int])


@cython.final
@cython.no_gc_clear
cdef class DefaultOf:
    cdef readonly StoredVariable variable
    cdef bint is_outdated

    _is_polled = False

    def __cinit__(self, StoredVariable variable not None):
        self.variable = variable

    def __init__(self, variable):
        pass

    @property
    def name(self):
        return f"the default of {self.variable.name}"

    @property
    def _key(self):
        return self.variable._key

    @property
    def _watched(self):
        # That makes its reads reach the recordings that listen to the context.
        return () if self.variable.var.store == HS_ON_THREAD else (self.variable,)

    cpdef _peek(self):
        return object() if self.is_outdated else hs_var_default(var_of(self.variable))

    cpdef _read(self):
        default = self._peek()
        if is_recorded(hs_thread_for_reading()):
            tell_listeners(new_read(self, default, 0, SHARED))
        return default


cdef class Variable(StoredVariable):
    cdef Memo items  # a stack's tuple
    cdef readonly bint propagate
    cdef public bint _checked
    cdef object sole_check
    cdef public bint _is_ours
    cdef str group

    _is_polled = False

    @property
    @cython.critical_section
    def _group(self):
        return self.group

    @_group.setter
    @cython.critical_section
    def _group(self, str name):
        self.group = None if name is None else intern(name)
        self.var.group = NULL if name is None else <PyObject *>self.group

    @property
    @cython.critical_section
    def _sole_check(self):
        return self.sole_check

    @_sole_check.setter
    @cython.critical_section
    def _sole_check(self, function):
        self.sole_check = function

    @property
    def _needs_key(self):
        return self.var.needs_key

    @_needs_key.setter
    def _needs_key(self, bint needs_key):
        self.var.needs_key = needs_key

    @property
    def _sets_globally(self):
        return self.var.sets_globally

    @_sets_globally.setter
    def _sets_globally(self, bint sets_globally):
        self.var.sets_globally = sets_globally

    @property
    def _is_unowned(self):
        return self.var.is_unowned

    @property
    def _may_be_in_context(self):
        return self.var.store != HS_ON_THREAD

    @property
    def _is_kept_on_thread(self):
        return self.var.is_kept_on_thread

    @_is_kept_on_thread.setter
    def _is_kept_on_thread(self, bint is_kept):
        self.var.is_kept_on_thread = is_kept

    @property
    def owner(self):
        """The variable's owner: "thread", "context" or None. See the `owner` argument of `Var`."""
        return None if self.var.is_unowned else "context" if self.var.is_context_owned else "thread"

    def _set_owner(self, owner):
        if owner == "context" and registry.get(self.name) is not self:
            HS_STORE(hs_contexts_in_use, 1)
            hs_var_look_in_contexts(var_of(self), HS_IN_CONTEXT)
        elif owner != self.owner and (owner == "context" or self.var.is_context_owned):
            self._look_in_contexts()
        self.var.is_context_owned, self.var.is_unowned = owner == "context", owner is None

    def _look_in_contexts(self):
        source = DefaultOf(self)
        HS_STORE(hs_contexts_in_use, 1)
        hs_var_look_in_contexts(var_of(self), HS_IN_BOTH)
        with cython.critical_section(self):
            outdated, self.default_source = self.default_source, source
        (<DefaultOf?>outdated).is_outdated = True
        HS_ADD(owner_changes, 1)
        HS_ADD(hs_defaults_version, 1)

    @property
    def _watched(self):
        return (self,)

    def _peek(self):
        return read_variable(self, False)

    def _read(self):
        return read_variable(self, True)

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)

    @classmethod
    def _allocate(cls, name, bint propagate):
        cdef Variable variable = Variable.__new__(cls)
        variable.name = str(name)
        variable.propagate = propagate
        return variable

    def _activate(self):
        if self.var.object == NULL:
            hs_var_init(&self.var, self, HS_CARRIED if self.propagate else HS_LOCAL)
            self.default_source = DefaultOf(self)
            if isinstance(self, StackVariable):
                self.items = Memo((self,))

    def _get_default(self):
        return hs_var_default(var_of(self))

    def _swap_default(self, value):
        previous = hs_var_swap_default(var_of(self), value)
        hs_memos_drop_watchers(hs_thread_for_closing(), &self.var)
        return previous

    @property
    def value(self):
        """The current value, as `get()` returns it."""
        return hs_get(self, NULL, 0)

    def scope(self, value):
        """Return a context manager, also usable as a decorator, that binds the variable to `value`.

        Raises `ValueError` if `value` is `UNSET`, and whatever `validate` raises.
        """
        if self._checked or value is unset:
            value = checked(self, value)
        return new_scope(var_of(self), HS_BIND, value)

    def set(self, value):
        """Change the current value without opening a scope.

        The change lasts until the innermost *boundary* ends. A boundary is a scope of this variable
        or of its `Config`, an entered snapshot, or an isolated generator, task or greenlet. Outside
        any boundary, the change lasts as long as the current thread or request; or, if the variable
        was declared with `set_globally=True`, it changes the default.

        Raises:
            ScopeError: Outside any boundary, a variable with no `owner` was set in an async task
                other than the loop's main task, or a variable that JAX follows was set in any other
                request. Use `scope` or `set_default` there.
            Exception: Whatever `scope(value)` would raise. Nothing changes then.
        """
        set_variable(self, value)

    def reset(self):
        """Undo the calls of `set` made since the innermost boundary began. See `set`."""
        if self._is_ours:
            raise shared.not_settable_error(self.name)
        if self.var.sets_globally:
            return self._assign({self: unset})
        assign_one(self, NULL)


cdef class FlagVariable(Variable):
    def __bool__(self):
        return hs_read_flag(self)

    def scope(self, value=True):
        """Return a context manager, also usable as a decorator, that binds the flag to `value`."""
        if self._checked or (value is not True and value is not False):
            value = checked(self, value)
        return new_scope(var_of(self), HS_BIND, value)


cdef class StackVariable(Variable):
    def scope(self, value):
        """Return a scope in which the stack holds only the items of the sequence `value`."""
        return new_scope(var_of(self), HS_BIND, self._check(value))

    def push(self, item):
        """Return a context manager, also usable as a decorator, that pushes `item` on the stack."""
        if self._checked or item is unset:
            self._check((item,))
        return new_scope(var_of(self), HS_PUSH, item)


cdef inline bint takes_as_it_is(Variable variable, value) noexcept:
    if isinstance(variable, FlagVariable):
        return value is True or value is False
    return variable.items is None


cdef inline bint needs_check(Variable variable, value) noexcept:
    return variable._checked or value is unset or not takes_as_it_is(variable, value)


cdef object checked(Variable variable, value):
    """As `variable._check(value)`, but with no Python frame around a validator."""
    if value is unset or not takes_as_it_is(variable, value):
        return variable._check(value)
    if not variable._checked:
        return value
    with cython.critical_section(variable):
        validate = variable.sole_check
    if validate is None:
        return variable._check(value)
    try:
        validate(value)
    except Exception as error:
        variable._note_refusal(error)
        raise
    return value


cdef inline int set_variable(Variable variable, value) except -1:
    if variable._is_ours:
        raise shared.not_settable_error(variable.name)
    if needs_check(variable, value):
        value = checked(variable, value)
    if not variable.var.sets_globally:
        return assign_one(variable, <PyObject *>value)
    variable._assign({variable: value})
    return 0


cdef tuple unchecked_steps(dict bindings):
    """None if a value needs a check, which could change `bindings` or see the unfinished tuple."""
    cdef Py_ssize_t i, position = 0, count = len(bindings)
    cdef PyObject *key
    cdef PyObject *item
    cdef tuple steps = PyTuple_New(count)
    for i in range(count):
        with cython.critical_section(bindings):
            if not PyDict_Next(bindings, &position, &key, &item):
                return None
            variable, value = <object>key, <object>item
        if not isinstance(variable, Variable) or needs_check(<Variable>variable, value):
            return None
        step = variable, value, False
        Py_INCREF(step)
        PyTuple_SET_ITEM(steps, i, step)
    return steps


def scope_of_dict(dict bindings not None, /):
    if (quick := unchecked_steps(bindings)) is not None:
        return new_scope(NULL, HS_BIND, quick)
    cdef list steps = []
    for variable, value in bindings.copy().items():
        if not isinstance(variable, Variable):
            raise shared.not_a_variable_error(variable)
        steps.append((variable, checked(<Variable>variable, value), False))
    return new_scope(NULL, HS_BIND, tuple(steps))


cdef object stack_items(Variable stack, hs_thread *thread):
    cdef PyObject *known = hs_memo_get(thread, &stack.items.id)
    if known != NULL:
        return <object>known
    cdef uint64_t attempt = stack.items.begin()
    default = hs_var_default(&stack.var)
    items = resolve(hs_binding_of(hs_thread_for_reading(), &stack.var), default)
    stack.items.finish(attempt, items)
    return items


cdef object read_variable(Variable variable, bint report):
    """Return the value in force, which may be UNSET, and tell any recordings."""
    cdef hs_var *var = var_of(variable)
    if var.store != HS_ON_THREAD:
        return read_in_context(variable, report)
    cdef hs_thread *thread = hs_thread_for_reading()
    cdef hs_binding *binding = hs_binding_of(thread, var)
    if not (report and thread.tracking.recorded):
        if binding == NULL:
            return hs_var_default(var)
        return stack_items(variable, thread) if binding.pushed else <object>binding.value

    if binding != NULL and not binding.pushed:
        value = <object>binding.value
        if binding.level >= thread.tracking.level:
            hs_remember_read(var, value)
        elif hs_was_reported(thread, var, NULL):
            hs_remember_read(var, value)
        else:
            report_variable(thread, var, binding, None, NULL)
        return value

    default = hs_var_default(var)
    value = resolve(binding, default)
    if not hs_was_reported(thread, var, <PyObject *>default):
        binding = beneath_pushes(binding, thread.tracking.level)
        report_variable(thread, var, binding, default, <PyObject *>default)
    elif binding == NULL:
        hs_remember_read(var, value)
    return value


cdef object read_in_context(Variable variable, bint report):
    cdef hs_var *var = &variable.var
    cdef Frame frame = current_frame()
    cdef hs_thread *thread = hs_thread_for_reading()
    cdef hs_binding *binding = hs_head_find(frame.table, var)
    report = report and (frame.is_recorded or thread.tracking.recorded)
    if binding != NULL and not binding.pushed and not (report and binding.level < frame.level):
        return <object>binding.value
    if var.store == HS_IN_BOTH:
        return read_in_both(variable, binding, thread, report)
    if binding != NULL and binding.pushed and not report:
        return variable.items.get_in_context(variable, items_in_context)
    default = hs_var_default(var)
    if not report:
        return default
    read = read_of_variable(var, binding, default)
    tell(current_audience(thread), read)
    return read.value


cdef object items_in_context(stack):
    cdef hs_var *var = &(<Variable>stack).var
    default = hs_var_default(var)
    beneath = resolve(hs_binding_of(hs_thread_for_reading(), var), default)
    return resolve(hs_head_find(hs_top_frame().head, var), beneath)


cdef object read_in_both(Variable variable, hs_binding *binding, hs_thread *thread, bint report):
    cdef hs_var *var = &variable.var
    default = hs_var_default(var)
    cdef hs_binding *on_thread = hs_binding_of(thread, var)
    if report:
        read = read_of_both(var, binding, on_thread, default)
        tell(current_audience(thread), read)
        return read.value
    if binding != NULL or (on_thread != NULL and on_thread.pushed):
        return variable.items.get_in_context(variable, items_in_context)
    return resolve(on_thread, default)


cdef int report_variable(
    hs_thread *thread, hs_var *var, hs_binding *binding, default, PyObject *mark
) except -1:
    hs_mark_reported(thread, var, mark)
    try:
        read = read_of_variable(var, binding, default)
        return tell(current_audience(thread), read)
    except BaseException:
        hs_outdate_reports(thread)  # so that the next read is reported again
        raise


cdef int check_fallback(const char *method, Py_ssize_t nargs) except -1:
    if nargs > 1:
        raise TypeError(f"{method.decode()}() takes at most 1 argument ({nargs} given)")
    return 0


cdef object get_slowly(Variable variable, PyObject **args, Py_ssize_t nargs):
    check_fallback("get", nargs)
    value = read_variable(variable, True)
    if value is not unset:
        return value
    if nargs == 0:
        raise shared.unset_error(variable.name)
    return <object>args[0]


cdef object stack_top(Variable stack, PyObject **args, Py_ssize_t nargs):
    check_fallback("top", nargs)
    cdef hs_thread *thread = hs_thread_for_reading()
    cdef hs_binding *binding = hs_binding_of(thread, var_of(stack))
    cdef Frame frame
    if stack.var.store != HS_ON_THREAD:
        frame = current_frame()
        binding = hs_head_find(frame.table, &stack.var)
        if binding != NULL and binding.pushed:
            if not frame.is_recorded or binding.level >= frame.level:
                return <object>binding.value
    elif binding != NULL and binding.pushed:
        if not thread.tracking.recorded or binding.level >= thread.tracking.level:
            return <object>binding.value
    cdef tuple items = read_variable(stack, True)
    if items:
        return items[len(items) - 1]
    if nargs == 0:
        raise shared.empty_stack_error(stack.name)
    return <object>args[0]


def reader(variable, str module, str name, str doc):
    return new_function(<hs_fastcall>hs_call_reader, active_variable(variable), module, name, doc)


def own_methods(type cls not None, *names):
    for name in names:
        hs_own_method(<PyTypeObject *>cls, name)


hs_get_slowly = <hs_fastcall>get_slowly
hs_add_method(
    <PyTypeObject *>Variable, "get", <hs_fastcall>hs_get,
    b"get($self, fallback=..., /)\n--\n\n"
    b"Return the current value.\n\n"
    b"If no scope binds the variable and it has no default, return `fallback`, or raise\n"
    b"`LookupError` if no fallback was given.",
)
hs_add_method(
    <PyTypeObject *>StackVariable, "top", <hs_fastcall>stack_top,
    b"top($self, fallback=..., /)\n--\n\n"
    b"Return the most recently pushed item.\n\n"
    b"If the stack is empty, return `fallback`, or raise `LookupError` if no fallback was given.",
)
