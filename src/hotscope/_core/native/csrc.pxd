# The headers in csrc, where these are documented.

from cpython.object cimport PyObject, PyTypeObject, visitproc
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t


cdef extern from "Python.h":
    Py_ssize_t PyVectorcall_NARGS(size_t nargsf)
    Py_ssize_t Py_REFCNT(object)


cdef extern from "store/store.h":
    const bint HS_HAS_GIL
    uint64_t HS_LOAD(uint64_t word)
    void HS_STORE(uint64_t word, uint64_t value)
    uint64_t HS_ADD(uint64_t word, int amount)

    bint hs_knows_tstate
    int hs_init(object unset) except -1
    bint hs_is_finalizing()
    bint hs_is_callers(object)
    bint hs_refers_to(object reference, object thing)
    int hs_enter_recursion(const char *where) except -1
    void hs_leave_recursion()
    int hs_pause_gc()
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
        HS_SET
        HS_PUSH
        HS_NOTHING
        HS_FLOOR
        HS_TEST_FLOOR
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

    ctypedef struct hs_ticket

    ctypedef struct hs_entry:
        hs_ticket *ticket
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
        uint64_t tstate_id
        uint16_t generation
        hs_tracking tracking
        uint64_t era
        uint64_t exposures
        uint64_t news
        PyObject *judged_context
        char is_request

    ctypedef void (*hs_announcer)(uint64_t news) noexcept

    hs_announcer hs_announce
    uint64_t HS_OBSERVED_BIT
    bint hs_is_bound_elsewhere(hs_thread *caller, hs_var *var)
    hs_thread *hs_thread_for_reading()
    hs_thread *hs_thread_for_opening() except NULL
    hs_thread *hs_thread_for_closing()
    hs_binding *hs_binding_of(hs_thread *thread, hs_var *var)
    bint hs_was_reported(hs_thread *thread, hs_var *var, PyObject *default)
    void hs_mark_reported(hs_thread *thread, hs_var *var, PyObject *default)
    void hs_new_era(hs_thread *thread)
    void hs_remember_read(hs_var *var, object value)

    enum:
        HS_MAX_SCOPES
        HS_DONE
        HS_NOT_OPEN

    int hs_open(
        hs_thread *thread, object guard, hs_ticket **handle, hs_entry *wanted, Py_ssize_t count
    ) except -1
    int hs_close(hs_thread *thread, object guard, hs_ticket **handle) except -1
    Py_ssize_t hs_index_of_scope(hs_thread *thread, hs_ticket *ticket)
    bint hs_is_abandoned(hs_ticket *ticket)
    bint hs_abandon(hs_thread *thread, hs_ticket **handle)
    int hs_discard(hs_thread *thread, hs_ticket **handle) except -1
    int hs_layer_resume(
        hs_thread *thread, hs_entries *layer, hs_ticket **floor, hs_action kind
    ) except -1
    int hs_layer_suspend(hs_thread *thread, hs_entries *layer, hs_ticket **floor) except -1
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
    void hs_memo_mark_reported(hs_thread *thread, hs_memo_id *id, object value, uint64_t era)
    void hs_memos_drop_watchers(hs_thread *thread, hs_var *var)
    uint64_t hs_memo_begin(
        hs_thread *thread, hs_memo_id *id, hs_var **vars, Py_ssize_t count
    ) except 0
    void hs_memo_finish(hs_thread *thread, hs_memo_id *id, uint64_t attempt, object value)
    void hs_memo_forget(hs_thread *thread, hs_memo_id *id)


cdef extern from "context/context.h":
    ctypedef struct hs_head:
        hs_binding binding
        PyObject *memos

    object hs_head_new(hs_head *parent)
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
    bint hs_is_context_judged(hs_thread *thread)
    void hs_judge_context(hs_thread *thread, object reference, bint is_request)
    int hs_is_entered(object context) except -1
    int hs_context_keep(hs_thread *thread, object thing) except -1
    int hs_context_commit(hs_thread *thread, object top, object frame, bint keeps) except -1
    hs_frame *hs_top_frame()
    void hs_uncache_frame(PyObject *frame)
    hs_frame *hs_quiet_frame()


cdef extern from "cache/keys.h":
    uint64_t hs_mix(uint64_t state, uint64_t item)
    Py_hash_t hs_finish_hash(uint64_t state)
    Py_hash_t hs_plain_hash(object)

    enum:
        HS_PLAIN
        HS_TUPLE
        HS_REAL
        HS_UNDECIDED

    bint hs_has_truth_value(object value)
    int hs_known_comparison(object value)
    void hs_remember_comparison(object type, int kind)
    bint hs_are_in_force(hs_thread *thread, hs_var **vars, PyObject *values, bint if_reported)
    bint hs_are_in_force_in(hs_thread *thread, hs_head *head, hs_var **vars, PyObject *values)
    object hs_dict_get(object dict, object key)
    object hs_referent(object reference)
    Py_ssize_t hs_read_run(hs_var **vars, object values, Py_ssize_t start)
    Py_ssize_t hs_hash_run(hs_var **vars, object values, Py_ssize_t start, Py_hash_t *hashes)
    Py_ssize_t hs_identical_run(object a, object b, Py_ssize_t start)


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


cdef extern from "cache/index.h":
    ctypedef struct hs_link:
        void *parent
        Py_hash_t label

    ctypedef struct hs_table:
        pass

    void hs_table_add(hs_table *table, hs_link *link)
    void hs_table_remove(hs_table *table, hs_link *link)
    hs_link *hs_table_find(hs_table *table, void *parent, Py_hash_t label)
    hs_link *hs_table_drain(hs_table *table)
    PyObject *hs_link_owner(void *link)

    Py_hash_t HS_OTHERWISE

    ctypedef struct hs_node:
        hs_link link
        PyObject *sources

    ctypedef struct hs_leaf:
        hs_node node
        Py_hash_t *hashes

    ctypedef struct hs_branch:
        PyObject *source

    ctypedef struct hs_index:
        Py_ssize_t size

    int hs_index_add_lock_held(hs_index *index, Py_hash_t call, hs_leaf *leaf) except -1
    object hs_index_remove_lock_held(hs_index *index, hs_leaf *leaf)
    hs_leaf *hs_index_first_twin_lock_held(hs_index *index, Py_hash_t call, hs_leaf *leaf)
    hs_leaf *hs_index_next_twin_lock_held(hs_leaf *leaf)
    hs_link *hs_index_drain_lock_held(hs_index *index)
    void hs_index_release(hs_link *leaves)
    int hs_index_traverse(hs_index *index, visitproc visit, void *arg)
    hs_node *hs_index_child_lock_held(hs_index *index, void *parent, Py_hash_t label)
    hs_leaf *hs_index_guess_from_lock_held(hs_node *root)
    bint hs_index_has_lock_held(hs_leaf *leaf)
    hs_leaf *hs_index_victim_lock_held(hs_index *index)
    void hs_index_touch_lock_held(hs_index *index, hs_leaf *leaf)
    void hs_index_prefer_lock_held(hs_leaf *leaf)


cdef extern from "cache/cached_call.h":
    ctypedef void *hs_call_beginner
    ctypedef void *hs_call_ender

    hs_call_beginner hs_begin_call
    hs_call_ender hs_end_call
    object hs_call_cached(object function, PyObject **args, size_t nargsf, PyObject *kwnames)
