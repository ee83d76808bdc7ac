# Whether an entry holds, where csrc/cache/call.c cannot see that at once.

cdef extern from "Python.h":
    int PyType_Ready(PyTypeObject *cls) except -1

PyType_Ready(&hs_cache_entry_type)
PyType_Ready(&hs_acyclic_entry_type)
CacheEntry = <object>&hs_cache_entry_type


cdef inline hs_cache_entry *entry_in(entry) except NULL:
    cdef PyTypeObject *kind = (<PyObject *>entry).ob_type
    if kind != &hs_cache_entry_type and kind != &hs_acyclic_entry_type:
        raise TypeError("expected a CacheEntry")
    return <hs_cache_entry *><PyObject *>entry


cdef inline Key key_of_entry(entry):
    return <Key>(<hs_cache_entry *><PyObject *>entry).key


cdef inline Selection selection_of_entry(entry):
    return <Selection>(<hs_cache_entry *><PyObject *>entry).selection


def new_entry(Selection selection not None, Key key not None, result, tuple effects not None, /):
    if key._sources is not selection.sources:
        raise ValueError("the key is not one of this selection")
    cdef hs_cache_entry *made = hs_new_cache_entry((None,), result, False)
    hs_give_key(made, selection, key, effects)
    entry = <object><PyObject *>made
    Py_DECREF(entry)
    return entry


cdef bint holds(entry, bint is_sure) except -1:
    cdef Selection selection = selection_of_entry(entry)
    cdef Key key = key_of_entry(entry)
    cdef hs_thread *thread = hs_thread_for_reading()
    if selection.memo is None:
        if has_tokens_in_force(selection, key):
            return True
        in_force = None
    elif selection.memo.needs_context():
        in_force = selection.memo.find_in_context(thread, current_frame().table)
    else:
        in_force = or_none(hs_memo_get(thread, &selection.memo.id))
        if in_force is None and key.vars != NULL:
            if hs_are_in_force(thread, NULL, key.vars, <PyObject *>key._values):
                return True
    if in_force is None and is_sure:
        in_force = key_in_force(selection)
    return in_force is not None and keys_equal(key, <Key>in_force)


cdef bint report_hit(entry) except -1:
    cdef Selection selection = selection_of_entry(entry)
    cdef Key key = key_of_entry(entry)
    cdef Py_ssize_t i
    if not is_recorded(hs_thread_for_reading()):
        return True
    if selection.is_few_variables:
        for i in range(len(key._values)):
            if selection.value_of(i, True) is not key._values[i]:
                break
        else:
            return True
    return keys_equal(key, <Key>selection.read())


cdef bint has_only_scalars(Key key) except -1:
    for value in key._values:
        if not hs_is_scalar(value):
            return False
    return key.vars != NULL


cdef object reason_for_miss(entry):
    cdef Selection selection = selection_of_entry(entry)
    cdef Key old = key_of_entry(entry), new = key_in_force(selection)
    if new is None:
        return shared.NO_ENTRY
    if has_only_scalars(old) and has_only_scalars(new):
        return old, new
    return shared.reasons.Change(old, new)


hs_module.holds = holds
hs_module.hash_in_force = hash_in_force
hs_module.report_hit = report_hit
hs_module.reason_for_miss = reason_for_miss
