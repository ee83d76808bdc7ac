/* The frame that stays on the C stack while a cached function runs.
 *
 * It is C so that it is small, which lets recursion go as deep as under lru_cache, and so that it
 * adds nothing to a traceback. The Cython module sets the two halves that do the work.
 */
#ifndef HS_CACHED_CALL_H
#define HS_CACHED_CALL_H

#include "store/compat.h"

/* Returns the result of a hit. On a miss it sets `*function`, borrowed, and returns the flight. */
typedef PyObject *(*hs_call_beginner)(PyObject *self, PyObject *const *args, size_t nargsf,
                                      PyObject *kwnames, PyObject **function);
/* Ends the flight. `result` is NULL if the function raised. */
typedef int (*hs_call_ender)(PyObject *flight, PyObject *result);

HS_INTERNAL hs_call_beginner hs_begin_call;
HS_INTERNAL hs_call_ender hs_end_call;

HS_INTERNAL PyObject *hs_call_cached(PyObject *self, PyObject *const *args, size_t nargsf,
                                     PyObject *kwnames);

#endif /* HS_CACHED_CALL_H */
