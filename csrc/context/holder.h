/* Holders: what our ContextVar holds under the GIL, so that most changes need not set it.
 *
 * Setting a ContextVar copies a path of the context's immutable mapping, which is half the cost of
 * a scope. That copy is for the sake of other contexts, which may share the path. If none does,
 * nothing can tell that we replace the holder's frame instead: it is copy-on-write.
 */
#ifndef HS_HOLDER_H
#define HS_HOLDER_H

#include "store/compat.h"

typedef struct {
    PyObject_HEAD
    PyObject *frame;
} hs_holder;

HS_INTERNAL PyTypeObject *hs_holder_type;

/* `before_freeing` is called with each holder that is about to be freed. */
HS_INTERNAL int hs_holder_init_type(destructor before_freeing);
HS_INTERNAL PyObject *hs_holder_new(PyObject *frame);
/* True only if `holder` can be reached through `context` and in no other way. It goes by reference
 * counts, so it needs the GIL. It runs no Python code. */
HS_INTERNAL int hs_is_held_only_by(PyObject *holder, PyObject *context);

#endif /* HS_HOLDER_H */
