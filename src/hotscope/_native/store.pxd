# The headers in csrc, where these are documented.

from cpython.object cimport PyObject, PyTypeObject, visitproc
from libc.stdint cimport uint16_t, uint64_t


cdef extern from "store.h":
    uint64_t HS_LOAD(uint64_t word)
    void HS_STORE(uint64_t word, uint64_t value)
    uint64_t HS_ADD(uint64_t word, int amount)

    int hs_init(object unset) except -1
    bint hs_is_finalizing()

    enum:
        HS_CARRIED
        HS_LOCAL

    ctypedef struct hs_var:
        size_t index
        PyObject *object
        int chain
        bint has_key_function

    void hs_var_init(hs_var *var, object, int chain)
    object hs_var_default(hs_var *var)
    object hs_var_swap_default(hs_var *var, object value)

    ctypedef struct hs_binding:
        PyObject *value
        Py_ssize_t depth
        char pushed

    object hs_binding_share(hs_binding *binding)
    object hs_binding_items(hs_binding *top, object default_items)

    ctypedef enum hs_action:
        HS_BIND
        HS_PUSH
        HS_SNAPSHOT
        HS_NOTHING

    ctypedef struct hs_ticket

    ctypedef struct hs_entry:
        hs_ticket *ticket
        hs_var *var
        PyObject *value
        hs_binding *hidden
        hs_action action
        uint16_t generation
        char was_recorded

    ctypedef struct hs_entries:
        hs_entry *items
        Py_ssize_t count

    ctypedef struct hs_thread:
        hs_binding *heads[2]
        hs_entries entries
        uint16_t generation
        uint64_t era

    hs_thread *hs_thread_for_reading()
    hs_thread *hs_thread_for_opening() except NULL
    hs_thread *hs_thread_for_closing()
    hs_binding *hs_binding_of(hs_thread *thread, hs_var *var)
    uint64_t hs_recordings
    bint hs_is_recording(hs_thread *thread)
    bint hs_needs_report(hs_thread *thread, hs_var *var, object default)

    enum:
        HS_DONE
        HS_NOT_OPEN

    int hs_open(
        hs_thread *thread, object guard, hs_ticket **handle, hs_entry *wanted, Py_ssize_t count
    ) except -1
    int hs_close(hs_thread *thread, object guard, hs_ticket **handle) except -1
    bint hs_abandon(hs_thread *thread, hs_ticket **handle)
    int hs_discard(hs_thread *thread, hs_ticket **handle) except -1
    int hs_layer_resume(hs_thread *thread, hs_entries *layer, hs_ticket **floor) except -1
    int hs_layer_suspend(hs_thread *thread, hs_entries *layer, hs_ticket **floor) except -1
    int hs_layer_traverse(hs_entries *layer, visitproc visit, void *arg)
    void hs_layer_free(hs_entries *layer)

    ctypedef struct hs_memo_id:
        size_t index
        uint64_t serial

    void hs_memo_id_init(hs_memo_id *id, size_t index)
    PyObject *hs_memo_get(hs_thread *thread, hs_memo_id *id)
    void hs_memos_drop_watchers(hs_thread *thread, hs_var *var)
    uint64_t hs_memo_begin(
        hs_thread *thread, hs_memo_id *id, hs_var **vars, Py_ssize_t count
    ) except 0
    void hs_memo_finish(hs_thread *thread, hs_memo_id *id, uint64_t attempt, object value)
    void hs_memo_forget(hs_thread *thread, hs_memo_id *id)


cdef extern from "keys.h":
    uint64_t hs_mix(uint64_t state, uint64_t item)
    Py_hash_t hs_finish_hash(uint64_t state)
    Py_hash_t hs_plain_hash(object)
    bint hs_compares_as_tuple(object)
    bint hs_may_be_floating(object)
    tuple hs_bucket(dict buckets, object key, tuple empty)
    object hs_referent(object reference)
    Py_ssize_t hs_read_run(hs_var **vars, object values, Py_ssize_t start)
    Py_ssize_t hs_hash_run(hs_var **vars, object values, Py_ssize_t start, uint64_t *state)
    Py_ssize_t hs_identical_run(object a, object b, Py_ssize_t start)


cdef extern from "reader.h":
    ctypedef void *hs_fastcall

    hs_fastcall hs_get_slowly
    object hs_get(object variable, PyObject **args, Py_ssize_t nargs)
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


cdef extern from "c_api.h":
    object hs_new_capsule(object base_of_variables)
