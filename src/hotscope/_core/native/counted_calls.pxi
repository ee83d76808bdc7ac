cdef class CallCounter:
    cdef public object entry
    cdef public object direct
    cdef readonly Py_ssize_t callers

    def enter(self, entry):
        return admit_call(self, entry)

    def leave(self):
        end_call(self)


cdef inline bint admit_call(CallCounter counter, entry) noexcept:
    cdef bint is_admitted
    with cython.critical_section(counter):
        is_admitted = counter.entry is entry
        counter.callers += is_admitted
    return is_admitted


cdef inline void end_call(CallCounter counter) noexcept:
    with cython.critical_section(counter):
        counter.callers -= 1


@cython.final
@cython.no_gc_clear
cdef class CountedCall:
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
        cdef CallCounter counter
        if may_be_tracing() or hs_thread_for_reading().tracking.observed:
            return self.detour(*args, **kwargs)
        entry, error = hs_cache_find(&self.cache.c), None
        if entry is not None:
            counter = <CallCounter?>entry_in(entry).result
            with cython.critical_section(counter):
                direct = counter.direct
            if direct is not None and admit_call(counter, entry):
                try:
                    return direct(*args, **kwargs)
                except self.retry as raised:
                    error = raised
                finally:
                    end_call(counter)
        return self.fallback(entry, error, args, kwargs)
