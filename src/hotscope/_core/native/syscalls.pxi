cdef extern from *:
    """
    #ifdef __linux__
    #  include <sys/syscall.h>
    #endif
    #ifndef SYS_renameat2
    #  define SYS_renameat2 0
    #endif
    """
    const long SYS_renameat2


def number_of_renameat2():
    return SYS_renameat2 or None
