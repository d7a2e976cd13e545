"""Turns an operator's sample calls into programs and data."""

import re
import zlib
from dataclasses import dataclass

import numpy as np

from relayvm import dtypes
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Call, Constant, Function, Tuple, Var
from relayvm.ir.op import all_ops
from relayvm.ir.types import TensorType
from relayvm.sizes import Symbol

_DESCRIPTION = re.compile(r"(\w+)\[(.*)\](?: in (\S+?)\.\.(\S+))?")
_PREFIXES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}

# On either side of the vector and tile widths.
_LARGER = (19, 7, 13, 5, 9)
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-11}


@dataclass
class Description:
    dtype: str
    shape: tuple
    low: str | None
    high: str | None

    @classmethod
    def parse(cls, text):
        kind, dims, low, high = _DESCRIPTION.fullmatch(text).groups()
        dtype = re.sub(r"^(bf|f|i|u)(?=\d)", lambda found: _PREFIXES[found[1]], kind)
        shape = tuple(int(d) if d.isdigit() else d for d in dims.replace(",", " ").split())
        return cls(dtype, shape, low, high)

    def draw(self, rng, values):
        shape = [values.get(dim, dim) for dim in self.shape]
        if self.dtype == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        is_float = self.dtype in dtypes.FLOATS
        low, high = (-3, 3) if is_float else (0 if self.dtype in dtypes.UNSIGNED else -20, 20)
        if self.low is not None:
            low, high = (eval(bound, dict(values)) for bound in (self.low, self.high))
        data = (
            rng.uniform(low, high, shape)
            if is_float
            else rng.integers(low, max(high, low + 1), shape)
        )
        return np.asarray(data).astype(dtypes.to_numpy(self.dtype))


class SampleCall:
    def __init__(self, op, number):
        self.op, self.sample = op, op.samples[number]
        self.id = f"{op.name}-{number}"
        flat = [
            x for item in self.sample.inputs for x in (item if isinstance(item, list) else [item])
        ]
        self.descriptions = [Description.parse(x) for x in flat if isinstance(x, str)]
        self.attrs = Attrs(self.sample.attrs)
        in_shapes = {dim for d in self.descriptions for dim in d.shape if isinstance(dim, str)}
        self.names = sorted(in_shapes | {symbol.name for symbol in self.attrs.symbols})
        # A size that only an attribute names is bound by an extra input.
        self.descriptions += [
            Description("bool", (n,), None, None) for n in self.names if n not in in_shapes
        ]

    def assignments(self):
        """Values for the named sizes: all larger, then each in turn at 0 and at 1."""
        larger = {name: _LARGER[i % len(_LARGER)] for i, name in enumerate(self.names)}
        return [larger, *(larger | {name: small} for name in self.names for small in (0, 1))]

    def draw(self, values):
        rng = np.random.default_rng(zlib.crc32(self.id.encode()))
        return [description.draw(rng, values) for description in self.descriptions]

    def _arguments(self, data, constant, group):
        data = iter(data)

        def argument(item):
            if isinstance(item, list):
                return group([argument(x) for x in item])
            return next(data) if isinstance(item, str) else constant(np.asarray(item))

        return [argument(item) for item in self.sample.inputs]

    def _attrs(self, values):
        attrs = self.attrs.substitute({Symbol.named(name): value for name, value in values.items()})
        return self.op.complete({**self.op.python_defaults, **attrs})

    def function(self, values):
        """The call as a function. Sizes that have no value stay symbolic."""
        shapes = [[values.get(dim, dim) for dim in d.shape] for d in self.descriptions]
        params = [
            Var(f"x{i}", TensorType(shapes[i], d.dtype)) for i, d in enumerate(self.descriptions)
        ]
        return Function(
            params, Call(self.op, self._arguments(params, Constant, Tuple), self._attrs(values))
        )

    def expected(self, data, values):
        return self.op.evaluate(self._arguments(data, lambda x: x, tuple), self._attrs(values))


def sample_calls():
    return [
        SampleCall(op, n) for _, op in sorted(all_ops().items()) for n in range(len(op.samples))
    ]


def assert_agree(got, want):
    if isinstance(want, tuple):
        assert len(got) == len(want)
        for got_field, want_field in zip(got, want, strict=True):
            assert_agree(got_field, want_field)
        return
    got = got.numpy() if hasattr(got, "numpy") else np.asarray(got)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if tolerance := _TOLERANCES.get(want.dtype.name):
        np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(got, want)
