cdef extern from *:
    """
    #define hs_new_instance(base, cls, args) (base)->tp_new((PyTypeObject *)(cls), args, NULL)
    """
    # base.__new__(cls), without looking that up.
    object new_instance "hs_new_instance" (PyTypeObject *base, type cls, tuple args)
    void PyObject_GC_Track(PyObject *)
    void PyObject_GC_UnTrack(PyObject *)

cdef enum:
    RECENT_KEYS = 8

cdef uint64_t last_key_serial = 0


@cython.no_gc_clear
cdef class Key:
    cdef readonly tuple _sources
    cdef readonly tuple _values
    cdef readonly tuple _tokens
    cdef Py_hash_t hash
    cdef uint64_t serial
    cdef uint64_t equal_to  # the serial of a key that was found equal
    cdef object __weakref__

    def __hash__(self):
        return self.hash

    def __richcmp__(self, other, int op):
        if (op != Py_EQ and op != Py_NE) or not isinstance(other, Key):
            return NotImplemented
        return keys_equal(self, <Key>other) == (op == Py_EQ)


cdef inline bint keys_equal(Key a, Key b) except -1:
    if a is b or HS_LOAD(a.equal_to) == b.serial or HS_LOAD(b.equal_to) == a.serial:
        return True
    if a.hash != b.hash or not (a._sources is b._sources or a._sources == b._sources):
        return False
    if not have_same_items(a._tokens, b._tokens):
        return False
    HS_STORE(a.equal_to, b.serial)
    HS_STORE(b.equal_to, a.serial)
    return True


@cython.final
@cython.no_gc_clear
cdef class Selection:
    cdef readonly tuple sources
    cdef Memo memo
    cdef type key_class
    cdef object unhashable
    cdef hs_var **vars  # NULL for the sources that are not variables
    cdef tuple recent  # weak references to the last keys made
    cdef uint64_t recent_version
    cdef object __weakref__

    def __cinit__(self, tuple sources not None, watched, type key_class not None, unhashable):
        if not issubclass(key_class, Key):
            raise TypeError("key_class must derive from Key")
        self.sources = sources
        self.recent = ()
        self.memo = None if watched is None else Memo(watched)
        self.key_class = key_class
        self.unhashable = unhashable
        self.vars = <hs_var **>PyMem_Malloc((len(sources) + 1) * sizeof(hs_var *))
        if self.vars == NULL:
            raise MemoryError
        for i, source in enumerate(sources):
            self.vars[i] = var_of(source) if isinstance(source, Variable) else NULL

    def __dealloc__(self):
        PyMem_Free(self.vars)

    def __init__(self, sources, watched, key_class, unhashable):
        pass

    cpdef read(self):
        cdef hs_thread *thread = hs_thread_for_reading()
        return self.build(True) if hs_is_recording(thread) else self.current(thread)

    def peek(self):
        return self.current(hs_thread_for_reading())

    cdef inline Key current(self, hs_thread *thread):
        if self.memo is None:
            return self.build(False)
        cdef PyObject *known = hs_memo_get(thread, &self.memo.id)
        if known != NULL:
            return <Key>known
        cdef uint64_t attempt = self.memo.begin()
        key = self.build(False)
        self.memo.finish(attempt, key)
        return key

    cdef Key build(self, bint report):
        cdef tuple values = PyTuple_New(len(self.sources))
        cdef Py_ssize_t i = hs_read_run(self.vars, values, 0)
        if i == len(values):
            return self.reuse_or_make(values)
        # Python code runs from here on, and must not find the tuple half filled.
        PyObject_GC_UnTrack(<PyObject *>values)
        while i < len(values):
            source = self.sources[i]
            if self.vars[i] != NULL:
                value = read(<Variable>source, report)
            else:
                value = source.read() if report else source.peek()
            Py_INCREF(value)
            PyTuple_SET_ITEM(values, i, value)
            i = hs_read_run(self.vars, values, i + 1)
        PyObject_GC_Track(<PyObject *>values)
        return self.reuse_or_make(values)

    cdef Key reuse_or_make(self, tuple values):
        """A scope that opens again finds the very key that its user's cache is holding."""
        cdef Key key
        cdef tuple recent
        cdef uint64_t version = HS_LOAD(key_functions_version)
        with cython.critical_section(self):
            recent = self.recent if self.recent_version == version else ()
        for reference in recent:
            key = <Key>hs_referent(reference)
            if key is not None and hs_identical_run(key._values, values, 0) == len(values):
                return key

        key = self.key_of(values)
        # What a key function says of an object may change between two scopes.
        if key._tokens is values:
            alive = [reference for reference in recent if hs_referent(reference) is not None]
            recent = (PyWeakref_NewRef(key, None), *alive[:RECENT_KEYS - 1])
            with cython.critical_section(self):
                self.recent, self.recent_version = recent, version
        return key

    cpdef key_of(self, tuple values):
        if values is None or len(values) != len(self.sources):
            raise ValueError("expected one value per source")
        cdef list tokens = None
        cdef uint64_t state = 1
        cdef Py_hash_t token_hash
        cdef Py_ssize_t i = hs_hash_run(self.vars, values, 0, &state)
        while i < len(values):
            token = self.token_of(i, values[i], &token_hash)
            state = hs_mix(state, token_hash)
            if token is not values[i]:
                if tokens is None:
                    tokens = list(values)
                tokens[i] = token
            i = hs_hash_run(self.vars, values, i + 1, &state)

        cdef Key key = <Key>new_instance(<PyTypeObject *>Key, self.key_class, ())
        key._sources = self.sources
        key._values = values
        key._tokens = values if tokens is None else tuple(tokens)
        key.hash = hs_finish_hash(state)
        key.serial = HS_ADD(last_key_serial, 1) + 1
        key.equal_to = key.serial
        return key

    cdef object token_of(self, Py_ssize_t i, value, Py_hash_t *token_hash):
        source = self.sources[i]
        has_none = self.vars[i] != NULL and not self.vars[i].has_key_function
        key_function = None if has_none else source._key
        token = value if key_function is None or value is unset else key_function(value)
        try:
            token_hash[0] = hash_of(token)
        except Exception as error:
            token = self.unhashable(source, token, error)
            token_hash[0] = hash_of(token)
        return token


cdef class KeyBuilderBase:
    cdef Selection selection

    @property
    @cython.critical_section
    def _selection(self):
        return self.selection

    @_selection.setter
    @cython.critical_section
    def _selection(self, Selection selection not None):
        self.selection = selection


cdef object builder_key(KeyBuilderBase builder, PyObject **_args, Py_ssize_t nargs):
    cdef Selection selection
    with cython.critical_section(builder):
        selection = builder.selection
    if nargs != 0 or selection is None:
        raise TypeError("key() takes no arguments, and needs an initialized KeyBuilder")
    return selection.read()


hs_add_method(
    <PyTypeObject *>KeyBuilderBase, "key", <hs_fastcall>builder_key,
    b"key($self, /)\n--\n\nReturn the `ContextKey` of the values in force on this thread.",
)


@cython.final
@cython.no_gc_clear
cdef class Derived:
    cdef Memo memo
    cdef object compute
    cdef object read_recorded

    def __cinit__(self, variables, compute, read_recorded):
        self.memo = Memo(variables)
        self.compute = compute
        self.read_recorded = read_recorded

    def __init__(self, variables, compute, read_recorded):
        pass

    cpdef read(self):
        return self.read_recorded() if hs_is_recording(hs_thread_for_reading()) else self.peek()

    cpdef peek(self):
        cdef PyObject *known = hs_memo_get(hs_thread_for_reading(), &self.memo.id)
        if known != NULL:
            return <object>known
        cdef uint64_t attempt = self.memo.begin()
        value = self.compute()
        self.memo.finish(attempt, value)
        return value

    def as_function(self, str module, str name, str doc):
        return new_function(<hs_fastcall>call_derived, self, module, name, doc)


cdef object call_derived(home, PyObject **_args, Py_ssize_t nargs):
    if nargs != 0:
        raise TypeError(f"this function takes no arguments ({nargs} given)")
    return (<Derived>hs_function_target(home)).read()
