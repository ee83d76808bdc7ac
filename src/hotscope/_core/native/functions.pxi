cdef extern from "Python.h":
    ctypedef void *vectorcallfunc
    int PyObject_GenericSetDict(object instance, object value, void *context) except -1
    object PyMethod_New(object function, object instance)
    object PyObject_Vectorcall(object function, PyObject **args, size_t nargsf, PyObject *kwnames)
    PyObject *PySequence_Fast_GET_ITEM(object sequence, Py_ssize_t index)

cdef list trace_probes = shared.trace_probes
cdef list observe_misses = shared.observe_misses


@cython.final
@cython.internal
@cython.no_gc_clear
@cython.trashcan(True)
cdef class CachedFunction:
    """A function under `trace_cache`."""

    cdef vectorcallfunc vectorcall
    cdef Cache cache
    cdef object function
    cdef bint calls_if_unhashable
    cdef object handles
    cdef dict handles_by_address
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, Cache cache not None, function, handles, bint calls_if_unhashable):
        self.handles = handles
        self.handles_by_address = None if handles is None else handles.by_address
        self.calls_if_unhashable = calls_if_unhashable
        self.vectorcall = <vectorcallfunc>hs_call_cached
        self.cache = cache
        self.function = function

    def __init__(self, cache, function, handles, calls_if_unhashable):
        pass

    def __dealloc__(self):
        # Cython would empty the dict, which others may still hold. Without the GIL, one that is
        # replaced is freed late.
        attributes = PyObject_GenericGetDict(self, NULL)
        if Py_REFCNT(attributes) > 2:
            PyObject_GenericSetDict(self, {}, NULL)

    def __call__(self, /, *args, **kwargs):
        cdef tuple values = args + tuple(kwargs.values())
        cdef tuple names = tuple(kwargs)
        return hs_call_cached(self, PySequence_Fast_ITEMS(values), len(args), <PyObject *>names)

    def __get__(self, instance, owner):
        return self if instance is None else PyMethod_New(self, instance)

    def __reduce__(self):
        try:
            return (<object>self).__qualname__
        except AttributeError:
            raise TypeError(f"cannot pickle a cached {self.cache.name}: it has no name") from None

    def __copy__(self):
        return self

    def __deepcopy__(self, memo, /):
        return self


def cached_function(cache, function, handles, calls_if_unhashable, /):
    return CachedFunction(cache, function, handles, calls_if_unhashable)


cdef object begin_call(
    CachedFunction cached, PyObject **args, size_t nargsf, PyObject *kwnames, PyObject **function
):
    cdef Call call
    fill_call(&call, args, nargsf, kwnames)
    if cached.handles is not None:
        return begin_weak_call(cached, &call, args, function)
    return look_up(cached, &call, args, function)


cdef object begin_weak_call(
    CachedFunction cached, Call *call, PyObject **args, PyObject **function
):
    cdef PyObject *few[8]
    cdef Py_ssize_t i, positional = positional_count(call)
    first = <object>args[0] if positional else None
    handle = hs_dict_get(cached.handles_by_address, <size_t><PyObject *>first)
    if handle is None or not hs_refers_to(handle, first):
        handle = cached.handles.handle_of((first,) if positional else ())
    call.values = &few[0]
    if call.count > 8:
        call.values = <PyObject **>PyMem_Malloc(call.count * sizeof(PyObject *))
        if call.values == NULL:
            raise MemoryError
    try:
        for i in range(call.count):
            call.values[i] = args[i] if i else <PyObject *>handle
        return look_up(cached, call, args, function)
    finally:
        if call.count > 8:
            PyMem_Free(call.values)


cdef inline Py_ssize_t positional_count(Call *call) noexcept:
    return call.count - (0 if call.names == NULL else len(<tuple>call.names))


cdef inline object look_up(CachedFunction cached, Call *call, PyObject **args, PyObject **function):
    cdef bint may_be_nan = False
    call.hash = hs_plain_hash(<object>call.values[0]) if call.count == 1 else -1
    if call.hash != -1:
        call.hash = hs_finish_hash(hs_mix(1, call.hash))
    elif not hash_arguments(cached, call, &may_be_nan):
        for dependency in cached.cache.dependencies:
            dependency._depend()
        return PyObject_Vectorcall(cached.function, args, positional_count(call), call.names)
    cdef uint64_t stores_seen = HS_LOAD(cached.cache.stores)
    entry = cached.cache.find_hit(call)
    if entry is not None:
        return entry.result
    return begin_miss(cached, call, may_be_nan, stores_seen, function)


cdef bint hash_arguments(CachedFunction cached, Call *call, bint *may_be_nan) except -1:
    """Returns False if the function must be called with no cache."""
    try:
        call.hash = hash_of_call(call, may_be_nan)
        return True
    except TypeError as error:
        if not cached.calls_if_unhashable:
            values = [<object>call.values[i] for i in range(call.count)]
            name = cached.cache.name
            raise shared.reasons.unhashable_argument_error(name, values, error) from error
    cached.cache.recount(shared.UNHASHABLE_ARGUMENT, 0)
    return False


cdef object begin_miss(
    CachedFunction cached, Call *call, bint may_be_nan, uint64_t stores_seen, PyObject **function
):
    cdef Cache cache = cached.cache
    cdef CacheEntry entry = None
    cdef Py_hash_t first_hash = call.hash
    if may_be_nan:
        call.hash = hash_of_call(call, NULL)
        entry = None if call.hash == first_hash else cache.find_hit(call)
        if entry is not None:
            return entry.result

    cdef Flight flight = Flight.__new__(Flight)
    flight.cache = cache
    if cached.handles is not None:
        flight.handle = <object>call.values[0]
    flight.link.label = call.hash
    try:
        entry = cache.claim_call(flight, call, stores_seen)
        if entry is None:
            flight.recording.is_observing = observe_misses[0] is True
            start_recording(flight.recording, current_audience(hs_thread_for_reading()))
            begin_listening(flight.recording, flight, &flight.ticket)
            if cache.has_dependencies:
                for dependency in cache.dependencies:
                    dependency._depend()
    except BaseException:
        end_call(flight, NULL)
        raise
    if entry is not None:
        cache.finish(flight)
        return entry.result
    function[0] = <PyObject *>cached.function
    return flight


cdef int end_call(Flight flight, PyObject *result) except -1:
    cdef Recording recording = flight.recording
    try:
        end_listening(recording, &flight.ticket)
        if recording.is_running:
            finish_recording(recording)
            try:
                if result != NULL:
                    store_result(flight, <object>result)
            finally:
                recording.forget()
    finally:
        (<Cache>flight.cache).finish(flight)
    return 0


cdef inline int store_result(Flight flight, result) except -1:
    cdef Cache cache = <Cache>flight.cache
    cdef CacheEntry entry = None
    flaw = flight.recording.flaw if flight.recording.is_spoiled() else None
    if flaw is None and not is_plain_data(result) and may_be_tracing():
        flaw = shared.hooks.reason_not_to_cache(result)
    if flaw is None:
        entry = cache.entry_from(flight.recording, flight.arguments, result)
        if entry.selection.is_polled or flight.recording.own_notes is not None:
            outcome = shared.polling.settle(cache, flight.recording, entry, flight.link.label)
            if type(outcome) is str:
                flaw = outcome
            elif outcome[1] is not entry.key:
                entry = entry_for(entry.arguments, outcome[0], outcome[1], result, entry.effects)
    if flaw is not None:
        return cache.note_reason(shared.reasons.not_cached(flaw))
    if flight.reason is not NO_ENTRY and type(flight.reason) is not tuple:
        flight.reason.note_stored(entry.key)
    cache.add(entry, flight.link.label)
    if flight.handle is not None:
        flight.handle.dependents.add(entry, cache)
    return 0


cdef Py_ssize_t budget_after(value, Py_ssize_t budget) noexcept:
    """Takes 1 for each object in `value`. It is negative unless all are builtin data, and few."""
    cdef Py_ssize_t i = 0
    cdef PyObject *key
    cdef PyObject *item
    kind = type(value)
    budget -= 1
    if kind is int or kind is str or kind is float or kind is bool or value is None:
        return budget
    if kind is tuple or kind is list and HS_HAS_GIL:
        while budget >= 0 and i < PySequence_Fast_GET_SIZE(value):
            budget = budget_after(<object>PySequence_Fast_GET_ITEM(value, i), budget)
            i += 1
        return budget
    if kind is dict and HS_HAS_GIL:
        while budget >= 0 and PyDict_Next(value, &i, &key, &item):
            budget = budget_after(<object>item, budget_after(<object>key, budget))
        return budget
    return -1


cdef inline bint is_plain_data(result) noexcept:
    """Whether it is quicker to see that it holds no tracer than to ask the frameworks."""
    return budget_after(result, 20) >= 0


cdef inline bint may_be_tracing() except -1:
    cdef tuple row, rows = <tuple>trace_probes[0]
    cdef Py_ssize_t i
    for i in range(len(rows)):
        row = <tuple>PyTuple_GET_ITEM(rows, i)
        if row[0] is None or row[0] in <dict>modules:
            answer = row[1]()
            if answer is not row[2] and answer:
                return True
    return False


cdef enable_vectorcall(CachedFunction sample):
    hs_enable_vectorcall(
        <PyTypeObject *>CachedFunction, <char *>&sample.vectorcall - <char *><PyObject *>sample
    )


hs_begin_call = <hs_call_beginner>begin_call
hs_end_call = <hs_call_ender>end_call
enable_vectorcall(CachedFunction(Cache("", None, ()), None, None, False))
