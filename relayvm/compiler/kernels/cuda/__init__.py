"""The GPU back end: nests to CUDA C, and that to device code through NVRTC."""
