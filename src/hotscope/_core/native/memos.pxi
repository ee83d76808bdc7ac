cdef enum:
    MEMOS_ON_HEAD = 16

ctypedef object (*Compute)(object subject)

cdef list free_memo_indices = []
cdef object unused_memo_indices = iter(range(1 << 30))
# Counts the variables that came to be bound in contexts after they were declared.
cdef uint64_t owner_changes = 0


@cython.final
@cython.internal
cdef class Memo:
    """One value per thread, kept until any of `variables` changes there.

    If some are bound in contexts, the thread keeps a `Stamp` instead, under another id.
    """

    cdef hs_memo_id id
    cdef hs_memo_id stamp_id
    cdef bint is_in_context
    cdef uint64_t owner_changes_seen
    cdef hs_var **watched
    cdef Py_ssize_t count

    def __cinit__(self, tuple variables not None):
        cdef StoredVariable variable
        self.watched = <hs_var **>PyMem_Malloc((len(variables) + 1) * sizeof(hs_var *))
        if self.watched == NULL:
            raise MemoryError
        for item in variables:
            variable = active_variable(item)
            self.watched[self.count] = &variable.var
            self.count += 1
        with cython.critical_section(free_memo_indices):
            index = free_memo_indices.pop() if free_memo_indices else next(unused_memo_indices)
        hs_memo_id_init(&self.id, index)
        hs_memo_id_init(&self.stamp_id, index)
        self.check_owners()

    def __dealloc__(self):
        PyMem_Free(self.watched)
        if self.id.serial != 0:
            hs_memo_forget(hs_thread_for_closing(), &self.id)
            hs_memo_forget(hs_thread_for_closing(), &self.stamp_id)
            free_memo_indices.append(self.id.index)

    cdef inline uint64_t begin(self) except 0:
        return hs_memo_begin(hs_thread_for_opening(), &self.id, self.watched, self.count)

    cdef inline void finish(self, uint64_t attempt, value) noexcept:
        hs_memo_finish(hs_thread_for_closing(), &self.id, attempt, value)

    cdef void check_owners(self) noexcept:
        cdef Py_ssize_t i
        cdef uint64_t changes = HS_LOAD(owner_changes)
        for i in range(self.count):
            self.is_in_context |= self.watched[i].store != HS_ON_THREAD
        self.owner_changes_seen = changes

    cdef inline bint needs_context(self) noexcept:
        if self.owner_changes_seen != HS_LOAD(owner_changes):
            self.check_owners()
        return self.is_in_context

    cdef inline object find_in_context(self, hs_thread *thread, hs_head *head):
        """None if nothing is known. It runs no Python code, but may wait for the head's lock."""
        cdef PyObject *stamp = hs_memo_get(thread, &self.stamp_id)
        cdef Py_ssize_t cell = 2 * (self.id.index % MEMOS_ON_HEAD)
        if stamp == NULL:
            return None
        if head == NULL:
            return (<Stamp>stamp).value_without_head
        with cython.critical_section(<object>head):
            if head.memos != NULL and len(<list>head.memos) == 2 * MEMOS_ON_HEAD:
                if (<list>head.memos)[cell] is (<Stamp>stamp).identity:
                    return (<list>head.memos)[cell + 1]
        return None

    cdef object get_in_context(self, object subject, Compute compute):
        cdef Frame frame = current_frame()
        value = self.find_in_context(hs_thread_for_reading(), frame.table)
        if value is not None:
            return value
        cdef Stamp stamp = self.stamp()
        value = compute(subject)
        if hs_top_frame().head == frame.table:
            if frame.head is None:
                stamp.value_without_head = value
            else:
                keep_on_head(frame.head, self.id.index % MEMOS_ON_HEAD, stamp.identity, value)
        return value

    cdef Stamp stamp(self):
        cdef hs_thread *thread = hs_thread_for_opening()
        cdef PyObject *known = hs_memo_get(thread, &self.stamp_id)
        if known != NULL:
            return <Stamp>known
        cdef Stamp stamp = Stamp.__new__(Stamp)
        stamp.identity = object()
        cdef uint64_t attempt = hs_memo_begin(thread, &self.stamp_id, self.watched, self.count)
        hs_memo_finish(thread, &self.stamp_id, attempt, stamp)
        return stamp


@cython.final
@cython.internal
cdef class Stamp:
    """Stands for a thread's share of a memo's variables, and for the defaults.

    The value lies on the context's head, beside the identity, so it is freed with the bindings.
    """

    cdef object identity
    cdef object value_without_head


cdef int keep_on_head(object head, Py_ssize_t cell, identity, value) except -1:
    cdef hs_head *table = head_of(head)
    cdef list memos = [None] * (2 * MEMOS_ON_HEAD) if table.memos == NULL else None
    with cython.critical_section(head):
        if table.memos == NULL:
            Py_INCREF(memos)
            table.memos = <PyObject *>memos
        memos = <list>table.memos
        released = memos[2 * cell + 1]
        memos[2 * cell], memos[2 * cell + 1] = identity, value
    del released
    return 0
