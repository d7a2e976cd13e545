# cython: language_level=3, infer_types=True, cdivision=True, auto_pickle=False
"""The native core. It is one unit, so that handlers are inlined into the dispatch loop.

A file uses only those above it. All but `python/` is free of Python, and also links into
librelayvm. No module code runs there, so a global variable starts as zeros whatever it is declared
to hold. generate.py writes the two files that have no folder.
"""

include "base/system.pxi"
include "tables.pxi"
include "base/errors.pxi"

# Memory and values
include "memory/guards.pxi"
include "memory/heap.pxi"
include "gpu/driver.pxi"
include "gpu/graphs.pxi"
include "gpu/stream.pxi"
include "memory/objects.pxi"
include "memory/tensors.pxi"
include "memory/escape.pxi"

# Loading
include "load/executable.pxi"
include "load/verifier.pxi"
include "load/loader.pxi"
include "gpu/program.pxi"

# Running
include "threads/processors.pxi"
include "threads/pool.pxi"
include "run/state.pxi"
include "run/backtrace.pxi"
include "run/failures.pxi"
include "run/polling.pxi"
include "run/registers.pxi"
include "run/frames.pxi"
include "run/recording.pxi"
include "threads/policy.pxi"
include "gpu/launch.pxi"
include "run/launch.pxi"
include "run/in_place.pxi"
include "run/interpreter.pxi"
include "dispatch.pxi"
include "run/arguments.pxi"
include "run/lifecycle.pxi"
include "run/held.pxi"

# For C hosts
include "c/dlpack.pxi"
include "c/results.pxi"
include "c/api.pxi"

# For Python
include "python/imports.pxi"
include "python/errors.pxi"
include "python/dlpack.pxi"
include "python/devices.pxi"
include "python/arrays.pxi"
include "python/handles.pxi"
include "python/nested_inputs.pxi"
include "python/image.pxi"
include "python/recording.pxi"
include "python/interrupts.pxi"
include "python/machine.pxi"
include "python/state.pxi"
include "python/stepping.pxi"
include "python/test_hooks.pxi"
