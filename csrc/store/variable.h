/* Variables: their slot numbers, and the defaults that all threads share. */
#ifndef HS_VARIABLE_H
#define HS_VARIABLE_H

#include "store/compat.h"

enum { HS_CARRIED, HS_LOCAL };

/* Where a variable's bindings are. With some in each, the context's hide the thread's. */
enum { HS_ON_THREAD, HS_IN_CONTEXT, HS_IN_BOTH };

/* Stands until a slot of its variable, the default or the epoch changes. */
typedef struct {
    uint64_t tstate_id;  /* 0 if there is none */
    uint64_t epoch;
    PyObject *value;
} hs_last_read;

typedef struct {
    hs_last_read last_read;
    hs_last_read *readers_last_read;  /* its reader function's, or else `last_read` again */
    /* Unless `store` is HS_ON_THREAD, quick_default is NULL and quick_index is SIZE_MAX, so that
     * the fast read of a thread's slots finds nothing, with no test of its own. */
    PyObject *quick_default;  /* the default if a reader may simply take it, else NULL */
    size_t quick_index;
    PyObject *quick_context_default;  /* the same default, for the fast read of a context */
    int store;
    int is_context_owned;     /* new bindings go to the context */
    int is_unowned;           /* those of a request do; see hotscope/_core/shared/requests.py */
    int is_kept_on_thread;    /* but not if JAX follows it */
    size_t index;
    uint64_t follow_bit;      /* what a change adds to `changed_bits`; 0 if nobody follows it */
    PyObject *default_value;  /* hs_unset if there is none */
    PyObject *object;         /* the Python variable that embeds this struct; never freed */
    PyObject *group;          /* its Config's interned name, which `object` owns; or NULL */
    int chain;
    int has_key_function;
    int sets_globally;
    int needs_key;            /* it is followed, so a value must be able to be part of a key */
} hs_var;

static inline void
hs_forget_read(hs_var *var)
{
#ifdef HS_REMEMBER_THREAD
    var->last_read.tstate_id = 0;
    var->readers_last_read->tstate_id = 0;
#else
    (void)var;
#endif
}

HS_INTERNAL PyObject *hs_unset;
HS_INTERNAL uint64_t hs_var_count;
HS_INTERNAL uint64_t hs_defaults_version;

HS_INTERNAL void hs_var_init(hs_var *var, PyObject *object, int chain);
/* `store` is not HS_ON_THREAD. */
HS_INTERNAL void hs_var_look_in_contexts(hs_var *var, int store);
HS_INTERNAL PyObject *hs_var_default(hs_var *var);
/* Returns the previous default. */
HS_INTERNAL PyObject *hs_var_swap_default(hs_var *var, PyObject *value);

#endif /* HS_VARIABLE_H */
