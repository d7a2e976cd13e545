"""The CPU back end: nests to LLVM IR, and that to machine code that needs no linker."""
