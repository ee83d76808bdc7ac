/* A call of a cached function, in the order in which it runs.
 *
 *   look_up         hashes the arguments, and returns the result if the likeliest entry holds
 *   find            searches the others, and tells the recordings around the call of a hit
 *   claim           waits for a thread that is working on the same arguments, and counts a miss
 *   hs_call_cached  calls the function, while a recording hears what it reads
 *   store           adds an entry under the key of those reads
 *
 * Python code can run at each call of `hs_module`, at each comparison that is not "evident", and
 * wherever a reference is released. It may change or clear the cache, which at worst makes a hit
 * a miss. So an entry is borrowed only under the cache's mutex.
 */
#include "cache/call.h"
#include "cache/module.h"
#include "cache/signature.h"

#define FEW_ARGUMENTS 8
#define RECENT_ENTRIES 8

uint64_t hs_fork_count;
int hs_has_logging;

/* Arguments, as vectorcall passes them */

typedef struct {
    PyObject *const *args;
    size_t nargsf;
    PyObject *kwnames;
} given_t;

/* What the cache goes by: those, or what stands for them. */
typedef struct {
    PyObject *const *values;
    Py_ssize_t count;
    PyObject *names;  /* a tuple with the keywords of the last values, or NULL */
    Py_hash_t hash;
    uint64_t stores_seen;  /* the cache's count at the last look */
    int has_entries;       /* whether the index then had any under `hash` */
    int may_be_nan;        /* `hash` holds only if no argument is a NaN */
} call_t;

static inline Py_hash_t
hash_arguments(const call_t *call, int *may_be_nan)
{
    uint64_t state = 1;
    for (Py_ssize_t i = 0; i < call->count; i++) {
        Py_hash_t item = hs_hash(call->values[i], may_be_nan);
        if (HS_UNLIKELY(item == -1)) {
            return -1;
        }
        state = hs_mix(state, item);
    }
    return hs_finish_hash(state);
}

static inline PyObject *
pack_arguments(const call_t *call)
{
    if (call->count == 1 && call->names == NULL && !PyTuple_CheckExact(call->values[0])) {
        return Py_NewRef(call->values[0]);
    }
    PyObject *packed = PyTuple_New(call->count + 1);
    if (packed != NULL) {
        for (Py_ssize_t i = 0; i < call->count; i++) {
            PyTuple_SET_ITEM(packed, i, Py_NewRef(call->values[i]));
        }
        PyTuple_SET_ITEM(packed, call->count, Py_NewRef(call->names ? call->names : Py_None));
    }
    return packed;
}

/* `compare` is hs_are_same, or hs_are_evidently_same. */
static HS_INLINE int
has_arguments(PyObject *packed, const call_t *call, int (*compare)(PyObject *, PyObject *))
{
    if (!PyTuple_CheckExact(packed)) {
        return call->count == 1 && call->names == NULL ? compare(packed, call->values[0]) : 0;
    }
    if (PyTuple_GET_SIZE(packed) != call->count + 1) {
        return 0;
    }
    int same = compare(PyTuple_GET_ITEM(packed, call->count), call->names ? call->names : Py_None);
    for (Py_ssize_t i = 0; same == 1 && i < call->count; i++) {
        same = compare(PyTuple_GET_ITEM(packed, i), call->values[i]);
    }
    return same;
}

static int
is_same_call(PyObject *packed, const call_t *call)
{
    return has_arguments(packed, call, hs_are_same);
}

/* The hit */

/* The call's result, or else the recording of a miss that has begun. Neither, if it failed. */
typedef struct {
    PyObject *result;
    hs_recording *recording;
} outcome_t;

static outcome_t find_or_begin_miss(PyObject *self, call_t *call);
static int end_miss(PyObject *self, hs_recording *recording, PyObject *result);
static PyObject *call_unhashable(PyObject *self, const call_t *call, given_t given);
static hs_cache_entry *likeliest_entry(hs_cache *cache, call_t *call, int *is_only);

/* Whether the very values of `key` are in force. If not, equal ones may be. */
static inline int
evidently_holds(const hs_key *key, const hs_thread *thread)
{
    if (key->vars == NULL) {
        return 0;
    }
    if (HS_LIKELY(!HS_LOAD(hs_contexts_in_use))) {
        return hs_are_in_force(thread, NULL, key->vars, key->values);
    }
    hs_frame *frame = hs_unrecorded_frame();
    return frame != NULL && hs_are_in_force(thread, frame->head, key->vars, key->values);
}

static HS_INLINE outcome_t
look_up(PyObject *self, call_t *call, given_t given)
{
    hs_cache *cache = ((hs_cached_function *)(self + 1))->cache;
    if (HS_UNLIKELY((call->hash = hash_arguments(call, &call->may_be_nan)) == -1)) {
        return (outcome_t){.result = call_unhashable(self, call, given)};
    }
    hs_thread *thread = hs_thread_for_reading();
    PyObject *result = NULL;

    hs_mutex_lock(&cache->mutex);
    hs_node *root = hs_index_child_lock_held(&cache->index, NULL, call->hash);
    hs_cache_entry *entry = hs_entry_at(hs_index_guess_from_lock_held(root));
    if (entry != NULL && !thread->tracking.recorded && entry->effects == NULL
        && has_arguments(entry->arguments, call, hs_are_evidently_same)
        && evidently_holds(entry->key, thread)) {
        cache->hits++;
        hs_index_touch_lock_held(&cache->index, &entry->leaf);
        result = Py_NewRef(entry->result);
    }
    call->has_entries = root != NULL;
    call->stores_seen = cache->stores;
    hs_mutex_unlock(&cache->mutex);

    return HS_LIKELY(result != NULL) ? (outcome_t){.result = result}
                                     : find_or_begin_miss(self, call);
}

/* With `weak=True`, `handle` stands for the first argument. */
static outcome_t
look_up_weakly(PyObject *self, call_t *call, given_t given, PyObject *handle)
{
    PyObject *few[FEW_ARGUMENTS];
    PyObject **values = call->count <= FEW_ARGUMENTS ? few : PyMem_New(PyObject *, call->count);
    if (values == NULL) {
        return (outcome_t){.result = PyErr_NoMemory()};
    }
    for (Py_ssize_t i = 0; i < call->count; i++) {
        values[i] = i == 0 ? handle : given.args[i];
    }
    call->values = values;
    outcome_t outcome = look_up(self, call, given);
    if (values != few) {
        PyMem_Free(values);
    }
    return outcome;
}

/* The signature of the arguments that `handle`, which may be NULL, does not stand for. It is the
 * likeliest entry's own if that is equal, so a hit builds none. */
static HS_NOINLINE PyObject *
signature_of(hs_cache *cache, given_t given, PyObject *handle)
{
    hs_walk walk;
    PyObject *signature = NULL;
    int is_only, skipped = handle != NULL;
    if (hs_walk_arguments(&walk, cache->parameters, given.args + skipped,
                          PyVectorcall_NARGS(given.nargsf) - skipped, given.kwnames) == 0) {
        uint64_t state = handle == NULL ? 1 : hs_mix(1, PyBaseObject_Type.tp_hash(handle));
        call_t call = {.hash = hs_finish_hash(hs_mix(state, hs_walk_hash(&walk)))};
        hs_cache_entry *entry = likeliest_entry(cache, &call, &is_only);
        PyObject *known = entry == NULL    ? Py_None
                          : handle == NULL ? entry->arguments
                                           : PyTuple_GET_ITEM(entry->arguments, 1);
        int matches = hs_walk_matches(&walk, known);
        signature = matches < 0 ? NULL : matches ? Py_NewRef(known) : hs_new_signature(&walk);
        Py_XDECREF(entry);
    }
    hs_walk_release(&walk);
    return signature;
}

/* With `key=`, the key stands for the arguments, after `handle` unless that is NULL. */
static outcome_t
look_up_by_key(PyObject *self, given_t given, PyObject *handle)
{
    const hs_cached_function *cached = (hs_cached_function *)(self + 1);
    PyObject *key = NULL;
    if (cached->key_function == NULL) {
        if ((key = signature_of(cached->cache, given, handle)) == NULL) {
            return (outcome_t){.result = call_unhashable(self, &(call_t){.count = 0}, given)};
        }
    }
    else if (hs_enter_recursion(" while making a key") == 0) {
        key = PyObject_Vectorcall(cached->key_function, given.args, given.nargsf, given.kwnames);
        hs_leave_recursion();
    }
    if (key == NULL) {
        return (outcome_t){NULL, NULL};
    }
    PyObject *values[] = {handle, key};
    call_t call = {.values = values + (handle == NULL), .count = 1 + (handle != NULL)};
    outcome_t outcome = look_up(self, &call, given);
    Py_DECREF(key);
    return outcome;
}

static HS_NOINLINE outcome_t
look_up_substitutes(PyObject *self, call_t *call, given_t given)
{
    const hs_cached_function *cached = (hs_cached_function *)(self + 1);
    PyObject *handle = NULL, *first = PyVectorcall_NARGS(given.nargsf) ? given.args[0] : NULL;
    if (cached->is_weak && (handle = hs_module.handle_of(self, first)) == NULL) {
        return (outcome_t){NULL, NULL};
    }
    outcome_t outcome = cached->cache->parameters != NULL
                            ? look_up_by_key(self, given, handle)
                            : look_up_weakly(self, call, given, handle);
    Py_XDECREF(handle);
    return outcome;
}

static HS_NOINLINE outcome_t
begin_call(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    call_t call = {.values = args, .count = PyVectorcall_NARGS(nargsf)};
    if (kwnames != NULL && PyTuple_GET_SIZE(kwnames) != 0) {
        call.count += PyTuple_GET_SIZE(kwnames);
        call.names = kwnames;
    }
    if (HS_UNLIKELY(((hs_cached_function *)(self + 1))->has_substitutes)) {
        return look_up_substitutes(self, &call, (given_t){args, nargsf, call.names});
    }
    return look_up(self, &call, (given_t){args, nargsf, call.names});
}

static HS_NOINLINE PyObject *
call_unhashable(PyObject *self, const call_t *call, given_t given)
{
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) {
        return NULL;
    }
    hs_saved_error error = {NULL, NULL, NULL};
    hs_save_error(&error);
    PyErr_NormalizeException(&error.type, &error.value, &error.traceback);
    if (error.traceback != NULL) {
        PyException_SetTraceback(error.value, error.traceback);
    }
    int status = hs_module.refuse_unhashable(self, error.value, call->values, call->count);
    hs_drop_error(&error);
    PyObject *function = ((hs_cached_function *)(self + 1))->function;
    return status < 0 ? NULL : PyObject_Vectorcall(function, given.args, given.nargsf, given.kwnames);
}

/* The search. Its functions return 1 and set `*found` to a new reference, or return 0 or -1. */

static hs_cache_entry *
likeliest_entry(hs_cache *cache, call_t *call, int *is_only)
{
    hs_mutex_lock(&cache->mutex);
    hs_node *root = hs_index_child_lock_held(&cache->index, NULL, call->hash);
    hs_cache_entry *entry = hs_entry_at(hs_index_guess_from_lock_held(root));
    Py_XINCREF(entry);
    *is_only = entry != NULL && &entry->leaf.node == root;
    call->has_entries = root != NULL;
    call->stores_seen = cache->stores;
    hs_mutex_unlock(&cache->mutex);
    return entry;
}

/* Releases `entry`, and returns the next one with the same hashes, or NULL. */
static hs_cache_entry *
next_collision(hs_cache *cache, hs_cache_entry *entry)
{
    hs_mutex_lock(&cache->mutex);
    hs_cache_entry *other = hs_entry_at(hs_index_next_collision_lock_held(&entry->leaf));
    Py_XINCREF(other);
    hs_mutex_unlock(&cache->mutex);
    Py_DECREF(entry);
    return other;
}

/* Unless `is_sure`, it spares itself making the key in force, and may miss an entry that holds. */
static int
is_right_entry(hs_cache_entry *entry, const call_t *call, int is_sure)
{
    int is_right = is_same_call(entry->arguments, call);
    if (is_right != 1 || evidently_holds(entry->key, hs_thread_for_reading())) {
        return is_right;
    }
    return hs_module.holds((PyObject *)entry, is_sure);
}

/* Walks down the decision tree from one edge. `parent` is only compared, so it may be gone. */
static int
search(hs_cache *cache, const call_t *call, void *parent, Py_hash_t label, hs_cache_entry **found)
{
    hs_cache_entry *entry = NULL;
    for (;;) {
        PyObject *source = NULL;
        int has_alternative = 0;
        hs_mutex_lock(&cache->mutex);
        hs_node *node = hs_index_child_lock_held(&cache->index, parent, label);
        if (node != NULL && node->sources == NULL) {
            source = Py_NewRef(((hs_branch *)node)->source);
            has_alternative = hs_index_child_lock_held(&cache->index, node, HS_OTHERWISE) != NULL;
        }
        else {
            entry = hs_entry_at(node);
            Py_XINCREF(entry);
        }
        hs_mutex_unlock(&cache->mutex);
        if (source == NULL) {
            break;
        }
        parent = node;
        label = hs_module.hash_in_force(source);
        Py_DECREF(source);
        if (label == -1) {
            return -1;
        }
        if (has_alternative) {
            if (hs_enter_recursion(" while searching a cache") < 0) {
                return -1;
            }
            int status = search(cache, call, parent, label, found);
            hs_leave_recursion();
            if (status != 0) {
                return status;
            }
            label = HS_OTHERWISE;
        }
    }
    int status = 0;
    while (entry != NULL && (status = is_right_entry(entry, call, 1)) == 0) {
        entry = next_collision(cache, entry);
    }
    if (status < 0) {
        Py_CLEAR(entry);
    }
    *found = entry;
    return status;
}

/* Tells the recordings around a hit what it depends on. 0 if that has changed meanwhile. */
static int
report_hit(hs_cache_entry *entry)
{
    hs_thread *thread = hs_thread_for_reading();
    const hs_key *key = entry->key;
    Py_ssize_t i = 0, count = PyTuple_GET_SIZE(key->values);
    if (key->vars != NULL && thread->tracking.recorded) {
        while (i < count
               && hs_read_and_record(thread, key->vars[i]) == PyTuple_GET_ITEM(key->values, i)) {
            i++;
        }
    }
    return i == count && key->vars != NULL ? 1 : hs_module.report_hit((PyObject *)entry);
}

static HS_NOINLINE int
find(hs_cache *cache, call_t *call, hs_cache_entry **found)
{
    int is_only;
    hs_cache_entry *entry = likeliest_entry(cache, call, &is_only);
    /* Several variants of `specialize` may hold, and only the last used is sure to be warm. */
    int status = entry == NULL ? 0 : is_right_entry(entry, call, call->count == 0 && !is_only);
    if (status == 0) {
        Py_CLEAR(entry);
        status = search(cache, call, NULL, call->hash, &entry);
    }
    if (status == 1 && (status = report_hit(entry)) == 1) {
        hs_mutex_lock(&cache->mutex);
        cache->hits++;
        if (hs_index_has_lock_held(&entry->leaf)) {
            hs_index_touch_lock_held(&cache->index, &entry->leaf);
            hs_index_prefer_lock_held(&entry->leaf);
        }
        hs_mutex_unlock(&cache->mutex);
    }
    Py_ssize_t effect_count = status == 1 && entry->effects ? PyTuple_GET_SIZE(entry->effects) : 0;
    for (Py_ssize_t i = 0; status == 1 && i < effect_count; i++) {
        PyObject *ignored = PyObject_CallNoArgs(PyTuple_GET_ITEM(entry->effects, i));
        status = ignored == NULL ? -1 : 1;
        Py_XDECREF(ignored);
    }
    if (status != 1) {
        Py_CLEAR(entry);
    }
    *found = entry;
    return status;
}

/* The beginning of a miss */

/* Lists `recording`, or returns the one that is working on the same hash already, borrowed. */
static inline hs_recording *
list_lock_held(hs_cache *cache, hs_recording *recording)
{
    if (cache->limit == 0 || recording->listed_in != NULL) {
        return NULL;
    }
    hs_link *link = hs_table_find(&cache->misses_running, NULL, recording->link.label);
    for (; HS_UNLIKELY(link != NULL); link = hs_link_seek(link->next, NULL, link->label)) {
        hs_recording *other = (hs_recording *)link;
        if (other->forks == recording->forks && !other->is_given_up) {
            return other;
        }
    }
    recording->listed_in = cache;
    Py_INCREF(hs_link_owner(recording));
    hs_table_add(&cache->misses_running, &recording->link);
    return NULL;
}

/* Returns the list's reference, or NULL if it had none. */
static inline PyObject *
unlist_lock_held(hs_cache *cache, hs_recording *recording)
{
    if (recording->listed_in != cache) {
        return NULL;
    }
    recording->listed_in = NULL;
    hs_table_remove(&cache->misses_running, &recording->link);
    return hs_link_owner(recording);
}

/* Takes the reference to `other`. */
static HS_NOINLINE int
wait_for(hs_cache *cache, hs_recording *other, hs_recording *recording, const call_t *call)
{
    int must_wait = other->thread != recording->thread && !hs_is_finalizing();
    int status = must_wait ? is_same_call(other->arguments, call) : 0;
    if (status == 1) {
        status = hs_module.wait_for(hs_link_owner(other), hs_link_owner(recording));
        hs_mutex_lock(&cache->mutex);
        (void)list_lock_held(cache, recording);
        hs_mutex_unlock(&cache->mutex);
    }
    Py_DECREF(hs_link_owner(other));
    return status;
}

/* Compares the key in force with that of the entry which these arguments used last. */
static HS_NOINLINE PyObject *
reason_for_miss(hs_cache *cache, call_t *call)
{
    int is_only, status = 0;
    hs_cache_entry *entry = likeliest_entry(cache, call, &is_only);
    while (entry != NULL && (status = is_same_call(entry->arguments, call)) == 0) {
        entry = next_collision(cache, entry);
    }
    PyObject *reason = status < 0    ? NULL
                       : status == 0 ? Py_NewRef(hs_module.no_entry)
                                     : hs_module.reason_for_miss((PyObject *)entry);
    Py_XDECREF(entry);
    return reason;
}

PyObject *
hs_cache_recent_arguments(hs_cache *cache)
{
    PyObject *list = PyList_New(RECENT_ENTRIES);
    if (list == NULL) {
        return NULL;
    }
    Py_ssize_t count = 0;
    hs_leaf *leaf = NULL;
    hs_mutex_lock(&cache->mutex);
    while (count < RECENT_ENTRIES && (leaf = hs_index_older_lock_held(&cache->index, leaf))) {
        PyList_SET_ITEM(list, count++, Py_NewRef(hs_entry_at(leaf)->arguments));
    }
    hs_mutex_unlock(&cache->mutex);
    Py_SET_SIZE(list, count);
    return list;
}

/* Returns the previous reason, or NULL. `*is_logged` is 0 if `logging` is not imported. */
static inline PyObject *
swap_reason_lock_held(hs_cache *cache, PyObject *reason, int *is_logged)
{
    PyObject *previous = cache->reason;
    cache->reason = Py_NewRef(reason);
    *is_logged = hs_has_logging || PyDict_GET_SIZE(hs_module.modules) != hs_modules_seen;
    return previous;
}

int
hs_cache_set_reason(hs_cache *cache, PyObject *reason)
{
    int is_logged;
    hs_mutex_lock(&cache->mutex);
    PyObject *previous = swap_reason_lock_held(cache, reason, &is_logged);
    hs_mutex_unlock(&cache->mutex);
    Py_XDECREF(previous);
    return is_logged ? hs_module.log_miss(hs_link_owner(cache), reason) : 0;
}

/* What is left of `claim` if the arguments are not new, or another thread has been at work. */
static HS_NOINLINE int
claim_slowly(hs_cache *cache, hs_recording *recording, call_t *call, hs_cache_entry **found)
{
    int status = HS_LOAD(cache->stores) == call->stores_seen ? 0 : find(cache, call, found);
    if (status != 0) {
        return status;
    }
    PyObject *reason =
        call->has_entries ? reason_for_miss(cache, call) : Py_NewRef(hs_module.no_entry);
    if (reason == hs_module.no_entry && cache->parameters != NULL) {
        Py_SETREF(reason, hs_module.reason_for_new_key(hs_link_owner(cache), recording->arguments));
    }
    if (reason == NULL) {
        return -1;
    }
    recording->reason = reason;
    hs_mutex_lock(&cache->mutex);
    cache->misses++;
    hs_mutex_unlock(&cache->mutex);
    return hs_cache_set_reason(cache, reason);
}

/* Counts a miss, unless it finds an entry that another thread has just made. Whatever it returns,
 * `release_claim` must follow. */
static HS_INLINE int
claim(hs_cache *cache, hs_recording *recording, call_t *call, hs_cache_entry **found)
{
    hs_thread *thread = hs_thread_for_opening();
    if (thread == NULL || (recording->arguments = pack_arguments(call)) == NULL) {
        return -1;
    }
    recording->thread = thread->tstate_id;
    recording->link.label = call->hash;
    recording->forks = HS_LOAD(hs_fork_count);

    PyObject *previous_reason = NULL;
    int is_logged = 0;
    hs_mutex_lock(&cache->mutex);
    hs_recording *other = list_lock_held(cache, recording);
    int is_new = other == NULL && !call->has_entries && cache->stores == call->stores_seen
                 && cache->parameters == NULL;
    if (HS_LIKELY(is_new)) {
        cache->misses++;
        previous_reason = swap_reason_lock_held(cache, hs_module.no_entry, &is_logged);
    }
    else if (other != NULL) {
        Py_INCREF(hs_link_owner(other));
    }
    hs_mutex_unlock(&cache->mutex);

    if (HS_LIKELY(is_new)) {
        Py_XDECREF(previous_reason);
        return is_logged ? hs_module.log_miss(hs_link_owner(cache), hs_module.no_entry) : 0;
    }
    if (other != NULL && wait_for(cache, other, recording, call) < 0) {
        return -1;
    }
    return claim_slowly(cache, recording, call, found);
}

static inline hs_recording *
take_recording(void)
{
    hs_thread *thread = hs_thread_for_opening();
    if (thread == NULL) {
        return NULL;
    }
    PyObject *spare = thread->spare_recording_count
                          ? thread->spare_recordings[--thread->spare_recording_count]
                          : PyObject_CallNoArgs((PyObject *)hs_module.recording_type);
    return spare == NULL ? NULL : hs_recording_of(spare);
}

/* Whatever it returns, `end_miss` must follow. */
static inline int
begin_miss(hs_cache *cache, hs_recording *recording, call_t *call, hs_cache_entry **found)
{
    int status = claim(cache, recording, call, found);
    if (status != 0) {
        return status;
    }
    recording->is_observing = PyList_GET_ITEM(hs_module.observe_misses, 0) == Py_True;
    if (hs_recording_start(recording, 1) < 0 || hs_recording_listen(recording) < 0) {
        return -1;
    }
    return cache->has_dependencies ? hs_module.read_dependencies(hs_link_owner(cache)) : 0;
}

static HS_NOINLINE int
find_again(hs_cache *cache, call_t *call, hs_cache_entry **found)
{
    int status = call->has_entries ? find(cache, call, found) : 0;
    if (status == 0 && call->may_be_nan) {
        Py_hash_t first_hash = call->hash;
        if ((call->hash = hash_arguments(call, NULL)) != first_hash) {
            status = call->hash == -1 ? -1 : find(cache, call, found);
        }
    }
    return status;
}

static HS_NOINLINE outcome_t
find_or_begin_miss(PyObject *self, call_t *call)
{
    hs_cache *cache = ((hs_cached_function *)(self + 1))->cache;
    hs_cache_entry *found = NULL;
    int status = call->has_entries || call->may_be_nan ? find_again(cache, call, &found) : 0;
    hs_recording *recording = status == 0 ? take_recording() : NULL;
    if (recording != NULL) {
        if (HS_LIKELY(begin_miss(cache, recording, call, &found) == 0)) {
            return (outcome_t){.recording = recording};
        }
        status = end_miss(self, recording, NULL);
    }
    PyObject *result = found != NULL && status >= 0 ? Py_NewRef(found->result) : NULL;
    Py_XDECREF(found);
    return (outcome_t){.result = result};
}

/* The miss. Only this frame stays on the C stack while the function runs, and it is small, so that
 * recursion goes as deep as under lru_cache. */

PyObject *
hs_call_cached(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    outcome_t outcome = begin_call(self, args, nargsf, kwnames);
    if (HS_LIKELY(outcome.recording == NULL)) {
        return outcome.result;
    }
    PyObject *function = ((hs_cached_function *)(self + 1))->function, *result = NULL;
    if (Py_EnterRecursiveCall(" while calling a cached function") == 0) {
        result = PyObject_Vectorcall(function, args, nargsf, kwnames);
        Py_LeaveRecursiveCall();
    }
    if (end_miss(self, outcome.recording, result) < 0) {
        Py_CLEAR(result);
    }
    return result;
}

/* The end of a miss */

/* `*evicted` gets the entry that has made room, if any, to be released once the mutex is. */
static inline int
add_lock_held(hs_cache *cache, hs_cache_entry *entry, Py_hash_t call_hash, PyObject **evicted)
{
    if (hs_index_add_lock_held(&cache->index, call_hash, &entry->leaf) < 0) {
        return -1;
    }
    HS_STORE(cache->stores, cache->stores + 1);
    if (cache->limit >= 0 && cache->index.size > cache->limit) {
        hs_leaf *victim = hs_index_victim_lock_held(&cache->index);
        *evicted = hs_index_remove_lock_held(&cache->index, victim);
    }
    return 0;
}

void
hs_cache_remove(hs_cache *cache, hs_cache_entry *entry)
{
    hs_mutex_lock(&cache->mutex);
    int is_stored = hs_index_has_lock_held(&entry->leaf);
    PyObject *removed = is_stored ? hs_index_remove_lock_held(&cache->index, &entry->leaf) : NULL;
    hs_mutex_unlock(&cache->mutex);
    Py_XDECREF(removed);
}

int
hs_cache_add(hs_cache *cache, hs_cache_entry *entry, Py_hash_t call_hash)
{
    hs_mutex_lock(&cache->mutex);
    hs_cache_entry *other =
        hs_entry_at(hs_index_first_collision_lock_held(&cache->index, call_hash, &entry->leaf));
    Py_XINCREF(other);
    hs_mutex_unlock(&cache->mutex);
    for (; other != NULL; other = next_collision(cache, other)) {
        int is_same = hs_are_same(other->arguments, entry->arguments);
        if (is_same == 1) {
            is_same =
                PyObject_RichCompareBool((PyObject *)other->key, (PyObject *)entry->key, Py_EQ);
        }
        if (is_same < 0) {
            Py_DECREF(other);
            return -1;
        }
        if (is_same) {
            hs_cache_remove(cache, other);  /* It then has no next one. */
        }
    }
    PyObject *evicted = NULL;
    hs_mutex_lock(&cache->mutex);
    int status = add_lock_held(cache, entry, call_hash, &evicted);
    hs_mutex_unlock(&cache->mutex);
    Py_XDECREF(evicted);
    return status < 0 ? (PyErr_NoMemory(), -1) : 0;
}

/* Entries made under the same values share one key, so the newest entry's is worth a try. */
static inline int
share_newest_key_lock_held(hs_cache *cache, hs_recording *recording, hs_cache_entry *entry)
{
    const hs_cache_entry *newest = hs_entry_at(hs_index_older_lock_held(&cache->index, NULL));
    if (newest == NULL || newest->key->vars == NULL
        || PyTuple_GET_SIZE(newest->key->values) != recording->count) {
        return 0;
    }
    const hs_read *reads = hs_reads_of(recording);
    for (Py_ssize_t i = 0; i < recording->count; i++) {
        const hs_var *var = newest->key->vars[i];
        if (var->object != reads[i].source || var->has_key_function
            || PyTuple_GET_ITEM(newest->key->values, i) != reads[i].value) {
            return 0;
        }
    }
    hs_give_key(entry, newest->selection, (PyObject *)newest->key, NULL);
    return 1;
}

/* Whether the entry will hold only scalars and variables, which are never freed. */
static inline int
is_acyclic(hs_recording *recording, PyObject *result)
{
    if (recording->has_extras || !hs_is_scalar(result) || !hs_is_scalar(recording->arguments)) {
        return 0;
    }
    const hs_read *reads = hs_reads_of(recording);
    for (Py_ssize_t i = 0; i < recording->count; i++) {
        const hs_var *var = reads[i].details ? NULL : (hs_var *)(reads[i].source + 1);
        if (var == NULL || var->has_key_function || !hs_is_scalar(reads[i].value)) {
            return 0;
        }
    }
    return 1;
}

static inline int
store(PyObject *self, hs_recording *recording, PyObject *result)
{
    const hs_cached_function *cached = (hs_cached_function *)(self + 1);
    hs_cache *cache = cached->cache;
    PyObject *evicted = NULL, *recording_object = hs_link_owner(recording);
    Py_hash_t call_hash = recording->link.label;

    if (recording->has_extras || recording->is_in_context != (HS_LOAD(hs_contexts_in_use) != 0)
        || !(hs_is_scalar(result) || hs_is_plain_data(result))) {
        int may_cache = hs_module.may_cache(hs_link_owner(cache), recording_object, result);
        if (may_cache != 1) {
            return may_cache;
        }
    }
    hs_cache_entry *entry =
        hs_new_cache_entry(recording->arguments, result, is_acyclic(recording, result));
    if (entry == NULL) {
        return -1;
    }

    hs_mutex_lock(&cache->mutex);
    int has_key = !recording->has_extras && share_newest_key_lock_held(cache, recording, entry);
    int is_stored = has_key && hs_index_child_lock_held(&cache->index, NULL, call_hash) == NULL
                    && add_lock_held(cache, entry, call_hash, &evicted) == 0;
    PyObject *unlisted = is_stored ? unlist_lock_held(cache, recording) : NULL;
    hs_mutex_unlock(&cache->mutex);
    Py_XDECREF(unlisted);
    Py_XDECREF(evicted);

    if (HS_UNLIKELY(!has_key)) {
        is_stored = hs_module.store_under_new_key(hs_link_owner(cache), recording_object,
                                                  (PyObject *)entry);
    }
    else if (HS_UNLIKELY(!is_stored)) {
        is_stored = hs_cache_add(cache, entry, call_hash) < 0 ? -1 : 1;
    }
    if (is_stored == 1 && (recording->reason != NULL || cached->is_weak)) {
        is_stored = hs_module.note_stored(self, recording_object, (PyObject *)entry);
    }
    Py_DECREF(entry);
    return is_stored < 0 ? -1 : 0;
}

static inline int
release_claim(hs_cache *cache, hs_recording *recording)
{
    PyObject *object = hs_link_owner(recording);
    if (recording->listed_in != NULL) {
        hs_mutex_lock(&cache->mutex);
        PyObject *unlisted = unlist_lock_held(cache, recording);
        hs_mutex_unlock(&cache->mutex);
        Py_XDECREF(unlisted);
    }
    return hs_is_unshared(object) && !recording->has_extras ? 0 : hs_module.wake_waiters(object);
}

/* Keeps a recording that nothing else has seen for the thread's next miss. */
static inline void
give_back(hs_recording *recording)
{
    PyObject *object = hs_link_owner(recording);
    if (hs_is_unshared(object) && !recording->has_extras && !recording->is_running) {
        Py_CLEAR(recording->arguments);
        Py_CLEAR(recording->reason);
        Py_CLEAR(recording->outer);
        hs_thread *thread = hs_thread_for_closing();
        if (thread != &hs_blank_thread && thread->spare_recording_count < HS_SPARE_RECORDINGS
            && !recording->is_finished && !recording->is_given_up && recording->count == 0) {
            thread->spare_recordings[thread->spare_recording_count++] = object;
            return;
        }
    }
    Py_DECREF(object);
}

/* `result` is NULL if there is none to store. An exception that is set stays so, unless another,
 * such as an interrupt, takes its place. It takes the reference to `recording`. */
static HS_NOINLINE int
end_miss(PyObject *self, hs_recording *recording, PyObject *result)
{
    hs_saved_error error = {NULL, NULL, NULL};
    if (HS_UNLIKELY(result == NULL)) {
        hs_save_error(&error);
    }
    int status = hs_recording_stop_listening(recording);
    if (status == 0 && recording->is_running && (status = hs_recording_finish(recording)) == 0) {
        status = result == NULL ? 0 : store(self, recording, result);
        if (HS_UNLIKELY(status < 0)) {
            hs_save_error(&error);
        }
        hs_recording_forget(recording);
    }
    else if (status < 0) {
        hs_save_error(&error);
    }
    if (release_claim(((hs_cached_function *)(self + 1))->cache, recording) < 0) {
        hs_save_error(&error);
    }
    give_back(recording);
    return HS_UNLIKELY(error.type != NULL) ? hs_restore_error(&error) : 0;
}

/* For `specialize` */

Py_hash_t
hs_hash_of_no_arguments(void)
{
    return hash_arguments(&(call_t){.count = 0}, NULL);
}

static PyObject *
entry_or_none(int status, hs_cache_entry *found)
{
    return status < 0 ? NULL : status == 0 ? Py_NewRef(Py_None) : (PyObject *)found;
}

PyObject *
hs_cache_find(hs_cache *cache)
{
    call_t call = {.hash = hs_hash_of_no_arguments()};
    hs_cache_entry *found = NULL;
    int status = find(cache, &call, &found);
    return entry_or_none(status, found);
}

PyObject *
hs_cache_claim(hs_cache *cache, hs_recording *recording)
{
    call_t call = {.hash = hs_hash_of_no_arguments(), .stores_seen = HS_LOAD(cache->stores) - 1};
    hs_cache_entry *found = NULL;
    int status = claim(cache, recording, &call, &found);
    return entry_or_none(status, found);
}

int
hs_cache_release_claim(hs_cache *cache, hs_recording *recording)
{
    return release_claim(cache, recording);
}
