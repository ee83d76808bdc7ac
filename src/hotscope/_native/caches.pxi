cdef extern from "Python.h":
    ctypedef void *vectorcallfunc
    Py_ssize_t PyVectorcall_NARGS(size_t nargsf)
    object PyMethod_New(object function, object instance)


@cython.final
@cython.no_gc_clear
cdef class CacheEntry:
    cdef readonly Selection selection
    cdef readonly Key key
    cdef readonly object result
    cdef readonly tuple effects
    cdef public uint64_t last_used
    cdef public bint evicted

    def __cinit__(
        self, Selection selection not None, Key key not None, result, tuple effects not None
    ):
        self.selection = selection
        self.key = key
        self.result = result
        self.effects = effects

    def __init__(self, selection, key, result, effects):
        pass


@cython.final
cdef class Variants:
    cdef readonly tuple values
    cdef readonly tuple names
    cdef public tuple tables
    cdef public CacheEntry recent

    def __cinit__(self, tuple values not None, tuple names not None):
        self.values = values
        self.names = names
        self.tables = ()

    def __init__(self, values, names):
        pass

    cdef inline bint takes(self, PyObject **values, Py_ssize_t count, tuple names) except -1:
        cdef Py_ssize_t i
        if len(self.values) != count or not (self.names is names or self.names == names):
            return False
        for i in range(count):
            if not are_same(<object>PyTuple_GET_ITEM(self.values, i), <object>values[i]):
                return False
        return True

    cdef inline CacheEntry match(self, hs_thread *thread):
        cdef CacheEntry entry
        with cython.critical_section(self):
            entry = self.recent
        if entry is not None and keys_equal(entry.key, entry.selection.current(thread)):
            return entry
        return self.search(thread)

    cdef CacheEntry search(self, hs_thread *thread):
        cdef CacheEntry entry
        cdef Selection selection
        cdef dict buckets
        cdef tuple tables
        with cython.critical_section(self):
            tables = self.tables
        for selection, buckets in tables:
            key = selection.current(thread)
            for entry in hs_bucket(buckets, key.hash, ()):
                if keys_equal(entry.key, key):
                    with cython.critical_section(self):
                        if not entry.evicted:
                            self.recent = entry
                    return entry
        return None


@cython.final
@cython.no_gc_clear
cdef class CacheTable:
    cdef readonly dict slots
    cdef public uint64_t hits
    cdef public uint64_t clock

    def __cinit__(self):
        self.slots = {}

    def variants(self, slot, tuple values not None, tuple names not None, /):
        return self.find_variants(slot, PySequence_Fast_ITEMS(values), len(values), names)

    def hit(self, slot, tuple values not None, tuple names not None, /):
        return self.find_hit(slot, PySequence_Fast_ITEMS(values), len(values), names)

    cdef inline Variants find_variants(self, slot, PyObject **values, Py_ssize_t count, names):
        for variants in hs_bucket(self.slots, slot, ()):
            if (<Variants>variants).takes(values, count, <tuple>names):
                return <Variants>variants
        return None

    cdef inline CacheEntry find_hit(self, slot, PyObject **values, Py_ssize_t count, names):
        variants = self.find_variants(slot, values, count, names)
        if variants is None:
            return None
        cdef hs_thread *thread = hs_thread_for_reading()
        entry = variants.match(thread)
        if entry is None:
            return None
        if hs_is_recording(thread) and not keys_equal(entry.key, entry.selection.build(True)):
            return None
        with cython.critical_section(self):
            self.hits += 1
            self.clock += 1
            entry.last_used = self.clock
        for effect in entry.effects:
            effect()
        return entry


@cython.final
@cython.no_gc_clear
cdef class CachedFunction:
    cdef vectorcallfunc vectorcall
    cdef CacheTable table
    cdef object miss
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, CacheTable table not None, miss):
        self.vectorcall = <vectorcallfunc>call_cached
        self.table = table
        self.miss = miss

    def __init__(self, table, miss):
        pass

    def __call__(self, /, *args, **kwargs):
        cdef tuple values = args + tuple(kwargs.values())
        cdef tuple names = tuple(kwargs)
        return call_cached(self, PySequence_Fast_ITEMS(values), len(args), <PyObject *>names)

    def __get__(self, instance, owner):
        return self if instance is None else PyMethod_New(self, instance)

    def __reduce__(self):
        return (<object>self).__qualname__


cdef object call_cached(CachedFunction function, PyObject **args, size_t nargsf, PyObject *kwnames):
    cdef tuple names = () if kwnames == NULL else <tuple>kwnames
    cdef Py_ssize_t i, count = PyVectorcall_NARGS(nargsf) + len(names)
    cdef uint64_t state = 1
    if count == 1 and (type(<object>args[0]) is int or type(<object>args[0]) is str):
        slot = <object>args[0]
    else:
        for i in range(count):
            state = hs_mix(state, hash_of(<object>args[i]))
        slot = hs_finish_hash(state)
    entry = function.table.find_hit(slot, args, count, names)
    if entry is not None:
        return entry.result
    return function.miss(slot, tuple([<object>args[i] for i in range(count)]), names)


cdef enable_vectorcall(CachedFunction sample):
    hs_enable_vectorcall(
        <PyTypeObject *>CachedFunction, <char *>&sample.vectorcall - <char *><PyObject *>sample
    )


enable_vectorcall(CachedFunction(CacheTable(), None))
