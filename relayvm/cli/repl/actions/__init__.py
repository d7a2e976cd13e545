"""What each command does. What one returns is shown. Importing this fills the table of commands."""

from importlib import import_module

for _name in ("running", "nodes", "compiling", "stepping", "workspace"):  # The order of `:help`.
    import_module(f"{__name__}.{_name}")
