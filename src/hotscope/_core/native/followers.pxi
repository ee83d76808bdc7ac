cdef extern from "Python.h":
    void PyErr_SetInterrupt()

cdef enum:
    FOLLOW_BITS = 63

# (announce, push) pairs, only ever appended to. Those that are FOLLOW_BITS apart share a bit.
cdef list followers = []


def on_change(variable, announce, push, unbound, /):
    cdef hs_var *var = &active_variable(variable).var
    with cython.critical_section(followers):
        var.follow_bit |= <uint64_t>2 << (len(followers) % FOLLOW_BITS)
        followers.append((announce, push))


cdef void announce_changes(uint64_t changed_bits) noexcept:
    cdef Py_ssize_t i
    failure = None
    for i in range(len(followers)):
        if changed_bits & (<uint64_t>2 << (i % FOLLOW_BITS)):
            with cython.critical_section(followers):
                announce, push = <tuple>followers[i]
            try:
                announce()
            except BaseException as error:
                push(object())
                failure = error
    if changed_bits & HS_OBSERVED_BIT:
        shared.hooks.announce_trace_state()
    if isinstance(failure, KeyboardInterrupt):
        PyErr_SetInterrupt()  # No exit may raise, so it comes again a moment later.
    elif failure is not None and not isinstance(failure, Exception):
        raise failure


hs_announce = announce_changes


def binding_of(variable, bint in_context=False, /):
    cdef hs_var *var = &active_variable(variable).var
    if in_context:
        return hs_binding_share(hs_head_find(current_frame().table, var))
    return hs_binding_share(hs_binding_of(hs_thread_for_reading(), var))


def is_bound_elsewhere(variable, /):
    return hs_is_bound_elsewhere(hs_thread_for_closing(), &active_variable(variable).var)


def announce_next_change():
    cdef hs_thread *thread = hs_thread_for_closing()
    if thread.tracking.observed:
        thread.changed_bits |= HS_OBSERVED_BIT
