"""The limits on a request, and the defaults of those that can be set."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

from relayvm.errors import InputError

MAX_QUEUE = 64
MAX_BODY_SIZE = 32 << 20
MAX_UNSENT_SIZE = 512 << 20
MAX_CACHE_SIZE = 4 << 30
MEMORY_LIMIT = 4 << 30
TIMEOUT = 60.0
TRANSFER_TIMEOUT = 60.0
SHUTDOWN_TIMEOUT = 120.0

# Proxies allow 8 to 32 KiB.
MAX_HEADER_BYTES = 64 << 10
# The body's size bounds the shape of any tensor but an empty one.
MAX_EMPTY_ROWS = 1 << 31
# Parts are arrays, objects and members. Parsed, one takes up to fifty times the bytes of its text.
MAX_JSON_PARTS = 1 << 20
# As text, a number takes up to 25 bytes, and far longer to write.
MAX_JSON_RESULTS = 1 << 24
MAX_TEXT, MAX_TEXTS = 4 << 20, 2048  # A request's bytes for a text route, and its inputs.
MAX_CHARACTERS, MAX_TOKEN_LENGTH = 1 << 20, 32  # For one text, and for each token of the context.
TEXTS_PER_BATCH = 32


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return int(value)


def check_seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number of seconds, not {value!r}")
    return float(value)
