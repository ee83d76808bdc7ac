#include "glue/sigterm.h"

#ifndef _WIN32
#  include <signal.h>
#  include <unistd.h>

static volatile long obeyed;
static volatile sig_atomic_t status;

static void
on_sigterm(int Py_UNUSED(number), siginfo_t *info, void *Py_UNUSED(context))
{
    if (info->si_pid == obeyed) {
        _exit(status);
    }
}
#endif

int
hs_obey_sigterm_only_from(long sender, int exit_code)
{
#ifdef _WIN32
    (void)sender;
    (void)exit_code;
#else
    struct sigaction action = {.sa_sigaction = on_sigterm, .sa_flags = SA_SIGINFO | SA_RESTART};
    obeyed = sender;
    status = exit_code;
    if (sigemptyset(&action.sa_mask) < 0 || sigaction(SIGTERM, &action, NULL) < 0) {
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
#endif
    return 0;
}
