cdef extern from "glue/sigterm.h":
    int hs_obey_sigterm_only_from(long sender) except -1


def obey_sigterm_only_from(long sender, /):
    hs_obey_sigterm_only_from(sender)
