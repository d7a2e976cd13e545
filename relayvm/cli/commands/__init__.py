"""Each module here is the command of that name.

Its docstring is its help, `configure(parser)` adds its arguments, and `execute(args)` does the
work, and may return an exit status. All are imported at start-up, so one that needs the compiler
imports it in `execute`.
"""
