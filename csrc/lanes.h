/* Lanes let threads read a structure at once, without the GIL and without writing shared memory.
 *
 * A reader marks its lane as busy. A writer, which holds the structure's lock, closes the lanes and
 * waits until none is. A reader that finds its lane closed or taken does not wait, but takes that
 * lock instead.
 *
 * In a lane, a thread must not run Python code, take a lock or drop a reference, which may take
 * one. So a writer's wait is short, and no lane is busy when the world is stopped for a collection
 * or a fork.
 *
 * NULL stands for lanes that nobody can enter, which is all there is under the GIL.
 */
#ifndef HS_LANES_H
#define HS_LANES_H

#include "compat.h"

#define HS_LANE_COUNT 16
#define HS_CACHE_LINE 64

/* The padding keeps threads off each other's cache lines. */
typedef struct {
    uint64_t is_busy;
    uint64_t tally;
    char padding[HS_CACHE_LINE - 2 * sizeof(uint64_t)];
} hs_lane;

typedef struct {
    uint64_t are_closed;
    char padding[HS_CACHE_LINE - sizeof(uint64_t)];
    hs_lane each[HS_LANE_COUNT];
} hs_lanes;

#ifdef Py_GIL_DISABLED
#  define HS_HAS_LANES 1

/* These need the structure's lock. If making lanes fails, they stay NULL, with no exception. */
HS_INTERNAL void hs_lanes_make(hs_lanes **lanes);
HS_INTERNAL void hs_lanes_close(hs_lanes *lanes);
HS_INTERNAL void hs_lanes_open(hs_lanes *lanes);
/* What all readers have ever added as they left. */
HS_INTERNAL uint64_t hs_lanes_tally(hs_lanes *lanes);

static inline void
hs_lane_leave(hs_lane *lane, int to_tally)
{
    HS_STORE(lane->tally, lane->tally + (uint64_t)to_tally);
    HS_STORE(lane->is_busy, 0);
}

/* NULL if the caller must take the lock. The two atomic steps are sequentially consistent, as in
 * hs_lanes_close, so one of a reader and a writer always sees the other. */
static inline hs_lane *
hs_lane_enter(hs_lanes **where)
{
    hs_lanes *lanes = HS_LOAD_PTR(*where);
    if (lanes == NULL) {
        return NULL;
    }
    hs_lane *lane = &lanes->each[PyThreadState_Get()->id % HS_LANE_COUNT];
    if (HS_UNLIKELY(_Py_atomic_exchange_uint64(&lane->is_busy, 1))) {
        return NULL;
    }
    if (HS_UNLIKELY(_Py_atomic_load_uint64(&lanes->are_closed))) {
        hs_lane_leave(lane, 0);
        return NULL;
    }
    return lane;
}

#else
#  define HS_HAS_LANES 0
#  define hs_lanes_make(lanes) ((void)0)
#  define hs_lanes_close(lanes) ((void)0)
#  define hs_lanes_open(lanes) ((void)0)
#  define hs_lanes_tally(lanes) 0
#  define hs_lane_enter(lanes) NULL
#  define hs_lane_leave(lane, to_tally) ((void)0)
#endif

#endif /* HS_LANES_H */
