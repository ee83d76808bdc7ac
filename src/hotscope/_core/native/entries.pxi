# A call's arguments, as vectorcall passes them.
cdef struct Call:
    PyObject **values
    Py_ssize_t count
    PyObject *names  # a tuple with the keywords of the last values, or NULL
    Py_hash_t hash
    bint has_root  # whether the index had anything under `hash`, at the last look


cdef inline void fill_call(Call *call, PyObject **args, size_t nargsf, PyObject *kwnames) noexcept:
    call.values = args
    call.count = PyVectorcall_NARGS(nargsf)
    call.names = NULL
    if kwnames != NULL and len(<tuple>kwnames) != 0:
        call.count += len(<tuple>kwnames)
        call.names = kwnames


cdef inline Py_hash_t hash_of_call(Call *call, bint *may_be_nan) except -1:
    cdef uint64_t state = 1
    cdef Py_ssize_t i
    for i in range(call.count):
        state = hs_mix(state, hash_of(<object>call.values[i], may_be_nan))
    return hs_finish_hash(state)


cdef Call NO_ARGUMENTS
fill_call(&NO_ARGUMENTS, NULL, 0, NULL)
NO_ARGUMENTS.hash = hash_of_call(&NO_ARGUMENTS, NULL)


cdef inline object packed(Call *call):
    """One argument stands for itself. Else they make a tuple, which ends with their keywords."""
    cdef Py_ssize_t i
    if call.count == 1 and call.names == NULL and type(<object>call.values[0]) is not tuple:
        return <object>call.values[0]
    cdef tuple items = PyTuple_New(call.count + 1)
    for i in range(call.count + 1):
        if i < call.count:
            item = <object>call.values[i]
        else:
            item = None if call.names == NULL else <object>call.names
        Py_INCREF(item)
        PyTuple_SET_ITEM(items, i, item)
    return items


cdef inline bint has_identical_arguments(PyObject *arguments, Call *call) noexcept:
    cdef Py_ssize_t i
    if type(<object>arguments) is not tuple:
        return call.count == 1 and call.names == NULL and call.values[0] == arguments
    if len(<tuple>arguments) != call.count + 1:
        return False
    for i in range(call.count):
        if PyTuple_GET_ITEM(<object>arguments, i) != call.values[i]:
            return False
    cdef PyObject *names = PyTuple_GET_ITEM(<object>arguments, call.count)
    return names == (<PyObject *>None if call.names == NULL else call.names)


cdef bint is_same_call(object arguments, Call *call) except -1:
    cdef Py_ssize_t i
    if type(arguments) is not tuple:
        return (
            call.count == 1 and call.names == NULL and are_same(arguments, <object>call.values[0])
        )
    if len(<tuple>arguments) != call.count + 1:
        return False
    names = None if call.names == NULL else <object>call.names
    if (<tuple>arguments)[call.count] is not names and (<tuple>arguments)[call.count] != names:
        return False
    for i in range(call.count):
        if not are_same((<tuple>arguments)[i], <object>call.values[i]):
            return False
    return True


# The index expects `leaf` directly after the header, so no cdef methods: they add a vtable.
@cython.final
@cython.freelist(8)
@cython.no_gc_clear
cdef class CacheEntry:
    cdef hs_leaf leaf
    cdef object arguments
    cdef readonly Selection selection
    cdef readonly Key key
    cdef readonly object result
    cdef readonly tuple effects
    cdef object __weakref__

    def __init__(self, *args, **kwargs):
        raise TypeError("a CacheEntry comes from new_entry()")


cdef inline CacheEntry entry_for(arguments, Selection selection, Key key, result, tuple effects):
    cdef CacheEntry entry = CacheEntry.__new__(CacheEntry)
    entry.arguments = arguments
    entry.selection = selection
    entry.key = key
    entry.result = result
    entry.effects = effects
    entry.leaf.node.sources = <PyObject *>key._sources
    entry.leaf.hashes = key.hashes
    return entry


def new_entry(Selection selection not None, Key key not None, result, tuple effects not None, /):
    if key._sources is not selection.sources:
        raise ValueError("the key is not one of this selection")
    return entry_for(packed(&NO_ARGUMENTS), selection, key, result, effects)


cdef inline CacheEntry entry_at(hs_leaf *leaf):
    return None if leaf == NULL else <CacheEntry>hs_link_owner(leaf)


cdef inline bint evidently_holds(CacheEntry entry, hs_thread *thread, bint if_reported) noexcept:
    """Whether the entry's key is in force, as far as that shows without running Python code.

    It may wait for a lock, and CPython releases the cache's meanwhile.
    """
    if holds_on_thread(<PyObject *>entry, thread, if_reported):
        return True
    if if_reported or not is_in_context(entry.selection):
        return False
    return holds_in_context(entry.selection, entry.key, thread)


cdef inline bint is_in_context(Selection selection) noexcept:
    return selection.memo is not None and selection.memo.is_in_context


cdef inline bint holds_on_thread(PyObject *entry, hs_thread *thread, bint if_reported) noexcept:
    """It takes no lock, and counts no references."""
    cdef PyObject *selection = <PyObject *>(<CacheEntry>entry).selection
    cdef PyObject *key = <PyObject *>(<CacheEntry>entry).key
    cdef PyObject *values = <PyObject *>(<Key>key)._values
    cdef PyObject *known
    if (<Selection>selection).is_few_variables and is_empty(<PyObject *>(<Key>key)._functions):
        if hs_are_in_force(thread, (<Selection>selection).vars, values, if_reported):
            return True
    if (<Selection>selection).memo is None or (<Selection>selection).memo.is_in_context:
        return False
    if if_reported:
        known = hs_memo_get_reported(thread, &(<Selection>selection).memo.id)
    else:
        known = hs_memo_get(thread, &(<Selection>selection).memo.id)
    return known != NULL and are_known_equal(<Key>key, <Key>known)


cdef inline bint is_empty(PyObject *items) noexcept:
    return len(<tuple>items) == 0


cdef bint holds_in_context(Selection selection, Key key, hs_thread *thread) noexcept:
    cdef hs_frame *frame = hs_quiet_frame()
    if frame == NULL:
        return False
    if selection.is_few_variables and len(key._functions) == 0:
        if hs_are_in_force_in(thread, frame.head, selection.vars, <PyObject *>key._values):
            return True
    known = selection.memo.find_in_context(thread, frame.head)
    return known is not None and are_known_equal(key, <Key>known)


cdef inline bint holds(CacheEntry entry) except -1:
    cdef hs_thread *thread = hs_thread_for_reading()
    if evidently_holds(entry, thread, False):
        return True
    key = key_in_force(entry.selection)
    return key is not None and keys_equal(entry.key, key)


cdef inline bint report_hit(CacheEntry entry) except -1:
    """Tells the recordings what the entry depends on. False if that has changed meanwhile."""
    cdef hs_thread *thread = hs_thread_for_reading()
    cdef Py_ssize_t i
    if not is_recorded(thread) or evidently_holds(entry, thread, True):
        return True
    if entry.selection.is_few_variables:
        for i in range(len(entry.key._values)):
            if entry.selection.value_of(i, True) is not entry.key._values[i]:
                break
        else:
            return True
    return keys_equal(entry.key, <Key>entry.selection.read())
