# The headers in csrc, where these are documented.

from cpython.object cimport PyObject, PyTypeObject, visitproc
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t


cdef extern from "Python.h":
    object PyObject_Vectorcall(object callable, PyObject **args, size_t nargsf, PyObject *kwnames)
    Py_ssize_t Py_REFCNT(object)
    void Py_CLEAR(PyObject *)
    void PyObject_GC_Track(PyObject *)
    void PyObject_GC_UnTrack(PyObject *)


cdef extern from "store/store.h":
    const bint HS_HAS_GIL
    uint64_t HS_LOAD(uint64_t word)
    void HS_STORE(uint64_t word, uint64_t value)
    uint64_t HS_ADD(uint64_t word, int amount)

    bint hs_knows_tstate
    int hs_init(object unset) except -1
    bint hs_is_finalizing()
    bint hs_is_callers(object)
    bint hs_is_unshared(object)
    void hs_defer_refcount_if_global(object)
    bint hs_refers_to(object reference, object thing)
    int hs_enter_recursion(const char *where) except -1
    void hs_leave_recursion()
    int hs_pause_gc()

    ctypedef struct hs_mutex:
        pass

    void hs_mutex_lock(hs_mutex *mutex)
    void hs_mutex_unlock(hs_mutex *mutex)
    void hs_resume_gc(int was_enabled)

    enum:
        HS_CARRIED
        HS_LOCAL

    enum:
        HS_ON_THREAD
        HS_IN_CONTEXT
        HS_IN_BOTH

    ctypedef struct hs_var:
        size_t index
        uint64_t follow_bit
        PyObject *object
        PyObject *group
        int chain
        int store
        bint is_context_owned
        bint is_unowned
        bint is_kept_on_thread
        bint has_key_function
        bint needs_key
        bint sets_globally

    uint64_t hs_defaults_version
    void hs_var_init(hs_var *var, object, int chain)
    void hs_var_look_in_contexts(hs_var *var, int store)
    object hs_var_default(hs_var *var)
    object hs_var_swap_default(hs_var *var, object value)

    uint32_t HS_SET_BIT

    ctypedef struct hs_binding:
        PyObject *value
        hs_binding *shadowed
        Py_ssize_t depth
        Py_ssize_t level
        char pushed

    object hs_binding_share(hs_binding *binding)
    object hs_binding_items(hs_binding *top, object default_items)

    ctypedef enum hs_action:
        HS_BIND
        HS_PUSH
        HS_NOTHING
        HS_MARKER
        HS_TEST_MARKER
        HS_GROUP
        HS_SNAPSHOT
        HS_LISTEN
        HS_RECORD
        HS_MUTE

    ctypedef struct hs_tracking:
        Py_ssize_t level
        int32_t listener
        char recorded
        char observed

    ctypedef struct hs_scope_id

    ctypedef struct hs_entry:
        hs_scope_id *scope_id
        hs_var *var
        PyObject *value
        hs_binding *head
        hs_action action
        uint32_t origin
        uint16_t generation
        hs_tracking adds
        hs_tracking outer

    ctypedef struct hs_entries:
        hs_entry *items
        Py_ssize_t count

    ctypedef struct hs_thread:
        hs_binding *heads[2]
        hs_entries entries
        uint16_t generation
        hs_tracking tracking
        uint64_t audience_version
        uint64_t early_exits
        uint64_t changed_bits
        PyObject *spare_frame
        PyObject *classified_context
        char is_request

    ctypedef void (*hs_announcer)(uint64_t changed_bits) noexcept

    hs_thread hs_blank_thread
    hs_announcer hs_announce
    uint64_t HS_OBSERVED_BIT
    bint hs_is_bound_elsewhere(hs_thread *caller, hs_var *var)
    hs_thread *hs_thread_for_reading()
    hs_thread *hs_thread_for_opening() except NULL
    hs_thread *hs_thread_for_closing()
    hs_binding *hs_binding_of(hs_thread *thread, hs_var *var)
    bint hs_was_reported(hs_thread *thread, hs_var *var, PyObject *default)
    void hs_mark_reported(hs_thread *thread, hs_var *var, PyObject *default)
    void hs_outdate_reports(hs_thread *thread)
    void hs_remember_read(hs_var *var, object value)

    enum:
        HS_MAX_SCOPES
        HS_DONE
        HS_NOT_OPEN

    int hs_open(
        hs_thread *thread, object guard, hs_scope_id **handle, hs_entry *wanted, Py_ssize_t count
    ) except -1
    int hs_close(hs_thread *thread, object guard, hs_scope_id **handle) except -1
    Py_ssize_t hs_index_of_scope(hs_thread *thread, hs_scope_id *scope_id)
    bint hs_is_abandoned(hs_scope_id *scope_id)
    bint hs_abandon(hs_thread *thread, hs_scope_id **handle)
    int hs_discard(hs_thread *thread, hs_scope_id **handle) except -1
    int hs_layer_resume(
        hs_thread *thread, hs_entries *layer, hs_scope_id **marker, hs_action kind
    ) except -1
    int hs_layer_suspend(hs_thread *thread, hs_entries *layer, hs_scope_id **marker) except -1
    int hs_layer_traverse(hs_entries *layer, visitproc visit, void *arg)
    void hs_layer_free(hs_entries *layer)

    ctypedef struct hs_assignment:
        hs_var *var
        PyObject *value
        uint32_t origin

    ctypedef struct hs_set_place:
        Py_ssize_t end
        bint has_boundary

    hs_set_place hs_place_of_set(hs_thread *thread, hs_var *var)
    int hs_assign(hs_thread *thread, hs_assignment *assignments, Py_ssize_t count) except -1

    ctypedef struct hs_memo_id:
        size_t index
        uint64_t serial

    void hs_memo_id_init(hs_memo_id *id, size_t index)
    PyObject *hs_memo_get(hs_thread *thread, hs_memo_id *id)
    PyObject *hs_memo_get_reported(hs_thread *thread, hs_memo_id *id)
    void hs_memo_mark_reported(
        hs_thread *thread, hs_memo_id *id, object value, uint64_t audience_version
    )
    void hs_memos_drop_watchers(hs_thread *thread, hs_var *var)
    uint64_t hs_memo_begin(
        hs_thread *thread, hs_memo_id *id, hs_var **vars, Py_ssize_t count
    ) except 0
    void hs_memo_finish(hs_thread *thread, hs_memo_id *id, uint64_t attempt, object value)
    void hs_memo_forget(hs_thread *thread, hs_memo_id *id)


cdef extern from "context/context.h":
    ctypedef struct hs_head:
        PyObject *memos

    object hs_head_new(hs_head *parent)
    void hs_head_lay_over(hs_head *head, hs_head *parent)
    bint hs_head_empty(hs_head *head)
    int hs_head_bind(
        hs_head *head, hs_var *var, object value, bint pushed, Py_ssize_t level, uint32_t origin
    ) except -1
    hs_binding *hs_head_find(hs_head *head, hs_var *var)

    ctypedef struct hs_frame:
        hs_head *head

    hs_frame *hs_bottom_frame
    uint64_t hs_contexts_in_use
    uint64_t hs_context_drops
    int hs_context_init(object bottom_frame) except -1
    PyObject *hs_current_context(hs_thread *thread) except NULL
    bint hs_is_current_context(PyObject *reference)
    void hs_set_is_request(hs_thread *thread, object reference, bint is_request)
    int hs_is_entered(object context) except -1
    int hs_context_keep(hs_thread *thread, object thing) except -1
    int hs_context_commit(hs_thread *thread, object top, object frame, bint keeps) except -1
    hs_frame *hs_top_frame()
    void hs_uncache_frame(PyObject *frame)
    hs_frame *hs_unrecorded_frame()


cdef extern from "cache/values.h":
    uint64_t hs_mix(uint64_t state, uint64_t item)
    Py_hash_t hs_finish_hash(uint64_t state)
    Py_hash_t hs_hash(object value, int *may_be_nan) except -1
    bint hs_are_same(object a, object b) except -1
    bint hs_have_same_items(object a, object b) except -1
    bint hs_is_scalar(object value)
    bint hs_may_have_contents(object value)
    Py_ssize_t hs_identical_run(object a, object b, Py_ssize_t start)


cdef extern from "cache/keys.h":
    bint hs_are_in_force(hs_thread *thread, hs_head *head, hs_var **vars, PyObject *values)
    object hs_dict_get(object dict, object key)
    object hs_referent(object reference)
    Py_ssize_t hs_read_run(hs_var **vars, object values, Py_ssize_t start)
    Py_ssize_t hs_hash_run(hs_var **vars, object values, Py_ssize_t start, Py_hash_t *hashes)


cdef extern from "glue/reader.h":
    ctypedef void *hs_fastcall

    hs_fastcall hs_get_slowly
    object hs_get(object variable, PyObject **args, Py_ssize_t nargs)
    int hs_read_flag(object flag) except -1
    object hs_call_reader(object home, PyObject **args, Py_ssize_t nargs)
    object hs_new_function(
        hs_fastcall function, object target, object module, const char *name, const char *doc
    )
    PyObject *hs_function_target(object home)
    int hs_add_with_method(
        PyTypeObject *type, const char *name, hs_fastcall function, const char *doc
    ) except -1
    int hs_add_method(
        PyTypeObject *type, const char *name, hs_fastcall function, const char *doc
    ) except -1
    int hs_add_keyword_method(
        PyTypeObject *type, const char *name, hs_fastcall function, const char *doc
    ) except -1
    void hs_enable_vectorcall(PyTypeObject *type, Py_ssize_t offset)
    int hs_own_method(PyTypeObject *type, object name) except -1


cdef extern from "glue/c_api.h":
    object hs_new_capsule(object base_of_variables)


cdef extern from "cache/recording.h":
    ctypedef struct hs_link:
        Py_hash_t label

    ctypedef struct hs_read:
        PyObject *source
        PyObject *value
        PyObject *details
        Py_ssize_t level
        bint uses_default

    ctypedef struct hs_recording:
        hs_link link
        PyObject *arguments
        PyObject *reason
        PyObject *context
        PyObject *outer
        PyObject *first_inner
        hs_scope_id *scope_id
        Py_ssize_t level, unwrapped_count, count
        uint64_t thread, started_at, early_exits_seen
        char is_given_up, is_finished, is_running, has_extras, is_observing, is_interleaved
        char is_in_context, is_listening_in_context

    enum:
        HS_HAS_ENDED
        HS_IS_NEW
        HS_IS_KNOWN

    uint64_t hs_clock
    Py_ssize_t hs_modules_seen
    hs_read *hs_reads_of(hs_recording *recording)
    bint hs_has_plain_audience(hs_thread *thread, PyObject **sole)
    int hs_recording_keep(hs_recording *recording, hs_read *read, hs_read *first) except -1
    int hs_recording_start(hs_recording *recording, bint is_heard_outside) except -1
    int hs_recording_listen(hs_recording *recording) except -1
    int hs_recording_stop_listening(hs_recording *recording) except -1
    int hs_recording_finish(hs_recording *recording) except -1
    void hs_recording_forget(hs_recording *recording)
    int hs_recording_traverse(hs_recording *recording, visitproc visit, void *arg)
    void hs_recording_free(hs_recording *recording)


cdef extern from "cache/call.h":
    ctypedef struct hs_index:
        Py_ssize_t size

    ctypedef struct hs_table:
        pass

    hs_link *hs_table_drain(hs_table *table)
    hs_link *hs_index_drain_lock_held(hs_index *index)
    void hs_index_release(hs_link *leaves)
    int hs_index_traverse(hs_index *index, visitproc visit, void *arg)

    ctypedef struct hs_leaf:
        pass

    bint hs_index_has_lock_held(hs_leaf *leaf)

    ctypedef struct hs_cache_entry:
        hs_leaf leaf
        PyObject *result
        PyObject *selection
        PyObject *key

    PyTypeObject hs_cache_entry_type, hs_acyclic_entry_type
    hs_cache_entry *hs_new_cache_entry(object arguments, object result, bint is_acyclic) except NULL
    void hs_give_key(hs_cache_entry *entry, object selection, object key, object effects)

    ctypedef struct hs_cache:
        hs_index index
        hs_table misses_running
        hs_mutex mutex
        uint64_t hits, misses
        Py_ssize_t limit
        PyObject *reason
        PyObject *parameters
        bint has_dependencies

    ctypedef struct hs_cached_function:
        void *vectorcall
        hs_cache *cache
        PyObject *function
        PyObject *key_function
        bint is_weak, has_substitutes

    uint64_t hs_fork_count
    bint hs_has_logging
    object hs_call_cached(object function, PyObject **args, size_t nargsf, PyObject *kwnames)
    list hs_cache_recent_arguments(hs_cache *cache)
    object hs_cache_find(hs_cache *cache)
    object hs_cache_claim(hs_cache *cache, hs_recording *recording)
    int hs_cache_release_claim(hs_cache *cache, hs_recording *recording) except -1
    Py_hash_t hs_hash_of_no_arguments()
    int hs_cache_add(hs_cache *cache, hs_cache_entry *entry, Py_hash_t call_hash) except -1
    void hs_cache_remove(hs_cache *cache, hs_cache_entry *entry)
    int hs_cache_set_reason(hs_cache *cache, object reason) except -1


cdef extern from "cache/signature.h":
    ctypedef struct hs_walk:
        PyObject **arrays
        Py_ssize_t array_count

    PyTypeObject hs_signature_type
    uint64_t hs_rules_version
    int hs_walk_arguments(
        hs_walk *walk, object parameters, PyObject **args, Py_ssize_t count, PyObject *names
    ) except -1
    void hs_walk_release(hs_walk *walk)
    object hs_new_signature(hs_walk *walk)


cdef extern from "cache/module.h":
    ctypedef struct hs_module_parts:
        PyTypeObject *recording_type
        PyObject *no_entry
        PyObject *dataclass_fields
        PyObject *modules
        PyObject *unwrapped_modules
        PyObject *observe_misses
        PyObject *rules
        int (*comparison_of)(object cls) except -1
        bint (*are_matching_nans)(object a, object b, int comparison) except -1
        Py_ssize_t (*rule_number_of)(object cls) except -1
        int (*refuse_signature)(
            object parameters, const char *problem, object tokens, object value
        ) except -1
        object (*describe_signature)(object signature)
        int (*look_at_modules)() except -1
        object (*current_context)()
        object (*current_audience)()
        int (*join)(object recording, object audience) except -1
        int (*listen_in_context)(object recording) except -1
        bint (*leave_context)(object recording) noexcept
        int (*stop_listening_out_of_order)(object recording) except -1
        int (*finish_with_extras)(object recording) except -1
        int (*forget_extras)(object recording) except -1
        bint (*holds)(object entry, bint is_sure) except -1
        Py_hash_t (*hash_in_force)(object source) except -1
        bint (*report_hit)(object entry) except -1
        object (*handle_of)(object cached, PyObject *first_argument)
        int (*refuse_unhashable)(
            object cached, object error, PyObject *const *values, Py_ssize_t count
        ) except -1
        int (*wait_for)(object other, object recording) except -1
        object (*reason_for_miss)(object entry)
        object (*reason_for_new_key)(object cache, object arguments)
        int (*log_miss)(object cache, object reason) except -1
        int (*read_dependencies)(object cache) except -1
        bint (*may_cache)(object cache, object recording, object result) except -1
        bint (*store_under_new_key)(object cache, object recording, object entry) except -1
        int (*note_stored)(object cached, object recording, object entry) except -1
        int (*wake_waiters)(object recording) except -1

    hs_module_parts hs_module
