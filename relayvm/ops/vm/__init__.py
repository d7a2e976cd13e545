"""The operators that the compiler makes for itself, whose names begin with `vm.`."""
