# cython: language_level=3, binding=False, auto_pickle=False, freethreading_compatible=True
# cython: boundscheck=False, wraparound=False, autotestdict=False
# cython: embedsignature=True, embedsignature.format=clinic
# cython: unraisable_tracebacks=False
# Cython would print those with PyErr_Print, which exits on a SystemExit, even in a finalizer.
"""The native core. `pure` is its twin, and documents what each name does.

It is built as `_core._native`, since a package of its own would slow the import.
"""

cimport cython
from cpython.dict cimport PyDict_Copy, PyDict_Keys, PyDict_Next, PyDict_Values
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_EQ, Py_NE, PyObject, PyTypeObject, inquiry, traverseproc, visitproc
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport SIZE_MAX, uint32_t, uint64_t
from libc.string cimport memcmp

from csrc cimport *

cdef object shared = __import__("shared", globals(), level=1)
cdef object unset = shared.UNSET
cdef object modules = shared.sys.modules
cdef bint is_debugging = shared.IS_DEBUGGING

# Not a global of the module itself, which is emptied while finalizers still run.
globals()["shared"] = shared
UNSET = unset
ScopeError = shared.ScopeError
registry, defaults_set, externals = {}, {}, {}

hs_init(unset)
hs_module.modules = <PyObject *>modules

# Each file uses only what those before it define.
include "store.pxi"
include "values.pxi"
include "copies.pxi"
include "reads.pxi"
include "listeners.pxi"
include "frames.pxi"
include "audiences.pxi"
include "memos.pxi"
include "scopes.pxi"
include "recordings.pxi"
include "sets.pxi"
include "variables.pxi"
include "derived.pxi"
include "options.pxi"
include "keys.pxi"
include "followers.pxi"
include "entries.pxi"
include "caches.pxi"
include "signatures.pxi"
include "functions.pxi"
include "counted_calls.pxi"
include "snapshots.pxi"
include "layers.pxi"
include "signals.pxi"
include "syscalls.pxi"

# Pickles and help() name these by their public home.
(<PyTypeObject *>Scope).tp_name = b"hotscope.Scope"
(<PyTypeObject *>Snapshot).tp_name = b"hotscope.Snapshot"

collection_callback = new_function(<hs_fastcall>note_collection, None, "hotscope", "on_gc", "")
capsule = hs_new_capsule(Variable)
