# cython: language_level=3, infer_types=True, cdivision=True, auto_pickle=False
"""The native core.

All but the last group of files is free of Python, and also links into librelayvm. No module code
runs there, so a global variable starts as zeros whatever it is declared to hold.
"""

# Memory and values
include "system.pxi"
include "tables.pxi"  # Generated.
include "failures.pxi"
include "guards.pxi"
include "heap.pxi"
include "cuda_driver.pxi"
include "values.pxi"
include "tensors.pxi"
include "records.pxi"
include "escape.pxi"

# Loading
include "executable.pxi"
include "verifier.pxi"
include "loader.pxi"

# Running
include "processors.pxi"
include "pool.pxi"
include "gpu_program.pxi"
include "run.pxi"
include "run_failures.pxi"
include "entry.pxi"
include "frames.pxi"
include "backtrace.pxi"
include "recording.pxi"
include "gpu_launch.pxi"
include "sharing.pxi"
include "launch.pxi"
include "interpreter.pxi"
include "dispatch.pxi"  # Generated.

# For C hosts
include "dlpack.pxi"
include "c_buffers.pxi"
include "c_api.pxi"

# For Python
include "python_imports.pxi"
include "python_arrays.pxi"
include "python_dlpack.pxi"
include "python_gpu_arrays.pxi"
include "python_errors.pxi"
include "python_image.pxi"
include "python_probes.pxi"
include "python_values.pxi"
include "python_nested.pxi"
include "python_recording.pxi"
include "python_machine.pxi"
include "python_stepping.pxi"
