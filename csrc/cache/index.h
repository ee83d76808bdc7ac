/* Where a cache keeps its entries: a decision tree for each call.
 *
 * An entry's path is what its call read, in order: a source and the hash of its value at each
 * position. A function that reads `mode`, and then `dtype` or `scale`, gives these paths and tree:
 *
 *     A: mode=0 dtype=16        hash of the arguments
 *     B: mode=0 dtype=32                 |
 *     C: mode=1 scale=2               [mode] --1--> C
 *                                        |0
 *                                     [dtype] --16--> A
 *                                        |32
 *                                        B
 *
 * A branch stands only where paths part, so a call with one entry has none. A path that ends at a
 * branch's position, or has another source there, lies under the label HS_OTHERWISE; that takes a
 * function whose order of reads varies. Every edge is a link in one hash table.
 *
 * The index knows only hashes. It proposes entries, and the caller compares their arguments and
 * keys. So no change runs Python code, and each is whole or not made. Entries whose hashes all
 * agree collide, and share an edge.
 *
 *   find a call's likeliest entry      O(1)
 *   find another                       O(branches on its path)
 *   add, remove                        O(length of its path)
 *
 * Invariants, which the sanitizer build asserts:
 *
 *   1. The paths of all entries beneath a branch begin with its prefix.
 *   2. A branch has a child that is not under HS_OTHERWISE, and shares its edge with nothing.
 *   3. The index owns a reference to each entry. The eviction policy has the same entries.
 *
 * A zeroed index is empty.
 */
#ifndef HS_INDEX_H
#define HS_INDEX_H

#include "cache/eviction.h"
#include "cache/table.h"

/* No hash has this value. */
#define HS_OTHERWISE ((Py_hash_t)-1)

typedef struct {
    hs_link link;
    PyObject *sources;  /* a leaf's tuple, which its key owns; NULL in a branch */
} hs_node;

/* The first field of an entry. */
typedef struct hs_leaf {
    hs_node node;
    const Py_hash_t *hashes;
    hs_usage usage;
} hs_leaf;

typedef struct {
    PyObject *source;  /* the entries beneath keep it alive */
    Py_hash_t hash;
} hs_step;

typedef struct {
    hs_node node;
    PyObject *source;    /* the entries beneath keep it alive */
    hs_leaf *last_used;  /* kept up at a root only; may be NULL */
    Py_ssize_t children;  /* but for those under HS_OTHERWISE */
    Py_ssize_t position;
    hs_step prefix[];
} hs_branch;

typedef struct {
    hs_table edges;
    hs_eviction eviction;
    Py_ssize_t size;
} hs_index;

/* `call` is the hash of the arguments. Takes a reference to the entry. Returns -1, with no
 * exception and nothing changed, if it is out of memory. */
HS_INTERNAL int hs_index_add_lock_held(hs_index *index, Py_hash_t call, hs_leaf *leaf);
/* Returns the index's reference to the entry, to be released once the index is unlocked. */
HS_INTERNAL PyObject *hs_index_remove_lock_held(hs_index *index, hs_leaf *leaf);
/* The first entry that would collide with `leaf`, or NULL. */
HS_INTERNAL hs_leaf *hs_index_first_collision_lock_held(hs_index *index, Py_hash_t call,
                                                   const hs_leaf *leaf);
/* Empties the index. Pass the result to hs_index_release once the index is unlocked. */
HS_INTERNAL hs_link *hs_index_drain_lock_held(hs_index *index);
HS_INTERNAL void hs_index_release(hs_link *leaves);
HS_INTERNAL int hs_index_traverse(hs_index *index, visitproc visit, void *arg);

/* A branch, the first of some colliding entries, or NULL. `parent` is NULL for a call's root. */
static inline hs_node *
hs_index_child_lock_held(hs_index *index, const void *parent, Py_hash_t label)
{
    return (hs_node *)hs_table_find(&index->edges, parent, label);
}

static inline int
hs_index_has_lock_held(const hs_leaf *leaf)
{
    return hs_eviction_has_lock_held(&leaf->usage);
}

static inline hs_leaf *
hs_index_next_collision_lock_held(const hs_leaf *leaf)
{
    const hs_link *link = &leaf->node.link;
    hs_link *next = hs_index_has_lock_held(leaf) ? link->next : NULL;
    return (hs_leaf *)hs_link_seek(next, link->parent, link->label);
}

/* The entry that a call with this root most likely wants, or NULL. */
static inline hs_leaf *
hs_index_guess_from_lock_held(hs_node *root)
{
    return root == NULL || root->sources ? (hs_leaf *)root : ((hs_branch *)root)->last_used;
}

/* Makes `leaf`, which is in the index, less likely to be evicted. */
static inline void
hs_index_touch_lock_held(hs_index *index, hs_leaf *leaf)
{
    hs_eviction_note_hit_lock_held(&index->eviction, &leaf->usage);
}

/* The entry that was added or used before `leaf`, or last if that is NULL; or NULL. */
static inline hs_leaf *
hs_index_older_lock_held(hs_index *index, const hs_leaf *leaf)
{
    char *usage = (char *)hs_eviction_older_lock_held(&index->eviction, leaf ? &leaf->usage : NULL);
    return usage == NULL ? NULL : (hs_leaf *)(usage - offsetof(hs_leaf, usage));
}

static inline hs_leaf *
hs_index_victim_lock_held(hs_index *index)
{
    char *usage = (char *)hs_eviction_victim_lock_held(&index->eviction);
    return (hs_leaf *)(usage - offsetof(hs_leaf, usage));
}

/* Makes `leaf`, which is in the index, the guess for its call. */
static inline void
hs_index_prefer_lock_held(hs_leaf *leaf)
{
    hs_branch *root = (hs_branch *)leaf->node.link.parent;
    if (root != NULL) {
        while (root->node.link.parent != NULL) {
            root = (hs_branch *)root->node.link.parent;
        }
        root->last_used = leaf;
    }
}

#endif /* HS_INDEX_H */
