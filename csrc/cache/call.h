/* Calling a cached function. call.c reads from the hit at its top to the end of a miss. */
#ifndef HS_CALL_H
#define HS_CALL_H

#include "cache/entry.h"
#include "cache/recording.h"

/* The first field of a Cache. Nothing that runs under its mutex runs Python code, or waits. */
typedef struct hs_cache {
    hs_index index;
    hs_table misses_running;  /* their recordings, by the hash of the arguments; it owns each */
    hs_mutex mutex;
    uint64_t hits, misses, stores;
    Py_ssize_t limit;      /* -1 if there is none */
    PyObject *reason;      /* for the last miss, or NULL */
    PyObject *parameters;  /* borrowed; NULL unless a key stands for the arguments */
    int has_dependencies;
} hs_cache;

/* The first field of a CachedFunction, whose other fields own what this refers to. */
typedef struct {
    vectorcallfunc vectorcall;
    hs_cache *cache;
    PyObject *function;
    PyObject *key_function;  /* NULL for signature_of, or if the cache has no `parameters` */
    int is_weak;
    int has_substitutes;     /* a handle or a key stands for some of the arguments */
} hs_cached_function;

HS_INTERNAL uint64_t hs_fork_count;
HS_INTERNAL int hs_has_logging;

HS_INTERNAL PyObject *hs_call_cached(PyObject *self, PyObject *const *args, size_t nargsf,
                                     PyObject *kwnames);

/* The same steps one by one, for a call without arguments, as `specialize` makes them. The first
 * two return the entry that holds, or None. */
HS_INTERNAL PyObject *hs_cache_find(hs_cache *cache);
HS_INTERNAL PyObject *hs_cache_claim(hs_cache *cache, hs_recording *recording);
HS_INTERNAL int hs_cache_release_claim(hs_cache *cache, hs_recording *recording);
HS_INTERNAL Py_hash_t hs_hash_of_no_arguments(void);

/* Adds `entry`, in place of one with the same arguments and key. */
HS_INTERNAL int hs_cache_add(hs_cache *cache, hs_cache_entry *entry, Py_hash_t call_hash);
/* The caller holds `entry`. */
HS_INTERNAL void hs_cache_remove(hs_cache *cache, hs_cache_entry *entry);
/* A list of the arguments of the few entries that were used last, from the newest on. */
HS_INTERNAL PyObject *hs_cache_recent_arguments(hs_cache *cache);
HS_INTERNAL int hs_cache_set_reason(hs_cache *cache, PyObject *reason);

#endif /* HS_CALL_H */
