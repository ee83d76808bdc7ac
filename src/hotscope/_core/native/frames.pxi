cdef extern from "Python.h":
    object PyContext_CopyCurrent()

# `pure/frames.py` says what this is for.
cdef bint is_collecting = False


@cython.final
@cython.freelist(16)
@cython.no_gc_clear
cdef class ContextEntry:
    cdef hs_var *var   # set for a single binding
    cdef bint is_push
    cdef object value  # that binding's; else the steps
    cdef readonly bint is_set
    cdef public bint is_marker
    cdef public bint is_test
    cdef readonly bint is_abandoned
    cdef public bint closed
    cdef public uint32_t origin

    def __init__(self, steps, bint is_set=False):
        self.value = steps
        self.var = NULL
        self.is_set = is_set

    @property
    def steps(self):
        if self.var == NULL:
            return self.value
        return ((<object>self.var.object, self.value, self.is_push),)


# hs_frame expects its fields directly after the header, so no cdef methods: they add a vtable.
@cython.final
@cython.freelist(16)
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Frame:
    cdef uint64_t unrecorded_at
    cdef hs_head *table  # `head`, or NULL
    cdef uint64_t swept_at
    cdef Py_ssize_t level
    cdef object audience
    cdef bint is_recorded
    cdef readonly object head
    cdef readonly Frame below
    cdef readonly ContextEntry entry
    cdef readonly object context
    cdef int generation
    cdef Py_ssize_t scope_count
    cdef readonly Py_ssize_t depth
    cdef public Py_ssize_t compact_at

    def __dealloc__(self):
        hs_uncache_frame(<PyObject *>self)


hs_context_init(Frame())
if not hs_knows_tstate:
    getattr(shared, "contexts")  # A finalizer may need it at shutdown, when imports fail.


cdef inline ContextEntry new_context_entry(object steps):
    cdef ContextEntry entry = ContextEntry.__new__(ContextEntry)
    entry.value = steps
    return entry


cdef inline bint uses_contexts() noexcept:
    return HS_LOAD(hs_contexts_in_use) != 0


cpdef Frame frame_over(Frame below, ContextEntry entry, context):
    if below is None or entry is None:
        raise TypeError("expected a frame and an entry")
    cdef Frame frame = Frame.__new__(Frame) if entry.var == NULL else frame_for_binding(below)
    frame.scope_count = (below.scope_count if below.context is context else 0) + (not entry.is_set)
    if frame.scope_count > HS_MAX_SCOPES:
        raise shared.too_many_scopes_error("in one context")
    frame.below = below
    frame.entry = entry
    frame.context = context
    frame.depth = below.depth + 1
    frame.compact_at = below.compact_at
    frame.level = below.level
    frame.generation = below.generation
    if below.is_recorded:
        frame.audience = below.audience

    if entry.var != NULL:
        bind(frame.head, entry.var, entry.value, entry.is_push, frame)
    else:
        frame.head = below.head
        apply_steps(frame, entry.value)
    frame.table = head_of(frame.head)
    frame.is_recorded = frame.audience is not None
    frame.swept_at = 0 if entry.is_abandoned else HS_LOAD(below.swept_at)
    frame.unrecorded_at = 0 if frame.is_recorded else frame.swept_at
    return frame


cdef inline Frame frame_for_binding(Frame below):
    """A frame with an empty head. Making the two anew is a fifth of a scope."""
    cdef hs_thread *thread = hs_thread_for_closing()
    cdef Frame frame
    if thread.spare_frame == NULL:
        frame = Frame.__new__(Frame)
        frame.head = hs_head_new(below.table)
    else:
        frame = <Frame>thread.spare_frame
        Py_CLEAR(thread.spare_frame)
        hs_head_lay_over(frame.table, below.table)
        PyObject_GC_Track(<PyObject *>frame)
    return frame


cdef inline void keep_as_spare(Frame frame) noexcept:
    """For one that was just left, unless a copy of the context or a snapshot has seen it."""
    if frame.entry.var == NULL or frame.is_recorded or not hs_is_unshared(frame):
        return
    if hs_head_empty(frame.table):
        PyObject_GC_UnTrack(<PyObject *>frame)  # so that `gc.get_objects()` does not show it
        frame.below = frame.entry = None
        thread = hs_thread_for_closing()
        if thread.spare_frame == NULL and thread != &hs_blank_thread:
            Py_INCREF(frame)
            thread.spare_frame = <PyObject *>frame


cdef inline hs_head *head_of(object head) noexcept:
    return NULL if head is None else <hs_head *><PyObject *>head


cdef inline int bind(object head, hs_var *var, value, bint pushed, Frame frame) except -1:
    return hs_head_bind(head_of(head), var, value, pushed, frame.level, frame.entry.origin)


cdef int apply_steps(Frame frame, object steps) except -1:
    if type(steps) is Recording:
        frame.audience = steps
        frame.level = max(frame.level, (<Recording>steps).c.level)
    elif steps is None:
        frame.audience = None
    elif type(steps) is not tuple:
        snapshot = <StoredSnapshot?>steps
        frame.head = snapshot._context_head
        frame.generation = min(snapshot._generation + 1, MAX_GENERATIONS)
        add_listeners(frame, snapshot, CONTEXT | SHARED, SHARED)
    else:
        head = None
        for step in <tuple>steps:
            if type(step) is tuple:
                variable, value, pushed = <tuple>step
                if head is None:
                    head = hs_head_new(head_of(frame.head))
                bind(head, &active_variable(variable).var, value, pushed is True, frame)
            elif type(step) is not Boundary:
                add_listeners(frame, <StoredSnapshot?>step, SHARED, EVERYTHING)
        if head is not None:
            frame.head = head
    return 0


cdef inline int add_listeners(
    Frame frame, StoredSnapshot snapshot, int brought, int kept
) except -1:
    frame.level = max(frame.level, snapshot.tracking.level)
    if snapshot.audience is not None or frame.audience is not None:
        members = {}
        gather(members, snapshot.audience, brought)
        gather(members, frame.audience, kept)
        frame.audience = audience_from(members)
    return 0


def top_frame():
    return <Frame>hs_top_frame()


cdef inline Frame current_frame():
    cdef Frame frame = <Frame>hs_top_frame()
    return frame if HS_LOAD(frame.unrecorded_at) == HS_LOAD(hs_context_drops) else swept(frame)


cdef Frame swept(Frame top):
    cdef uint64_t drops = HS_LOAD(hs_context_drops)
    cdef Frame frame = top
    while frame.depth != 0 and HS_LOAD(frame.swept_at) != drops:
        if frame.entry.is_abandoned:
            shared.context_edits.sweep_context()
            return current_frame()
        frame = frame.below
    frame = top
    while frame is not None and HS_LOAD(frame.swept_at) != drops:
        HS_STORE(frame.swept_at, drops)
        frame = frame.below
    if not top.is_recorded:
        HS_STORE(top.unrecorded_at, drops)
    return top


cdef object context_by_public_api():
    """That may set a ContextVar, so in a collection it keeps what `commit_frame` does."""
    if is_collecting:
        hs_context_keep(hs_thread_for_opening(), PyContext_CopyCurrent())
    context = shared.contexts.current_context()
    if is_collecting:
        hs_context_keep(hs_thread_for_opening(), PyContext_CopyCurrent())
    return context


cpdef inline current_context():
    if not hs_knows_tstate:
        return context_by_public_api()
    return <object>hs_current_context(hs_thread_for_opening())


cpdef inline Frame frame_to_build_on(context):
    cdef Frame top = current_frame()
    if top.context is context or top.depth < SHORT_CHAIN + top.compact_at:
        return top
    shared.context_edits.compact_context()
    return current_frame()


cpdef inline bint commit_frame(Frame top, Frame frame) except -1:
    if is_collecting:
        hs_context_keep(hs_thread_for_opening(), (PyContext_CopyCurrent(), frame))
    return hs_context_commit(hs_thread_for_closing(), top, frame, is_collecting)


cdef object note_collection(_home, PyObject **args, Py_ssize_t nargs):
    global is_collecting
    is_collecting = nargs != 0 and <object>args[0] == "start"


cdef inline int enter_context(ContextEntry entry) except -1:
    context = current_context()
    while True:
        top = frame_to_build_on(context)
        if commit_frame(top, frame_over(top, entry, context)):
            return 0


cdef inline bint is_on_top(ContextEntry entry, Frame top) except -1:
    return top.entry is entry and top.context is current_context()


cdef inline bint may_leave(ContextEntry entry) except -1:
    if is_on_top(entry, <Frame>hs_top_frame()) or entry.closed:
        return True
    return shared.context_edits.is_open_here(entry)


cdef inline int leave_context(ContextEntry entry) except -1:
    """If this context cannot leave `entry`, it is abandoned."""
    cdef Frame top = <Frame>hs_top_frame()
    try:
        if is_on_top(entry, top) and commit_frame(top, top.below):
            entry.closed = True
        elif not entry.closed:
            shared.context_edits.leave_in_context(entry)
    finally:
        abandon(entry)
    return 0


cdef inline void abandon(ContextEntry entry) noexcept:
    """Has every context that holds `entry` drop it before its next read, unless it is closed."""
    if not entry.closed:
        entry.closed = entry.is_abandoned = True
        HS_ADD(hs_context_drops, 1)


cdef inline bint is_context_bare() noexcept:
    """The bottom can then stand for a marker, which spares two changes to the ContextVar."""
    return hs_top_frame() == hs_bottom_frame


cdef int lay_in_context(ContextEntry marker, tuple entries) except -1:
    """Applies `marker`, unless it is None, and then those of `entries` that are still open."""
    cdef ContextEntry entry
    cdef bint is_skipped
    context = current_context()
    while True:
        frame = top = frame_to_build_on(context)
        if marker is not None:
            frame = frame_over(top, marker, context)
        is_skipped = False
        for entry in entries or ():
            is_skipped = is_skipped if entry.is_set else entry.closed
            if not is_skipped:
                frame = frame_over(frame, entry, context)
        if commit_frame(top, frame):
            return 0


cdef tuple lift_from_context(ContextEntry marker):
    """Leaves `marker`, or with None the bottom. Returns the entries above it, or None."""
    if marker is None and is_context_bare():
        return None
    cdef list entries = None
    cdef Frame top = <Frame>hs_top_frame()
    cdef Frame frame = top
    context = current_context()
    while frame.context is context and frame.entry is not marker:
        entries = entries or []
        entries.append(frame.entry)
        frame = frame.below
    cdef bint is_all_own = frame.depth == 0 if marker is None else frame.context is context
    if not (is_all_own and commit_frame(top, frame if marker is None else frame.below)):
        return tuple(shared.context_edits.lift_in_context(marker))
    if entries is None:
        return None
    entries.reverse()
    return tuple(entries)


cdef inline void close_all(tuple entries) noexcept:
    if entries is not None:
        for entry in entries:
            (<ContextEntry>entry).closed = True


cdef inline bint is_in_request() except -1:
    cdef hs_thread *thread = hs_thread_for_opening()
    if hs_is_current_context(thread.classified_context):
        return thread.is_request
    return classify_context()


cdef bint classify_context() except -1:
    cdef bint is_request = False
    context = current_context()
    if hs_thread_for_opening().classified_context == <PyObject *>context:
        return hs_thread_for_opening().is_request
    if ("greenlet" in <dict>modules or hs_is_entered(context())) and not hs_is_finalizing():
        is_request = shared.requests.is_request()
    hs_set_is_request(hs_thread_for_opening(), context, is_request)
    return is_request


cdef inline bint is_bound_in_context(hs_var *var) except -1:
    return var.store == HS_IN_BOTH and hs_head_find(current_frame().table, var) != NULL


cdef inline bint binds_in_context(hs_var *var, bint in_request) except -1:
    if var.is_context_owned or (in_request and var.is_unowned and not var.is_kept_on_thread):
        return True
    return is_bound_in_context(var)
