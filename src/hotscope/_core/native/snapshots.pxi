@cython.final
@cython.no_gc_clear
cdef class Snapshot(StoredSnapshot):
    """An immutable record of which variables were bound, and to what, when it was taken.

    Get one from `hotscope.snapshot()`. It can be used on any thread, any number of times, and can
    be pickled if its values can. It leaves out variables declared with `propagate=False`.
    """

    @property
    def _audience(self):
        return members_of(self.audience)

    def __init__(self, *args, **kwargs):
        raise TypeError("Snapshot cannot be created directly; call hotscope.snapshot()")

    def scope(self):
        """Return a scope in which the snapshot's bindings replace the current ones."""
        return computed_scope("snapshot", None, self)

    def adopt(self, *_):
        """Apply the snapshot's bindings to the calling thread until that thread ends.

        Inside `Snapshot.run` or a function from `propagate`, they last only until that call
        returns. This method ignores its arguments and can be pickled, so you can pass it as a
        pool's `initializer` or a data loader's `worker_init_fn`.
        """
        shared.snapshots.adopt(self)

    def items(self):
        """Return a (name, value) pair for each variable that was bound."""
        return shared.snapshots.list_snapshot(self)

    def __repr__(self):
        return shared.snapshots.describe_snapshot(self)

    def __reduce__(self):
        return shared.snapshots.reduce_snapshot(self)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo, /):
        return self


cdef Snapshot empty_snapshot = Snapshot.__new__(Snapshot)


cdef object run_in_snapshot(Snapshot snapshot, PyObject **args, Py_ssize_t nargs, PyObject *names):
    cdef hs_scope_id *scope_id = NULL
    cdef ContextEntry entry = None
    if nargs == 0:
        raise TypeError("run() needs a function to call")
    if would_reach_other_requests(snapshot) and snapshot is not empty_snapshot:
        if "greenlet" in <dict>modules and shared.requests.current_greenlet() is not None:
            snapshot = <Snapshot?>shared.requests.snapshot_for_request(snapshot)
    cdef bint is_bare = snapshot._context_head is None and snapshot.audience is None
    thread_for_scope()
    open_snapshot(snapshot, snapshot, &scope_id)
    try:
        if uses_contexts() and not (is_bare and is_context_bare()):
            entry = new_context_entry(context_part(snapshot))
            enter_context(entry)
        return PyObject_Vectorcall(<object>args[0], args + 1, nargs - 1, names)
    finally:
        end_run(&scope_id, entry)


cdef inline int end_run(hs_scope_id **scope_id, ContextEntry entry) except -1:
    if not uses_contexts():
        return hs_discard(hs_thread_for_closing(), scope_id)
    try:
        close_all(lift_from_context(entry))
        if entry is not None:
            entry.closed = True
    finally:
        if entry is not None:
            abandon(entry)
        hs_discard(hs_thread_for_closing(), scope_id)
    return 0


cdef object take_snapshot(_home, PyObject **_args, Py_ssize_t nargs):
    if nargs != 0:
        raise TypeError(f"snapshot() takes no arguments ({nargs} given)")
    cdef Snapshot snapshot = Snapshot.__new__(Snapshot)
    cdef Frame frame = current_frame() if uses_contexts() else None
    cdef hs_thread *thread = hs_thread_for_reading()
    snapshot._head = hs_binding_share(thread.heads[<int>HS_CARRIED])
    snapshot._generation = thread.generation
    snapshot.tracking.level = thread.tracking.level
    if frame is not None:
        snapshot._context_head = frame.head
        snapshot._generation = max(snapshot._generation, frame.generation)
        snapshot.tracking.level = max(snapshot.tracking.level, frame.level)
    if thread.tracking.listener != 0 or (frame is not None and frame.is_recorded):
        snapshot.audience = current_audience(thread)
    if snapshot.audience is not None:
        snapshot.tracking.listener = True
        snapshot.tracking.recorded = is_recorded(thread)
        snapshot.tracking.observed = thread.tracking.observed
    elif snapshot._generation == MAX_GENERATIONS:
        if length_of(snapshot._head) + length_of(snapshot._context_head) > SHORT_CHAIN:
            return shared.chains.compact_snapshot(snapshot)
    return snapshot


cdef inline Py_ssize_t length_of(object head) noexcept:
    return 0 if head is None else (<hs_binding *><PyObject *>head).depth


def heads():
    in_context = current_frame().head
    cdef hs_thread *thread = hs_thread_for_reading()
    carried = hs_binding_share(thread.heads[<int>HS_CARRIED])
    local = hs_binding_share(thread.heads[<int>HS_LOCAL])
    return carried, local, in_context


def getter_calls():
    cdef Recording recording
    for head in heads():
        if head is not None and head.level:
            return None
    audience = current_audience(hs_thread_for_reading())
    outermost = audience
    while type(outermost) is Recording:
        outermost = outer_of(<Recording>outermost)
    if outermost is not None:
        return None
    calls = {}
    if audience is not None:
        recording = <Recording>audience
        with cython.critical_section(recording):
            if recording.getter_calls is not None:
                return recording.getter_calls
            if recording.c.is_running:
                recording.getter_calls, recording.c.has_extras = calls, True
    return calls


hs_add_keyword_method(
    <PyTypeObject *>Snapshot, "run", <hs_fastcall>run_in_snapshot,
    b"run($self, function, /, *args, **kwargs)\n--\n\n"
    b"Call `function(*args, **kwargs)` with the snapshot's bindings, and return its result.\n\n"
    b"The current bindings are hidden during the call. Any scope that the function "
    b"leaves open is\n"
    b"closed when it returns.",
)
snapshot = new_function(
    <hs_fastcall>take_snapshot, None, shared.PACKAGE, "snapshot",
    "Return a `Snapshot` of the current bindings, to run work with them later or elsewhere.",
)
EMPTY_SNAPSHOT = empty_snapshot
