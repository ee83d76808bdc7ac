cdef list unwrapped_modules = shared.unwrapped_modules
hs_module.unwrapped_modules = <PyObject *>unwrapped_modules


cdef int look_at_modules() except -1:
    global hs_has_logging, hs_modules_seen
    cdef Py_ssize_t count = len(<dict>modules)
    if count != hs_modules_seen:
        hs_has_logging = "logging" in <dict>modules
        if len(unwrapped_modules) == 0 or shared.workers.hear_workers():
            hs_modules_seen = count
    return 0


cdef inline object or_none(PyObject *thing):
    return None if thing == NULL else <object>thing


# The C expects `c` directly after the header, so no cdef methods: they add a vtable.
@cython.final
@cython.freelist(8)
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Recording:
    cdef hs_recording c
    cdef object context_entry
    # Its extras. Whoever sets one also sets `c.has_extras`.
    cdef str first_reason
    cdef dict other_inners
    cdef dict effects_seen
    cdef dict getter_calls
    cdef object own_notes
    cdef list wakers

    def __dealloc__(self):
        hs_recording_free(&self.c)

    @property
    def level(self):
        return self.c.level

    @property
    def is_running(self):
        return self.c.is_running != 0

    @property
    def is_finished(self):
        return self.c.is_finished != 0

    @property
    def thread(self):
        return self.c.thread

    @property
    def context(self):
        return or_none(self.c.context)

    @property
    def is_observing(self):
        return self.c.is_observing != 0

    @is_observing.setter
    def is_observing(self, bint is_observing):
        self.c.is_observing = is_observing

    @property
    def is_given_up(self):
        return self.c.is_given_up != 0

    @is_given_up.setter
    def is_given_up(self, bint is_given_up):
        self.c.is_given_up = is_given_up

    @property
    def outer(self):
        return members_of(outer_of(self))

    @property
    def notes(self):
        fresh = shared.polling.Notes() if self.own_notes is None else None
        with cython.critical_section(self):
            if self.own_notes is None:
                self.own_notes, self.c.has_extras = fresh, True
            notes = self.own_notes
        return self.notes if notes is None else notes

    @property
    def why_uncacheable(self):
        if self.c.is_running:
            check_for_new_modules(self)
        with cython.critical_section(self):
            reason = self.first_reason
        return shared.LATE_CONTEXTS if reason is None and is_uncacheable(self) else reason

    @cython.critical_section
    def mark_uncacheable(self, str reason not None, /):
        if self.first_reason is None:
            self.first_reason, self.c.has_extras = reason, True

    def values(self):
        return {(<Read>read).source: (<Read>read).value for read in reads_of(self)}

    @cython.critical_section
    def effects(self):
        return () if self.effects_seen is None else tuple(PyDict_Keys(self.effects_seen))

    def inners(self):
        cdef list inners = []
        with cython.critical_section(self):
            if self.c.first_inner != NULL:
                inners.append(<object>self.c.first_inner)
            if self.other_inners is not None:
                inners += PyDict_Keys(self.other_inners)
        return inners

    def hand_up(self):
        cdef list reads = reads_of(self)
        with cython.critical_section(self):
            if self.effects_seen is not None:
                reads += PyDict_Values(self.effects_seen)
        outer = outer_of(self)
        for read in reads:
            tell(outer, <Read>read)

    def call_when_finished(self, waker, /):
        cdef list wakers = []
        with cython.critical_section(self):
            if not self.c.is_finished:
                if self.wakers is None:
                    self.wakers, self.c.has_extras = wakers, True
                self.wakers.append(waker)
                return
        waker()


# Cython's GC support cannot see into the C struct.
cdef traverseproc traverse_recording_fields = (<PyTypeObject *>Recording).tp_traverse


cdef int traverse_recording(PyObject *recording, visitproc visit, void *arg) noexcept:
    return (
        traverse_recording_fields(recording, visit, arg)
        or hs_recording_traverse(&(<Recording>recording).c, visit, arg)
    )


cdef int clear_recording(PyObject *recording) noexcept:
    """One that never ended and its inner one refer to each other."""
    Py_CLEAR((<Recording>recording).c.first_inner)
    return 0


(<PyTypeObject *>Recording).tp_traverse = <traverseproc>traverse_recording
(<PyTypeObject *>Recording).tp_clear = <inquiry>clear_recording
hs_module.recording_type = <PyTypeObject *>Recording


cdef inline object outer_of(Recording recording):
    with cython.critical_section(recording):
        return or_none(recording.c.outer)


cdef inline int check_for_new_modules(Recording recording) except -1:
    look_at_modules()
    if len(unwrapped_modules) != recording.c.unwrapped_count:
        recording.mark_uncacheable(shared.LATE_THREADS)
    return 0


cdef inline bint is_uncacheable(Recording recording) noexcept:
    cdef bint has_contexts = HS_LOAD(hs_contexts_in_use) != 0
    cdef bint began_before_contexts = recording.c.is_in_context != has_contexts
    return recording.first_reason is not None or began_before_contexts


cdef list reads_of(Recording recording):
    """Each step may run a finalizer, and other threads may add reads, so it goes by index."""
    cdef list reads = []
    cdef hs_read kept
    while True:
        with cython.critical_section(recording):
            if len(reads) >= recording.c.count:
                return reads
            kept = hs_reads_of(&recording.c)[len(reads)]
            source, value, details = <object>kept.source, <object>kept.value, or_none(kept.details)
        if details is None:
            details = read = new_read(source, value, kept.level, kind_on_thread(var_of(source)))
            read.uses_default, read.default = kept.uses_default, value
        reads.append(details)


cdef bint keep(Recording recording, Read read) except -1:
    """Returns False if the outer recordings must be told instead."""
    cdef hs_read first
    if read.kind == EFFECTS:
        return keep_effect(recording, read)
    if read.made_at > recording.c.started_at and id(recording) in read.source.makers:
        return True
    cdef hs_read wanted = hs_read(
        <PyObject *>read.source, <PyObject *>read.value, <PyObject *>read, read.level, False
    )
    cdef int outcome = hs_recording_keep(&recording.c, &wanted, &first)
    if outcome == HS_IS_NEW and not hs_is_scalar(read.value):
        if read.source._key is not None or hs_may_have_contents(read.value):
            shared.keys.note_contents(recording, read.source, read.value)
    if outcome in (HS_HAS_ENDED, HS_IS_NEW, HS_IS_KNOWN):
        return outcome != HS_HAS_ENDED
    earlier = <object>first.value
    Py_DECREF(earlier)
    if first.level == read.level and hs_are_same(earlier, read.value):
        return True
    if read.kind == SHARED and read.source._is_polled:
        shared.polling.note_other_answer(recording, read.source, earlier, read.value)
        return True
    recording.mark_uncacheable(shared.TWO_ANSWERS.format(read.source.name))
    return False


cdef bint keep_effect(Recording recording, Read effect) except -1:
    cdef dict effects = {}
    with cython.critical_section(recording):
        if not recording.c.is_running:
            return False
        if recording.effects_seen is None:
            recording.effects_seen, recording.c.has_extras = effects, True
        effects = recording.effects_seen
    if (<Read>effects.setdefault(effect.source, effect)).level > effect.level:
        effects[effect.source] = effect
    return recording.c.is_running


cdef int forget_extras(object thing) except -1:
    cdef Recording recording = <Recording>thing
    with cython.critical_section(recording):
        effects, calls, notes = recording.effects_seen, recording.getter_calls, recording.own_notes
        recording.effects_seen = recording.getter_calls = recording.own_notes = None
    del effects, calls, notes
    return 0


cdef bint add_inner(Recording outer, Recording inner) except -1:
    """Returns False if `outer` has ended."""
    cdef dict spare = {}
    with cython.critical_section(outer):
        if outer.c.is_running and outer.c.first_inner == NULL:
            Py_INCREF(inner)
            outer.c.first_inner = <PyObject *>inner
        elif outer.c.is_running and outer.c.first_inner != <PyObject *>inner:
            if outer.other_inners is None:
                outer.other_inners, outer.c.has_extras = spare, True
            outer.other_inners[inner] = None
        return outer.c.is_running


cdef int add_to_each(object audience, Recording inner) except -1:
    """Lets each recording of `audience` take what `inner` has read, should it end first."""
    cdef list members = list(members_of(audience))
    for recording, hears in members:
        if <int>hears & SHARED and not add_inner(<Recording>recording, inner):
            members += recording.outer
    return 0


cdef int remove_from_each(object audience, Recording inner) except -1:
    cdef Recording outer
    for outer, _ in members_of(audience):
        with cython.critical_section(outer):
            if outer.c.first_inner == <PyObject *>inner:
                Py_CLEAR(outer.c.first_inner)
            if outer.other_inners is not None:
                outer.other_inners.pop(inner, None)
    return 0


# An audience is None, a Recording that is told of everything, or a tuple of (Recording, kinds).

cdef inline bint is_sole_and_running(object audience) noexcept:
    return type(audience) is Recording and (<Recording>audience).c.is_running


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
        if recording.c.is_running:
            members[recording] = <int>members.get(recording, 0) | allowed
            return 0
        audience = outer_of(recording)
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
        if read.level >= recording.c.level:
            for part in parts_outside(read, recording.c.level):
                tell(recording, <Read>part)
            return 0
        if keep(recording, read):
            return 0
        audience = outer_of(recording)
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
                side = side_of(read, hears & read.kind, (<Recording?>recording).c.level)
                if side is not None:
                    tell(recording, side)
            if hears & SHARED:
                for default in defaults_in(read):
                    tell(recording, <Read>default)
    finally:
        hs_leave_recursion()
    return 0
