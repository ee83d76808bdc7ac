@cython.final
@cython.no_gc_clear
cdef class Layer:
    cdef hs_entries entries
    cdef hs_scope_id *marker
    cdef Scope scope
    cdef bint running
    cdef public bint is_test
    cdef bint leaves_context_alone
    cdef tuple context_entries  # the collector could empty a list before __dealloc__ closes them
    cdef ContextEntry context_marker
    cdef bint is_on_context_marker

    def __cinit__(self, scope=None, bint leaves_context_alone=False):
        self.leaves_context_alone = leaves_context_alone
        if scope is not None:
            self.scope = scope._copy() if type(scope) is Scope else computed_scope(*scope._recipe)
            self.resume()
            try:
                self.scope.open(not leaves_context_alone)
            finally:
                self.suspend()

    def __init__(self, scope=None, leaves_context_alone=False):
        pass

    def __dealloc__(self):
        close_all(self.context_entries)
        if self.context_marker is not None:
            self.context_marker.closed = True
        hs_layer_free(&self.entries)

    def run(self, function, /, *args, **kwargs):
        self.resume()
        try:
            return function(*args, **kwargs)
        finally:
            self.suspend()

    def __enter__(self):
        self.resume()

    def __exit__(self, *exc_info):
        self.suspend()

    def open_scopes(self):
        cdef list scopes = []
        cdef hs_entry entry
        cdef Py_ssize_t i
        steps = None
        self.claim()
        try:
            for i in range(self.entries.count):
                entry = self.entries.items[i]
                if entry.scope_id != NULL:
                    steps = [] if entry.action < HS_SNAPSHOT else value_of(entry)
                    if not hs_is_abandoned(entry.scope_id):
                        scopes.append((steps, entry.origin))
                is_push = entry.action == HS_PUSH
                if (is_push or entry.action == HS_BIND) and type(steps) is list:
                    steps.append((<object>entry.var.object, value_of(entry), is_push))
        finally:
            self.running = False
        return [
            (tuple(steps) if type(steps) is list else steps, origin) for steps, origin in scopes
        ] + shared.binding_scopes(self.context_entries or ())

    def park(self):
        self.claim()
        try:
            if self.entries.count != 0:
                raise RuntimeError("this layer is not empty")
            hs_layer_suspend(hs_thread_for_closing(), &self.entries, NULL)
        finally:
            self.running = False

    def unpark(self):
        self.claim()
        try:
            hs_layer_resume(hs_thread_for_opening(), &self.entries, NULL, HS_MARKER)
        finally:
            self.running = False

    cdef inline int claim(self) except -1:
        cdef bint was_running
        with cython.critical_section(self):
            was_running = self.running
            self.running = True
        if was_running:
            raise shared.already_running_error()
        return 0

    cdef inline int resume(self) except -1:
        self.claim()
        try:
            kind = HS_TEST_MARKER if self.is_test else HS_MARKER
            hs_layer_resume(hs_thread_for_opening(), &self.entries, &self.marker, kind)
        except BaseException:
            self.running = False
            raise
        if uses_contexts() and not self.leaves_context_alone:
            try:
                self.resume_in_context()
            except BaseException:
                self.suspend_on_thread()
                raise
        return 0

    cdef int resume_in_context(self) except -1:
        cdef Scope scope = self.scope
        if scope is not None and scope.scope_id != NULL and scope.context_entry is None:
            if scope.var == NULL and isinstance(scope.value, StoredSnapshot):
                # It was entered before contexts were in use.
                scope.context_entry = new_context_entry(context_part(scope.value))
                self.context_entries = (scope.context_entry, *(self.context_entries or ()))
        if hs_top_frame().head != NULL:
            self.refuse_hidden_bindings()
        self.is_on_context_marker = not is_context_bare()
        if self.is_on_context_marker:
            if self.context_marker is None:
                self.context_marker = new_context_entry(())
                self.context_marker.is_marker = True
                self.context_marker.is_test = self.is_test
            lay_in_context(self.context_marker, self.context_entries)
        elif self.context_entries:
            lay_in_context(None, self.context_entries)
        self.context_entries = None
        return 0

    cdef int refuse_hidden_bindings(self) except -1:
        cdef Frame frame = current_frame()
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef hs_entry *entry
        cdef Py_ssize_t i
        for i in range(hs_index_of_scope(thread, self.marker) + 1, thread.entries.count):
            entry = &thread.entries.items[i]
            if entry.action == HS_SNAPSHOT:
                break
            if entry.action <= HS_PUSH and hs_head_find(frame.table, entry.var) != NULL:
                raise shared.hidden_binding_error((<StoredVariable>entry.var.object).name)
        return 0

    cdef inline int suspend(self) except -1:
        if self.leaves_context_alone or not uses_contexts():
            return self.suspend_on_thread()
        marker = self.context_marker if self.is_on_context_marker else None
        try:
            self.context_entries = lift_from_context(marker)
        finally:
            self.suspend_on_thread()
        return 0

    cdef inline int suspend_on_thread(self) except -1:
        try:
            return hs_layer_suspend(hs_thread_for_closing(), &self.entries, &self.marker)
        finally:
            with cython.critical_section(self):
                self.running = False


cdef inline object value_of(hs_entry entry):
    return None if entry.value == NULL else <object>entry.value


# Cython's GC support cannot see into the C array.
cdef traverseproc traverse_layer_fields = (<PyTypeObject *>Layer).tp_traverse


cdef int traverse_layer(PyObject *layer, visitproc visit, void *arg) noexcept:
    return (
        traverse_layer_fields(layer, visit, arg)
        or hs_layer_traverse(&(<Layer>layer).entries, visit, arg)
    )


(<PyTypeObject *>Layer).tp_traverse = <traverseproc>traverse_layer


@cython.final
@cython.no_gc_clear
cdef class Stepper:
    cdef Layer layer
    cdef object inner

    def __cinit__(self, Layer layer not None, inner):
        self.layer = layer
        self.inner = inner

    def __init__(self, layer, inner):
        pass

    def __iter__(self):
        return self

    def __await__(self):
        return self

    def __next__(self):
        return self.send(None)

    cpdef send(self, value):
        self.layer.resume()
        try:
            return self.inner.send(value)
        finally:
            self.layer.suspend()

    def throw(self, *exception):
        return self.layer.run(self.inner.throw, *exception)

    def close(self):
        return self.layer.run(self.inner.close)

    def __getattr__(self, name):
        return getattr(self.inner, name)
