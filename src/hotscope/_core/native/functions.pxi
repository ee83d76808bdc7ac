cdef extern from "Python.h":
    int PyObject_GenericSetDict(object instance, object value, void *context) except -1
    object PyMethod_New(object function, object instance)


# The C expects `c` directly after the header, so no cdef methods: they add a vtable.
@cython.final
@cython.internal
@cython.no_gc_clear
@cython.trashcan(True)
cdef class CachedFunction:
    """A function under `trace_cache`."""

    cdef hs_cached_function c
    cdef Cache cache
    cdef object function
    cdef object key_function
    cdef bint calls_if_unhashable
    cdef object handles
    cdef dict handles_by_address
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, Cache cache not None, function, handles, bint calls_if_unhashable, key):
        self.key_function = key
        self.handles = handles
        self.handles_by_address = None if handles is None else handles.by_address
        self.calls_if_unhashable = calls_if_unhashable
        self.cache = cache
        self.function = function
        self.c.vectorcall, self.c.cache = <void *>hs_call_cached, &cache.c
        self.c.function, self.c.is_weak = <PyObject *>function, handles is not None
        self.c.key_function = NULL if key is None else <PyObject *>key
        self.c.has_substitutes = handles is not None or cache.parameters is not None

    def __init__(self, cache, function, handles, calls_if_unhashable, key):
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


def cached_function(cache, function, handles, calls_if_unhashable, key=None, /):
    return CachedFunction(cache, function, handles, calls_if_unhashable, key)


cdef object handle_of(thing, PyObject *first):
    cdef CachedFunction cached = <CachedFunction>thing
    handle = hs_dict_get(cached.handles_by_address, <size_t>first)
    if handle is not None and hs_refers_to(handle, <object>first):
        return handle
    return cached.handles.handle_of(() if first == NULL else (<object>first,))


cdef int refuse_unhashable(thing, error, PyObject *const *values, Py_ssize_t count) except -1:
    """Raises, unless the function is to be called with no cache."""
    cdef CachedFunction cached = <CachedFunction>thing
    if not cached.calls_if_unhashable:
        arguments = [<object>values[i] for i in range(count)]
        shared.reasons.refuse_unhashable(cached.cache, arguments, error)
    cached.cache.recount(shared.UNHASHABLE_ARGUMENT, 0)
    return read_dependencies(cached.cache)


cdef int note_stored(thing, recording, entry) except -1:
    cdef CachedFunction cached = <CachedFunction>thing
    reason = or_none((<Recording>recording).c.reason)
    if reason is not None and type(reason) not in (str, tuple):
        reason.note_stored(key_of_entry(entry))
    if cached.handles is not None:
        arguments = <object>(<Recording>recording).c.arguments
        handle = arguments[0] if type(arguments) is tuple else arguments
        handle.dependents.add(entry, cached.cache)
    return 0


hs_module.handle_of = handle_of
hs_module.refuse_unhashable = refuse_unhashable
hs_module.note_stored = note_stored
hs_enable_vectorcall(<PyTypeObject *>CachedFunction, sizeof(PyObject))
