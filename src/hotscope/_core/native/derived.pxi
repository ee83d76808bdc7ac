@cython.final
@cython.no_gc_clear
cdef class Derived:
    cdef readonly str name
    cdef readonly tuple _watched
    cdef readonly object _key
    cdef object compute
    cdef Memo memo  # of a Read

    _is_polled = False

    def __cinit__(self, str name not None, tuple variables not None, compute, key=None):
        self.name = name
        self._watched = variables
        self._key = key
        self.compute = compute
        self.memo = Memo(variables)

    def __init__(self, name, variables, compute, key=None):
        pass

    def _peek(self):
        if self.memo.needs_context():
            with computed_scope(None, None, None):
                return self.compute()
        return self.current().value

    cpdef _read(self):
        cdef PyObject *known = hs_memo_get_reported(hs_thread_for_reading(), &self.memo.id)
        if known != NULL:
            return (<Read>known).value
        if self.memo.needs_context():
            return self.compute()  # Its reads are recorded one by one.
        read = self.current()
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef uint64_t audience_version = thread.audience_version
        if thread.tracking.recorded:
            tell_listeners(read)
            hs_memo_mark_reported(thread, &self.memo.id, read, audience_version)
        return read.value

    cdef Read current(self):
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef PyObject *known = hs_memo_get(thread, &self.memo.id)
        cdef bint needs_parts = thread.tracking.recorded
        if known != NULL and not (needs_parts and (<Read>known).detail is None):
            return <Read>known
        cdef uint64_t attempt = self.memo.begin()
        read = self.record() if needs_parts else new_read(self, self.compute(), 0, CARRIED)
        self.memo.finish(attempt, read)
        return read

    cdef Read record(self):
        cdef hs_binding *binding
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef Py_ssize_t i, level = 0
        cdef Recording recording
        for i in range(self.memo.count):
            binding = hs_binding_of(thread, self.memo.watched[i])
            if binding != NULL:
                level = max(level, binding.level)
        while True:
            recording = Recording.__new__(Recording)
            hs_recording_start(&recording.c, False)
            try:
                try:
                    hs_recording_listen(&recording.c)
                    value = self.compute()
                finally:
                    hs_recording_stop_listening(&recording.c)
            except BaseException:
                # The error depends on what was read, and the caller may catch it.
                for part in reads_of(recording):
                    tell_listeners(part)
                raise
            if not is_uncacheable(recording):
                break
        read = new_read(self, value, level, CARRIED)
        read.detail = tuple(reads_of(recording))
        return read

    def as_function(self, str module, str name, str doc):
        return new_function(<hs_fastcall>call_derived, self, module, name, doc)


cdef object call_derived(home, PyObject **_args, Py_ssize_t nargs):
    if nargs != 0:
        raise TypeError(f"this function takes no arguments ({nargs} given)")
    return (<Derived>hs_function_target(home))._read()
