cdef object DEBUG = 10
cdef str NO_ENTRY = shared.NO_ENTRY


@cython.final
@cython.no_gc_clear
cdef class Cache:
    cdef hs_index index
    cdef hs_table flights
    cdef readonly str name
    cdef readonly uint64_t hits
    cdef readonly uint64_t misses
    cdef Py_ssize_t limit  # -1 if there is none
    cdef tuple sources_to_read
    cdef bint has_dependencies
    cdef dict levels
    cdef object reason
    cdef uint64_t stores
    cdef Selection last_selection
    cdef readonly dict disputes
    cdef object __weakref__

    def __cinit__(self, str name not None, maxsize, tuple dependencies not None):
        self.name = name
        self.limit = -1 if maxsize is None else min(maxsize, PY_SSIZE_T_MAX)
        self.sources_to_read = dependencies
        self.has_dependencies = len(dependencies) != 0
        self.levels = {}
        self.disputes = {}

    def __init__(self, name, maxsize, dependencies):
        pass

    def __dealloc__(self):
        hs_index_release(hs_index_drain_lock_held(&self.index))
        hs_table_drain(&self.flights)

    @property
    @cython.critical_section
    def size(self):
        return self.index.size

    @property
    @cython.critical_section
    def dependencies(self):
        return self.sources_to_read

    @dependencies.setter
    @cython.critical_section
    def dependencies(self, tuple dependencies not None):
        self.sources_to_read = dependencies
        self.has_dependencies = len(dependencies) != 0

    @property
    @cython.critical_section
    def log_levels(self):
        return self.levels

    @log_levels.setter
    @cython.critical_section
    def log_levels(self, dict levels not None):
        self.levels = levels

    def clear(self):
        cdef hs_link *leaves
        with cython.critical_section(self):
            leaves = hs_index_drain_lock_held(&self.index)
            self.hits = self.misses = 0
            reason, selection = self.reason, self.last_selection
            self.reason = self.last_selection = None
        hs_index_release(leaves)
        self.disputes.clear()
        del reason, selection

    def explain(self):
        with cython.critical_section(self):
            reason = self.reason
        return shared.reasons.explain(reason)

    def set_reason(self, reason, /):
        self.note_reason(reason)

    def recount(self, str reason not None, uint64_t hits, /):
        with cython.critical_section(self):
            self.hits -= min(self.hits, hits)
            self.misses += 1
        self.note_reason(reason)

    def find(self):
        cdef Call call = NO_ARGUMENTS
        return self.find_hit(&call)

    def claim(self, Flight flight not None, /):
        cdef Call call = NO_ARGUMENTS
        return self.claim_call(flight, &call, HS_LOAD(self.stores) - 1)

    def store(self, CacheEntry entry not None, /):
        if entry.key is None or entry.leaf.node.link.label or entry.leaf.node.link.parent != NULL:
            raise ValueError("an entry comes from new_entry(), and is stored once")
        self.add(entry, NO_ARGUMENTS.hash)

    def remove(self, CacheEntry entry not None, /):
        with cython.critical_section(self):
            if hs_index_has_lock_held(&entry.leaf):
                hs_index_remove_lock_held(&self.index, &entry.leaf)  # The caller still holds it.

    cdef inline CacheEntry find_hit(self, Call *call):
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef CacheEntry entry
        cdef bint is_hit
        with cython.critical_section(self):
            root = hs_index_child_lock_held(&self.index, NULL, call.hash)
            call.has_root = root != NULL
            if root == NULL:
                return None
            entry = entry_at(hs_index_guess_from_lock_held(root))
            is_hit = (
                entry is not None
                and has_identical_arguments(<PyObject *>entry.arguments, call)
                and evidently_holds(entry, thread, thread.tracking.recorded)
                and hs_index_has_lock_held(&entry.leaf)
            )
            if is_hit:
                self.hits += 1
                hs_index_touch_lock_held(&self.index, &entry.leaf)
        if not is_hit:
            entry = self.find_slowly(call)
        if entry is not None:
            for effect in entry.effects:
                effect()
        return entry

    cdef inline hs_leaf *guess_lock_held(self, Call *call) noexcept:
        return hs_index_guess_from_lock_held(hs_index_child_lock_held(&self.index, NULL, call.hash))

    cdef CacheEntry find_slowly(self, Call *call):
        cdef CacheEntry entry
        cdef bint is_root, is_right
        with cython.critical_section(self):
            entry = entry_at(self.guess_lock_held(call))
            is_root = entry is not None and entry.leaf.node.link.parent == NULL
        if entry is None:
            is_right = False
        elif entry.selection.memo is None:
            is_right = has_tokens_in_force(entry.selection, entry.key)
        elif is_root:
            is_right = False
        elif call.count == 0:
            # Several variants of `specialize` may hold, and only the last used is sure to be warm.
            is_right = holds(entry)
        else:
            is_right = evidently_holds(entry, hs_thread_for_reading(), False)
        if not (is_right and is_same_call(entry.arguments, call)):
            entry = self.search(call, NULL, call.hash)
        if entry is None or not report_hit(entry):
            return None
        with cython.critical_section(self):
            self.hits += 1
            if hs_index_has_lock_held(&entry.leaf):
                hs_index_touch_lock_held(&self.index, &entry.leaf)
                hs_index_prefer_lock_held(&entry.leaf)
        return entry

    cdef CacheEntry search(self, Call *call, void *parent, Py_hash_t label):
        """Python code may change the tree between two steps, which at worst makes this a miss."""
        cdef hs_node *node
        cdef CacheEntry entry = None
        cdef bint has_alternative = False
        while True:
            with cython.critical_section(self):
                node = hs_index_child_lock_held(&self.index, parent, label)
                if node == NULL or node.sources != NULL:
                    entry, source = entry_at(<hs_leaf *>node), None
                else:
                    source = <object>(<hs_branch *>node).source
                    other = hs_index_child_lock_held(&self.index, node, HS_OTHERWISE)
                    has_alternative = other != NULL
            if source is None:
                break
            parent, label = node, hash_in_force(source)
            if has_alternative:
                entry = self.search_deeper(call, parent, label)
                if entry is not None:
                    return entry
                label = HS_OTHERWISE
        while entry is not None and not (is_same_call(entry.arguments, call) and holds(entry)):
            entry = self.next_twin(entry)
        return entry

    cdef CacheEntry search_deeper(self, Call *call, void *parent, Py_hash_t label):
        hs_enter_recursion(" while searching a cache")
        try:
            return self.search(call, parent, label)
        finally:
            hs_leave_recursion()

    cdef inline CacheEntry next_twin(self, CacheEntry entry):
        with cython.critical_section(self):
            return entry_at(hs_index_next_twin_lock_held(&entry.leaf))

    cdef inline CacheEntry claim_call(self, Flight flight, Call *call, uint64_t stores_seen):
        if flight.is_listed or flight.is_finished:
            raise ValueError("a flight is for one miss")
        flight.arguments = packed(call)
        cdef Flight other = None if self.limit == 0 else self.register(flight, call.hash)
        if other is not None and other.thread != flight.thread and not hs_is_finalizing():
            if is_same_call(other.arguments, call):
                shared.flights.wait_for(other)
                self.register(flight, call.hash)
        if HS_LOAD(self.stores) != stores_seen:
            entry = self.find_hit(call)
            if entry is not None:
                return entry
        flight.reason = self.reason_for_miss(call) if call.has_root else NO_ENTRY
        with cython.critical_section(self):
            self.misses += 1
        self.note_reason(flight.reason)
        return None

    cdef inline int note_reason(self, reason) except -1:
        with cython.critical_section(self):
            released = self.reason
            self.reason = reason
            levels = self.levels
        del released
        if is_logging_imported() and hs_dict_get(levels, DEBUG) is not False:
            shared.reasons.log_miss(self, reason)
        return 0

    cdef inline Flight register(self, Flight flight, Py_hash_t call_hash):
        """Lists `flight`, or returns the one that is already working on these arguments."""
        cdef hs_link *link
        cdef Flight other = None
        with cython.critical_section(self):
            link = hs_table_find(&self.flights, NULL, call_hash)
            if link != NULL:
                other = <Flight>hs_link_owner(link)
                if may_finish(other):
                    return other
                self.unlist_lock_held(other)
            flight.link.label = call_hash
            flight.is_listed = True
            flight.cache = self
            Py_INCREF(flight)
            hs_table_add(&self.flights, &flight.link)
        return None

    cdef inline void unlist_lock_held(self, Flight flight) noexcept:
        if flight.is_listed and flight.cache is self:
            flight.is_listed = False
            hs_table_remove(&self.flights, &flight.link)
            Py_DECREF(flight)

    cpdef finish(self, Flight flight):
        if flight is None:
            raise TypeError("expected a Flight")
        with cython.critical_section(self):
            self.unlist_lock_held(flight)
        mark_finished(flight)

    cdef inline object reason_for_miss(self, Call *call):
        cdef CacheEntry entry
        with cython.critical_section(self):
            entry = entry_at(self.guess_lock_held(call))
        while entry is not None and not is_same_call(entry.arguments, call):
            entry = self.next_twin(entry)
        key = None if entry is None else key_in_force(entry.selection)
        if key is None:
            return NO_ENTRY
        if not entry.selection.is_polled and are_trivial(key._values + entry.key._values):
            return entry.key, key
        return shared.reasons.Change(entry.key, key)

    cdef inline CacheEntry entry_from(self, Recording recording, arguments, result):
        cdef Selection selection
        cdef Key key = None
        cdef Read first = recording.first_read
        cdef tuple reads = None
        cdef Py_ssize_t i, count = first is not None
        if recording.other_reads is not None:
            reads = tuple(recording.reads(False))
            count = len(reads)
        cdef PyObject *only = <PyObject *>first
        cdef PyObject **items = &only if reads is None else PySequence_Fast_ITEMS(reads)

        with cython.critical_section(self):
            selection = self.last_selection
        if selection is None or not match_reads(selection.sources, items, count, False):
            selection = selection_of(tuple([(<Read>items[i]).source for i in range(count)]))
            with cython.critical_section(self):
                released = self.last_selection
                # A polled source may hold a getter's arguments, which must go with their entries.
                self.last_selection = None if selection.is_polled else selection
            del released
        # Entries that were made in one context share its key.
        if selection.memo is not None:
            key = selection.current(hs_thread_for_reading())
        if key is None or not match_reads(key._values, items, count, True):
            key = selection.key_of(tuple([(<Read>items[i]).value for i in range(count)]))
        effects = () if recording.effects_seen is None else recording.effects()
        return entry_for(arguments, selection, key, result, effects)

    cdef inline int add(self, CacheEntry entry, Py_hash_t call_hash) except -1:
        cdef CacheEntry twin, evicted = None
        with cython.critical_section(self):
            twin = entry_at(hs_index_first_twin_lock_held(&self.index, call_hash, &entry.leaf))
        while twin is not None:
            if are_same(twin.arguments, entry.arguments) and keys_equal(twin.key, entry.key):
                self.remove(twin)
                break
            twin = self.next_twin(twin)
        with cython.critical_section(self):
            hs_index_add_lock_held(&self.index, call_hash, &entry.leaf)
            HS_ADD(self.stores, 1)
            if 0 <= self.limit < self.index.size:
                victim = hs_index_victim_lock_held(&self.index)
                evicted = <CacheEntry>hs_index_remove_lock_held(&self.index, victim)
        del evicted
        if entry.selection.is_polled:
            shared.keys.tie(entry.key, entry, self)
        return 0


cdef Py_ssize_t modules_without_logging = -1  # how many there were at the last look; 0 once it came


cdef inline bint is_logging_imported() except -1:
    global modules_without_logging
    if modules_without_logging != 0 and modules_without_logging != len(<dict>modules):
        modules_without_logging = 0 if "logging" in <dict>modules else len(<dict>modules)
    return modules_without_logging == 0


cdef inline bint match_reads(
    tuple expected, PyObject **reads, Py_ssize_t count, bint values
) noexcept:
    """Whether `expected` has the very sources of the reads, or else their very values."""
    cdef Py_ssize_t i
    if len(expected) != count:
        return False
    for i in range(count):
        if expected[i] is not ((<Read>reads[i]).value if values else (<Read>reads[i]).source):
            return False
    return True


cdef bint are_trivial(tuple values) noexcept:
    for value in values:
        if not (value is None or value is unset or type(value) in (bool, int, float, str)):
            return False
    return True


# Cython's GC support cannot see into the index.
cdef traverseproc traverse_cache_fields = (<PyTypeObject *>Cache).tp_traverse


cdef int traverse_cache(PyObject *cache, visitproc visit, void *arg) noexcept:
    return (
        traverse_cache_fields(cache, visit, arg)
        or hs_index_traverse(&(<Cache>cache).index, visit, arg)
    )


cdef int clear_cache(PyObject *cache) noexcept:
    (<Cache>cache).reason = None
    hs_index_release(hs_index_drain_lock_held(&(<Cache>cache).index))
    return 0


(<PyTypeObject *>Cache).tp_traverse = <traverseproc>traverse_cache
(<PyTypeObject *>Cache).tp_clear = <inquiry>clear_cache
