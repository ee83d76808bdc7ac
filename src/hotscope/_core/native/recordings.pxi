# The rare steps of a recording, which csrc/cache/recording.c calls.

cdef object context_here():
    return current_context()


cdef object audience_here():
    return current_audience(hs_thread_for_reading())


cdef int join(object thing, object audience) except -1:
    cdef Recording outer, inner = <Recording>thing
    for outer, _ in members_of(audience):
        if outer.c.thread == inner.c.thread and outer.c.context != inner.c.context:
            inner.c.is_interleaved = True
        inner.c.is_interleaved |= outer.c.is_interleaved
    return add_to_each(audience, inner)


cdef int listen_in_context(object thing) except -1:
    cdef Recording recording = <Recording>thing
    entry = recording.context_entry = new_context_entry(recording)
    recording.c.is_listening_in_context = True
    return enter_context(entry)


cdef bint leave_context_if_on_top(object thing) noexcept:
    cdef Recording recording = <Recording>thing
    cdef ContextEntry entry = <ContextEntry>recording.context_entry
    cdef Frame top = <Frame>hs_top_frame()
    if not (top.entry is entry and hs_is_current_context(<PyObject *>top.context)):
        return False
    try:
        entry.closed = commit_frame(top, top.below)
    except MemoryError:
        return False
    if entry.closed:
        recording.context_entry, recording.c.is_listening_in_context = None, False
    return entry.closed


cdef int stop_listening_out_of_order(object thing) except -1:
    cdef Recording recording = <Recording>thing
    cdef hs_thread *thread
    cdef bint is_in_force
    cdef ContextEntry entry = <ContextEntry>recording.context_entry
    recording.context_entry, recording.c.is_listening_in_context = None, False
    try:
        check_for_open_scopes(recording, recording.c.scope_id, entry)
        if entry is not None:
            leave_context(entry)
    finally:
        if entry is not None:
            abandon(entry)
        if recording.c.scope_id != NULL:
            thread = hs_thread_for_closing()
            is_in_force = hs_index_of_scope(thread, recording.c.scope_id) >= 0
            hs_abandon(thread, &recording.c.scope_id)
            if not is_in_force:
                recording.mark_uncacheable(shared.LOST_SCOPE)
                shared.recordings.mark_all_uncacheable(recording.outer, shared.LOST_SCOPE)
    return 0


cdef int finish_with_extras(object thing) except -1:
    cdef Recording recording = <Recording>thing
    cdef bint has_inners
    with cython.critical_section(recording):
        has_inners = recording.c.first_inner != NULL or recording.other_inners is not None
        recording.c.is_running &= has_inners
    if hs_thread_for_reading().early_exits != recording.c.early_exits_seen:
        shared.recordings.mark_uncacheable_after_early_exit()
    check_for_new_modules(recording)
    if has_inners:
        pass_inners_on(recording)
    outer = outer_of(recording)
    if outer is None:
        return 0
    recording.hand_up()
    if not is_sole_and_running(outer):
        # Tasks that start tasks would otherwise keep every recording before them alive.
        running = running_part(outer)
        with cython.critical_section(recording):
            Py_CLEAR(recording.c.outer)  # `outer` holds it too.
            if running is not None:
                Py_INCREF(running)
                recording.c.outer = <PyObject *>running
        remove_from_each(running, recording)
    return remove_from_each(outer, recording)


cdef int pass_inners_on(Recording recording) except -1:
    try:
        shared.recordings.catch_up(recording)
    finally:
        with cython.critical_section(recording):
            recording.c.is_running = False
    inners = recording.inners()
    for inner in inners:
        add_to_each(outer_of(recording), <Recording>inner)
    with cython.critical_section(recording):
        Py_CLEAR(recording.c.first_inner)  # `inners` holds these too.
        recording.other_inners = None
    return 0


hs_module.look_at_modules = look_at_modules
hs_module.current_context = context_here
hs_module.current_audience = audience_here
hs_module.join = join
hs_module.listen_in_context = listen_in_context
hs_module.leave_context = leave_context_if_on_top
hs_module.stop_listening_out_of_order = stop_listening_out_of_order
hs_module.finish_with_extras = finish_with_extras
hs_module.forget_extras = forget_extras


cdef object enter_recording(Recording recording, PyObject **_args, Py_ssize_t _nargs):
    if recording.c.level != 0:
        raise RuntimeError("a recording starts only once")
    hs_recording_start(&recording.c, True)


cdef object exit_recording(Recording recording, PyObject **_args, Py_ssize_t _nargs):
    if recording.c.is_running:
        hs_recording_finish(&recording.c)
        hs_recording_forget(&recording.c)


hs_add_method(
    <PyTypeObject *>Recording, "__enter__", <hs_fastcall>enter_recording,
    b"__enter__($self, /)\n--\n\n",
)
hs_add_method(
    <PyTypeObject *>Recording, "__exit__", <hs_fastcall>exit_recording,
    b"__exit__($self, /, *exc_info)\n--\n\n",
)


def tick():
    return HS_ADD(hs_clock, 1) + 1
