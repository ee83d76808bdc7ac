cdef extern from "Python.h":
    object PyObject_GenericGetDict(object instance, void *context)
    Py_ssize_t PySequence_Fast_GET_SIZE(object sequence)
    bint PyWeakref_CheckRef(object thing)

cdef enum:
    # The fields of a row.
    ROW_CLASS, ROW_HEAD, ROW_READER, ROW_ITEMS

cdef object link_class = type("Link", (int,), {"__slots__": (), "__module__": __name__})
Link = link_class


@cython.no_gc_clear
cdef class CopyBase:
    cdef readonly tuple rows

    def __cinit__(self, tuple rows not None):
        for row in rows:
            if len(<tuple?>row) != 4 or type(row[ROW_ITEMS]) is not tuple:
                raise ValueError("a row is a class, a head, a reader and a tuple of items")
        self.rows = rows

    def __init__(self, rows):
        pass

    def matches(self, value, /):
        return matches_copy(self, value)


cdef bint matches_copy(CopyBase copy, value) except -1:
    cdef list nodes = None  # Most copies have one row, and need none.
    cdef tuple row, parts, items
    cdef Py_ssize_t i, j
    for i in range(len(copy.rows)):
        row = <tuple>copy.rows[i]
        if i and (nodes is None or i >= len(nodes)):
            break
        node = nodes[i] if i else value
        if type(node) is not row[ROW_CLASS] or not is_head_of(row[ROW_HEAD], node):
            return False
        items = <tuple>row[ROW_ITEMS]
        if row[ROW_READER] is None and HS_HAS_GIL and has_very_items(node, items):
            continue
        parts = plain_parts(node) if row[ROW_READER] is None else <tuple?>row[ROW_READER](node)
        if len(parts) != len(items):
            return False
        j = hs_identical_run(parts, items, 0)
        while j < len(items):
            if type(items[j]) is link_class:
                nodes = [value] if nodes is None else nodes
                if not follow_link(nodes, items[j], parts[j]):
                    return False
            elif not hs_are_same(parts[j], items[j]):
                return False
            j = hs_identical_run(parts, items, j + 1)
    return True


cdef inline bint is_head_of(head, node) except -1:
    if head is None:
        return True
    return hs_refers_to(head, node) if PyWeakref_CheckRef(head) else hs_are_same(head[0], node)


cdef inline bint follow_link(list nodes, size_t index, part) except -1:
    if index == <size_t>len(nodes):
        nodes.append(part)
    return index < <size_t>len(nodes) and nodes[index] is part


cdef inline bint has_very_items(node, tuple items) except -1:
    """Compares addresses in place, so it needs the GIL. It runs no Python code."""
    cdef PyObject **expected = PySequence_Fast_ITEMS(items)
    cdef PyObject *key
    cdef PyObject *item
    cdef Py_ssize_t position = 0, count = len(items)
    if type(node) is tuple or type(node) is list:
        return PySequence_Fast_GET_SIZE(node) == count and (
            count == 0 or not memcmp(PySequence_Fast_ITEMS(node), expected, count * sizeof(key))
        )
    pairs = <dict>node if type(node) is dict else <dict>PyObject_GenericGetDict(node, NULL)
    if 2 * len(pairs) != count:
        return False
    while PyDict_Next(pairs, &position, &key, &item):
        if key != expected[0] or item != expected[1]:
            return False
        expected += 2
    return True


cpdef tuple plain_parts(node):
    if type(node) is tuple or type(node) is list:
        return tuple(node)
    pairs = <dict>node if type(node) is dict else <dict>PyObject_GenericGetDict(node, NULL)
    cdef list parts = []
    for key, item in PyDict_Copy(pairs).items():
        parts.append(key)
        parts.append(item)
    return tuple(parts)
