/* The signature of a call's arguments: what they hold, in preorder, as one flat list of tokens.
 *
 * hotscope/_core/shared/signatures.py has the grammar, and pure/signatures.py is the twin. Here a
 * token that is a number is stored in place of a pointer, so a walk allocates no object, and two
 * signatures mostly compare with one memcmp.
 *
 * Python code can run wherever a leaf is hashed or a field is read, and may change any container.
 * So the walk owns a reference to all that it is looking at, and to each token.
 */
#ifndef HS_SIGNATURE_H
#define HS_SIGNATURE_H

#include "store/compat.h"

#define HS_FEW_TOKENS 256
#define HS_FEW_ARRAYS 16

/* A reference, or else a number shifted left, with the lowest bit set. */
typedef uintptr_t hs_token;

typedef struct {
    hs_token *tokens;
    Py_ssize_t count, capacity;
    uint64_t hash_state;

    PyObject **arrays;    /* the distinct ones, in order */
    uint32_t *positions;  /* once they are more than a few, a hash table of their indices, from 1 */
    Py_ssize_t array_count, array_capacity;

    /* Neighbours mostly share these, which are slow to hash or to get. `tokens` owns them. */
    PyObject *last_leaf, *last_device;
    Py_hash_t last_leaf_hash, last_device_hash;
    int64_t last_device_id;

    PyObject *parameters;  /* borrowed; they name the arguments in an error */
    hs_token few_tokens[HS_FEW_TOKENS];
    PyObject *few_arrays[HS_FEW_ARRAYS];
} hs_walk;

HS_INTERNAL PyTypeObject hs_signature_type;
/* Raising it outdates what is remembered of each type's rule. */
HS_INTERNAL uint64_t hs_rules_version;

/* Walks `count` positional arguments, and those that follow under `names`, which may be NULL.
 * Whatever it returns, hs_walk_release must follow. */
HS_INTERNAL int hs_walk_arguments(hs_walk *walk, PyObject *parameters, PyObject *const *args,
                                  Py_ssize_t count, PyObject *names);
HS_INTERNAL void hs_walk_release(hs_walk *walk);

HS_INTERNAL Py_hash_t hs_walk_hash(const hs_walk *walk);
/* Whether `other` is a signature with the tokens of `walk`. */
HS_INTERNAL int hs_walk_matches(const hs_walk *walk, PyObject *other);
HS_INTERNAL PyObject *hs_new_signature(const hs_walk *walk);

#endif /* HS_SIGNATURE_H */
