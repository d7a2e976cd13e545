"""The native core: loader, verifier, interpreter, heap and thread pool."""
