# What the files that face Python import, and the module's start-up.

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.ref cimport Py_INCREF
from libc.float cimport FLT_MAX

import os

import numpy as np

from relayvm import dtypes, errors
from relayvm.errors import ExecutionError, FormatError, InputError
from relayvm.target import Device, cpu, cuda

cnp.import_array()
watch_forks()
