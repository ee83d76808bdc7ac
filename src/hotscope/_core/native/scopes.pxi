cdef extern from "Python.h":
    int PyErr_ResourceWarning(PyObject *source, Py_ssize_t level, const char *format, ...) except -1

cdef object ADOPTED = shared.ADOPTED
cdef object ON_THREAD = shared.ON_THREAD
cdef set kept_groups = shared.kept_groups

cdef enum:
    STEPS_ON_C_STACK = 8


# Without no_gc_clear, a scope that is dropped in a cycle could not say which it was.
@cython.final
@cython.freelist(16)
@cython.no_gc_clear
cdef class Scope:
    """A context manager that gives variables values for the duration of a `with` block.

    Get one from `Var.scope`, `Stack.push`, `Config.scope` or `hotscope.scope`. It can be entered
    again after it has been left, but not while it is open. Used as a decorator, it opens a new
    scope for each call of the function.
    """

    # While it is open it has a part on the thread, one in the context, or both.
    cdef hs_scope_id *scope_id
    cdef ContextEntry context_entry
    cdef hs_var *var       # set for a single binding
    cdef hs_action action
    cdef object value      # that binding's; else the `argument` of computed_scope
    cdef object compute
    cdef object label
    cdef object watch       # from `shared.requests.admit`
    cdef object open_steps  # what `compute` returned, for messages

    def __init__(self, *args, **kwargs):
        raise TypeError("Scope cannot be created directly; call Var.scope() or hotscope.scope()")

    def __call__(self, function, /):
        return shared.decorators.decorate(self, function)

    def __repr__(self):
        with cython.critical_section(self):
            steps = self.argument() if self.compute is None else self.open_steps
        return shared.describe_scope(self.label, steps)

    def __reduce__(self):
        return shared.rebuild_scope, self._recipe

    def __dealloc__(self):
        cdef bint was_in_place = False
        if self.scope_id != NULL:
            was_in_place = hs_abandon(hs_thread_for_closing(), &self.scope_id)
        if self.context_entry is not None and Py_REFCNT(self.context_entry) > 1:
            was_in_place |= not self.context_entry.closed
            abandon(self.context_entry)
        if was_in_place and self.label is not ADOPTED and not hs_is_finalizing():
            description = repr(self)
            PyErr_ResourceWarning(
                NULL, 1, "%U was dropped while open; its bindings were removed",
                <PyObject *>description,
            )
        if type(self.value) is Scope:
            self.value = (self.value,)  # Tuples free a long chain of scopes without recursion.

    @property
    def _recipe(self):
        return self.label, self.compute, self.argument()

    def _copy(self):
        cdef Scope copy = new_scope(self.var, self.action, self.value)
        copy.compute = self.compute
        copy.label = self.label
        return copy

    cdef object argument(self):
        if self.var == NULL:
            return self.value
        return ((<object>self.var.object, self.value, self.action == HS_PUSH),)

    cdef inline int open(self, bint with_context) except -1:
        cdef hs_entry entry
        cdef ContextEntry part
        if self.var == NULL:
            return self.open_other(with_context)
        cdef bint in_request = self.var.is_unowned and is_in_request()
        if self.var.needs_key:
            require_key(<StoredVariable>self.var.object, self.value, self.action == HS_PUSH)
        if in_request and needs_admission(self.var):
            self.admit(self.argument())
        if binds_in_context(self.var, in_request) and self.scope_id == NULL:
            part = new_context_entry(self.value)
            part.var, part.is_push = self.var, self.action == HS_PUSH
            return self.open_in_context(part)
        if self.context_entry is not None:
            raise shared.already_open_error(self)
        fill_entry(&entry, self.var, self.action, <PyObject *>self.value)
        entry.origin = place_of_caller()
        return self.check_opened(hs_open(thread_for_scope(), self, &self.scope_id, &entry, 1))

    cdef int admit(self, steps) except -1:
        if self.scope_id != NULL or self.context_entry is not None:
            raise shared.already_open_error(self)
        watch = shared.requests.admit(steps)
        with cython.critical_section(self):
            self.watch = watch
        return 0

    cdef int end_watch(self, error_type) except -1:
        with cython.critical_section(self):
            watch, self.watch = self.watch, None
        if watch is not None:
            watch.end(error_type)
        return 0

    cdef inline int check_opened(self, int status) except -1:
        if status != HS_DONE:
            raise shared.already_open_error(self)
        return 0

    cdef int open_other(self, bint with_context) except -1:
        cdef hs_entry entry
        cdef int status
        if self.scope_id != NULL or self.context_entry is not None:
            raise shared.already_open_error(self)
        if self.compute is not None:
            steps = self.compute(self.value)
            self.open_with(steps)
            with cython.critical_section(self):
                self.open_steps = steps
            return 0
        if type(self.value) is tuple:
            return self.open_with(self.value)
        part = self.value
        if type(self.value) is Recording:
            status = open_recording(<Recording>self.value, self, &self.scope_id)
        elif self.value is None:
            fill_entry(&entry, NULL, HS_MUTE, NULL)
            entry.adds = hs_tracking(0, 0, 0, 0)
            status = hs_open(thread_for_scope(), self, &self.scope_id, &entry, 1)
        else:
            if would_reach_other_requests(<StoredSnapshot?>part):
                part = shared.requests.snapshot_for_request(part)
            thread_for_scope()
            status = open_snapshot(<StoredSnapshot?>part, self, &self.scope_id)
        self.check_opened(status)
        if not (with_context and uses_contexts()):
            return 0
        part = context_part(part) if isinstance(part, StoredSnapshot) else part
        return self.open_in_context(new_context_entry(part))

    cdef inline int open_with(self, tuple steps) except -1:
        cdef hs_thread *thread = hs_thread_for_opening()
        cdef bint in_request = False
        if thread.is_request or not hs_is_current_context(thread.classified_context):
            if self.label is not ON_THREAD and any_unowned(steps, False):
                in_request = is_in_request()
            if in_request and any_unowned(steps, True):
                self.admit(steps)
        if uses_contexts() and any_in_context(steps, in_request):
            return self.open_both(steps, in_request)
        return self.check_opened(self.open_on_thread(steps))

    cdef int open_both(self, tuple steps, bint in_request) except -1:
        cdef tuple on_thread = tuple([s for s in steps if sides_of(s, in_request) & CARRIED])
        cdef tuple in_context = tuple([s for s in steps if sides_of(s, in_request) & CONTEXT])
        for step in in_context:
            if type(step) is tuple and (<StoredVariable>step[0]).var.needs_key:
                require_key(step[0], step[1], step[2] is True)
        if on_thread:
            self.check_opened(self.open_on_thread(on_thread))
        return self.open_in_context(new_context_entry(in_context))

    cdef int open_on_thread(self, tuple steps) except -1:
        cdef hs_entry few[STEPS_ON_C_STACK]
        cdef hs_entry *entries = few
        cdef Py_ssize_t i, count = len(steps)
        cdef uint32_t origin = place_of_caller()
        fill_entry(few, NULL, HS_NOTHING, NULL)  # stands if there are no steps
        if count > STEPS_ON_C_STACK:
            entries = <hs_entry *>PyMem_Malloc(count * sizeof(hs_entry))
            if entries == NULL:
                raise MemoryError
        try:
            for i in range(count):
                fill_from_step(&entries[i], steps[i])
                entries[i].origin = origin
            return hs_open(thread_for_scope(), self, &self.scope_id, entries, count or 1)
        finally:
            if entries != few:
                PyMem_Free(entries)

    cdef int open_in_context(self, ContextEntry entry) except -1:
        """If this fails, it closes the thread's part too."""
        cdef bint was_open
        with cython.critical_section(self):
            was_open = self.context_entry is not None
            if not was_open:
                self.context_entry = entry
        try:
            if was_open:
                raise shared.already_open_error(self)
            entry.origin = place_of_caller()
            return enter_context(entry)
        except BaseException:
            if not was_open:
                with cython.critical_section(self):
                    self.context_entry = None
            hs_close(hs_thread_for_closing(), self, &self.scope_id)
            raise

    cdef inline int close(self) except -1:
        if type(self.value) is Recording and self.var == NULL:
            check_for_open_scopes(<Recording>self.value, self.scope_id, self.context_entry)
        if self.context_entry is not None:
            self.close_both()
        else:
            self.close_on_thread()
            if self.var == NULL and uses_contexts() and isinstance(self.value, StoredSnapshot):
                # It was entered before contexts were in use.
                shared.context_edits.leave_in_context(None)
        if self.compute is not None:
            with cython.critical_section(self):
                self.open_steps = None
        return 0

    cdef inline int close_on_thread(self) except -1:
        cdef int status = hs_close(hs_thread_for_closing(), self, &self.scope_id)
        if status == HS_NOT_OPEN:
            raise shared.not_open_error(self)
        if status != HS_DONE:
            raise shared.open_elsewhere_error(self)
        return 0

    cdef int close_both(self) except -1:
        cdef ContextEntry entry
        with cython.critical_section(self):
            entry = self.context_entry
        if entry is None:
            raise shared.not_open_error(self)
        top = <Frame>hs_top_frame()
        if self.scope_id == NULL and is_on_top(entry, top) and commit_frame(top, top.below):
            entry.closed = True
            keep_as_spare(top)
        elif not may_leave(entry) and shared.needs_its_context(entry.steps):
            raise shared.other_context_error(self)
        if self.scope_id != NULL:
            self.close_on_thread()
        with cython.critical_section(self):
            self.context_entry = None
        return 0 if entry.closed else leave_context(entry)


cdef inline hs_thread *thread_for_scope() except NULL:
    cdef hs_thread *thread = hs_thread_for_opening()
    if thread.tracking.listener != 0 and check_opener(thread):
        return hs_thread_for_opening()
    return thread


cdef bint check_opener(hs_thread *thread) except -1:
    """A scope that another greenlet or task opens would pass for a recorded call's own.

    Returns whether Python code may have run.
    """
    cdef hs_entry *entry = &thread.entries.items[thread.tracking.listener - 1]
    while entry.action != HS_RECORD:
        if entry.outer.listener == 0:
            return False
        if entry.action == HS_SNAPSHOT and (entry - 1).action == HS_MARKER:
            return False  # An isolated task takes its scopes along when it pauses.
        entry = &thread.entries.items[entry.outer.listener - 1]
    cdef Recording nearest = <Recording>entry.value
    if nearest.c.is_interleaved or or_none(nearest.c.context) is not current_context():
        shared.recordings.mark_interleaved_calls_uncacheable(nearest)
        return True
    return not hs_knows_tstate


cdef inline int open_recording(Recording recording, guard, hs_scope_id **handle) except -1:
    cdef hs_entry entry
    fill_entry(&entry, NULL, HS_RECORD, <PyObject *>recording)
    entry.adds.level = recording.c.level
    entry.adds.listener = entry.adds.recorded = True
    entry.adds.observed = recording.c.is_observing
    return hs_open(hs_thread_for_opening(), guard, handle, &entry, 1)


cdef inline int check_for_open_scopes(
    Recording recording, hs_scope_id *scope_id, ContextEntry part
) except -1:
    cdef hs_thread *thread = hs_thread_for_closing()
    cdef hs_entry *entry
    cdef Py_ssize_t i, start = -1 if scope_id == NULL else hs_index_of_scope(thread, scope_id)
    cdef bint is_any_open = False
    for i in range(start + 1, thread.entries.count if start >= 0 else 0):
        entry = &thread.entries.items[i]
        if entry.scope_id != NULL and entry.action != HS_RECORD:
            is_any_open |= not hs_is_abandoned(entry.scope_id)
    if not is_any_open and part is not None and (<Frame>hs_top_frame()).entry is not part:
        is_any_open = shared.context_edits.has_scopes_above(part)
    if is_any_open:
        shared.recordings.mark_uncacheable_for_open_scope(recording)
    return 0


cdef inline hs_var *var_in(step) except? NULL:
    """The variable that a step binds, or one of the group that it is a boundary for."""
    if type(step) is tuple:
        variable, _, _ = <tuple>step
    elif type(step) is Boundary and (<Boundary>step).variable is not None:
        variable = (<Boundary>step).variable
    else:
        return NULL
    return &active_variable(variable).var


cdef inline bint needs_admission(hs_var *var) noexcept:
    return var.store == HS_ON_THREAD or var.is_kept_on_thread


cdef bint any_unowned(tuple steps, bint needing_admission) except -1:
    cdef hs_var *var
    for step in steps:
        var = var_in(step)
        if var != NULL and var.is_unowned and (needs_admission(var) or not needing_admission):
            return True
    return False


cdef inline int sides_of(step, bint in_request) except -1:
    """CARRIED for the thread, CONTEXT, or both. `pure/scopes.py` says why."""
    cdef hs_var *var = var_in(step)
    if var == NULL:
        return CARRIED if type(step) is Boundary else CARRIED | CONTEXT
    if type(step) is tuple or not var.is_unowned:
        return CONTEXT if binds_in_context(var, in_request) else CARRIED
    if in_request:
        return CARRIED | CONTEXT if (<Boundary>step).group in kept_groups else CONTEXT
    return CARRIED if hs_top_frame().head == NULL else CARRIED | CONTEXT


cdef bint any_in_context(tuple steps, bint in_request) except -1:
    for step in steps:
        if sides_of(step, in_request) & CONTEXT:
            return True
    return False


cdef inline bint would_reach_other_requests(StoredSnapshot snapshot) except -1:
    cdef hs_thread *thread = hs_thread_for_opening()
    cdef Py_ssize_t count = thread.entries.count
    cdef PyObject *head = NULL if snapshot._head is None else <PyObject *>snapshot._head
    if head == <PyObject *>thread.heads[<int>HS_CARRIED]:
        return False
    return not (count and thread.entries.items[count - 1].action == HS_MARKER) and is_in_request()


cdef inline int fill_from_step(hs_entry *entry, step) except -1:
    cdef hs_var *var
    if type(step) is tuple:
        variable, value, pushed = <tuple>step
        var = &active_variable(variable).var
        if var.needs_key:
            require_key(<StoredVariable>variable, value, pushed is True)
        fill_entry(entry, var, HS_PUSH if pushed is True else HS_BIND, <PyObject *>value)
    elif type(step) is Boundary:
        fill_entry(entry, NULL, HS_GROUP, <PyObject *>(<Boundary>step).group)
    else:
        entry.adds = (<StoredSnapshot?>step).tracking
        fill_entry(entry, NULL, HS_LISTEN, <PyObject *>step)
    return 0


cdef inline Scope new_scope(hs_var *var, hs_action action, object value):
    cdef Scope scope = Scope.__new__(Scope)
    scope.var = var
    scope.action = action
    scope.value = value
    return scope


cdef object enter_scope(Scope scope, PyObject **_args, Py_ssize_t nargs):
    if nargs != 0:
        raise TypeError("__enter__() takes no arguments")
    scope.open(True)


cdef object exit_scope(Scope scope, PyObject **args, Py_ssize_t nargs):
    if nargs != 3:
        raise TypeError("__exit__() takes exactly 3 arguments")
    scope.close()
    if scope.watch is not None:
        scope.end_watch(<object>args[0])


hs_add_with_method(
    <PyTypeObject *>Scope, "__enter__", <hs_fastcall>enter_scope, b"__enter__($self, /)\n--\n\n"
)
hs_add_with_method(
    <PyTypeObject *>Scope, "__exit__", <hs_fastcall>exit_scope,
    b"__exit__($self, exc_type, exc_value, traceback, /)\n--\n\n",
)


def computed_scope(label, compute, argument, /):
    cdef Scope scope = new_scope(NULL, HS_BIND, argument)
    scope.compute = compute
    scope.label = label
    return scope
