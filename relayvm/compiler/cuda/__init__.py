"""The CUDA back end: schedules for blocks of threads, CUDA C, and NVRTC."""
