/* Memos: values that a thread computed from some variables, such as a stack's tuple or a key.
 *
 * A change to a slot drops the memos that watch it at once, so a memo never keeps a value alive
 * past its scope. Memos whose indices are 64 apart share a watcher bit, which at worst costs a
 * needless recomputation.
 */
#include "store/memo.h"

#include <string.h>

#define WATCHER_BITS 64
/* Sets attempts apart from serials in `valid_for`. */
#define ATTEMPT_FLAG ((uint64_t)1 << 63)

static uint64_t last_serial;

void
hs_memo_id_init(hs_memo_id *id, size_t index)
{
    id->index = index;
    id->serial = HS_ADD(last_serial, 1) + 1;
}

static int
reserve_memo(hs_thread *thread, size_t index)
{
    if (index < thread->memo_count) {
        return 0;
    }
    size_t count = 2 * index + 4;
    hs_memo *memos = PyMem_Realloc(thread->memos, count * sizeof(hs_memo));
    if (memos == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    memset(memos + thread->memo_count, 0, (count - thread->memo_count) * sizeof(hs_memo));
    thread->memos = memos;
    thread->memo_count = count;
    return 0;
}

uint64_t
hs_memo_begin(hs_thread *thread, const hs_memo_id *id, hs_var *const *vars, Py_ssize_t count)
{
    if (reserve_memo(thread, id->index) < 0 || hs_thread_reserve_slots(thread) < 0) {
        return 0;
    }
    uint64_t bit = (uint64_t)1 << (id->index % WATCHER_BITS);
    hs_slot *slots = thread->slots;
    for (Py_ssize_t i = 0; i < count; i++) {
        slots[vars[i]->index].watchers |= bit;
    }
    hs_memo *memo = &thread->memos[id->index];
    memo->valid_for = ++thread->memo_attempts | ATTEMPT_FLAG;
    memo->reported_in = 0;
    memo->defaults_version = HS_LOAD(hs_defaults_version);
    return memo->valid_for;
}

static void
replace_memo(hs_thread *thread, const hs_memo_id *id, uint64_t expected_valid_for, uint64_t valid_for,
             PyObject *value)
{
    if (id->index < thread->memo_count && thread->memos[id->index].valid_for == expected_valid_for) {
        hs_memo *memo = &thread->memos[id->index];
        memo->valid_for = valid_for;
        Py_XSETREF(memo->value, Py_XNewRef(value));
    }
}

void
hs_memo_finish(hs_thread *thread, const hs_memo_id *id, uint64_t attempt, PyObject *value)
{
    replace_memo(thread, id, attempt, id->serial, value);
}

void
hs_memo_forget(hs_thread *thread, const hs_memo_id *id)
{
    replace_memo(thread, id, id->serial, 0, NULL);
}

static inline size_t
lowest_bit(uint64_t bits)
{
#if defined(__GNUC__) || defined(__clang__)
    return (size_t)__builtin_ctzll(bits);
#else
    size_t bit = 0;
    while (!(bits >> bit & 1)) {
        bit++;
    }
    return bit;
#endif
}

void
hs_memos_invalidate(hs_thread *thread, uint64_t watchers)
{
    for (; watchers != 0; watchers &= watchers - 1) {
        size_t bit = lowest_bit(watchers);
        for (size_t i = bit; i < thread->memo_count; i += WATCHER_BITS) {
            thread->memos[i].valid_for = 0;
            thread->stale_memos |= (uint64_t)(thread->memos[i].value != NULL) << bit;
        }
    }
}

void
hs_memos_release_stale(hs_thread *thread)
{
    while (thread->stale_memos != 0) {
        size_t bit = lowest_bit(thread->stale_memos);
        thread->stale_memos &= thread->stale_memos - 1;
        for (size_t i = bit; i < thread->memo_count; i += WATCHER_BITS) {
            if (thread->memos[i].valid_for == 0) {
                Py_CLEAR(thread->memos[i].value);
            }
        }
    }
}

void
hs_memos_drop_watchers(hs_thread *thread, const hs_var *var)
{
    if (var->index < thread->slot_count) {
        hs_memos_invalidate(thread, thread->slots[var->index].watchers);
        hs_memos_release_stale(thread);
    }
}
