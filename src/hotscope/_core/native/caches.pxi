cdef object DEBUG = 10
cdef object NO_ENTRY = shared.NO_ENTRY
cdef list trace_probes = shared.trace_probes
cdef list observe_misses = shared.observe_misses
hs_module.no_entry, hs_module.observe_misses = <PyObject *>NO_ENTRY, <PyObject *>observe_misses


# The C expects `c` directly after the header, so no cdef methods: they add a vtable.
@cython.final
@cython.no_gc_clear
cdef class Cache:
    cdef hs_cache c
    cdef readonly str name
    cdef tuple sources_to_read
    cdef dict levels
    cdef Selection last_selection
    cdef readonly dict disputes
    cdef readonly object parameters
    cdef object __weakref__

    def __cinit__(self, str name not None, maxsize, tuple dependencies not None, parameters=None):
        self.name = name
        self.parameters = parameters
        self.c.parameters = NULL if parameters is None else <PyObject *>parameters
        self.c.limit = -1 if maxsize is None else min(maxsize, PY_SSIZE_T_MAX)
        self.dependencies = dependencies
        self.levels = {}
        self.disputes = {}

    def __init__(self, name, maxsize, dependencies, parameters=None):
        pass

    def __dealloc__(self):
        clear_cache(<PyObject *>self)
        hs_table_drain(&self.c.misses_running)

    @property
    def hits(self):
        return self.c.hits

    @property
    def misses(self):
        return self.c.misses

    @property
    def size(self):
        return self.c.index.size

    @property
    @cython.critical_section
    def dependencies(self):
        return self.sources_to_read

    @dependencies.setter
    @cython.critical_section
    def dependencies(self, tuple dependencies not None):
        self.sources_to_read = dependencies
        self.c.has_dependencies = len(dependencies) != 0

    @property
    @cython.critical_section
    def log_levels(self):
        return self.levels

    @log_levels.setter
    @cython.critical_section
    def log_levels(self, dict levels not None):
        self.levels = levels

    def clear(self):
        clear_cache(<PyObject *>self)
        with cython.critical_section(self):
            selection, self.last_selection = self.last_selection, None
        self.disputes.clear()
        del selection

    def explain(self):
        hs_mutex_lock(&self.c.mutex)
        reason = or_none(self.c.reason)
        hs_mutex_unlock(&self.c.mutex)
        return shared.reasons.explain(reason)

    def set_reason(self, reason, /):
        hs_cache_set_reason(&self.c, reason)

    def recount(self, str reason not None, uint64_t hits, /):
        hs_mutex_lock(&self.c.mutex)
        self.c.hits -= min(self.c.hits, hits)
        self.c.misses += 1
        hs_mutex_unlock(&self.c.mutex)
        hs_cache_set_reason(&self.c, reason)

    def find(self):
        return hs_cache_find(&self.c)

    def claim(self, Recording recording not None, /):
        if recording.c.arguments != NULL or recording.c.is_finished:
            raise ValueError("a recording is for one miss")
        return hs_cache_claim(&self.c, &recording.c)

    def finish(self, Recording recording not None, /):
        hs_cache_release_claim(&self.c, &recording.c)

    def store(self, entry, /):
        if hs_index_has_lock_held(&entry_in(entry).leaf):
            raise ValueError("the entry is stored already")
        add_entry(self, entry, hs_hash_of_no_arguments())

    def remove(self, entry, /):
        hs_cache_remove(&self.c, entry_in(entry))


# Cython's GC support cannot see into the C struct.
cdef traverseproc traverse_cache_fields = (<PyTypeObject *>Cache).tp_traverse


cdef int traverse_cache(PyObject *cache, visitproc visit, void *arg) noexcept:
    cdef hs_cache *c = &(<Cache>cache).c
    return (
        traverse_cache_fields(cache, visit, arg)
        or (c.reason != NULL and visit(c.reason, arg))
        or hs_index_traverse(&c.index, visit, arg)
    )


cdef int clear_cache(PyObject *cache) noexcept:
    cdef hs_cache *c = &(<Cache>cache).c
    hs_mutex_lock(&c.mutex)
    cdef hs_link *leaves = hs_index_drain_lock_held(&c.index)
    cdef PyObject *reason = c.reason
    c.reason, c.hits, c.misses = NULL, 0, 0
    hs_mutex_unlock(&c.mutex)
    hs_index_release(leaves)
    Py_CLEAR(reason)
    return 0


(<PyTypeObject *>Cache).tp_traverse = <traverseproc>traverse_cache
(<PyTypeObject *>Cache).tp_clear = <inquiry>clear_cache


def note_fork():
    HS_ADD(hs_fork_count, 1)


# The rare steps of a miss, which csrc/cache/call.c calls.

cdef int wait_for(other, recording) except -1:
    shared.waiting.wait_for(other, recording.thread)
    return 0


cdef int wake_waiters(thing) except -1:
    cdef Recording recording = <Recording>thing
    with cython.critical_section(recording):
        recording.c.is_finished = True
        wakers, recording.wakers = recording.wakers, None
    for waker in wakers or ():
        waker()
    return 0


cdef object reason_for_new_key(thing, arguments):
    cdef Cache cache = <Cache>thing
    calls = [
        packed[:len(packed) - 1] if type(packed) is tuple else (packed,)
        for packed in [arguments, *hs_cache_recent_arguments(&cache.c)]
    ]
    return cache.parameters.reason_for_miss(*calls)


cdef int log_miss(cache, reason) except -1:
    with cython.critical_section(cache):
        levels = (<Cache>cache).levels
    if hs_dict_get(levels, DEBUG) is not False and "logging" in <dict>modules:
        shared.reasons.log_miss(cache, reason)
    return 0


cdef int read_dependencies(cache) except -1:
    for dependency in cache.dependencies:
        dependency._depend()
    return 0


cdef bint may_be_tracing() except -1:
    cdef tuple row
    for row in <tuple>trace_probes[0]:
        if row[0] is None or row[0] in <dict>modules:
            answer = row[1]()
            if answer is not row[2] and answer:
                return True
    return False


cdef bint may_cache(cache, recording, result) except -1:
    reason = recording.why_uncacheable if is_uncacheable(<Recording>recording) else None
    if reason is None and not hs_is_scalar(result) and may_be_tracing():
        reason = shared.hooks.reason_not_to_cache(result)
    if reason is not None:
        hs_cache_set_reason(&(<Cache>cache).c, shared.reasons.not_cached(reason))
    return reason is None


cdef bint store_under_new_key(thing, its_recording, entry) except -1:
    cdef Cache cache = <Cache>thing
    cdef Recording recording = <Recording>its_recording
    cdef Selection selection
    cdef Key key = None
    cdef Py_ssize_t i
    # It has ended, so its reads stay as they are.
    cdef hs_read *reads = hs_reads_of(&recording.c)
    with cython.critical_section(cache):
        selection = cache.last_selection
    if selection is None or not are_reads(selection.sources, &recording.c, False):
        selection = selection_of(tuple([<object>reads[i].source for i in range(recording.c.count)]))
        with cython.critical_section(cache):
            released = cache.last_selection
            # A polled source may hold a getter's arguments, which must go with their entries.
            cache.last_selection = None if selection.is_polled else selection
        del released
    # Entries that were made in one context share its key.
    if selection.memo is not None:
        key = selection.current(hs_thread_for_reading())
    if key is None or not are_reads(key._values, &recording.c, True):
        key = selection.key_of(tuple([<object>reads[i].value for i in range(recording.c.count)]))
    if selection.is_polled or recording.own_notes is not None:
        outcome = shared.polling.settle(cache, recording, selection, key, recording.c.link.label)
        if type(outcome) is str:
            hs_cache_set_reason(&cache.c, shared.reasons.not_cached(outcome))
            return False
        selection, key = outcome
    effects = () if recording.effects_seen is None else recording.effects()
    hs_give_key(entry_in(entry), selection, key, effects)
    add_entry(cache, entry, recording.c.link.label)
    return True


cdef inline bint are_reads(tuple expected, hs_recording *recording, bint values) noexcept:
    """Whether `expected` has the very sources of the reads, or else their very values."""
    cdef hs_read *reads = hs_reads_of(recording)
    cdef Py_ssize_t i
    if len(expected) != recording.count:
        return False
    for i in range(recording.count):
        if PyTuple_GET_ITEM(expected, i) != (reads[i].value if values else reads[i].source):
            return False
    return True


cdef int add_entry(Cache cache, entry, Py_hash_t call_hash) except -1:
    hs_cache_add(&cache.c, entry_in(entry), call_hash)
    if selection_of_entry(entry).is_polled:
        shared.keys.tie(key_of_entry(entry), entry, cache)
    return 0


hs_module.wait_for = wait_for
hs_module.wake_waiters = wake_waiters
hs_module.reason_for_new_key = reason_for_new_key
hs_module.log_miss = log_miss
hs_module.read_dependencies = read_dependencies
hs_module.may_cache = may_cache
hs_module.store_under_new_key = store_under_new_key
