cdef extern from "Python.h":
    void PyErr_SetInterrupt()

cdef enum:
    FOLLOW_BITS = 63

# Only ever appended to. Followers that are FOLLOW_BITS apart share a bit.
cdef list followers = []


@cython.final
@cython.no_gc_clear
cdef class Follower:
    cdef Variable variable
    cdef Selection selection
    cdef object push
    cdef object unbound

    def __cinit__(self, variable, push, unbound):
        self.variable = active_variable(variable)
        self.selection = selection_of((variable,))
        self.push = push
        self.unbound = unbound

    def __init__(self, variable, push, unbound):
        pass

    def start(self):
        with cython.critical_section(followers):
            self.variable.var.follow_bit |= <uint64_t>2 << (len(followers) % FOLLOW_BITS)
            followers.append(self)
        self.announce()

    cdef int announce(self) except -1:
        cdef int _attempt
        for _attempt in range(3):
            try:
                token = self.token()
            except Exception:
                break
            except BaseException:
                self.push(object())
                raise
            # A finalizer may have changed the variable, and pushed, while the key was being made.
            if self.is_in_force(token):
                self.push(token)
                return 0
        self.push(object())  # which matches no earlier trace
        return 0

    cdef bint is_in_force(self, token) except -1:
        cdef hs_binding *binding = hs_binding_of(hs_thread_for_reading(), &self.variable.var)
        if binding == NULL or token is self.unbound:
            return binding == NULL and token is self.unbound
        key = <Key>(token[0] if type(token) is tuple else token)
        value = resolve(binding, ())
        if binding.pushed:
            return type(key._values[0]) is tuple and are_identical(value, key._values[0])
        return value is key._values[0]

    cdef object token(self):
        cdef hs_binding *binding = hs_binding_of(hs_thread_for_reading(), &self.variable.var)
        if binding == NULL:
            return self.unbound
        cdef bint is_over_default = beneath_pushes(binding, 0) == NULL
        key = self.selection.key_of((resolve(binding, ()),))
        return (key,) if is_over_default else key


cdef void announce(uint64_t news) noexcept:
    cdef Py_ssize_t i
    cdef Follower follower
    interrupt = None
    for i in range(len(followers)):
        if news & (<uint64_t>2 << (i % FOLLOW_BITS)):
            with cython.critical_section(followers):
                follower = <Follower>followers[i]
            try:
                follower.announce()
            except BaseException as error:
                interrupt = error
    if news & HS_OBSERVED_BIT:
        upward.announce_trace_state()
    if isinstance(interrupt, KeyboardInterrupt):
        PyErr_SetInterrupt()  # No exit may raise, so it comes again a moment later.
    elif interrupt is not None:
        raise interrupt


hs_announce = announce


cpdef require_key(Variable variable, value, bint pushed):
    cdef Py_hash_t token_hash
    active_variable(variable)
    function = variable._key if var_of(variable).has_key_function else None
    token_of(variable, function, (value,) if pushed else value, True, &token_hash)


def is_bound_elsewhere(variable, /):
    return hs_is_bound_elsewhere(hs_thread_for_closing(), &active_variable(variable).var)


def announce_next_change():
    cdef hs_thread *thread = hs_thread_for_closing()
    if thread.hearing.observed:
        thread.news |= HS_OBSERVED_BIT
