"""Testing an operator: its samples, compiled, must agree with its reference."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from relayvm import dtypes, vm
from relayvm.errors import Error, ExecutionError, TypeCheckError
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Call, Constant, Function, Tuple, Var
from relayvm.ir.types import TensorType
from relayvm.ops.core import Array
from relayvm.ops.core.operator import Operator
from relayvm.sizes import Symbol

_Sizes: TypeAlias = Mapping[Any, int]  # By name.

_DESCRIPTION = re.compile(r"(\w+)\[(.*)\](?: in (\S+?)\.\.(\S+))?")
_PREFIXES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_LARGER = (19, 7, 13, 5, 9)  # On either side of the vector and tile widths.
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-11}


def check_operator(op: Operator) -> None:
    """Raise `AssertionError` unless each sample agrees with the reference, at every size."""
    if not op.samples:
        raise AssertionError(f"{op.name} has no samples")
    for number in range(len(op.samples)):
        SampleCall(op, number).check_symbolic_sizes()
        SampleCall(op, number).check_fixed_sizes()


@dataclass
class Description:
    """Random data, as a sample describes it: `"i64[k, 3] in -n..n"`."""

    dtype: str
    shape: tuple[int | str, ...]
    low: str | None = None
    high: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _DESCRIPTION.fullmatch(text)):
            raise ValueError(f'a sample needs data such as "f32[n, 3] in 0..1", but got "{text}"')
        kind, dims, low, high = found.groups()
        dtype = re.sub(r"^(bf|f|i|u)(?=\d)", lambda prefix: _PREFIXES[prefix[1]], kind)
        shape = tuple(int(d) if d.isdigit() else d for d in dims.replace(",", " ").split())
        return cls(dtype, shape, low, high)

    def shape_at(self, values: _Sizes) -> list[Any]:
        return [values.get(dim, dim) for dim in self.shape]

    def draw(self, rng: np.random.Generator, values: _Sizes) -> Array:
        shape = self.shape_at(values)
        if self.dtype == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        is_float = self.dtype in dtypes.FLOATS
        low, high = (-3, 3) if is_float else (0 if self.dtype in dtypes.UNSIGNED else -20, 20)
        if self.low and self.high:
            low, high = (eval(bound, dict(values)) for bound in (self.low, self.high))
        if is_float:
            return np.asarray(rng.uniform(low, high, shape)).astype(dtypes.to_numpy(self.dtype))
        data = rng.integers(low, max(high, low + 1), shape)
        return np.asarray(data).astype(dtypes.to_numpy(self.dtype))


class SampleCall:
    """One sample of an operator, as a program and its data."""

    def __init__(self, op: Operator, number: int) -> None:
        self.op, self.sample, self.id = op, op.samples[number], f"{op.name}-{number}"
        flat = [x for each in self.sample.inputs for x in (each if type(each) is list else [each])]
        self.descriptions = [Description.parse(x) for x in flat if isinstance(x, str)]
        self.attrs = Attrs(self.sample.attrs)
        in_shapes = {dim for d in self.descriptions for dim in d.shape if isinstance(dim, str)}
        self.names = sorted(in_shapes | {symbol.name for symbol in self.attrs.symbols})
        # A size that only an attribute names is bound by an extra input.
        self.descriptions += [Description("bool", (n,)) for n in self.names if n not in in_shapes]

    def assignments(self) -> list[dict[str, int]]:
        """Values for the named sizes: all larger, then each in turn at 0 and at 1."""
        larger = {name: _LARGER[i % len(_LARGER)] for i, name in enumerate(self.names)}
        return [larger, *(larger | {name: small} for name in self.names for small in (0, 1))]

    def draw(self, values: _Sizes) -> list[Array]:
        rng = np.random.default_rng(zlib.crc32(self.id.encode()))
        return [description.draw(rng, values) for description in self.descriptions]

    def _arguments(
        self, data: Sequence[Any], constant: Callable[..., Any], group: Callable[..., Any]
    ) -> list[Any]:
        drawn = iter(data)

        def argument(item: Any) -> Any:
            if isinstance(item, list):
                return group([argument(x) for x in item])
            return next(drawn) if isinstance(item, str) else constant(np.asarray(item))

        return [argument(item) for item in self.sample.inputs]

    def _attrs(self, values: _Sizes) -> Attrs:
        attrs = self.attrs.substitute({Symbol.named(name): value for name, value in values.items()})
        return self.op.complete({**self.op.python_defaults, **attrs})

    def function(self, values: _Sizes) -> Function:
        """The call as a function. Sizes that have no value stay symbolic."""
        types = [TensorType(each.shape_at(values), each.dtype) for each in self.descriptions]
        params = [Var(f"x{i}", type_) for i, type_ in enumerate(types)]
        args = self._arguments(params, Constant, Tuple)
        return Function(params, Call(self.op, args, self._attrs(values)))

    def expected(self, data: Sequence[Array], values: _Sizes) -> Any:
        return self.op.evaluate(self._arguments(data, np.asarray, tuple), self._attrs(values))

    def check(self, machine: vm.VirtualMachine, values: _Sizes) -> None:
        """The machine must give what the reference does, and fail where that fails."""
        data = self.draw(values)
        try:
            expected = self.expected(data, values)
        except ExecutionError:
            np.testing.assert_raises(Error, machine.run, *data)
        else:
            assert_agree(machine.run(*data), expected, f"{self.id} at {values}")

    def check_symbolic_sizes(self) -> None:
        machine = vm.VirtualMachine(vm.compile(self.function({})))
        for values in self.assignments():
            self.check(machine, values)

    def check_fixed_sizes(self) -> None:
        for number, values in enumerate(self.assignments()):
            try:
                function = self.function(values)
            except TypeCheckError:
                np.testing.assert_raises(ExecutionError, self.expected, self.draw(values), values)
            else:
                executable = vm.compile(function, opt_level=3 * (number % 2))
                self.check(vm.VirtualMachine(executable), values)


def assert_agree(got: Any, want: Any, what: str = "") -> None:
    if isinstance(want, tuple):
        for got_field, want_field in zip(got, want, strict=True):
            assert_agree(got_field, want_field, what)
        return
    got = got.numpy() if hasattr(got, "numpy") else np.asarray(got)
    np.testing.assert_equal((got.dtype, got.shape), (want.dtype, want.shape), what)
    if error := _TOLERANCES.get(want.dtype.name):
        got, want = got.astype(float), want.astype(float)
        np.testing.assert_allclose(got, want, error, error, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, what)
