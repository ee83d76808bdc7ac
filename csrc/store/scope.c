#include "store/scope.h"
#include "store/chain.h"

#define SMALL_SCOPE 8
/* A scope that has more entries than this above it leaves a hole, to be swept later. */
#define FAR_DOWN 16

/* The handle and the first entry each hold one bit. Whoever lets go last frees the scope id. */
enum { HELD = 1, LISTED = 2 };

struct hs_scope_id {
    uint64_t holders;
    uint64_t suspended_by;  /* a PyThreadState's id while the scope is in a layer, else 0 */
    uint64_t hint;          /* where its entry was last applied, but for later sets beneath it */
};

/* Returns whether the other side still holds the scope id. */
static inline int
let_go(hs_scope_id *scope_id, uint64_t holder)
{
    if (HS_ADD(scope_id->holders, 0 - holder) != holder) {
        return 1;
    }
    PyMem_Free(scope_id);
    return 0;
}

int
hs_is_abandoned(hs_scope_id *scope_id)
{
    return !(HS_LOAD(scope_id->holders) & HELD);
}

static inline int
is_abandoned(const hs_entry *entry)
{
    return entry->scope_id != NULL && hs_is_abandoned(entry->scope_id);
}

static inline void
release_entry(hs_entry entry)
{
    if (entry.scope_id != NULL) {
        let_go(entry.scope_id, LISTED);
    }
    Py_XDECREF(entry.value);
}

static void
release_entries(hs_entries *entries)
{
    while (entries->count > 0) {
        release_entry(entries->items[--entries->count]);
    }
}

static inline Py_ssize_t
find_scope(const hs_thread *thread, const hs_scope_id *scope_id)
{
    Py_ssize_t start = thread->entries.count - 1;
    if (HS_UNLIKELY(start > FAR_DOWN) && scope_id != NULL) {
        Py_ssize_t hint = (Py_ssize_t)HS_LOAD(scope_id->hint);
        start = hint < start && thread->entries.items[hint].scope_id == scope_id ? hint : start;
    }
    while (start >= 0 && thread->entries.items[start].scope_id != scope_id) {
        start--;
    }
    return start;
}

Py_ssize_t
hs_index_of_scope(const hs_thread *thread, const hs_scope_id *scope_id)
{
    return find_scope(thread, scope_id);
}

/* Applies the scopes of `layer`. The abandoned ones stay in it, to be released. */
static void
lay_down(hs_thread *thread, hs_entries *layer)
{
    Py_ssize_t kept = 0;
    int abandoned = 0, has_exposed = 0;
    for (Py_ssize_t i = 0; i < layer->count; i++) {
        hs_entry *entry = &layer->items[i];
        if (entry->scope_id != NULL) {
            HS_STORE(entry->scope_id->suspended_by, 0);
            HS_STORE(entry->scope_id->hint, (uint64_t)thread->entries.count);
            abandoned = is_abandoned(entry);
        }
        if (abandoned) {
            has_exposed |= entry->action == HS_SNAPSHOT || entry->action == HS_MUTE;
            layer->items[kept++] = *entry;
        }
        else {
            thread->early_exits += has_exposed && entry->action == HS_RECORD;
            hs_apply(thread, entry, entry->scope_id);
        }
    }
    layer->count = kept;
}

/* Takes the abandoned scopes out from `start` on. Changes nothing if it fails. */
static int
remove_abandoned(hs_thread *thread, Py_ssize_t start)
{
    Py_ssize_t count = thread->entries.count - start;
    hs_entries lifted = {NULL, 0, 0};
    int status = -1;
    if (hs_entries_reserve(&lifted, count) == 0 && hs_reserve(thread, count) == 0) {
        hs_lift(thread, start, &lifted);
        lay_down(thread, &lifted);
        hs_settle(thread);
        status = 0;
    }
    hs_layer_free(&lifted);
    return status;
}

void
hs_sweep(hs_thread *thread)
{
    thread->holes = 0;
    for (Py_ssize_t start = 0; start < thread->entries.count; start++) {
        if (is_abandoned(&thread->entries.items[start])) {
            if (remove_abandoned(thread, start) < 0) {
                PyErr_WriteUnraisable(NULL);
                thread->drops_seen--;  /* to try again */
                hs_forget_thread();
            }
            return;
        }
    }
}

/* Tells every thread to look for abandoned scopes before it next reads or writes. */
static void
request_sweep(void)
{
    HS_ADD(hs_drops, 1);
    hs_forget_thread();
}

static inline void
sweep_if_mostly_holes(hs_thread *thread)
{
    if (HS_UNLIKELY(2 * thread->holes > thread->entries.count)) {
        hs_sweep(thread);
    }
}

/* Rebuilding all above each of many scopes that are left oldest first would take quadratic time. */
static HS_NOINLINE int
remove_from_beneath_others(hs_thread *thread, Py_ssize_t start)
{
    const hs_entry *entry = &thread->entries.items[start];
    if (thread->entries.count - start > FAR_DOWN && entry->action <= HS_PUSH
        && entry[1].scope_id != NULL && !entry->head->shared && thread->generation == 0) {
        PyObject *value = hs_unlink(thread, start);
        thread->holes++;
        hs_settle(thread);
        sweep_if_mostly_holes(thread);
        Py_DECREF(value);
    }
    else if (remove_abandoned(thread, start) < 0) {
        request_sweep();
        return -1;
    }
    return 0;
}

static inline void
free_scope_id(hs_thread *thread, hs_scope_id *scope_id)
{
    if (HS_LIKELY(thread->spare_scope_id == NULL)) {
        thread->spare_scope_id = scope_id;
    }
    else {
        PyMem_Free(scope_id);
    }
}

/* Takes out the scope at `start`, whose handle has let go. */
static inline int
remove_scope(hs_thread *thread, Py_ssize_t start)
{
    Py_ssize_t count = thread->entries.count - start;
    int is_small_and_on_top = count <= SMALL_SCOPE;
    for (Py_ssize_t i = 1; is_small_and_on_top && i < count; i++) {
        is_small_and_on_top = thread->entries.items[start + i].scope_id == NULL;
    }
    if (HS_UNLIKELY(!is_small_and_on_top)) {
        return remove_from_beneath_others(thread, start);
    }
    hs_scope_id *scope_id = thread->entries.items[start].scope_id;
    PyObject *values[SMALL_SCOPE];
    for (Py_ssize_t i = 0; i < count; i++) {
        values[i] = hs_undo(thread)->value;
    }
    free_scope_id(thread, scope_id);
    hs_settle(thread);
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_XDECREF(values[i]);
    }
    sweep_if_mostly_holes(thread);
    return 0;
}

static inline int
check_room(hs_thread *thread, Py_ssize_t scopes)
{
    if (HS_UNLIKELY(thread->scope_count + scopes > HS_MAX_SCOPES) && thread->holes != 0) {
        hs_sweep(thread);
    }
    if (HS_UNLIKELY(thread->scope_count + scopes > HS_MAX_SCOPES)) {
        PyErr_SetString(PyExc_RecursionError,
                        "cannot open more than 100,000 scopes on one thread; "
                        "are scopes being entered and never left?");
        return -1;
    }
    return 0;
}

static inline hs_scope_id *
new_scope_id(hs_thread *thread)
{
    hs_scope_id *scope_id = thread->spare_scope_id;
    thread->spare_scope_id = NULL;
    if (scope_id == NULL && (scope_id = PyMem_Malloc(sizeof(hs_scope_id))) == NULL) {
        PyErr_NoMemory();
        return NULL;
    }
    *scope_id = (hs_scope_id){HELD | LISTED, 0, (uint64_t)thread->entries.count};
    return scope_id;
}

int
hs_open(hs_thread *thread, PyObject *guard, hs_scope_id **handle, const hs_entry *wanted,
        Py_ssize_t count)
{
    if (check_room(thread, 1) < 0 || hs_reserve(thread, count) < 0) {
        return -1;
    }
    hs_scope_id *scope_id = new_scope_id(thread);
    if (scope_id == NULL) {
        return -1;
    }
    int already_open;
    HS_LOCK(guard);
    already_open = *handle != NULL;
    if (!already_open) {
        *handle = scope_id;
    }
    HS_UNLOCK();
    if (already_open) {
        PyMem_Free(scope_id);
        return HS_ALREADY_OPEN;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_XINCREF(wanted[i].value);
        hs_apply(thread, &wanted[i], i == 0 ? scope_id : NULL);
    }
    hs_settle(thread);
    return HS_DONE;
}

int
hs_close(hs_thread *thread, PyObject *guard, hs_scope_id **handle)
{
    Py_ssize_t start = -1;
    int status = HS_NOT_OPEN;
    int listed = 0;
    HS_LOCK(guard);
    hs_scope_id *scope_id = *handle;
    if (scope_id != NULL) {
        start = find_scope(thread, scope_id);
        if (start >= 0 || HS_LOAD(scope_id->suspended_by) == thread->tstate_id) {
            *handle = NULL;
            listed = let_go(scope_id, HELD);
            status = HS_DONE;
        }
        else {
            status = HS_OPEN_ELSEWHERE;
        }
    }
    HS_UNLOCK();
    if (HS_LIKELY(start >= 0)) {
        return remove_scope(thread, start);
    }
    if (listed) {
        request_sweep();  /* another thread may be resuming its layer just now */
    }
    return status;
}

int
hs_open_listener(hs_thread *thread, PyObject *recording, hs_tracking adds, hs_scope_id **handle)
{
    if (check_room(thread, 1) < 0 || hs_entries_reserve(&thread->entries, 1) < 0
        || hs_thread_reserve_slots(thread) < 0 || (*handle = new_scope_id(thread)) == NULL) {
        return -1;
    }
    hs_entry entry = {.value = Py_NewRef(recording), .action = HS_RECORD, .adds = adds};
    hs_apply(thread, &entry, *handle);
    hs_settle(thread);
    return 0;
}

void
hs_close_listener(hs_thread *thread, hs_scope_id **handle)
{
    PyObject *recording = hs_undo(thread)->value;
    free_scope_id(thread, *handle);
    *handle = NULL;
    hs_settle(thread);
    Py_DECREF(recording);
    sweep_if_mostly_holes(thread);
}

int
hs_abandon(hs_thread *thread, hs_scope_id **handle)
{
    hs_scope_id *scope_id = *handle;
    *handle = NULL;
    Py_ssize_t start = find_scope(thread, scope_id);
    if (!let_go(scope_id, HELD)) {
        return 0;
    }
    if (start < 0) {
        request_sweep();
    }
    else if (remove_scope(thread, start) < 0) {
        PyErr_WriteUnraisable(NULL);
    }
    return 1;
}

/* One entry at a time, since this must not fail. Finalizers may add more on the way. */
void
hs_close_all(hs_thread *thread, int announces)
{
    for (;;) {
        while (thread->entries.count > 0) {
            release_entry(*hs_undo(thread));
        }
        if (announces && thread->changed_bits) {
            hs_announce_changes(thread);
        }
        hs_memos_invalidate(thread, UINT64_MAX);
        if (thread->stale_memos == 0 && thread->entries.count == 0) {
            break;
        }
        hs_memos_release_stale(thread);
    }
    hs_trim_spares(thread, 0);
    PyMem_Free(thread->spare_scope_id);
    thread->spare_scope_id = NULL;
}

int
hs_layer_resume(hs_thread *thread, hs_entries *layer, hs_scope_id **marker,
                hs_action kind_of_marker)
{
    Py_ssize_t scopes = marker != NULL;
    for (Py_ssize_t i = 0; i < layer->count; i++) {
        scopes += layer->items[i].scope_id != NULL;
    }
    if (check_room(thread, scopes) < 0 || hs_reserve(thread, layer->count + 1) < 0) {
        return -1;
    }
    if (marker != NULL) {
        if ((*marker = new_scope_id(thread)) == NULL) {
            return -1;
        }
        hs_apply(thread, &(hs_entry){.action = (uint8_t)kind_of_marker}, *marker);
    }
    lay_down(thread, layer);
    hs_settle(thread);
    release_entries(layer);
    return 0;
}

int
hs_layer_suspend(hs_thread *thread, hs_entries *layer, hs_scope_id **marker)
{
    Py_ssize_t start = marker ? find_scope(thread, *marker) + 1 : 0;

    /* Greenlets that are not isolated can carry a marker off into another layer. */
    int marker_is_gone = marker != NULL && start == 0;
    int status = marker_is_gone ? 0 : hs_entries_reserve(layer, thread->entries.count - start);
    if (marker_is_gone || status < 0) {
        if (marker != NULL) {
            hs_abandon(thread, marker);
        }
        return status;
    }
    hs_lift(thread, start, layer);
    for (Py_ssize_t i = 0; i < layer->count; i++) {
        if (layer->items[i].scope_id != NULL) {
            HS_STORE(layer->items[i].scope_id->suspended_by, thread->tstate_id);
        }
    }
    if (marker == NULL) {
        hs_settle(thread);
        return 0;
    }
    let_go(*marker, HELD);
    *marker = NULL;
    return remove_scope(thread, start - 1);
}

int
hs_discard(hs_thread *thread, hs_scope_id **handle)
{
    Py_ssize_t top = thread->entries.count - 1;
    if (HS_LIKELY(top >= 0 && thread->entries.items[top].scope_id == *handle)) {
        *handle = NULL;
        return remove_scope(thread, top);
    }
    hs_entries above = {NULL, 0, 0};
    int status = hs_layer_suspend(thread, &above, handle);
    if (above.items != NULL) {
        hs_layer_free(&above);
    }
    return status;
}

int
hs_layer_traverse(hs_entries *layer, visitproc visit, void *arg)
{
    for (Py_ssize_t i = 0; i < layer->count; i++) {
        Py_VISIT(layer->items[i].value);
    }
    return 0;
}

void
hs_layer_free(hs_entries *layer)
{
    release_entries(layer);
    PyMem_Free(layer->items);
    *layer = (hs_entries){NULL, 0, 0};
}
