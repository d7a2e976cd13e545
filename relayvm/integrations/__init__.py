"""What needs both the compiler and the VM."""
