"""The pass that groups operators into kernels."""
