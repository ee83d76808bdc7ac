cdef uint64_t clock = 0


@cython.final
@cython.freelist(16)
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Recording:
    cdef readonly Py_ssize_t level
    cdef readonly bint is_running
    cdef bint was_spoiled
    cdef bint is_in_context
    cdef public bint is_observing
    cdef uint64_t started_at
    cdef uint64_t uncoverings_seen
    cdef object outer_audience
    cdef ContextEntry context_entry
    # Most calls read one source or none, and run one inner call at a time. They need no dict.
    cdef Read first_read
    cdef dict other_reads
    cdef Recording first_inner
    cdef dict other_inners
    cdef dict effects_heard

    @property
    @cython.critical_section
    def outer(self):
        return members_of(self.outer_audience)

    @property
    def is_spoiled(self):
        return self.spoiled()

    def spoil(self):
        self.was_spoiled = True

    cdef inline bint spoiled(self) noexcept:
        return self.was_spoiled or self.is_in_context != uses_contexts()

    def __enter__(self):
        if self.level != 0:
            raise RuntimeError("a recording starts only once")
        self.start_inside(hs_thread_for_reading())

    def __exit__(self, *exc_info):
        if self.is_running:
            self.finish()
            self.forget()

    def scope(self):
        return computed_scope("trace", None, self)

    def catch_up(self):
        cdef list nest = self.inners()
        cdef set seen = set(nest)
        for recording in nest:
            for inner in (<Recording>recording).inners():
                if inner not in seen:
                    seen.add(inner)
                    nest.append(inner)
        nest.sort(key=level_of, reverse=True)
        for recording in nest:
            (<Recording>recording).hand_up()

    def key(self):
        reads = self.reads(False)
        selection = selection_of(tuple([(<Read>read).source for read in reads]))
        return selection, selection.key_of(tuple([(<Read>read).value for read in reads]))

    def values(self):
        return {(<Read>read).source: (<Read>read).value for read in self.reads(False)}

    @cython.critical_section
    def effects(self):
        return () if self.effects_heard is None else tuple(PyDict_Keys(self.effects_heard))

    cdef list reads(self, bint with_effects):
        cdef list reads = []
        with cython.critical_section(self):
            if self.first_read is not None:
                reads.append(self.first_read)
            if self.other_reads is not None:
                reads += PyDict_Values(self.other_reads)
            if with_effects and self.effects_heard is not None:
                reads += PyDict_Values(self.effects_heard)
        return reads

    cdef list inners(self):
        cdef list inners = []
        with cython.critical_section(self):
            if self.first_inner is not None:
                inners.append(self.first_inner)
            if self.other_inners is not None:
                inners += PyDict_Keys(self.other_inners)
        return inners

    cdef int hand_up(self) except -1:
        with cython.critical_section(self):
            outer = self.outer_audience
        for read in self.reads(True):
            tell(outer, <Read>read)
        return 0

    cdef inline void start(self, hs_thread *thread) noexcept:
        self.level = thread.hearing.level + 1
        if uses_contexts():
            self.is_in_context = True
            self.level = max(self.level, (<Frame>hs_top_frame()).level + 1)
        self.started_at = HS_LOAD(clock)
        self.uncoverings_seen = thread.uncoverings
        self.is_running = True

    cdef inline int start_inside(self, hs_thread *thread) except -1:
        self.outer_audience = current_audience(thread)
        self.start(thread)
        return 0 if self.outer_audience is None else join(self.outer_audience, self)

    cdef inline int open(self, guard, hs_ticket **handle) except -1:
        cdef hs_entry entry
        fill_entry(&entry, NULL, HS_RECORD, <PyObject *>self)
        entry.brings.level = self.level
        entry.brings.listener = entry.brings.recorded = True
        entry.brings.observed = self.is_observing
        return hs_open(hs_thread_for_opening(), guard, handle, &entry, 1)

    cdef inline int listen(self, guard, hs_ticket **handle) except -1:
        """As `scope()`, until `close`, which must follow even if this fails."""
        self.open(guard, handle)
        if self.is_in_context:
            self.context_entry = new_context_entry(self)
            enter_context(self.context_entry)
        return 0

    cdef inline int close(self, hs_ticket **handle) except -1:
        if self.context_entry is None:
            return self.close_on_thread(handle)
        entry, self.context_entry = self.context_entry, None
        try:
            return leave_context(entry)
        finally:
            self.close_on_thread(handle)

    cdef inline int close_on_thread(self, hs_ticket **handle) except -1:
        cdef hs_thread *thread = hs_thread_for_closing()
        if handle[0] == NULL:
            return 0
        cdef bint was_in_force = hs_is_in_force(thread, handle[0])
        hs_abandon(thread, handle)
        # If a greenlet has carried the scope off, reads may have been missed.
        return 0 if was_in_force else spoil_all(self)

    cdef int finish(self) except -1:
        """If this fails, the outer recordings still have it as an inner, and take its reads."""
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef bint has_inners
        with cython.critical_section(self):
            has_inners = self.first_inner is not None or self.other_inners is not None
            self.is_running = has_inners
        if thread.uncoverings != self.uncoverings_seen:
            spoil_all(current_audience(thread))
        if has_inners:
            self.pass_inners_on()
        outer = self.outer_audience
        if outer is None:
            return 0
        if self.other_reads is not None or self.effects_heard is not None:
            self.hand_up()
        elif self.first_read is not None:
            tell(outer, self.first_read)
        if not is_sole_and_running(outer):
            # Tasks that start tasks would otherwise keep every recording before them alive.
            running = running_part(outer)
            with cython.critical_section(self):
                self.outer_audience = running
            leave(running, self)
        return leave(outer, self)

    cdef int pass_inners_on(self) except -1:
        try:
            self.catch_up()
        finally:
            with cython.critical_section(self):
                self.is_running = False
        for inner in self.inners():
            join(self.outer_audience, <Recording>inner)
        with cython.critical_section(self):
            released = [self.first_inner, self.other_inners]
            self.first_inner = self.other_inners = None
        del released
        return 0

    cdef inline void forget(self) noexcept:
        """A snapshot may keep the recording alive, but must not keep what it read."""
        with cython.critical_section(self):
            first, others, effects = self.first_read, self.other_reads, self.effects_heard
            self.first_read = self.other_reads = self.effects_heard = None
        del first, others, effects

    cdef inline bint keep(self, Read read) except -1:
        """Returns False if the outer recordings must be told instead."""
        cdef Read earlier
        if read.kind == EFFECTS:
            return self.keep_effect(read)
        if read.made_at > self.started_at and id(self) in read.source.makers:
            return True
        with cython.critical_section(self):
            if not self.is_running:
                return False
            earlier = self.first_read
            if earlier is None:
                self.first_read = read
                return True
        if earlier.source is not read.source:
            spare = {} if self.other_reads is None else None
            with cython.critical_section(self):
                if not self.is_running:
                    return False
                if self.other_reads is None:
                    self.other_reads = spare
                earlier = <Read>self.other_reads.setdefault(read.source, read)
        if earlier is read or (earlier.level == read.level and are_same(earlier.value, read.value)):
            return True
        if read.kind == SHARED and read.source._watched is None:
            return True
        self.was_spoiled = True
        return False

    cdef bint keep_effect(self, Read effect) except -1:
        cdef dict effects = {}
        with cython.critical_section(self):
            if not self.is_running:
                return False
            if self.effects_heard is None:
                self.effects_heard = effects
            effects = self.effects_heard
        if (<Read>effects.setdefault(effect.source, effect)).level > effect.level:
            effects[effect.source] = effect
        return self.is_running

    cdef inline bint adopt(self, Recording inner) except -1:
        """Returns False if it has ended."""
        with cython.critical_section(self):
            if not self.is_running:
                return False
            if self.first_inner is None or self.first_inner is inner:
                self.first_inner = inner
                return True
        cdef dict spare = {}
        with cython.critical_section(self):
            if not self.is_running:
                return False
            if self.other_inners is None:
                self.other_inners = spare
            self.other_inners[inner] = None
        return True

    cdef inline int disown(self, Recording inner) except -1:
        with cython.critical_section(self):
            if self.first_inner is inner:
                self.first_inner = None
            if self.other_inners is not None:
                self.other_inners.pop(inner, None)
        return 0


cdef int clear_recording(PyObject *recording) noexcept:
    """One that never ended and its inner one refer to each other."""
    (<Recording>recording).first_inner = None
    return 0


(<PyTypeObject *>Recording).tp_clear = <inquiry>clear_recording


cdef object level_of(Recording recording):
    return recording.level


cdef inline int join(object audience, Recording inner) except -1:
    """Lets each recording of `audience` take what `inner` has read, should it end first."""
    if type(audience) is Recording and (<Recording>audience).adopt(inner):
        return 0
    cdef list members = list(members_of(audience))
    for recording, hears in members:
        if <int>hears & SHARED and not (<Recording>recording).adopt(inner):
            members += recording.outer
    return 0


cdef inline int leave(object audience, Recording inner) except -1:
    if type(audience) is Recording:
        return (<Recording>audience).disown(inner)
    for recording, _ in members_of(audience):
        (<Recording>recording).disown(inner)
    return 0


cdef int spoil_all(object audience) except -1:
    """For recordings that have missed reads, and so have all those around them."""
    cdef list members = [recording for recording, _ in members_of(audience)]
    cdef set seen = set(members)
    for recording in members:
        (<Recording>recording).was_spoiled = True
        for outer, _ in recording.outer:
            if outer not in seen:
                seen.add(outer)
                members.append(outer)
    return 0


def tick():
    return HS_ADD(clock, 1) + 1
