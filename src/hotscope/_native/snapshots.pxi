cdef extern from "Python.h":
    object PyObject_Vectorcall(object function, PyObject **args, size_t nargsf, PyObject *kwnames)

cdef int MAX_GENERATIONS = common.MAX_GENERATIONS
cdef Py_ssize_t SHORT_CHAIN = common.SHORT_CHAIN


@cython.final
@cython.freelist(16)
@cython.no_gc_clear
cdef class Snapshot:
    """The bindings that a thread had at one moment. Immutable."""

    cdef readonly object _head
    cdef readonly object _context_head
    cdef readonly int _generation
    cdef readonly object _audience
    cdef hs_hearing hearing

    def __init__(self, *args, **kwargs):
        raise TypeError("a Snapshot comes from hotscope.snapshot()")

    def scope(self):
        """Return a scope, or decorator, in which these bindings replace the thread's own."""
        return computed_scope("snapshot", None, self)

    def adopt(self, *_):
        """Enter these bindings for the rest of the calling thread's life. Arguments are ignored.

        It pickles, so it serves as a pool's `initializer` or a data loader's `worker_init_fn`.
        """
        upward.adopt(self)

    def items(self):
        """Return a (name, value) pair for each variable that was bound."""
        return upward.list_snapshot(self)

    def __repr__(self):
        return f"<Snapshot {dict(self.items())!r}>"

    def __reduce__(self):
        return upward.reduce_snapshot(self)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo, /):
        return self

    cdef inline bint is_bare(self) noexcept:
        return self._context_head is None and self._audience is None

    cdef Snapshot context_half(self):
        if self._head is None:
            return self
        cdef Snapshot half = Snapshot.__new__(Snapshot)
        half._context_head, half._generation = self._context_head, self._generation
        half._audience, half.hearing = self._audience, self.hearing
        return half

    cdef inline int open(self, guard, hs_ticket **handle) except -1:
        cdef hs_entry entry
        fill_entry(&entry, NULL, HS_SNAPSHOT, <PyObject *>self)
        entry.head = NULL if self._head is None else <hs_binding *><PyObject *>self._head
        entry.brings = self.hearing
        entry.generation = min(self._generation + 1, MAX_GENERATIONS)
        return hs_open(hs_thread_for_opening(), guard, handle, &entry, 1)


cdef object run_in_snapshot(Snapshot snapshot, PyObject **args, Py_ssize_t nargs, PyObject *names):
    cdef hs_ticket *ticket = NULL
    cdef ContextEntry entry = None
    if nargs == 0:
        raise TypeError("run() needs a function to call")
    snapshot.open(snapshot, &ticket)
    try:
        if uses_contexts() and not (snapshot.is_bare() and is_context_bare()):
            entry = new_context_entry(snapshot.context_half())
            enter_context(entry)
        return PyObject_Vectorcall(<object>args[0], args + 1, nargs - 1, names)
    finally:
        end_run(&ticket, entry)


cdef inline int end_run(hs_ticket **ticket, ContextEntry entry) except -1:
    if not uses_contexts():
        return hs_discard(hs_thread_for_closing(), ticket)
    try:
        close_all(lift_from_context(entry))
        if entry is not None:
            entry.closed = True
    finally:
        if entry is not None:
            abandon(entry)
        hs_discard(hs_thread_for_closing(), ticket)
    return 0


cdef object take_snapshot(_home, PyObject **_args, Py_ssize_t nargs):
    if nargs != 0:
        raise TypeError(f"snapshot() takes no arguments ({nargs} given)")
    cdef Snapshot snapshot = Snapshot.__new__(Snapshot)
    cdef Frame frame = current_frame() if uses_contexts() else None
    cdef hs_thread *thread = hs_thread_for_reading()
    snapshot._head = hs_binding_share(thread.heads[<int>HS_CARRIED])
    snapshot._generation = thread.generation
    snapshot.hearing.level = thread.hearing.level
    if frame is not None:
        snapshot._context_head = frame.head
        snapshot._generation = max(snapshot._generation, frame.generation)
        snapshot.hearing.level = max(snapshot.hearing.level, frame.level)
    if thread.hearing.listener != 0 or (frame is not None and frame.is_heard):
        snapshot._audience = current_audience(thread)
    if snapshot._audience is not None:
        snapshot.hearing.listener = True
        snapshot.hearing.recorded = is_heard(thread)
        snapshot.hearing.observed = thread.hearing.observed
    elif snapshot._generation == MAX_GENERATIONS:
        if length_of(snapshot._head) + length_of(snapshot._context_head) > SHORT_CHAIN:
            return upward.compact_snapshot(snapshot)
    return snapshot


cdef inline Py_ssize_t length_of(object head) noexcept:
    return 0 if head is None else (<hs_binding *><PyObject *>head).depth


def heads():
    in_context = current_frame().head
    cdef hs_thread *thread = hs_thread_for_reading()
    carried = hs_binding_share(thread.heads[<int>HS_CARRIED])
    local = hs_binding_share(thread.heads[<int>HS_LOCAL])
    return carried, local, in_context


hs_add_keyword_method(
    <PyTypeObject *>Snapshot, "run", <hs_fastcall>run_in_snapshot,
    b"run($self, function, /, *args, **kwargs)\n--\n\n"
    b"Call `function` under these bindings. Scopes that it leaves open end with the call.",
)
snapshot = new_function(
    <hs_fastcall>take_snapshot, None, "hotscope", "snapshot",
    "Return the bindings in force here, to run other work under them.",
)
EMPTY_SNAPSHOT = Snapshot.__new__(Snapshot)
