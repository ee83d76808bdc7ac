/* Which entry a full cache gives up: the one that was used least recently.
 *
 * This file is the whole policy, and hotscope/_core/pure/eviction.py is its twin. Every function
 * takes O(1), cannot fail, and runs no Python code. A zeroed hs_eviction is empty.
 */
#ifndef HS_EVICTION_H
#define HS_EVICTION_H

#include "store/compat.h"

/* What the policy keeps in each entry: its place in a ring, in order of use. */
typedef struct hs_usage {
    struct hs_usage *older, *newer;
} hs_usage;

typedef struct {
    hs_usage *newest;  /* its `newer` is the oldest */
} hs_eviction;

/* Whether it was added, and not removed since. */
static inline int
hs_eviction_has_lock_held(const hs_usage *usage)
{
    return usage->newer != NULL;
}

static inline void
hs_eviction_add_lock_held(hs_eviction *policy, hs_usage *usage)
{
    usage->older = policy->newest ? policy->newest : usage;
    usage->newer = policy->newest ? policy->newest->newer : usage;
    policy->newest = usage->older->newer = usage->newer->older = usage;
}

static inline void
hs_eviction_remove_lock_held(hs_eviction *policy, hs_usage *usage)
{
    if (policy->newest == usage) {
        policy->newest = usage->older == usage ? NULL : usage->older;
    }
    usage->older->newer = usage->newer;
    usage->newer->older = usage->older;
    usage->older = usage->newer = NULL;
}

static inline void
hs_eviction_note_hit_lock_held(hs_eviction *policy, hs_usage *usage)
{
    if (policy->newest != usage) {
        hs_eviction_remove_lock_held(policy, usage);
        hs_eviction_add_lock_held(policy, usage);
    }
}

/* The entry that comes after `usage`, or first if that is NULL, from the newest on; or NULL. */
static inline hs_usage *
hs_eviction_older_lock_held(const hs_eviction *policy, const hs_usage *usage)
{
    return usage == NULL ? policy->newest : usage->older == policy->newest ? NULL : usage->older;
}

/* The entry to give up next. The cache has one at least. */
static inline hs_usage *
hs_eviction_victim_lock_held(const hs_eviction *policy)
{
    return policy->newest->newer;
}

#endif /* HS_EVICTION_H */
