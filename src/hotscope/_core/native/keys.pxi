cdef extern from *:
    """
    #define hs_new_instance(base, cls, args) (base)->tp_new((PyTypeObject *)(cls), args, NULL)
    """
    # base.__new__(cls), without looking that up.
    object new_instance "hs_new_instance" (PyTypeObject *base, type cls, tuple args)

cdef enum:
    RECENT_KEYS = 8
    # Up to this many values, comparing each with its slot is faster than a memo.
    FEW_VARIABLES = 8

cdef uint64_t last_key_serial = 0
# Weak references to the selections that caches share, by the addresses of their sources.
cdef dict shared_selections = {}


# hs_key expects its fields directly after the header, so no cdef methods: they add a vtable.
@cython.no_gc_clear
cdef class Key:
    cdef readonly tuple _sources
    cdef readonly tuple _values
    cdef Py_hash_t *hashes  # of each token; the only one's is `hash` itself
    cdef hs_var **vars
    cdef readonly tuple _tokens
    cdef readonly tuple _functions
    cdef Py_hash_t hash
    cdef uint64_t serial
    cdef uint64_t equal_to  # the serial of a key that was found equal
    cdef object __weakref__

    def __dealloc__(self):
        if self.hashes != &self.hash:
            PyMem_Free(self.hashes)

    def __hash__(self):
        return self.hash

    def __richcmp__(self, other, int op):
        if (op != Py_EQ and op != Py_NE) or not isinstance(other, Key):
            return NotImplemented
        return keys_equal(self, <Key>other) == (op == Py_EQ)


cdef inline bint are_known_equal(Key a, Key b) noexcept:
    return a is b or HS_LOAD(a.equal_to) == b.serial or HS_LOAD(b.equal_to) == a.serial


cdef inline bint keys_equal(Key a, Key b) except -1:
    if are_known_equal(a, b):
        return True
    if a.hash != b.hash or not are_identical(a._sources, b._sources):
        return False
    if not (are_identical(a._functions, b._functions) and hs_have_same_items(a._tokens, b._tokens)):
        return False
    HS_STORE(a.equal_to, b.serial)
    HS_STORE(b.equal_to, a.serial)
    return True


cdef inline bint are_identical(tuple a, tuple b) noexcept:
    return a is b or (len(a) == len(b) and hs_identical_run(a, b, 0) == len(a))


@cython.final
@cython.no_gc_clear
cdef class Selection:
    cdef readonly tuple sources
    cdef Read membership  # a KeyBuilder's; None if the selection is one that caches share
    cdef Memo memo
    cdef hs_var **vars  # NULL for the sources that are not variables
    cdef bint is_few_variables
    cdef readonly bint is_polled
    cdef type key_class
    cdef tuple addresses
    cdef tuple asks  # the `_ask` of each source, or None
    # These two hold while `version` is key_functions_version.
    cdef tuple functions
    cdef tuple recent  # weak references to the last keys made
    cdef uint64_t version
    cdef object __weakref__

    def __cinit__(self, tuple sources not None, membership=None):
        cdef list watched = []
        self.sources = sources
        self.key_class = shared.hooks.ContextKey
        if not issubclass(self.key_class, Key):
            raise TypeError("ContextKey must derive from Key")
        if membership is not None:
            self.membership = new_read(membership, len(sources), 0, SHARED)
            self.membership.made_at = membership.made_at
        self.vars = <hs_var **>PyMem_Malloc((len(sources) + 1) * sizeof(hs_var *))
        if self.vars == NULL:
            raise MemoryError
        self.is_few_variables = len(sources) <= FEW_VARIABLES
        for i, source in enumerate(sources):
            self.vars[i] = var_of(source) if isinstance(source, Variable) else NULL
            self.is_few_variables &= self.vars[i] != NULL
            self.is_polled |= bool(source._is_polled)
            watched += source._watched
        if self.is_polled:
            self.asks = tuple([getattr(source, "_ask", None) for source in sources])
        self.memo = None if self.is_polled else Memo(tuple(watched))

    def __dealloc__(self):
        PyMem_Free(self.vars)
        if self.addresses is not None:
            reference = hs_dict_get(shared_selections, self.addresses)
            if reference is not None and hs_referent(reference) is None:
                shared_selections.pop(self.addresses, None)

    def __init__(self, sources, membership=None):
        pass

    cpdef read(self):
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef PyObject *known
        cdef hs_frame *frame
        if self.memo is not None:
            known = hs_memo_get_reported(thread, &self.memo.id)
            if known != NULL:
                return <object>known
            if self.memo.is_in_context and not thread.tracking.recorded:
                frame = hs_unrecorded_frame()
                key = None if frame == NULL else self.memo.find_in_context(thread, frame.head)
                if key is not None:
                    return key
        return self.report(thread) if is_recorded(thread) else self.current(thread)

    def peek(self):
        return self.current(hs_thread_for_reading())

    def holds(self, Key key not None, /):
        if self.is_polled and key._sources is self.sources:
            return has_tokens_in_force(self, key)
        return key == key_in_force(self)

    cdef inline Key current(self, hs_thread *thread):
        if self.memo is None:
            return self.build(False)
        cdef PyObject *known = hs_memo_get(thread, &self.memo.id)
        if known != NULL:
            return <Key>known
        if self.memo.needs_context():
            return <Key>self.memo.get_in_context(self, key_in_context)
        return self.memoize(False)

    cdef Key memoize(self, bint report):
        cdef uint64_t attempt = self.memo.begin()
        key = None if report or self.membership is None else self.recent_key()
        if key is None:
            key = self.build(report)
        self.memo.finish(attempt, key)
        return key

    cdef Key report(self, hs_thread *thread):
        cdef uint64_t audience_version = thread.audience_version
        cdef Key key
        if self.membership is not None:
            tell_listeners(self.membership)
        if self.memo is None:
            return self.build(True)
        if self.memo.needs_context():
            # An error in making the key depends on the values too, so they are read before it.
            key = key_in_force(self)
            return key if key is not None and self.reads_as(key) else self.build(True)
        cdef PyObject *known = hs_memo_get(thread, &self.memo.id)
        key = <Key>known if known != NULL else None
        if key is None or not self.reads_as(key):
            key = self.memoize(True)
        hs_memo_mark_reported(thread, &self.memo.id, key, audience_version)
        return key

    cdef bint reads_as(self, Key key) except -1:
        """Reads the sources, for as long as they have the values in `key`."""
        cdef Py_ssize_t i
        for i in range(len(self.sources)):
            if not hs_are_same(self.value_of(i, True), key._values[i]):
                return False
        return True

    cdef inline object value_of(self, Py_ssize_t i, bint report):
        source = self.sources[i]
        if self.vars[i] != NULL:
            return read_variable(<Variable>source, report)
        return source._read() if report else source._peek()

    cdef Key build(self, bint report):
        cdef tuple values = PyTuple_New(len(self.sources))
        cdef Py_ssize_t i = hs_read_run(self.vars, values, 0)
        if i < len(values):
            # Python code runs from here on, and must not find the tuple half filled.
            PyObject_GC_UnTrack(<PyObject *>values)
            while i < len(values):
                value = self.value_of(i, report)
                Py_INCREF(value)
                PyTuple_SET_ITEM(values, i, value)
                i = hs_read_run(self.vars, values, i + 1)
            PyObject_GC_Track(<PyObject *>values)
        return self.key_of(values) if self.membership is None else self.make_recent(values)

    cdef Key recent_key(self):
        """A scope that opens again finds the very key that its user's cache is holding."""
        cdef hs_thread *thread = hs_thread_for_reading()
        cdef Key key
        cdef tuple recent
        cdef Frame frame = <Frame>hs_top_frame() if self.memo.is_in_context else None
        cdef hs_head *head = NULL if frame is None else frame.table
        with cython.critical_section(self):
            recent = self.recent if self.version == HS_LOAD(key_functions_version) else ()
        for reference in recent:
            key = <Key>hs_referent(reference)
            if key is not None and hs_is_callers(key):
                if hs_are_in_force(thread, head, self.vars, <PyObject *>key._values):
                    return key
        return None

    cdef Key make_recent(self, tuple values):
        cdef Key key
        cdef tuple recent
        cdef uint64_t version = HS_LOAD(key_functions_version)
        with cython.critical_section(self):
            recent = self.recent if self.version == version else ()
        key = self.key_of(values)
        # What a key function says of an object may change between two scopes.
        if not key._functions:
            alive = [reference for reference in recent if hs_referent(reference) is not None]
            recent = (PyWeakref_NewRef(key, None), *alive[:RECENT_KEYS - 1])
            with cython.critical_section(self):
                if self.version == version:
                    self.recent = recent
        return key

    cdef inline tuple key_functions(self):
        cdef tuple functions
        cdef uint64_t version = HS_LOAD(key_functions_version)
        with cython.critical_section(self):
            if self.version == version:
                return self.functions
        found = [source._key for source in self.sources]
        functions = tuple(found) if [None for function in found if function is not None] else ()
        with cython.critical_section(self):
            released = self.functions
            self.functions, self.recent, self.version = functions, (), version
        del released
        return functions

    cpdef Key key_of(self, tuple values):
        if values is None or len(values) != len(self.sources):
            raise ValueError("expected one value per source")
        cdef tuple functions = self.key_functions()
        cdef Key key = <Key>new_instance(<PyTypeObject *>Key, self.key_class, ())
        key._sources = self.sources
        key._values = key._tokens = values
        key._functions = functions
        key.serial = key.equal_to = HS_ADD(last_key_serial, 1) + 1
        key.hashes = &key.hash
        if self.is_few_variables and not functions:
            key.vars = self.vars
        if len(values) > 1:
            key.hashes = <Py_hash_t *>PyMem_Malloc(len(values) * sizeof(Py_hash_t))
            if key.hashes == NULL:
                raise MemoryError

        cdef list tokens = None
        cdef bint is_strict = self.membership is not None
        cdef Py_ssize_t i = hs_hash_run(self.vars, values, 0, key.hashes)
        while i < len(values):
            function = functions[i] if functions else None
            token = token_of(self.sources[i], function, values[i], is_strict, &key.hashes[i])
            if token is not values[i]:
                if tokens is None:
                    tokens = list(values)
                tokens[i] = token
            i = hs_hash_run(self.vars, values, i + 1, key.hashes)
        if tokens is not None:
            key._tokens = tuple(tokens)

        cdef uint64_t state = 1
        if len(values) > 1:
            for i in range(len(values)):
                state = hs_mix(state, key.hashes[i])
            key.hash = hs_finish_hash(state)
        return key


cdef bint has_tokens_in_force(Selection selection, Key key) except -1:
    """Polls each source once, and makes no key. False may also mean that it cannot tell."""
    cdef Py_ssize_t i
    if not are_identical(selection.key_functions(), key._functions):
        return False
    try:
        for i in range(len(key._tokens)):
            if selection.asks[i] is None:
                token = selection.value_of(i, False)
                if token is key._values[i] and selection.vars[i] != NULL and not key._functions:
                    continue
            else:
                token = selection.asks[i]()
                if token is not key._tokens[i] and type(token) not in (float, int, str):
                    if isinstance(key._tokens[i], CopyBase):
                        if matches_copy(<CopyBase>key._tokens[i], token):
                            continue
                        return False
                    token = selection.sources[i]._answer(token)
            if key._functions and key._functions[i] is not None and token is not unset:
                token = call_guarded(key._functions[i], token)
            if token is not key._tokens[i]:
                if hs_hash(token, NULL) != key.hashes[i] or not hs_are_same(token, key._tokens[i]):
                    return False
    except Exception:
        return False
    return True


cdef Key key_in_force(Selection selection):
    """None if a key function or an external raises. The call may not even read that this time."""
    try:
        return selection.current(hs_thread_for_reading())
    except Exception:
        return None


cdef object key_in_context(selection):
    key = None if (<Selection>selection).membership is None else (<Selection>selection).recent_key()
    return (<Selection>selection).build(False) if key is None else key


cdef Py_hash_t hash_in_force(source) except -1:
    cdef Py_hash_t token_hash
    try:
        if isinstance(source, Variable):
            value = read_variable(<Variable>source, False)
            function = source._key if (<Variable>source).var.has_key_function else None
        else:
            value, function = source._peek(), source._key
        token_of(source, function, value, False, &token_hash)
    except Exception:
        return 0  # No entry will hold, whichever is tried.
    return token_hash


cpdef Selection selection_of(tuple sources):
    if sources is None:
        raise TypeError("expected a tuple of sources")
    addresses = tuple([<size_t><PyObject *>source for source in sources])
    reference = hs_dict_get(shared_selections, addresses)
    selection = None if reference is None else hs_referent(reference)
    if selection is None:
        selection = Selection(sources)
        (<Selection>selection).addresses = addresses
        shared_selections[addresses] = PyWeakref_NewRef(selection, None)
    return <Selection>selection


cdef class KeyBuilderBase:
    cdef Selection selection
    # The id of its memo. Threads read it unlocked while another replaces it. Serials are never
    # reused, so the index of one id with the serial of another finds no memo.
    cdef hs_memo_id memo_id

    def __cinit__(self):
        hs_defer_refcount_if_global(self)

    @property
    @cython.critical_section
    def _selection(self):
        return self.selection

    @_selection.setter
    @cython.critical_section
    def _selection(self, Selection selection):
        has_memo = selection is not None and selection.memo is not None
        self.memo_id = selection.memo.id if has_memo else hs_memo_id(SIZE_MAX, 0)
        self.selection = selection


cdef inline Selection selection_in(KeyBuilderBase builder):
    cdef Selection selection
    with cython.critical_section(builder):
        selection = builder.selection
    return <Selection?>builder._select() if selection is None else selection


cdef object builder_key(KeyBuilderBase builder, PyObject **_args, Py_ssize_t nargs):
    if nargs != 0:
        raise TypeError(f"key() takes no arguments ({nargs} given)")
    cdef hs_memo_id memo_id = builder.memo_id
    cdef PyObject *known = hs_memo_get_reported(hs_thread_for_reading(), &memo_id)
    if known != NULL and memo_id.serial:
        return <object>known
    return selection_in(builder).read()


hs_add_method(
    <PyTypeObject *>KeyBuilderBase, "key", <hs_fastcall>builder_key,
    b"key($self, /)\n--\n\n"
    b"Return a `ContextKey` of the variables' current values.\n\n"
    b"Raises `TypeError` if a value is unhashable, after its variable's `key` function, if any,\n"
    b"has been applied.",
)
