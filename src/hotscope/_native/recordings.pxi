@cython.final
@cython.freelist(16)
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Recording:
    cdef readonly Py_ssize_t level
    cdef readonly bint is_running
    cdef readonly bint is_spoiled
    cdef bint has_started
    cdef object outer_audience
    cdef Recording nested
    # Most calls read one source or none, and need no dict.
    cdef Read first_read
    cdef dict other_reads
    cdef dict effects_heard
    # One for itself until it has handed up, and one for each inner recording that has holders.
    cdef Py_ssize_t holders

    @property
    @cython.critical_section
    def outer(self):
        return members_of(self.outer_audience)

    @property
    @cython.critical_section
    def inner(self):
        return self.nested

    @property
    @cython.critical_section
    def pending(self):
        return self.holders - self.is_running

    def __enter__(self):
        if self.has_started:
            raise RuntimeError("a recording starts only once")
        self.start_inside(hs_thread_for_reading())

    def __exit__(self, *exc_info):
        if self.is_running:
            try:
                self.finish()
            finally:
                self.forget()

    def scope(self):
        return computed_scope("trace", None, self)

    def hand_up(self):
        with cython.critical_section(self):
            outer = self.outer_audience
        for read in self.reads(True):
            tell(outer, read)

    def key(self):
        reads = self.reads(False)
        selection = selection_of(tuple([(<Read>read).source for read in reads]))
        return selection, selection.key_of(tuple([(<Read>read).value for read in reads]))

    @cython.critical_section
    def effects(self):
        return () if self.effects_heard is None else tuple(self.effects_heard)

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

    cdef inline void start(self, hs_thread *thread) noexcept:
        self.level = thread.hearing.level + 1
        self.has_started = self.is_running = True
        self.holders = 1

    cdef inline int start_inside(self, hs_thread *thread) except -1:
        self.outer_audience = outer = current_audience(thread)
        self.start(thread)
        if type(outer) is Recording:
            with cython.critical_section(outer):
                (<Recording>outer).nested = self
        return change_holders(outer, 1)

    cdef inline int open(self, guard, hs_ticket **handle) except -1:
        cdef hs_entry entry
        fill_entry(&entry, NULL, HS_RECORD, <PyObject *>self)
        entry.brings.level = self.level
        entry.brings.listener = entry.brings.recorded = True
        return hs_open(hs_thread_for_opening(), guard, handle, &entry, 1)

    cdef inline int close(self, hs_ticket **handle) except -1:
        cdef hs_thread *thread = hs_thread_for_closing()
        if handle[0] == NULL:
            return 0
        if not hs_is_in_force(thread, handle[0]):
            # A greenlet has carried the scope off, so this recording and those around it may
            # have missed reads. A holder that never leaves tells them all.
            with cython.critical_section(self):
                self.holders += 1
        hs_abandon(thread, handle)
        return 0

    cdef int finish(self) except -1:
        """Returns whether a result may be kept on the reads, which no longer change.

        If handing up fails, the outer recordings are left waiting for it, and keep no result.
        """
        cdef bint is_whole
        with cython.critical_section(self):
            self.is_running = False
            is_whole = self.holders == 1 and not self.is_spoiled
        outer = self.outer_audience
        if outer is None:
            return is_whole
        if type(outer) is Recording:
            with cython.critical_section(outer):
                if (<Recording>outer).nested is self:
                    (<Recording>outer).nested = None
        if self.other_reads is not None or self.effects_heard is not None:
            self.hand_up()
        elif self.first_read is not None:
            tell(outer, self.first_read)
        if not is_sole_and_running(outer):
            self.skip_ended_outers()
        change_holders(self, -1)
        return is_whole

    cdef int skip_ended_outers(self) except -1:
        """Tasks that start tasks would otherwise keep every recording before them alive."""
        old = self.outer_audience
        new = running_part(old)
        change_holders(new, 1)
        with cython.critical_section(self):
            self.outer_audience = new
        return change_holders(old, -1)

    cdef inline void forget(self) noexcept:
        """A snapshot may keep the recording alive, but must not keep what it read."""
        with cython.critical_section(self):
            released = self.first_read
            self.first_read = None
        if self.other_reads is not None or self.effects_heard is not None:
            with cython.critical_section(self):
                released_too = [self.other_reads, self.effects_heard]
                self.other_reads = self.effects_heard = None
            del released_too
        del released

    cdef inline bint keep(self, Read read) except -1:
        """Returns False if the outer recordings must be told instead."""
        cdef Read earlier
        if read.kind == EFFECTS:
            return self.keep_effect(read)
        with cython.critical_section(self):
            if not self.is_running:
                return False
            earlier = self.first_read
            if earlier is None:
                self.first_read = read
                return True
        if earlier.source is not read.source:
            reads = self.other_reads_now()
            with cython.critical_section(self):
                if not self.is_running:
                    return False
                earlier = <Read>reads.setdefault(read.source, read)
        if earlier is read or (earlier.level == read.level and are_same(earlier.value, read.value)):
            return True
        self.is_spoiled = True
        return False

    cdef inline dict other_reads_now(self):
        cdef dict reads
        with cython.critical_section(self):
            reads = self.other_reads
        if reads is None:
            reads = {}
            with cython.critical_section(self):
                if self.other_reads is not None:
                    reads = self.other_reads
                elif self.is_running:
                    self.other_reads = reads
        return reads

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


cdef int change_holders(object audience, int change) except -1:
    """A recording holds its outer ones for as long as it has holders itself."""
    cdef Recording recording
    cdef bint has_turned
    while type(audience) is Recording:
        recording = <Recording>audience
        with cython.critical_section(recording):
            recording.holders += change
            has_turned = recording.holders == (1 if change > 0 else 0)
            audience = recording.outer_audience
        if not has_turned:
            return 0
    if audience is not None:
        for member, hears in <tuple>audience:
            if <int>hears & SHARED:
                change_holders(member, change)
    return 0


cdef int tell(object audience, Read read) except -1:
    cdef Recording recording
    while type(audience) is Recording:
        recording = <Recording>audience
        if read.level >= recording.level:
            for part in parts_outside(read, recording.level):
                tell(recording, <Read>part)
            return 0
        if recording.keep(read):
            return 0
        with cython.critical_section(recording):
            audience = recording.outer_audience
    return 0 if audience is None else tell_each(<tuple>audience, read)


cdef int tell_each(tuple members, Read read) except -1:
    cdef int hears
    Py_EnterRecursiveCall(" while recording a read")
    try:
        for recording, hears in members:
            if hears & read.kind:
                tell(recording, read)
            elif hears & SHARED:
                for default in defaults_in(read):
                    tell(recording, <Read>default)
    finally:
        Py_LeaveRecursiveCall()
    return 0
