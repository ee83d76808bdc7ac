/* What one running call has read from outside. hotscope/_sources/recordings.py has an example.
 *
 * Nearly every recording has one listener or none around it, hears reads of plain variables only,
 * and ends in order. This file does all of that. Whatever else a recording collects, such as an
 * effect or a reason not to cache, is an *extra*, which the Cython module keeps and deals with.
 *
 * Other threads can tell a recording of their reads, so its object's lock guards `is_running`, the
 * reads and `first_inner`. Nothing that runs under that lock here runs Python code.
 */
#ifndef HS_RECORDING_H
#define HS_RECORDING_H

#include "cache/table.h"
#include "context/context.h"

#define HS_INLINE_READS 16

typedef struct {
    PyObject *source, *value;
    PyObject *details;  /* the module's Read; NULL for a thread's variable with no pushes */
    Py_ssize_t level;
    int uses_default;
} hs_read;

/* The first field of a Recording. A zeroed one has not started. */
typedef struct {
    /* As the work of one miss, which other threads may wait for. Its cache's lock guards these. */
    hs_link link;
    struct hs_cache *listed_in;
    PyObject *arguments;
    uint64_t forks;
    char is_given_up;

    char is_finished, is_running, has_extras, is_observing;
    char is_interleaved;  /* an outer one on its thread began in another context */
    char is_in_context;   /* contexts were in use as it began */
    char is_listening_in_context;
    Py_ssize_t level, unwrapped_count;
    uint64_t thread, started_at, early_exits_seen;
    hs_scope_id *scope_id;      /* of the scope in which it listens to its thread */
    PyObject *reason;       /* for its miss; NULL if the arguments are new */
    PyObject *context;      /* a weak reference to the one that it began in */
    PyObject *outer;        /* the audience around it, or NULL */
    PyObject *first_inner;  /* a recording inside it that has yet to hand up its reads, or NULL */

    Py_ssize_t count;
    hs_read *more_reads;  /* all of them, once they are too many to lie inline */
    uint32_t *positions;  /* then also a hash table of their indices, from 1 */
    Py_ssize_t capacity;
    hs_read inline_reads[HS_INLINE_READS];
} hs_recording;

HS_INTERNAL uint64_t hs_clock;
/* The size of sys.modules when the module last looked for those that it must know of. */
HS_INTERNAL Py_ssize_t hs_modules_seen;

enum { HS_HAS_ENDED, HS_IS_NEW, HS_IS_KNOWN, HS_IS_DIFFERENT };

/* Keeps `read` unless the source was read before, and returns one of the above, or -1. For
 * HS_IS_DIFFERENT it fills in `first`, if given, with a new reference to the first value. */
HS_INTERNAL int hs_recording_keep(hs_recording *recording, const hs_read *read, hs_read *first);
/* Returns a borrowed value, and has the one recording that listens keep it. NULL, with no
 * exception, means that there is more to do. */
HS_INTERNAL PyObject *hs_read_and_record(hs_thread *thread, hs_var *var);

/* The steps of a recording, in order. Each that began needs its counterpart, even on failure. */
HS_INTERNAL int hs_recording_start(hs_recording *recording, int is_heard_outside);
HS_INTERNAL int hs_recording_listen(hs_recording *recording);
HS_INTERNAL int hs_recording_stop_listening(hs_recording *recording);
/* If this fails, the outer recordings still have it as an inner one, and take its reads. */
HS_INTERNAL int hs_recording_finish(hs_recording *recording);
/* A snapshot may keep the recording alive, but must not keep what it read. */
HS_INTERNAL void hs_recording_forget(hs_recording *recording);

HS_INTERNAL int hs_recording_traverse(hs_recording *recording, visitproc visit, void *arg);
HS_INTERNAL void hs_recording_free(hs_recording *recording);

static inline hs_recording *
hs_recording_of(PyObject *object)
{
    return (hs_recording *)(object + 1);
}

static inline hs_read *
hs_reads_of(hs_recording *recording)
{
    return recording->more_reads ? recording->more_reads : recording->inline_reads;
}

/* Whether all who listen here are one running recording, which is put in `*sole`, or none. */
static inline int
hs_has_plain_audience(const hs_thread *thread, PyObject **sole)
{
    *sole = NULL;
    if (thread->tracking.listener != 0) {
        const hs_entry *entry = &thread->entries.items[thread->tracking.listener - 1];
        if (entry->action != HS_RECORD || !hs_recording_of(entry->value)->is_running) {
            return 0;
        }
        *sole = entry->value;
    }
    if (HS_LIKELY(!HS_LOAD(hs_contexts_in_use))) {
        return 1;
    }
    hs_frame *top = hs_top_frame();
    return HS_LOAD(top->swept_at) == HS_LOAD(hs_context_drops)
           && (top->is_recorded ? top->audience : NULL) == *sole;
}

#endif /* HS_RECORDING_H */
