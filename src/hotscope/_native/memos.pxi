cdef list free_memo_indices = []
cdef object unused_memo_indices = iter(range(1 << 30))


@cython.final
@cython.internal
cdef class Memo:
    """One value per thread, kept until any of `variables` changes there."""

    cdef hs_memo_id id
    cdef hs_var **watched
    cdef Py_ssize_t count

    def __cinit__(self, tuple variables not None):
        cdef Variable variable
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

    def __dealloc__(self):
        PyMem_Free(self.watched)
        if self.id.serial != 0:
            hs_memo_forget(hs_thread_for_closing(), &self.id)
            free_memo_indices.append(self.id.index)

    cdef inline uint64_t begin(self) except 0:
        return hs_memo_begin(hs_thread_for_opening(), &self.id, self.watched, self.count)

    cdef inline void finish(self, uint64_t attempt, value) noexcept:
        hs_memo_finish(hs_thread_for_closing(), &self.id, attempt, value)
