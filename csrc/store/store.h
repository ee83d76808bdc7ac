/* The store: which value each variable has on each thread.
 *
 * A thread's state, found through PyThread TSS, has three parts.
 *
 *   entries  The open scopes, oldest first. They are the truth; the rest follows from them.
 *   heads    Two immutable chains of bindings, one for the variables that snapshots carry and
 *            one for those that stay on their thread. A snapshot is the head of the first.
 *   slots    For each variable, its newest binding in the chains, so that a read is a load.
 *
 * Every change applies an entry on top or undoes the top one. Leaving a scope out of order and
 * suspending a generator both undo the entries above a point, and later apply them again.
 *
 *   read, enter, exit        O(1)
 *   exit out of order        O(scopes opened since); far down, it leaves a hole in O(1) if it can
 *   set, reset               O(entries since its boundary)
 *   take a snapshot          O(1), amortized
 *   enter or leave one       O(bindings that the two chains do not share)
 *
 * Invariants, of which hs_check_thread asserts the first:
 *
 *   1. No Python code runs while the three parts disagree. A change reserves its memory first,
 *      then stores, and releases references last, because a finalizer may call back in.
 *   2. An entry owns the value that it binds, so undoing it frees nothing that has a finalizer.
 *   3. Only its own thread touches a state, until that thread's PyThreadState is cleared.
 *   4. No pointer into `entries`, `slots` or `memos` is held across Python code: they move.
 *
 * User code can run at these points, and at no other:
 *
 *   - where a reference is released, in a finalizer;
 *   - where a container is allocated, in a collection (before Python 3.12, unless it is paused);
 *   - in hs_settle and hs_context_commit, which tell followers of the change;
 *   - in hs_thread_find, and so in each hs_thread_for_*, which may sweep abandoned scopes;
 *   - in the Cython module, wherever a value is hashed, compared, validated or keyed, a polled
 *     source is asked, or `shared` or `hooks` is called. A signal handler can run in those too.
 *
 * Without the GIL, waiting for one object's lock releases those that the thread holds. A function
 * whose name ends in `_lock_held` needs the lock of the object that contains its first argument.
 *
 * Variables that belong to `contextvars` contexts are kept apart, as context/context.h describes.
 *
 * Each header declares what the file of its name defines, and includes only those before it:
 *
 *   store/    compat, variable, binding, state, memo, chain, scope, set, thread, store
 *   context/  head, context
 *   cache/    module, values, keys, table, eviction, index, entry, recording, signature, call
 *   glue/     method, reader, c_api, sigterm
 *
 * Every function needs an attached thread state. Those that return int give 0, or -1 with an
 * exception set, unless they say otherwise.
 */
#ifndef HS_STORE_H
#define HS_STORE_H

#include "store/memo.h"
#include "store/scope.h"
#include "store/set.h"
#include "store/thread.h"

#endif /* HS_STORE_H */
