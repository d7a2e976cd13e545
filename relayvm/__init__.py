"""relayvm: a compiler and virtual machine for models with dynamic shapes and control flow."""
