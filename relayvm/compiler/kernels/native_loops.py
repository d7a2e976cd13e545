"""A loop of the plan as one kernel, which calls the kernels of its body.

    while this iteration is within the budget:
        evaluate its checks and tests, and call its kernels, with scratch for what they make
        stop if one fails, or if the iteration would leave the loop
        copy the next values over the carried ones, and count the rows that it gave each stack

Only the last line changes what the VM sees, so an iteration that stops can be run again. A scalar
is held as the bits that its register would have.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from relayvm import dtypes, sizes
from relayvm.compiler.kernels.llvm.render import render
from relayvm.compiler.kernels.lowering import Kernel, LoweredGroups
from relayvm.compiler.kernels.rendered import RenderedKernel
from relayvm.compiler.plan import data as plan
from relayvm.ir.expr import Constant, Expr, Tuple, TupleGetItem, Var
from relayvm.ir.relations import binds
from relayvm.ir.types import TensorType, TupleType, Type
from relayvm.kernel.nest import NestBuilder, vector_steps
from relayvm.kernel.scalar import Buffer, Lane, Load, Scalar, Variable, as_scalar, equal, extent_of
from relayvm.ops.vm.checks import requirements_of
from relayvm.serialize.program import HOST, register_bits
from relayvm.sizes import Compound, Polynomial, Size, Symbol
from relayvm.sizes.polynomial import sides_of
from relayvm.target import Processor

_SLICE = 1 << 18  # The cycles between two returns to the VM, which then looks at the clock.
_MAX_LAUNCH_COST = 6_000  # From here on the VM may share a launch among threads.
_MAX_NEW_ROWS = 1 << 14  # In bytes. Their room is taken before a launch, however short the loop.
_BYTES_PER_CYCLE = 16


class Stack(NamedTuple):
    """The rows that a loop adds to a parameter, and the result that says how many there are."""

    rows: Buffer
    added: Buffer


@dataclass(frozen=True)
class NativeLoop:
    kernel: Kernel
    iterations: Size  # The most that one launch may run, or 0 if the sizes are too large.
    budget: Buffer  # The argument for that number.
    given: Mapping[Buffer, Expr]  # The parameters and constants that the other arguments are.
    updated: Mapping[Buffer, Var]  # The carried tensors, and the results for the carried scalars.
    stacks: Mapping[Var, Stack]


def lower_loop(function: plan.Function, groups: LoweredGroups, processor: Processor) -> NativeLoop:
    return _LoopBuilder(function, groups).finish(processor)


def _bits_dtype(dtype: str) -> str:
    return f"uint{8 * dtypes.itemsize(dtype)}"


def _bytes_of(values: Sequence[Expr]) -> Size:
    tensors = (x for x in values if isinstance(x.checked_type, TensorType))
    return sum(sizes.product(x.shape) * dtypes.itemsize(x.dtype) for x in tensors)


def _steps(block: plan.Block) -> Iterator[plan.Step]:
    """All that the kernel may take."""
    for step in block.steps():
        yield step
        for arm in step.arms if isinstance(step, plan.Branch) else ():
            yield from _steps(arm) if step.outputs or arm.iterates else ()


class _LoopBuilder:
    def __init__(self, function: plan.Function, groups: LoweredGroups) -> None:
        self._function, self._groups, self._nest = function, groups, NestBuilder()
        self._values: dict[Expr, Any] = {}  # A scalar, a buffer, a stack's end, or a tuple of them.
        self._given: dict[Buffer, Expr] = {}
        self._counters: dict[Symbol, Size] = {}
        self._carried: dict[Var, Variable | Buffer] = {}
        self._rows: dict[Var, Buffer] = {}
        self._callees: list[RenderedKernel] = []
        assert function.loop
        self._varying = function.loop.varying
        self._is_going = self._nest.variable(True, "bool")

    def finish(self, processor: Processor) -> NativeLoop:
        nest, function = self._nest, self._function
        cost, iterations = self._estimate()
        nest.tasks(1, cost * iterations)
        appends = sum(isinstance(step, plan.Append) for step in _steps(function.body))
        for param in function.owned:
            self._carry(param, appends * iterations)
        budget, done = Buffer("budget", (), "int64"), nest.variable(0)
        with nest.while_(self._is_going & (done < budget[()])):
            nest.assign(self._is_going, False)
            nest.assign(done, done + 1)
            self._read_state()
            self._block(function.body)

        updated: dict[Buffer, Var] = {}
        stacks, typed = {}, {}
        for param, place in self._carried.items():
            if isinstance(place, Buffer):
                updated[place] = param
                continue
            nest.store(result := nest.output((), "int64"), (), place)
            if param in self._rows:
                stacks[param] = Stack(self._rows[param], result)
            else:
                typed[result] = replace(result, dtype=param.dtype)
                updated[typed[result]] = param
        code = render(whole := nest.finish(), processor)
        results = tuple(typed.get(each, each) for each in code.results)
        code = replace(code, results=results, callees=tuple(self._callees))
        kernel = Kernel("loop", HOST, whole, code, "")
        return NativeLoop(kernel, iterations, budget, self._given, updated, stacks)

    def _estimate(self) -> tuple[Size, Size]:
        """The cycles of one iteration, and how many iterations one launch may run."""
        made: list[Expr] = [p for p in self._function.owned if self._is_fixed(p)]
        rows: list[Expr] = []
        costs: list[Size] = []
        for step in _steps(self._function.body):
            if isinstance(step, plan.Append):
                rows.append(step.inputs[1])
            else:
                made += step.outputs
            if isinstance(step, plan.Launch):
                for nest in (k.nest for k in self._groups[step.instance.group, HOST].kernels):
                    cost = sizes.substitute(extent_of(nest.task) * nest.cost, step.instance.sizes)
                    costs.append(sizes.substitute(cost, dict.fromkeys(self._varying, 0)))
        costs.append(_bytes_of(made + rows) // _BYTES_PER_CYCLE)
        is_small: Size = 1
        for cost in dict.fromkeys(costs):
            is_small &= cost < _MAX_LAUNCH_COST
        total = sizes.maximum(sum(costs), 1)
        most = sizes.maximum(_SLICE // total, 1)
        if rows:
            most = sizes.minimum(most, _MAX_NEW_ROWS // sizes.maximum(_bytes_of(rows), 1))
        return total, sizes.select(is_small, most, 0)

    def _is_fixed(self, param: Var) -> bool:
        return None not in param.shape and self._varying.isdisjoint(sizes.symbols(*param.shape))

    def _carry(self, param: Var, most_rows: Size) -> None:
        nest, dtype = self._nest, _bits_dtype(param.dtype)
        if not param.rank:
            self._carried[param] = nest.variable(self._value(param))
        elif self._is_fixed(param):
            self._carried[param] = nest.output(param.shape, dtype)
        else:
            self._rows[param] = nest.output((most_rows, *param.shape[1:]), dtype)
            self._carried[param] = nest.variable(0)

    def _read_state(self) -> None:
        nest = self._nest
        for param, place in self._carried.items():
            value = self._values[param] = nest.let(place) if isinstance(place, Scalar) else place
            if param in self._rows:
                self._values[param] = self._rows[param], value
            elif isinstance(value, Scalar):
                for symbol in self._varying.intersection(binds(param.checked_type)):
                    self._counters.setdefault(symbol, nest.index(value))

    def _value(self, atom: Expr) -> Any:
        if isinstance(atom, Constant) and not atom.rank:
            return as_scalar(register_bits(atom.data), "int64")
        if atom not in self._values:
            dtype = _bits_dtype(atom.dtype) if atom.rank else "int64"
            self._given[given := Buffer(f"p{len(self._given)}", atom.shape, dtype)] = atom
            self._values[atom] = given if atom.rank else given[()]
        return self._values[atom]

    def _block(
        self, block: plan.Block, result: Any = None, is_done: Variable | None = None
    ) -> None:
        """An arm that gives a value copies it to `result`, and sets `is_done` unless it stopped."""
        nest = self._nest
        with ExitStack() as rest:

            def go_on_if(condition: Scalar | Size) -> None:
                rest.enter_context(nest.if_(condition))

            for item in block.items:
                if isinstance(item, plan.Region):
                    needs = [need for call in item.calls() for need in requirements_of(call)]
                    for need in dict.fromkeys(need.condition for need in needs):
                        go_on_if(self._is_exact(need) & (self._size(need) > 0))
                for step in item.steps if isinstance(item, plan.Region) else [item]:
                    for condition in self._step(step):
                        go_on_if(condition)
            if block.result is not None and is_done is not None:
                self._copy(result, self._value(block.result))
                nest.assign(is_done, True)

    def _step(self, step: plan.Step | plan.Release) -> Iterator[Scalar]:
        """Yields what must hold for the iteration to go on."""
        nest, values = self._nest, self._values
        match step:
            case plan.Launch():
                yield from self._launch(step)
            case plan.SizeScalar():
                (size,) = step.value.attrs["values"]
                yield self._is_exact(size)
                value = self._size(size)
                value = (value > 0).astype("int64") if step.value.dtype == "bool" else value
                values[step.outputs[0]] = nest.let(value)
            case plan.View(inputs=(viewed,), outputs=(view,)):
                values[view] = self._value(viewed)
            case plan.Operation(value=Tuple(fields=fields), outputs=(output,)):
                values[output] = tuple(map(self._value, fields))
            case plan.Operation(value=TupleGetItem() as field, outputs=(output,)):
                values[output] = values[field.tuple_value][field.index]
            case plan.Operation(value=atom, outputs=(output,)):
                values[output] = self._value(atom)
            case plan.Append(inputs=(stack, row), outputs=(output,)):
                rows, count = values[stack]
                self._copy_row(rows, nest.index(count), self._value(row))
                values[output] = rows, nest.let(count + 1)
            case plan.Branch():
                yield from self._branch(step)
            case plan.Iterate():
                self._iterate(step)

    def _launch(self, launch: plan.Launch) -> Iterator[Scalar]:
        nest, lowered = self._nest, self._groups[launch.instance.group, HOST]
        places = dict(zip(lowered.inputs, map(self._value, launch.inputs), strict=True))

        def size(canonical: Size) -> Size:
            return sizes.substitute(canonical, launch.instance.sizes)

        for kernel in lowered.kernels:
            for output in kernel.nest.outputs:
                if output not in places:
                    shape = list(map(size, output.shape))
                    places[output] = self._new_place(TensorType(shape, output.dtype))
        if lowered.outputs and (first := lowered.outputs[0]).base is not None:
            self._copy(places[first.buffer], places[first.base])
        for kernel in lowered.kernels:
            self._callees.append(code := kernel.code)
            words = [
                places[each] if isinstance(each, Buffer) else self._size(size(each))
                for each in code.arguments
            ]
            tasks = sizes.substitute(size(extent_of(kernel.nest.task)), self._counters)
            scratch = nest.scratch([sizes.maximum(size(code.scratch_bytes), 0)], "uint8")
            results = [places[result] for result in code.results]
            has_passed = nest.invoke(code.symbol, tasks, words, results, scratch)
            yield from [has_passed] if code.faults else ()
        for made, var in zip(lowered.outputs, launch.outputs, strict=True):
            self._values[var] = places[made.buffer]

    def _branch(self, branch: plan.Branch) -> Iterator[Scalar]:
        nest, result, is_done = self._nest, None, None
        if branch.outputs:
            is_done = nest.variable(False, "bool")
            result = self._values[branch.outputs[0]] = self._new_place(branch.value.checked_type)
        is_false = equal(self._value(branch.value.children()[0]), 0)
        for arm, is_taken in zip(branch.arms, (~is_false, is_false), strict=True):
            if branch.outputs or arm.iterates:
                with nest.if_(is_taken):
                    self._block(arm, result, is_done)
        yield from [] if is_done is None else [is_done]

    def _iterate(self, step: plan.Iterate) -> None:
        nest, following = self._nest, {}
        for param, arg in zip(self._function.params, step.value.args, strict=True):
            if param in self._carried and arg is not param:
                value = self._value(arg)[1] if param in self._rows else self._value(arg)
                if value in self._carried.values():  # Its own next value would overwrite it.
                    self._copy(saved := self._new_place(param.checked_type), value)
                    value = saved
                following[self._carried[param]] = value
        for place, value in following.items():
            self._copy(place, value)
        nest.assign(self._is_going, True)

    def _new_place(self, type_: Type) -> Any:
        if isinstance(type_, TupleType):
            return tuple(map(self._new_place, type_.fields))
        assert isinstance(type_, TensorType)
        if not type_.rank:
            return self._nest.variable(0)
        # Scratch is sized before any check has said that the sizes make sense.
        count = sizes.maximum(sizes.product(s for s in type_.shape if s is not None), 0)
        return self._nest.scratch([count], _bits_dtype(type_.dtype))

    def _copy(self, place: Any, value: Any) -> None:
        if isinstance(place, tuple):
            for pair in zip(place, value, strict=True):
                self._copy(*pair)
        elif isinstance(place, Buffer):
            self._copy_elements(place, 0, value, place.size)
        else:
            self._nest.assign(place, value)

    def _copy_row(self, rows: Buffer, number: Size, row: Buffer | Scalar) -> None:
        if isinstance(row, Buffer):
            length = sizes.product(rows.shape[1:])
            self._copy_elements(rows, number * length, row, length)
        else:
            self._nest.store(rows, number, row.astype(rows.dtype))

    def _copy_elements(self, target: Buffer, start: Size, source: Buffer, count: Size) -> None:
        # Reading what was just stored under a mask would stall, so the width avoids masks.
        width = math.gcd(64 // dtypes.itemsize(target.dtype), *sizes.terms(count).values())
        lane = Lane(width if width >= 4 or not isinstance(count, int) else 1)
        for position in vector_steps(self._nest, lane, 0, count) if count != 0 else ():
            self._nest.store_flat(target, start + position, Load(source, position))

    def _size(self, size: Size) -> Scalar:
        return as_scalar(sizes.substitute(size, self._counters), "int64")

    def _is_exact(self, size: Size) -> Scalar:
        """Whether no sum or product in `size` is near int64's limit, where the VM would fail."""
        parts: list[Size] = [size]
        for atom in (each for each in sizes.atoms(size) if isinstance(each, Compound)):
            is_test = atom.operation in ("is_negative", "is_zero")
            parts += sides_of(atom.args[0]) if is_test else atom.args
        fits = as_scalar(True, "bool")
        for part in parts:
            if isinstance(part, Polynomial) and not part.symbols.isdisjoint(self._varying):
                terms = (self._magnitude(c, atoms) for atoms, c in sizes.sorted_terms(part))
                fits &= sum(terms, as_scalar(0, "float64")) < 2.0**62
        return fits

    def _magnitude(self, coefficient: int, factors: Sequence[Size]) -> Scalar:
        magnitude = as_scalar(float(abs(coefficient)), "float64")
        for factor in factors:
            magnitude *= abs(self._size(factor).astype("float64"))
        return magnitude
