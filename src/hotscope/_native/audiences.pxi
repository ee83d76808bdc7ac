# An audience is None, a Recording that hears everything, or a tuple of (Recording, what it hears).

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


cdef inline bint is_heard(hs_thread *thread) noexcept:
    """Whether a recording may be listening to the thread or to its context."""
    return thread.hearing.recorded or (uses_contexts() and is_context_heard())


cdef bint is_context_heard() noexcept:
    # A scope that awaits the sweep may be hiding one.
    cdef Frame top = <Frame>hs_top_frame()
    return top.is_heard or (top.depth != 0 and HS_LOAD(top.swept_at) != HS_LOAD(hs_context_drops))


cdef inline object current_audience(hs_thread *thread):
    return with_contexts_audience(thread) if uses_contexts() else threads_audience(thread)


cdef object with_contexts_audience(hs_thread *thread):
    cdef Frame frame = current_frame()
    threads = threads_audience(thread)
    if threads is (frame.audience if frame.is_heard else None):
        return threads
    cdef dict members = {}
    if frame.is_heard:
        gather(members, frame.audience, CONTEXT | SHARED)
        if not members:
            frame.is_heard = False
    gather(members, threads, EVERYTHING & ~CONTEXT)
    return audience_from(members)


cdef inline object threads_audience(hs_thread *thread):
    if thread.hearing.listener == 0:
        return None
    cdef hs_entry *entry = &thread.entries.items[thread.hearing.listener - 1]
    if entry.action == HS_RECORD and (<Recording>entry.value).is_running:
        return <object>entry.value
    # A finalizer could change the entries in the middle of the walk.
    cdef int gc_was_enabled = hs_pause_gc()
    try:
        return gather_from_entries(thread)
    finally:
        hs_resume_gc(gc_was_enabled)


cdef object gather_from_entries(hs_thread *thread):
    cdef dict members = {}
    cdef hs_entry *entry
    cdef int allowed = EVERYTHING
    cdef Py_ssize_t listener = thread.hearing.listener
    while listener != 0 and allowed != 0:
        entry = &thread.entries.items[listener - 1]
        if entry.action == HS_RECORD:
            gather(members, <object>entry.value, allowed)
            break
        if entry.action == HS_MUTE:
            allowed &= EFFECTS
        elif entry.action == HS_LISTEN:
            gather(members, (<Snapshot>entry.value)._audience, allowed & SHARED)
        else:
            gather(members, (<Snapshot>entry.value)._audience, allowed & ~LOCAL)
            allowed &= LOCAL | SHARED
        listener = entry.outer.listener
    for hears in members.values():
        if <int>hears & SHARED:
            break
    else:
        # A recording that has ended never runs again, so reads can take the fast path.
        thread.hearing.recorded = False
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
            if hears & read.kind:
                tell(recording, read)
            elif hears & SHARED:
                for default in defaults_in(read):
                    tell(recording, <Read>default)
    finally:
        hs_leave_recursion()
    return 0


cdef inline int tell_listeners(Read read) except -1:
    return tell(current_audience(hs_thread_for_reading()), read)


def audience():
    return members_of(current_audience(hs_thread_for_reading()))


def is_recording():
    return is_heard(hs_thread_for_reading())


def is_observed():
    return hs_thread_for_reading().hearing.observed != 0


def report(source, value, uint64_t made_at=0, /):
    if is_heard(hs_thread_for_reading()):
        read = new_read(source, value, 0, SHARED)
        read.made_at = made_at
        tell_listeners(read)


def report_bound(source, outside, int kind, /):
    cdef hs_thread *thread = hs_thread_for_reading()
    if is_heard(thread):
        value, level = outside(current_frame().level if kind == CONTEXT else thread.hearing.level)
        read = new_read(source, value, level, kind)
        read.detail = outside
        tell_listeners(read)


def replay_on_hits(stack, effect, /):
    cdef hs_var *var = &active_variable(stack).var
    cdef hs_binding *base = beneath_pushes(hs_binding_of(hs_thread_for_reading(), var), 0)
    tell_listeners(new_read(effect, None, 0 if base == NULL else base.level, EFFECTS))
