# What the files that face Python import, the module's start-up, and NumPy's dtypes.

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF, PyObject
from libc.float cimport FLT_MAX

import os
from contextvars import ContextVar

import numpy as np

from relayvm import dtypes, errors
from relayvm.errors import ExecutionError, FormatError, InputError
from relayvm.target import Device, cpu, cuda

cnp.import_array()
watch_forks()

cdef dict DTYPE_CODES = {name: code for code, name in enumerate(dtypes.ALL)}

# For each of NumPy's own type numbers, our dtype. Several numbers can mean int64.
cdef int64_t[32] dtypes_by_number = [UNKNOWN_DTYPE] * 32
for _letter in "?bBhHiIlLqQefd":
    dtypes_by_number[np.dtype(_letter).num] = dtypes.ALL.index(np.dtype(_letter).name)

cdef list numpy_dtypes = [None] * DTYPE_COUNT  # Filled on demand: some need an import.


cdef cnp.dtype numpy_dtype(int64_t dtype):
    if numpy_dtypes[dtype] is None:
        numpy_dtypes[dtype] = dtypes.to_numpy(dtypes.ALL[dtype])
    return numpy_dtypes[dtype]
