"""Compiling within an error budget, which takes both the compiler and the VM."""
