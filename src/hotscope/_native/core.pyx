# cython: language_level=3, binding=False, auto_pickle=False, freethreading_compatible=True
# cython: boundscheck=False, wraparound=False, autotestdict=False
# cython: embedsignature=True, embedsignature.format=clinic
"""The native core. `hotscope._pure` is its twin, and documents what each name does.

It is built as `hotscope._native_core`, since a package of its own would slow the import.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_EQ, Py_NE, PyObject, PyTypeObject, traverseproc, visitproc
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM
from cpython.weakref cimport PyWeakref_NewRef
from libc.math cimport copysign, isnan
from libc.stdint cimport uint64_t

from store cimport *

import hotscope._common

cdef object common = hotscope._common
cdef object unset = common.UNSET

upward = common.upward
UNSET = unset
registry = {}

hs_init(unset)

include "memos.pxi"
include "scopes.pxi"
include "variables.pxi"
include "values.pxi"
include "keys.pxi"
include "caches.pxi"
include "gates.pxi"
include "snapshots.pxi"
include "layers.pxi"

# Pickles and help() name these by their public home.
(<PyTypeObject *>Scope).tp_name = b"hotscope.Scope"
(<PyTypeObject *>Snapshot).tp_name = b"hotscope.Snapshot"

capsule = hs_new_capsule(Variable)
