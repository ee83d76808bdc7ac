cdef extern from "glue/sigterm.h":
    int hs_obey_sigterm_only_from(long sender, int exit_code) except -1


def obey_sigterm_only_from(long sender, int exit_code, /):
    hs_obey_sigterm_only_from(sender, exit_code)
