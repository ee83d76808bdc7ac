#include "glue/sigterm.h"

#ifndef _WIN32
#  include <signal.h>
#  include <unistd.h>

static volatile long obeyed;

static void
on_sigterm(int Py_UNUSED(number), siginfo_t *info, void *Py_UNUSED(context))
{
    if (info->si_pid == obeyed) {
        _exit(0);
    }
}
#endif

int
hs_obey_sigterm_only_from(long sender)
{
#ifdef _WIN32
    (void)sender;
#else
    struct sigaction action = {.sa_sigaction = on_sigterm, .sa_flags = SA_SIGINFO | SA_RESTART};
    obeyed = sender;
    if (sigemptyset(&action.sa_mask) < 0 || sigaction(SIGTERM, &action, NULL) < 0) {
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
#endif
    return 0;
}
