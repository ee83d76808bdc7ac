cdef class Gate:
    cdef public object entry
    cdef public object direct
    cdef readonly Py_ssize_t callers

    def enter(self, entry):
        return enter_gate(self, entry)

    def leave(self):
        leave_gate(self)


cdef inline bint enter_gate(Gate gate, entry) noexcept:
    cdef bint is_admitted
    with cython.critical_section(gate):
        is_admitted = gate.entry is entry
        gate.callers += is_admitted
    return is_admitted


cdef inline void leave_gate(Gate gate) noexcept:
    with cython.critical_section(gate):
        gate.callers -= 1


@cython.final
@cython.no_gc_clear
cdef class GatedCall:
    cdef Cache cache
    cdef object retry
    cdef object fallback
    cdef object detour

    def __cinit__(self, Cache cache not None, retry, fallback, detour):
        self.cache = cache
        self.retry = retry
        self.fallback = fallback
        self.detour = detour

    def __init__(self, cache, retry, fallback, detour):
        pass

    def __call__(self, /, *args, **kwargs):
        cdef Gate gate
        if may_be_tracing() or hs_thread_for_reading().tracking.observed:
            return self.detour(*args, **kwargs)
        entry, error = hs_cache_find(&self.cache.c), None
        if entry is not None:
            gate = <Gate?>entry_in(entry).result
            with cython.critical_section(gate):
                direct = gate.direct
            if direct is not None and enter_gate(gate, entry):
                try:
                    return direct(*args, **kwargs)
                except self.retry as raised:
                    error = raised
                finally:
                    leave_gate(gate)
        return self.fallback(entry, error, args, kwargs)
