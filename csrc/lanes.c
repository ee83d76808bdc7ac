#include "lanes.h"

#ifdef Py_GIL_DISABLED

#ifdef _WIN32
#  include <windows.h>
#  define yield_processor() SwitchToThread()
#else
#  include <sched.h>
#  define yield_processor() sched_yield()
#endif

void
hs_lanes_make(hs_lanes **lanes)
{
    HS_STORE_PTR(*lanes, PyMem_Calloc(1, sizeof(hs_lanes)));
}

void
hs_lanes_close(hs_lanes *lanes)
{
    if (lanes == NULL) {
        return;
    }
    _Py_atomic_store_uint64(&lanes->are_closed, 1);
    for (int i = 0; i < HS_LANE_COUNT; i++) {
        while (_Py_atomic_load_uint64(&lanes->each[i].is_busy)) {
            yield_processor();
        }
    }
}

void
hs_lanes_open(hs_lanes *lanes)
{
    if (lanes != NULL) {
        HS_STORE(lanes->are_closed, 0);
    }
}

uint64_t
hs_lanes_tally(hs_lanes *lanes)
{
    uint64_t sum = 0;
    for (int i = 0; lanes != NULL && i < HS_LANE_COUNT; i++) {
        sum += HS_LOAD(lanes->each[i].tally);
    }
    return sum;
}

#endif
