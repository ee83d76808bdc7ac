cdef list unwrapped_modules = shared.unwrapped_modules
cdef Py_ssize_t modules_at_last_look = -1


cdef inline Py_ssize_t count_unwrapped_modules() except -1:
    """First wraps those that have been imported."""
    global modules_at_last_look
    cdef Py_ssize_t count = len(<dict>modules)
    if len(unwrapped_modules) != 0 and modules_at_last_look != count:
        if shared.workers.hear_workers():
            modules_at_last_look = count
    return len(unwrapped_modules)


@cython.final
@cython.freelist(16)
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Recording:
    cdef readonly Py_ssize_t level
    cdef readonly bint is_running
    cdef str first_flaw
    cdef readonly uint64_t thread
    cdef readonly object context
    cdef bint is_interleaved
    cdef bint is_in_context
    cdef public bint is_observing
    cdef uint64_t started_at
    cdef uint64_t exposures_seen
    cdef object outer_audience
    cdef object context_entry
    # Most calls read one source or none, and run one inner call at a time. They need no dict.
    cdef Read first_read
    cdef dict other_reads
    cdef Recording first_inner
    cdef dict other_inners
    cdef dict effects_seen
    cdef dict getter_calls
    cdef object own_notes
    cdef Py_ssize_t unwrapped_count

    @property
    @cython.critical_section
    def outer(self):
        return members_of(self.outer_audience)

    @property
    def notes(self):
        fresh = shared.polling.Notes() if self.own_notes is None else None
        with cython.critical_section(self):
            if self.own_notes is None:
                self.own_notes = fresh
            notes = self.own_notes
        return self.notes if notes is None else notes

    @property
    def flaw(self):
        if self.is_running:
            self.check_for_new_modules()
        with cython.critical_section(self):
            flaw = self.first_flaw
        return shared.LATE_CONTEXTS if flaw is None and self.is_spoiled() else flaw

    @cython.critical_section
    def spoil(self, str flaw not None, /):
        if self.first_flaw is None:
            self.first_flaw = flaw

    cdef inline int check_for_new_modules(self) except -1:
        if count_unwrapped_modules() != self.unwrapped_count:
            self.spoil(shared.LATE_THREADS)
        return 0

    cdef inline bint is_spoiled(self) noexcept:
        cdef bint began_before_contexts = self.is_in_context != (HS_LOAD(hs_contexts_in_use) != 0)
        return self.first_flaw is not None or began_before_contexts

    def values(self):
        return {(<Read>read).source: (<Read>read).value for read in self.reads(False)}

    @cython.critical_section
    def effects(self):
        return () if self.effects_seen is None else tuple(PyDict_Keys(self.effects_seen))

    cdef list reads(self, bint with_effects):
        cdef list reads = []
        with cython.critical_section(self):
            if self.first_read is not None:
                reads.append(self.first_read)
            if self.other_reads is not None:
                reads += PyDict_Values(self.other_reads)
            if with_effects and self.effects_seen is not None:
                reads += PyDict_Values(self.effects_seen)
        return reads

    cpdef list inners(self):
        cdef list inners = []
        with cython.critical_section(self):
            if self.first_inner is not None:
                inners.append(self.first_inner)
            if self.other_inners is not None:
                inners += PyDict_Keys(self.other_inners)
        return inners

    cpdef hand_up(self):
        with cython.critical_section(self):
            outer = self.outer_audience
        for read in self.reads(True):
            tell(outer, <Read>read)

    cdef inline void forget(self) noexcept:
        """A snapshot may keep the recording alive, but must not keep what it read."""
        with cython.critical_section(self):
            first, others, effects = self.first_read, self.other_reads, self.effects_seen
            calls, notes = self.getter_calls, self.own_notes
            self.first_read = self.other_reads = self.effects_seen = self.getter_calls = None
            self.own_notes = None
        del first, others, effects, calls, notes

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
                earlier = self.first_read = read
        if earlier.source is not read.source:
            spare = {} if self.other_reads is None else None
            with cython.critical_section(self):
                if not self.is_running:
                    return False
                if self.other_reads is None:
                    self.other_reads = spare
                earlier = <Read>self.other_reads.setdefault(read.source, read)
        if earlier is read and may_have_contents(read.value):
            shared.keys.note_contents(self, read.source, read.value)
        if earlier is read or (earlier.level == read.level and are_same(earlier.value, read.value)):
            return True
        if read.kind == SHARED and read.source._is_polled:
            shared.polling.note_other_answer(self, read.source, earlier.value, read.value)
            return True
        self.spoil(shared.TWO_ANSWERS.format(read.source.name))
        return False

    cdef bint keep_effect(self, Read effect) except -1:
        cdef dict effects = {}
        with cython.critical_section(self):
            if not self.is_running:
                return False
            if self.effects_seen is None:
                self.effects_seen = effects
            effects = self.effects_seen
        if (<Read>effects.setdefault(effect.source, effect)).level > effect.level:
            effects[effect.source] = effect
        return self.is_running

    cdef inline bint add_inner(self, Recording inner) except -1:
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

    cdef inline int remove_inner(self, Recording inner) except -1:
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


cdef inline int join(object audience, Recording inner) except -1:
    """Lets each recording of `audience` take what `inner` has read, should it end first."""
    if type(audience) is Recording and (<Recording>audience).add_inner(inner):
        return 0
    cdef list members = list(members_of(audience))
    for recording, hears in members:
        if <int>hears & SHARED and not (<Recording>recording).add_inner(inner):
            members += recording.outer
    return 0


cdef inline int leave(object audience, Recording inner) except -1:
    if type(audience) is Recording:
        return (<Recording>audience).remove_inner(inner)
    for recording, _ in members_of(audience):
        (<Recording>recording).remove_inner(inner)
    return 0


# An audience is None, a Recording that is told of everything, or a tuple of (Recording, kinds).

cdef inline bint is_sole_and_running(object audience) noexcept:
    return type(audience) is Recording and (<Recording>audience).is_running


cdef tuple members_of(object audience):
    if type(audience) is Recording:
        return ((audience, <int>EVERYTHING),)
    return () if audience is None else <tuple>audience


cdef int gather(dict members, object audience, int allowed) except -1:
    """Adds the running recordings of `audience`. One that has ended stands for its outer ones."""
    cdef Recording recording
    cdef int hears
    while type(audience) is Recording:
        recording = <Recording>audience
        if recording.is_running:
            members[recording] = <int>members.get(recording, 0) | allowed
            return 0
        with cython.critical_section(recording):
            audience = recording.outer_audience
    if audience is None:
        return 0
    hs_enter_recursion(" while recording a read")
    try:
        for recording, hears in <tuple>audience:
            if allowed & hears:
                gather(members, recording, allowed & hears)
    finally:
        hs_leave_recursion()
    return 0


cdef object audience_from(dict members):
    cdef tuple audience = tuple(members.items())
    if len(audience) == 1 and audience[0][1] == EVERYTHING:
        return audience[0][0]
    return audience or None


cdef object running_part(object audience):
    cdef dict members = {}
    gather(members, audience, EVERYTHING)
    return audience_from(members)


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
    hs_enter_recursion(" while recording a read")
    try:
        for recording, hears in members:
            if hears & read.kind == read.kind:
                tell(recording, read)
                continue
            if hears & read.kind:
                side = side_of(read, hears & read.kind, (<Recording?>recording).level)
                if side is not None:
                    tell(recording, side)
            if hears & SHARED:
                for default in defaults_in(read):
                    tell(recording, <Read>default)
    finally:
        hs_leave_recursion()
    return 0
