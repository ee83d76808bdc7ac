cdef extern from "pythread.h":
    unsigned long PyThread_get_thread_ident()

cdef uint64_t fork_count = 0


# The table expects `link` directly after the header, so no cdef methods: they add a vtable.
@cython.final
@cython.freelist(16)
@cython.no_gc_clear
cdef class Flight:
    cdef hs_link link
    cdef bint is_listed
    cdef uint64_t forks
    cdef hs_ticket *ticket
    cdef list wakers
    cdef object cache
    cdef object arguments
    cdef object handle  # of the first argument, in a weak cache
    cdef object reason
    cdef readonly Recording recording
    cdef readonly unsigned long thread
    cdef readonly bint is_finished
    cdef public bint is_given_up

    def __cinit__(self):
        self.recording = Recording.__new__(Recording)
        self.thread = PyThread_get_thread_ident()
        self.forks = HS_LOAD(fork_count)

    def call_when_finished(self, waker, /):
        cdef list wakers = []
        with cython.critical_section(self):
            if not self.is_finished:
                if self.wakers is None:
                    self.wakers = wakers
                self.wakers.append(waker)
                return
        waker()


cdef inline bint may_finish(Flight flight) noexcept:
    return flight.forks == HS_LOAD(fork_count) and not flight.is_given_up


cdef inline int mark_finished(Flight flight) except -1:
    cdef list wakers
    with cython.critical_section(flight):
        flight.is_finished = True
        wakers = flight.wakers
        flight.wakers = None
    if wakers is not None:
        for waker in wakers:
            waker()
    return 0


def note_fork():
    HS_ADD(fork_count, 1)
