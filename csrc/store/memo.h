/* Memos: values that a thread keeps until a variable they came from changes. */
#ifndef HS_MEMO_H
#define HS_MEMO_H

#include "store/state.h"

typedef struct {
    size_t index;     /* unique among live ids, and reused */
    uint64_t serial;  /* never reused */
} hs_memo_id;

HS_INTERNAL void hs_memo_id_init(hs_memo_id *id, size_t index);
/* Call before computing. Returns the attempt to pass to hs_memo_finish, or 0 on error. */
HS_INTERNAL uint64_t hs_memo_begin(hs_thread *thread, const hs_memo_id *id, hs_var *const *vars,
                                   Py_ssize_t count);
/* Keeps `value`, unless one of the variables has changed since hs_memo_begin. */
HS_INTERNAL void hs_memo_finish(hs_thread *thread, const hs_memo_id *id, uint64_t attempt,
                                PyObject *value);
HS_INTERNAL void hs_memo_forget(hs_thread *thread, const hs_memo_id *id);
/* Lets go of what this thread computed from an old default. Others do when they next compute. */
HS_INTERNAL void hs_memos_drop_watchers(hs_thread *thread, const hs_var *var);
HS_INTERNAL void hs_memos_invalidate(hs_thread *thread, uint64_t watchers);
HS_INTERNAL void hs_memos_release_stale(hs_thread *thread);

/* A borrowed value, or NULL with no exception. */
static inline PyObject *
hs_memo_get(const hs_thread *thread, const hs_memo_id *id)
{
    if (id->index >= thread->memo_count) {
        return NULL;
    }
    const hs_memo *memo = &thread->memos[id->index];
    return memo->valid_for == id->serial && memo->defaults_version == HS_LOAD(hs_defaults_version)
               ? memo->value
               : NULL;
}

/* The same, but NULL too if a recording has yet to hear of what the value came from. */
static inline PyObject *
hs_memo_get_reported(const hs_thread *thread, const hs_memo_id *id)
{
    PyObject *value = hs_memo_get(thread, id);
    if (value == NULL || !thread->tracking.recorded) {
        return value;
    }
    return thread->memos[id->index].reported_in == thread->audience_version ? value : NULL;
}

static inline void
hs_memo_mark_reported(hs_thread *thread, const hs_memo_id *id, PyObject *value,
                      uint64_t audience_version)
{
    if (hs_memo_get(thread, id) == value) {
        thread->memos[id->index].reported_in = audience_version;
    }
}

#endif /* HS_MEMO_H */
