cdef object DEBUG = 10
cdef str NO_ENTRY = common.NO_ENTRY

cdef enum:
    # Lanes take a kilobyte, so only a cache with this many hits gets them.
    HITS_FOR_LANES = 64


@cython.final
@cython.no_gc_clear
cdef class Cache:
    cdef hs_index index
    cdef hs_table flights
    cdef readonly str name
    cdef uint64_t other_hits  # those that the lanes have not tallied, modulo 2 ** 64
    cdef readonly uint64_t misses
    cdef Py_ssize_t limit  # -1 if there is none
    cdef tuple sources_to_read
    cdef bint has_dependencies
    cdef dict levels
    cdef object reason
    cdef uint64_t stores
    cdef uint64_t last_hash  # of the last call that hit under the lock
    cdef Selection last_selection

    def __cinit__(self, str name not None, maxsize, tuple dependencies not None):
        self.name = name
        self.limit = -1 if maxsize is None else min(maxsize, PY_SSIZE_T_MAX)
        self.sources_to_read = dependencies
        self.has_dependencies = len(dependencies) != 0
        self.levels = {}

    def __init__(self, name, maxsize, dependencies):
        pass

    def __dealloc__(self):
        hs_index_release(hs_index_drain(&self.index))
        PyMem_Free(self.index.lanes)
        hs_table_drain(&self.flights)

    @property
    @cython.critical_section
    def hits(self):
        return self.hit_count()

    cdef inline uint64_t hit_count(self) noexcept:
        return self.other_hits + hs_lanes_tally(self.index.lanes)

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
            leaves = hs_index_drain(&self.index)
            self.other_hits -= self.hit_count()
            self.misses = 0
            reason, selection = self.reason, self.last_selection
            self.reason = self.last_selection = None
        hs_index_release(leaves)
        del reason, selection

    def explain(self):
        with cython.critical_section(self):
            reason = self.reason
        return upward.describe_change(*reason) if type(reason) is tuple else reason

    def recount_as_miss(self, str reason not None, /):
        with cython.critical_section(self):
            self.other_hits -= self.hit_count() != 0
        self.count_miss(reason)

    def find(self):
        return self.find_hit(&NO_ARGUMENTS)

    def claim(self, Flight flight not None, /):
        return self.claim_call(flight, &NO_ARGUMENTS, HS_LOAD(self.stores) - 1)

    def store(self, CacheEntry entry not None, /):
        if entry.key is None or entry.leaf.node.link.label or entry.leaf.node.link.parent != NULL:
            raise ValueError("an entry comes from new_entry(), and is stored once")
        self.add(entry, &NO_ARGUMENTS)

    def remove(self, CacheEntry entry not None, /):
        self.discard(entry, &NO_ARGUMENTS)

    cdef inline hs_lane *lane_for(self, Call *call) noexcept:
        """NULL also if the hit would likely change the order of use, which takes the lock."""
        if self.limit >= 0 and HS_LOAD(self.last_hash) != <uint64_t>call.hash:
            return NULL
        return hs_lane_enter(&self.index.lanes)

    cdef inline PyObject *result_without_lock(self, Call *call, hs_thread *thread) noexcept:
        """For a caller in a lane: the result of a hit that changes nothing, borrowed; or NULL."""
        cdef hs_leaf *leaf = hs_index_guess(&self.index, call.hash)
        if leaf == NULL or not (self.limit < 0 or hs_index_is_newest(&self.index, leaf)):
            return NULL
        cdef PyObject *guess = hs_link_owner(leaf)
        if (
            is_very_call(<PyObject *>(<CacheEntry>guess).arguments, call)
            and holds_on_thread(guess, thread, thread.hearing.recorded)
            and is_empty(<PyObject *>(<CacheEntry>guess).effects)
        ):
            return <PyObject *>(<CacheEntry>guess).result
        return NULL

    cdef inline CacheEntry find_hit(self, Call *call):
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef CacheEntry entry
        cdef bint is_hit
        with cython.critical_section(self):
            entry = entry_at(hs_index_guess(&self.index, call.hash))
            is_hit = (
                entry is not None
                and is_very_call(<PyObject *>entry.arguments, call)
                and evidently_holds(entry, thread, thread.hearing.recorded)
                and entry.leaf.newer != NULL
            )
            if is_hit:
                self.other_hits += 1
                hs_index_touch(&self.index, &entry.leaf)
            if HS_HAS_LANES and is_hit and may_use_lanes(entry, call):
                HS_STORE(self.last_hash, call.hash)
                if self.index.lanes == NULL and self.other_hits >= HITS_FOR_LANES:
                    hs_lanes_make(&self.index.lanes)
        if not is_hit:
            entry = self.find_slowly(call)
        if entry is not None:
            for effect in entry.effects:
                effect()
        return entry

    cdef CacheEntry find_slowly(self, Call *call):
        cdef CacheEntry entry
        cdef bint is_root, is_right
        with cython.critical_section(self):
            if hs_index_child(&self.index, NULL, call.hash) == NULL:
                return None
            entry = entry_at(hs_index_guess(&self.index, call.hash))
            is_root = entry is not None and entry.leaf.node.link.parent == NULL
        if entry is None:
            is_right = False
        elif entry.selection.memo is None:
            is_right = has_tokens_in_force(entry.selection, entry.key)
        elif is_root:
            is_right = False
        elif call == &NO_ARGUMENTS:
            # Several variants of `specialize` may hold, and only the last used is sure to be warm.
            is_right = holds(entry)
        else:
            is_right = evidently_holds(entry, hs_thread_for_reading(), False)
        if not (is_right and is_same_call(entry.arguments, call)):
            entry = self.search(call, NULL, call.hash)
        if entry is None or not report_hit(entry):
            return None
        with cython.critical_section(self):
            self.other_hits += 1
            if entry.leaf.newer != NULL:
                hs_index_touch(&self.index, &entry.leaf)
                hs_index_prefer(&entry.leaf)
        return entry

    cdef CacheEntry search(self, Call *call, void *parent, Py_hash_t label):
        """Python code may change the tree between two steps, which at worst makes this a miss."""
        cdef hs_node *node
        cdef CacheEntry entry = None
        cdef bint has_alternative = False
        while True:
            with cython.critical_section(self):
                node = hs_index_child(&self.index, parent, label)
                if node == NULL or node.sources != NULL:
                    entry, source = entry_at(<hs_leaf *>node), None
                else:
                    source = <object>(<hs_branch *>node).source
                    has_alternative = hs_index_child(&self.index, node, HS_OTHERWISE) != NULL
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
            return entry_at(hs_index_next_twin(&entry.leaf))

    cdef inline CacheEntry claim_call(self, Flight flight, Call *call, uint64_t stores_seen):
        cdef Flight other
        cdef bint has_landed
        if flight.is_listed or flight.has_landed:
            raise ValueError("a flight is for one miss")
        flight.arguments = packed(call)
        while True:
            other = self.board(flight, call.hash)
            has_landed = (
                other is not None
                and other.thread != flight.thread
                and not hs_is_finalizing()
                and is_same_call(other.arguments, call)
                and upward.wait_for(flight, other)
            )
            if HS_LOAD(self.stores) != stores_seen:
                stores_seen = HS_LOAD(self.stores)
                entry = self.find_hit(call)
                if entry is not None:
                    return entry
            if not has_landed:
                break
        flight.reason = self.reason_for_miss(call)
        self.count_miss(flight.reason)
        return None

    cdef inline int count_miss(self, reason) except -1:
        with cython.critical_section(self):
            self.misses += 1
            released = self.reason
            self.reason = reason
            levels = self.levels
        del released
        if hs_dict_get(levels, DEBUG) is not False and "logging" in modules:
            upward.log_miss(self)
        return 0

    cdef int set_reason(self, reason) except -1:
        with cython.critical_section(self):
            released = self.reason
            self.reason = reason
        del released
        return 0

    cdef inline Flight board(self, Flight flight, Py_hash_t call_hash):
        """Lists `flight`, or returns the one that is already working on these arguments."""
        cdef hs_link *link
        cdef Flight other = None
        with cython.critical_section(self):
            link = hs_table_find(&self.flights, NULL, call_hash)
            if link != NULL:
                other = <Flight>hs_link_owner(link)
                if may_land(other):
                    return other
                self.unlist(other)
            flight.link.label = call_hash
            flight.is_listed = True
            flight.cache = self
            Py_INCREF(flight)
            hs_table_add(&self.flights, &flight.link)
        return None

    cdef inline void unlist(self, Flight flight) noexcept:
        if flight.is_listed and flight.cache is self:
            flight.is_listed = False
            hs_table_remove(&self.flights, &flight.link)
            Py_DECREF(flight)

    cpdef land(self, Flight flight):
        if flight is None:
            raise TypeError("expected a Flight")
        with cython.critical_section(self):
            self.unlist(flight)
        announce_landing(flight)
        if type(flight.reason) is tuple:
            self.settle_reason(None, flight.reason)
        flight.reason = None

    cdef inline object reason_for_miss(self, Call *call):
        cdef CacheEntry entry
        with cython.critical_section(self):
            if hs_index_child(&self.index, NULL, call.hash) == NULL:
                return NO_ENTRY
            entry = entry_at(hs_index_guess(&self.index, call.hash))
            if entry is None:
                entry = entry_at(self.index.newest)
        while entry is not None and not is_same_call(entry.arguments, call):
            entry = self.next_twin(entry)
        key = None if entry is None else key_in_force(entry.selection)
        return NO_ENTRY if key is None else (entry.key, key)

    cdef int settle_reason(self, Key gone, expected) except -1:
        """Puts the reason into words, if it would otherwise keep values alive that no entry has."""
        with cython.critical_section(self):
            reason = self.reason
        if type(reason) is not tuple:
            return 0
        old, new = <tuple>reason
        if not (reason is expected or gone is old or gone is new):
            return 0
        if are_trivial((<Key>old)._values) and are_trivial((<Key>new)._values):
            return 0
        text = upward.describe_change(old, new)
        with cython.critical_section(self):
            if self.reason is reason:
                self.reason = text
        return 0

    cpdef read_dependencies(self):
        cdef Selection selection
        for dependency in self.dependencies:
            if isinstance(dependency, KeyBuilderBase):
                selection = selection_in(<KeyBuilderBase>dependency)
                tell_listeners(selection.origin)
                for source in selection.sources:
                    depend_on(source)
            else:
                depend_on(dependency)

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
        if selection is None or not were_read(selection.sources, items, count, False):
            selection = selection_of(tuple([(<Read>items[i]).source for i in range(count)]))
            with cython.critical_section(self):
                released = self.last_selection
                self.last_selection = selection
            del released
        # Entries that were made in one context share its key.
        if selection.memo is not None:
            key = selection.current(hs_thread_for_reading())
        if key is None or not were_read(key._values, items, count, True):
            key = selection.key_of(tuple([(<Read>items[i]).value for i in range(count)]))
        effects = () if recording.effects_heard is None else recording.effects()
        return entry_for(arguments, selection, key, result, effects)

    cdef inline int add(self, CacheEntry entry, Call *call) except -1:
        cdef CacheEntry twin, evicted = None
        with cython.critical_section(self):
            twin = entry_at(hs_index_first_twin(&self.index, call.hash, &entry.leaf))
        while twin is not None:
            if is_same_call(twin.arguments, call) and keys_equal(twin.key, entry.key):
                self.discard(twin, call)
                break
            twin = self.next_twin(twin)
        with cython.critical_section(self):
            hs_index_add(&self.index, call.hash, &entry.leaf)
            HS_ADD(self.stores, 1)
            if 0 <= self.limit < self.index.size:
                evicted = <CacheEntry>hs_index_remove(&self.index, self.index.newest.newer)
        return 0 if evicted is None else self.settle_reason(evicted.key, None)

    cdef int discard(self, CacheEntry entry, Call *call) except -1:
        cdef hs_leaf *leaf = NULL
        with cython.critical_section(self):
            # Seeking it shows that it is in this cache and no other.
            if entry.leaf.newer != NULL:
                leaf = hs_index_first_twin(&self.index, call.hash, &entry.leaf)
            while leaf != NULL and leaf != &entry.leaf:
                leaf = hs_index_next_twin(leaf)
            if leaf == NULL:
                return 0
            hs_index_remove(&self.index, leaf)
        return self.settle_reason(entry.key, None)


cdef inline bint may_use_lanes(CacheEntry entry, Call *call) noexcept:
    """`specialize` does not, and finding a context's bindings counts references."""
    return call != &NO_ARGUMENTS and not is_in_context(entry.selection)


cdef inline bint were_read(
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


cdef int depend_on(source) except -1:
    if isinstance(source, Variable):
        read_variable(<Variable>source, True)
        (<Variable>source)._default_source._read()
    else:
        source._read()
    return 0


# Cython's GC support cannot see into the index.
cdef traverseproc traverse_cache_fields = (<PyTypeObject *>Cache).tp_traverse


cdef int traverse_cache(PyObject *cache, visitproc visit, void *arg) noexcept:
    return (
        traverse_cache_fields(cache, visit, arg)
        or hs_index_traverse(&(<Cache>cache).index, visit, arg)
    )


cdef int clear_cache(PyObject *cache) noexcept:
    (<Cache>cache).reason = None
    hs_index_release(hs_index_drain(&(<Cache>cache).index))
    return 0


(<PyTypeObject *>Cache).tp_traverse = <traverseproc>traverse_cache
(<PyTypeObject *>Cache).tp_clear = <inquiry>clear_cache
