/* Telling who sent a SIGTERM, which only a handler that is written in C can. */
#ifndef HS_SIGTERM_H
#define HS_SIGTERM_H

#include "store/compat.h"

/* Exits at once on a SIGTERM from that process, and ignores any other. Unblocks SIGTERM. */
HS_INTERNAL int hs_obey_sigterm_only_from(long sender, int exit_code);

#endif /* HS_SIGTERM_H */
