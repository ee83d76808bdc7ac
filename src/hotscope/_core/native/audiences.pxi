cdef inline bint is_recorded(hs_thread *thread) noexcept:
    """Whether a recording may be listening to the thread or to its context."""
    return thread.tracking.recorded or (uses_contexts() and is_context_recorded())


cdef bint is_context_recorded() noexcept:
    # A scope that awaits the sweep may be hiding one.
    cdef Frame top = <Frame>hs_top_frame()
    if top.is_recorded:
        return True
    return top.depth != 0 and HS_LOAD(top.swept_at) != HS_LOAD(hs_context_drops)


cdef inline object current_audience(hs_thread *thread):
    cdef PyObject *sole
    if hs_has_plain_audience(thread, &sole):
        return or_none(sole)
    return audience_with_context(thread) if uses_contexts() else audience_on_thread(thread)


cdef object audience_with_context(hs_thread *thread):
    cdef Frame frame = current_frame()
    threads = audience_on_thread(thread)
    if threads is (frame.audience if frame.is_recorded else None):
        return threads
    cdef dict members = {}
    if frame.is_recorded:
        gather(members, frame.audience, CONTEXT | SHARED)
        if not members:
            frame.is_recorded = False
    gather(members, threads, EVERYTHING & ~CONTEXT)
    return audience_from(members)


cdef inline object audience_on_thread(hs_thread *thread):
    if thread.tracking.listener == 0:
        return None
    cdef hs_entry *entry = &thread.entries.items[thread.tracking.listener - 1]
    if entry.action == HS_RECORD and (<Recording>entry.value).c.is_running:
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
    cdef Py_ssize_t listener = thread.tracking.listener
    while listener != 0 and allowed != 0:
        entry = &thread.entries.items[listener - 1]
        if entry.action == HS_RECORD:
            gather(members, <object>entry.value, allowed)
            break
        if entry.action == HS_MUTE:
            allowed &= EFFECTS
        elif entry.action == HS_LISTEN:
            gather(members, (<StoredSnapshot>entry.value).audience, allowed & SHARED)
        else:
            gather(members, (<StoredSnapshot>entry.value).audience, allowed & ~LOCAL)
            allowed &= LOCAL | SHARED
        listener = entry.outer.listener
    for hears in members.values():
        if <int>hears & SHARED:
            break
    else:
        # A recording that has ended never runs again, so reads can take the fast path.
        thread.tracking.recorded = False
    return audience_from(members)


cdef inline int tell_listeners(Read read) except -1:
    return tell(current_audience(hs_thread_for_reading()), read)


def audience():
    return members_of(current_audience(hs_thread_for_reading()))


cdef object ask_if_recording(_home, PyObject **_args, Py_ssize_t _nargs):
    return is_recorded(hs_thread_for_reading())


# Each call of a tracked getter asks, so this takes the interpreter's fastest route.
is_recording = new_function(
    <hs_fastcall>ask_if_recording, None, f"{shared.PACKAGE}._core._native", "is_recording", ""
)


def is_observed():
    return hs_thread_for_reading().tracking.observed != 0


def report(source, value, uint64_t made_at=0, /):
    if is_recorded(hs_thread_for_reading()):
        read = new_read(source, value, 0, SHARED)
        read.made_at = made_at
        tell_listeners(read)


def report_bound(source, outside, int kind, /):
    cdef hs_thread *thread = hs_thread_for_reading()
    if is_recorded(thread):
        value, level = outside(current_frame().level if kind == CONTEXT else thread.tracking.level)
        read = new_read(source, value, level, kind)
        read.detail = outside
        tell_listeners(read)


def replay_on_hits(stack, effect, /):
    cdef hs_var *var = &active_variable(stack).var
    cdef hs_binding *base = beneath_pushes(hs_binding_of(hs_thread_for_reading(), var), 0)
    tell_listeners(new_read(effect, None, 0 if base == NULL else base.level, EFFECTS))
