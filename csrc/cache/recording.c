#include "cache/recording.h"
#include "cache/module.h"
#include "cache/values.h"
#include "store/scope.h"

uint64_t hs_clock;
Py_ssize_t hs_modules_seen = -1;

/* Reads */

/* The cell that has the index of the read of `source`, or else an empty one. */
static uint32_t *
position_of(hs_recording *recording, PyObject *source)
{
    size_t mask = 2 * (size_t)recording->capacity - 1;
    size_t i = (size_t)(hs_mix(0, (uintptr_t)source) >> 32) & mask;
    uint32_t *cells = recording->positions;
    while (cells[i] != 0 && recording->more_reads[cells[i] - 1].source != source) {
        i = (i + 1) & mask;
    }
    return &cells[i];
}

static HS_NOINLINE int
grow_lock_held(hs_recording *recording)
{
    size_t count = (size_t)recording->count, capacity = 2 * count;
    hs_read *reads = PyMem_Calloc(capacity, sizeof(hs_read) + 2 * sizeof(uint32_t));
    if (reads == NULL) {
        return -1;
    }
    memcpy(reads, hs_reads_of(recording), count * sizeof(hs_read));
    PyMem_Free(recording->more_reads);
    recording->more_reads = reads;
    recording->positions = (uint32_t *)(reads + capacity);
    recording->capacity = (Py_ssize_t)capacity;
    for (size_t i = 0; i < count; i++) {
        *position_of(recording, reads[i].source) = (uint32_t)i + 1;
    }
    return 0;
}

static inline hs_read *
find_lock_held(hs_recording *recording, PyObject *source)
{
    if (HS_UNLIKELY(recording->more_reads != NULL)) {
        uint32_t position = *position_of(recording, source);
        return position == 0 ? NULL : &recording->more_reads[position - 1];
    }
    for (Py_ssize_t i = 0; i < recording->count; i++) {
        if (recording->inline_reads[i].source == source) {
            return &recording->inline_reads[i];
        }
    }
    return NULL;
}

/* It sets no exception. */
static inline int
keep(hs_recording *recording, const hs_read *read, hs_read *first)
{
    int outcome = HS_IS_NEW;
    HS_LOCK(hs_link_owner(recording));
    hs_read *earlier = find_lock_held(recording, read->source);
    if (!recording->is_running) {
        outcome = HS_HAS_ENDED;
    }
    else if (earlier != NULL) {
        int is_known = earlier->value == read->value && earlier->level == read->level;
        outcome = is_known ? HS_IS_KNOWN : HS_IS_DIFFERENT;
        if (!is_known && first != NULL) {
            *first = (hs_read){.value = Py_NewRef(earlier->value), .level = earlier->level};
        }
    }
    else if (HS_UNLIKELY(recording->count == Py_MAX(recording->capacity, HS_INLINE_READS))
             && grow_lock_held(recording) < 0) {
        outcome = -1;
    }
    else {
        hs_reads_of(recording)[recording->count++] =
            (hs_read){Py_NewRef(read->source), Py_NewRef(read->value), Py_XNewRef(read->details),
                      read->level, read->uses_default};
        if (HS_UNLIKELY(recording->more_reads != NULL)) {
            *position_of(recording, read->source) = (uint32_t)recording->count;
        }
    }
    HS_UNLOCK();
    return outcome;
}

int
hs_recording_keep(hs_recording *recording, const hs_read *read, hs_read *first)
{
    int outcome = keep(recording, read, first);
    if (outcome < 0) {
        PyErr_NoMemory();
    }
    return outcome;
}

/* Whether `recording` now has `read`, or has no need of it since its own call bound the value. */
static inline int
takes(hs_recording *recording, const hs_read *read)
{
    int outcome = read->level >= recording->level ? HS_IS_KNOWN : keep(recording, read, NULL);
    return outcome == HS_IS_NEW || outcome == HS_IS_KNOWN;
}

PyObject *
hs_read_and_record(hs_thread *thread, hs_var *var)
{
    PyObject *sole, *value = var->store == HS_ON_THREAD ? hs_quick_value(thread, var) : NULL;
    hs_binding *binding = hs_binding_of(thread, var);
    if (value == NULL || hs_was_reported(thread, var, binding ? NULL : value)) {
        return value;
    }
    if (!hs_has_plain_audience(thread, &sole) || sole == NULL
        || (!hs_is_scalar(value) && (var->has_key_function || hs_may_have_contents(value)))) {
        return NULL;
    }
    hs_read read = {var->object, value, NULL, binding ? binding->level : 0, binding == NULL};
    if (!takes(hs_recording_of(sole), &read)) {
        return NULL;
    }
    hs_mark_reported(thread, var, binding ? NULL : value);
    return value;
}

/* The steps of a recording */

static inline int
has_seen_all_modules(void)
{
    return PyDict_GET_SIZE(hs_module.modules) == hs_modules_seen;
}

/* Lets `outer` take what `inner` has read, should it end first. Returns whether it could. */
static inline int
add_first_inner(hs_recording *outer, PyObject *inner)
{
    int is_free;
    HS_LOCK(hs_link_owner(outer));
    is_free = outer->is_running && outer->first_inner == NULL;
    if (is_free) {
        outer->first_inner = Py_NewRef(inner);
    }
    HS_UNLOCK();
    return is_free;
}

int
hs_recording_start(hs_recording *recording, int is_heard_outside)
{
    PyObject *self = hs_link_owner(recording), *outer = NULL;
    if (HS_UNLIKELY(!has_seen_all_modules()) && hs_module.look_at_modules() < 0) {
        return -1;
    }
    recording->unwrapped_count = PyList_GET_SIZE(hs_module.unwrapped_modules);

    hs_thread *thread = hs_thread_for_opening();
    if (thread == NULL) {
        return -1;
    }
    if (HS_UNLIKELY(!hs_is_current_context(recording->context))) {
        Py_XSETREF(recording->context, hs_module.current_context());
        if (recording->context == NULL) {
            return -1;
        }
    }
    int is_plain = !is_heard_outside || hs_has_plain_audience(thread, &outer);
    recording->outer = is_plain ? Py_XNewRef(outer) : hs_module.current_audience();
    if (!is_plain && recording->outer == NULL) {
        return -1;
    }
    if (recording->outer == Py_None) {
        Py_CLEAR(recording->outer);
    }

    recording->is_in_context = HS_LOAD(hs_contexts_in_use) != 0;
    Py_ssize_t context_level = recording->is_in_context ? hs_top_frame()->level : 0;
    recording->level = Py_MAX(thread->tracking.level, context_level) + 1;
    recording->started_at = HS_LOAD(hs_clock);
    recording->thread = thread->tstate_id;
    recording->early_exits_seen = thread->early_exits;
    recording->is_interleaved = 0;
    recording->is_running = 1;
    if (recording->outer == NULL) {
        return 0;
    }
    hs_recording *around = is_plain ? hs_recording_of(outer) : NULL;
    if (around && !around->is_interleaved && around->context == recording->context
        && add_first_inner(around, self)) {
        return 0;
    }
    return hs_module.join(self, recording->outer);
}

int
hs_recording_listen(hs_recording *recording)
{
    PyObject *self = hs_link_owner(recording);
    hs_thread *thread = hs_thread_for_opening();
    hs_tracking adds = {recording->level, 1, 1, recording->is_observing};
    if (thread == NULL || hs_open_listener(thread, self, adds, &recording->scope_id) < 0) {
        return -1;
    }
    return HS_UNLIKELY(recording->is_in_context) ? hs_module.listen_in_context(self) : 0;
}

int
hs_recording_stop_listening(hs_recording *recording)
{
    PyObject *self = hs_link_owner(recording);
    hs_thread *thread = hs_thread_for_closing();
    /* That hook leaves only a frame that is on top, and cannot fail. */
    if (hs_is_top_scope(thread, recording->scope_id)
        && (HS_LIKELY(!recording->is_listening_in_context) || hs_module.leave_context(self))
        && hs_is_top_scope(thread, recording->scope_id)) {
        hs_close_listener(thread, &recording->scope_id);
        return 0;
    }
    return hs_module.stop_listening_out_of_order(self);
}

/* Returns whether it could. The module may then do all of it again. */
static inline int
hand_up(hs_recording *recording, hs_recording *outer)
{
    hs_read *reads = hs_reads_of(recording);
    for (hs_read *read = reads; read < reads + recording->count; read++) {
        if (read->details != NULL || !takes(outer, read)) {
            return 0;
        }
    }
    int was_first;
    HS_LOCK(hs_link_owner(outer));
    was_first = outer->is_running && outer->first_inner == hs_link_owner(recording);
    if (was_first) {
        Py_CLEAR(outer->first_inner);  /* The caller holds it too. */
    }
    HS_UNLOCK();
    return was_first;
}

int
hs_recording_finish(hs_recording *recording)
{
    PyObject *self = hs_link_owner(recording), *outer = recording->outer;
    int is_plain = hs_thread_for_reading()->early_exits == recording->early_exits_seen
                   && has_seen_all_modules()
                   && PyList_GET_SIZE(hs_module.unwrapped_modules) == recording->unwrapped_count
                   && (outer == NULL || Py_IS_TYPE(outer, Py_TYPE(self)));
    HS_LOCK(self);
    is_plain = is_plain && !recording->has_extras && recording->first_inner == NULL;
    recording->is_running = !is_plain;
    HS_UNLOCK();
    if (HS_LIKELY(is_plain && (outer == NULL || hand_up(recording, hs_recording_of(outer))))) {
        return 0;
    }
    return hs_module.finish_with_extras(self);
}

static inline void
release_reads(hs_recording *recording)
{
    hs_read *reads = hs_reads_of(recording), *more_reads = recording->more_reads;
    Py_ssize_t count = recording->count;
    /* Once it has ended nothing is added, so the reads stay where they are while they are freed. */
    HS_LOCK(hs_link_owner(recording));
    recording->count = recording->capacity = 0;
    recording->more_reads = NULL;
    HS_UNLOCK();
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_DECREF(reads[i].source);
        Py_DECREF(reads[i].value);
        Py_XDECREF(reads[i].details);
    }
    if (HS_UNLIKELY(more_reads != NULL)) {
        PyMem_Free(more_reads);
    }
}

void
hs_recording_forget(hs_recording *recording)
{
    release_reads(recording);
    if (HS_UNLIKELY(recording->has_extras)) {
        (void)hs_module.forget_extras(hs_link_owner(recording));  /* It only releases references. */
    }
}

int
hs_recording_traverse(hs_recording *recording, visitproc visit, void *arg)
{
    hs_read *reads = hs_reads_of(recording);
    for (hs_read *read = reads; read < reads + recording->count; read++) {
        Py_VISIT(read->source);
        Py_VISIT(read->value);
        Py_VISIT(read->details);
    }
    Py_VISIT(recording->arguments);
    Py_VISIT(recording->reason);
    Py_VISIT(recording->outer);
    Py_VISIT(recording->first_inner);
    return 0;
}

void
hs_recording_free(hs_recording *recording)
{
    recording->is_running = 0;
    release_reads(recording);
    Py_CLEAR(recording->arguments);
    Py_CLEAR(recording->reason);
    Py_CLEAR(recording->context);
    Py_CLEAR(recording->outer);
    Py_CLEAR(recording->first_inner);
}
