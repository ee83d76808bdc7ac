cdef uint64_t clock = 0


cdef inline int start_recording(Recording recording, outer) except -1:
    recording.unwrapped_count = count_unwrapped_modules()
    recording.context = current_context()
    cdef hs_thread *thread = hs_thread_for_reading()
    recording.level = thread.tracking.level + 1
    if uses_contexts():
        recording.is_in_context = True
        recording.level = max(recording.level, (<Frame>hs_top_frame()).level + 1)
    recording.started_at = HS_LOAD(clock)
    recording.thread, recording.exposures_seen = thread.tstate_id, thread.exposures
    recording.outer_audience = outer
    recording.is_running = True
    if outer is None:
        return 0
    if type(outer) is Recording:
        note_interleaving(recording, <Recording>outer)
    else:
        for member, _ in <tuple>outer:
            note_interleaving(recording, <Recording>member)
    return join(outer, recording)


cdef inline void note_interleaving(Recording inner, Recording outer) noexcept:
    cdef bint has_switched = outer.thread == inner.thread and outer.context is not inner.context
    if outer.is_interleaved or has_switched:
        inner.is_interleaved = True


cdef inline int begin_listening(Recording recording, guard, hs_ticket **handle) except -1:
    """As a scope of it, until `end_listening`, which must follow even if this fails."""
    open_recording(recording, guard, handle)
    if recording.is_in_context:
        entry = recording.context_entry = new_context_entry(recording)
        enter_context(entry)
    return 0


cdef inline int end_listening(Recording recording, hs_ticket **handle) except -1:
    cdef hs_thread *thread
    cdef bint is_in_force
    cdef ContextEntry half = <ContextEntry>recording.context_entry
    recording.context_entry = None
    try:
        check_for_open_scopes(recording, handle[0], half)
        if half is not None:
            leave_context(half)
    finally:
        if half is not None:
            abandon(half)
        if handle[0] != NULL:
            thread = hs_thread_for_closing()
            is_in_force = hs_index_of_scope(thread, handle[0]) >= 0
            hs_abandon(thread, handle)
            if not is_in_force:
                recording.spoil(shared.LOST_SCOPE)
                shared.recordings.spoil_all(recording.outer, shared.LOST_SCOPE)
    return 0


cdef int finish_recording(Recording recording) except -1:
    """If this fails, the outer recordings still have it as an inner, and take its reads."""
    cdef bint has_inners
    with cython.critical_section(recording):
        has_inners = recording.first_inner is not None or recording.other_inners is not None
        recording.is_running = has_inners
    if hs_thread_for_reading().exposures != recording.exposures_seen:
        shared.recordings.spoil_for_exposure()
    recording.check_for_new_modules()
    if has_inners:
        pass_inners_on(recording)
    outer = recording.outer_audience
    if outer is None:
        return 0
    if recording.other_reads is not None or recording.effects_seen is not None:
        recording.hand_up()
    elif recording.first_read is not None:
        tell(outer, recording.first_read)
    if not is_sole_and_running(outer):
        # Tasks that start tasks would otherwise keep every recording before them alive.
        running = running_part(outer)
        with cython.critical_section(recording):
            recording.outer_audience = running
        leave(running, recording)
    return leave(outer, recording)


cdef int pass_inners_on(Recording recording) except -1:
    try:
        shared.recordings.catch_up(recording)
    finally:
        with cython.critical_section(recording):
            recording.is_running = False
    for inner in recording.inners():
        join(recording.outer_audience, <Recording>inner)
    with cython.critical_section(recording):
        released = [recording.first_inner, recording.other_inners]
        recording.first_inner = recording.other_inners = None
    del released
    return 0


cdef object enter_recording(Recording recording, PyObject **_args, Py_ssize_t _nargs):
    if recording.level != 0:
        raise RuntimeError("a recording starts only once")
    start_recording(recording, current_audience(hs_thread_for_reading()))


cdef object exit_recording(Recording recording, PyObject **_args, Py_ssize_t _nargs):
    if recording.is_running:
        finish_recording(recording)
        recording.forget()


hs_add_method(
    <PyTypeObject *>Recording, "__enter__", <hs_fastcall>enter_recording,
    b"__enter__($self, /)\n--\n\n",
)
hs_add_method(
    <PyTypeObject *>Recording, "__exit__", <hs_fastcall>exit_recording,
    b"__exit__($self, /, *exc_info)\n--\n\n",
)


def tick():
    return HS_ADD(clock, 1) + 1
