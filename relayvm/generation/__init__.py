"""Running a module from `import_generator`. This needs neither the compiler nor PyTorch."""
