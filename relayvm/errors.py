"""Every failure that a user can cause."""


class Error(Exception):
    """The base of all of relayvm's errors."""


class ParseError(Error):
    """A model file or Relay text cannot be read."""


class TypeCheckError(Error):
    """A program's types, ranks or sizes do not fit together."""


class UnsupportedError(Error):
    """A valid model or target needs something that relayvm lacks."""


class FormatError(Error):
    """A saved executable is damaged, too new, or built for another processor."""


class InputError(Error):
    """An argument does not fit the function that it was passed to."""


class ExecutionError(Error):
    """A run failed: a bad index or size, or a limit on time, memory or depth."""
