"""Seeded damage to text, JSON and bytes. Most of it leaves enough whole to get past the door."""

import copy
import re
import struct

import pytest

from relayvm import dtypes

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 20))]

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[%@$~]?\w+(?:\.\w+)*|\W')
_NUMBERS = [
    *("0", "1", "-1", "2", "3", "-2", "7", "64", "65", "100000", "0.5", "1e300", "inff", "nanf"),
    *map(str, (2**31, 2**40, 2**63 - 1, 2**63, -(2**63), 10**400)),
]
_VALUES = [
    *("None", "True", "[]", "[[]]", "[0]", "[0, 0]", "[1, [2]]", "[None]", "[-1, -1, -1]", "n"),
    *('""', '"x"', '"NHWC"', '"int8"', '"float"', "?", "()", "$k", "~k", "_", "meta[IntImm][0]"),
    *_NUMBERS,
]
_STRAYS = ["\0", "\ud800", "\u0663", "\u00b2", '"', "\\", "/*", "*/", "//", "#[metadata]", "%0"]
WORDS = [0, 1, -1, 64, 65, 2**31 - 1, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]

ODD_JSON = [
    *(None, True, 0, -1, 2, 3, 100, 2**31, 2**63, -(10**30), 10**400, 0.5, 1e300),
    *(float("nan"), float("inf"), "", "1", "-1", "Infinity", "\udc00", "\0"),
    *([], [[]], [0, 0], [[1, 2], [3]], [None], {}, {"": {}}),
]


def damage_text(rng, text):
    tokens = _TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.choice([at for at, token in enumerate(tokens) if not token.isspace()] or [0])
        roll = rng.random()
        if roll < 0.6:
            _swap_for_its_like(rng, tokens)
        elif roll < 0.85:
            tokens[at : at + rng.choice([0, 1, 3])] = rng.choices(tokens, k=rng.randint(0, 2))
        elif roll < 0.95:
            start = rng.randrange(len(tokens))
            tokens[at:at] = tokens[start : start + rng.randint(1, 30)]
        else:
            tokens.insert(at, rng.choice(_STRAYS + _VALUES))
    return "".join(tokens)


def _swap_for_its_like(rng, tokens):
    """Keeps the grammar, so that the damage reaches scopes, types and operators."""
    at = rng.choice([at for at, token in enumerate(tokens) if re.match(r'[\w%@"]', token)] or [0])
    token = tokens[at]
    if token in dtypes.ALL:
        tokens[at] = rng.choice(dtypes.ALL)
    elif tokens[at - 1] == "=":
        tokens[at] = rng.choice(_VALUES)
    elif token[0].isdigit():
        tokens[at] = rng.choice(_NUMBERS)
    else:
        likes = [t for t in tokens if t[0] == token[0] or (t[0] + token[0]).isalpha()]
        tokens[at] = rng.choice(likes)


def damage_json(rng, value, odd_values=()):
    """A copy with one member or item replaced, repeated or removed."""
    root = [copy.deepcopy(value)]
    places = list(_places_in(root))
    owner, key = rng.choice(places)
    roll = rng.random()
    if roll < 0.2 and owner is not root:
        del owner[key]
    elif roll < 0.4:
        other, its_key = rng.choice(places)
        owner[key] = copy.deepcopy(other[its_key])
    else:
        owner[key] = copy.deepcopy(rng.choice([*ODD_JSON, *odd_values]))
    return root[0]


def _places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], list | dict):
            yield from _places_in(value[key])


def damage_bytes(rng, data):
    data, at, roll = bytearray(data), rng.randrange(len(data)), rng.random()
    if roll < 0.4:
        width = rng.choice([1, 2, 4, 8])
        data[at : at + width] = struct.pack("<q", rng.choice(WORDS))[:width]
    elif roll < 0.7:
        data[at] ^= 1 << rng.randrange(8)
    elif roll < 0.9:
        data[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
    else:
        del data[at:]
    return bytes(data)
