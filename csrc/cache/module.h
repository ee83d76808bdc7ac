/* What the C of caches needs from the Cython module, which fills this in at import.
 *
 * The functions are the rare cases of a hit or a miss. Each may run any Python code, and returns -1
 * or NULL with an exception set if it fails.
 */
#ifndef HS_MODULE_H
#define HS_MODULE_H

#include "store/compat.h"

typedef struct {
    PyTypeObject *recording_type;
    PyObject *no_entry;           /* the reason for a miss on new arguments */
    PyObject *dataclass_fields;   /* the string "__dataclass_fields__" */
    PyObject *modules;            /* sys.modules */
    PyObject *unwrapped_modules;  /* these two are lists in hotscope/_core/shared/__init__.py */
    PyObject *observe_misses;
    PyObject *rules;              /* a third, `signature_rules` */

    /* Values */
    int (*comparison_of)(PyObject *type);
    int (*are_matching_nans)(PyObject *a, PyObject *b, int comparison);

    /* Signatures. The second always raises. */
    Py_ssize_t (*rule_number_of)(PyObject *type);
    int (*refuse_signature)(PyObject *parameters, const char *problem, PyObject *tokens,
                            PyObject *value);
    PyObject *(*describe_signature)(PyObject *signature);

    /* Recordings */
    int (*look_at_modules)(void);
    PyObject *(*current_context)(void);
    PyObject *(*current_audience)(void);
    int (*join)(PyObject *recording, PyObject *audience);
    int (*listen_in_context)(PyObject *recording);
    int (*leave_context)(PyObject *recording);
    int (*stop_listening_out_of_order)(PyObject *recording);
    int (*finish_with_extras)(PyObject *recording);
    int (*forget_extras)(PyObject *recording);

    /* Hits */
    int (*holds)(PyObject *entry, int is_sure);
    Py_hash_t (*hash_in_force)(PyObject *source);
    int (*report_hit)(PyObject *entry);

    /* Misses */
    PyObject *(*handle_of)(PyObject *cached, PyObject *first_argument);
    int (*refuse_unhashable)(PyObject *cached, PyObject *error, PyObject *const *arguments,
                             Py_ssize_t count);
    int (*wait_for)(PyObject *other, PyObject *recording);
    PyObject *(*reason_for_miss)(PyObject *entry);
    PyObject *(*reason_for_new_key)(PyObject *cache, PyObject *arguments);
    int (*log_miss)(PyObject *cache, PyObject *reason);
    int (*read_dependencies)(PyObject *cache);
    int (*may_cache)(PyObject *cache, PyObject *recording, PyObject *result);
    int (*store_under_new_key)(PyObject *cache, PyObject *recording, PyObject *entry);
    int (*note_stored)(PyObject *cached, PyObject *recording, PyObject *entry);
    int (*wake_waiters)(PyObject *recording);
} hs_module_parts;

HS_INTERNAL hs_module_parts hs_module;

#endif /* HS_MODULE_H */
