"""Nests: the imperative half of the kernel language, and a builder for writing them.

A statement whose values depend on a `Lane` acts on all lanes at once, and an `If` whose condition
does so runs its arms on the lanes that it selects. Loop bounds are the same for all lanes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from relayvm import sizes
from relayvm.kernel.scalar import (
    MUTABLE,
    Buffer,
    Lane,
    Literal,
    Operand,
    Scalar,
    Variable,
    as_index,
    as_scalar,
    checked,
    equal,
    extent_of,
    lane_of,
)
from relayvm.kernel.tensor import Index, Stored, Tensor
from relayvm.sizes import Size, Symbol

_LANES = 16
_MAX_UNROLLED = 9  # A 3 x 3 window.

Statement: TypeAlias = "Assign | Define | Store | For | While | If | Prefetch | Intrinsic | Invoke"
Block: TypeAlias = "tuple[Statement, ...]"


@dataclass(frozen=True)
class Assign:
    variable: Variable
    value: Scalar


@dataclass(frozen=True)
class Define:
    """A statement that gives an index its value for the rest of the block."""

    index: Symbol
    value: Size


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    offset: Size
    value: Scalar


@dataclass(frozen=True)
class For:
    """A loop over `index` from `start` up to `stop`, which are evaluated once."""

    index: Symbol
    start: Size
    stop: Size
    body: Block
    unroll: int = 1


@dataclass(frozen=True)
class While:
    condition: Scalar
    body: Block


@dataclass(frozen=True)
class If:
    condition: Scalar
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Prefetch:
    """A hint that so many elements will be read later. They may be out of bounds.

    An unrolled loop gives the hint once for all the copies of its body.
    """

    buffer: Buffer
    offset: Size
    length: int


@dataclass(frozen=True)
class Intrinsic:
    """One of a back end's own routines, such as a barrier. A load stands for its address."""

    name: str
    operands: tuple[Scalar, ...]
    header: str = ""  # Where the routine is, unless it is always at hand.


@dataclass(frozen=True)
class Invoke:
    """Runs all the tasks of another kernel on this thread. Its scalars are int64 bits."""

    kernel: str
    tasks: Size
    arguments: tuple[Buffer | Scalar, ...]
    results: tuple[Variable, ...]
    scratch: Buffer
    has_passed: Variable


@dataclass(frozen=True)
class Nest:
    """A kernel as independent tasks, which threads may share out. `body` is one task."""

    task: Symbol  # Its extent is the number of tasks.
    cost: Size  # Roughly the cycles that one task takes.
    outputs: tuple[Buffer, ...]
    scratch: tuple[Buffer, ...]  # Private to a task, and not cleared.
    body: Block
    # Scratch that a thread's next task finds as it was left. The first is one word, at first 0.
    lasting: tuple[Buffer, ...] = ()
    may_run_long: bool = False  # Whether one task's time can outgrow its data, so that it polls.


class NestBuilder:
    """A builder of a nest's statements. Its loops and branches are `with` blocks."""

    def __init__(self, *, is_one_pass: bool = False) -> None:
        """An operator's nest polls for timeouts, unless it makes only one pass over its data."""
        self.is_one_pass = is_one_pass
        self._blocks: list[list[Statement]] = [[]]
        self._outputs: list[Buffer] = []
        self._scratch: list[Buffer] = []
        self._lasting: list[Buffer] = []
        self._bases: dict[Buffer, Buffer] = {}
        self._task = Symbol("task", extent=1)
        self._cost: Size = 1

    def tasks(self, count: Size, cost: Size) -> Size:
        """Run the nest `count` times, at about `cost` cycles each. Returns the task's number."""
        self._task, self._cost = Symbol("task", extent=count), cost
        return 0 if count == 1 else self._task

    def output(self, shape: Sequence[Size], dtype: str) -> Buffer:
        self._outputs.append(Buffer(f"out{len(self._outputs)}", tuple(shape), dtype, True))
        return self._outputs[-1]

    def updated(self, data: Tensor) -> Buffer:
        """The only output, which starts as `data`. If it can, the VM gives it `data`'s memory."""
        output = self.output(data.shape, data.dtype)
        if isinstance(data, Stored) and data.rank:
            self._bases[output] = data.buffer
        else:  # It is a single value.
            with self.loops(data.shape) as index:
                self.store(output, index, data[index])
        return output

    def scratch(self, shape: Sequence[Size], dtype: str) -> Buffer:
        self._scratch.append(Buffer(f"scratch{len(self._scratch)}", tuple(shape), dtype, True))
        return self._scratch[-1]

    def lasting(self, shape: Sequence[Size], dtype: str) -> Buffer:
        """Scratch for what is made under `once_for`."""
        self._lasting += [] if self._lasting else [self.scratch([1], "int64")]
        self._lasting.append(self.scratch(shape, dtype))
        return self._lasting[-1]

    @contextmanager
    def once_for(self, key: Size) -> Iterator[None]:
        """Skips the body if this thread's last task ran it for the same key, which is not negative.

        A nest can have only one kind of key.
        """
        mark = self._lasting[0]
        with self.if_(~equal(mark[0], key + 1)):
            yield
            self.store(mark, 0, key + 1)

    def let(self, value: Scalar) -> Scalar:
        """The value that `value` has now, evaluated here."""
        if isinstance(value, Literal):
            return value
        variable = Variable("t", value.dtype, lane_of(value))
        self._blocks[-1].append(Assign(variable, value))
        return variable

    def index(self, value: Scalar | Size) -> Size:
        """The value that an integer has now, as an index."""
        return as_index(self.let(as_scalar(value, "int64")))

    def define(self, value: Size, extent: Size | None = None) -> Size:
        """A name for an index that is not negative, and is below `extent` if that is given."""
        if isinstance(value, int) or extent == 1:
            return 0 if extent == 1 else value
        index = Symbol("j", extent=extent)
        self._blocks[-1].append(Define(index, value))
        return index

    def variable(self, start: Operand, dtype: str = "int64", lane: Lane | None = None) -> Variable:
        value = as_scalar(start, dtype)
        variable = Variable("v", value.dtype, lane, is_mutable=True)
        self.assign(variable, value)
        return variable

    def assign(self, variable: Variable, value: Operand) -> None:
        value = as_scalar(value, variable.dtype)
        assert variable.is_mutable and value.dtype == variable.dtype
        self._blocks[-1].append(Assign(variable, value))

    def store(self, buffer: Buffer, index: Size | Sequence[Size], value: Operand) -> None:
        self.store_flat(buffer, buffer.offset(index), value)

    def store_flat(self, buffer: Buffer, offset: Size, value: Operand) -> None:
        value = as_scalar(value, buffer.dtype)
        assert buffer.is_writable and value.dtype == buffer.dtype
        self._blocks[-1].append(Store(buffer, offset, value))

    def check(self, condition: Operand, message: str, *details: Operand) -> None:
        """Fail the run unless `condition` holds."""
        self.let(checked(as_scalar(0, "bool"), condition, message, *details))

    def prefetch(self, buffer: Buffer, offset: Size, length: int = 1) -> None:
        self._blocks[-1].append(Prefetch(buffer, offset, length))

    def intrinsic(self, name: str, *operands: Scalar, header: str = "") -> None:
        self._blocks[-1].append(Intrinsic(name, operands, header))

    def invoke(
        self,
        kernel: str,
        tasks: Size,
        arguments: Sequence[Buffer | Scalar],
        results: Sequence[Variable],
        scratch: Buffer,
    ) -> Scalar:
        """Returns whether the kernel passed its checks."""
        passed = Variable("passed", "bool")
        statement = Invoke(kernel, tasks, tuple(arguments), tuple(results), scratch, passed)
        self._blocks[-1].append(statement)
        return passed

    @contextmanager
    def loop(
        self, stop: Size, *, start: Size = 0, unroll: int = 1, index: Symbol | None = None
    ) -> Iterator[Symbol]:
        """Count from `start`, which is not negative, up to `stop`."""
        if index is None:
            index = Symbol("i", extent=None if MUTABLE in sizes.symbols(stop) else stop)
        self._blocks.append([])
        yield index
        body = tuple(self._blocks.pop())
        self._blocks[-1].append(For(index, start, stop, body, unroll))

    @contextmanager
    def loops(self, shape: Sequence[Size]) -> Iterator[Index]:
        """Visit each index of `shape` in row-major order."""
        if not shape:
            yield ()
            return
        with self.loop(shape[0]) as first, self.loops(shape[1:]) as rest:
            yield (first, *rest)

    def vectors(self, shape: Sequence[Size]) -> Iterator[Index]:
        """Like `loops`, for steps that are independent along the last axis, which goes in lanes."""
        if not shape or sizes.prove(shape[-1] < _LANES):
            with self.loops(shape) as index:
                yield index
            return
        with self.loops(shape[:-1]) as outer:
            whole, rest = shape[-1] // _LANES, shape[-1] % _LANES
            with self.loop(whole) as step:
                yield (*outer, step * _LANES + Lane(_LANES))
            if rest != 0:
                with self.loop(rest) as step:
                    yield (*outer, whole * _LANES + step)

    @contextmanager
    def loops_over(self, axes: Sequence[Symbol]) -> Iterator[None]:
        """Visit each value of indices that already exist."""
        with ExitStack() as stack:
            for axis in axes:
                stack.enter_context(self.loop(extent_of(axis), index=axis))
            yield

    @contextmanager
    def while_(self, condition: Scalar) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = tuple(self._blocks.pop())
        self._blocks[-1].append(While(condition, body))

    @contextmanager
    def if_(self, condition: Operand) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = tuple(self._blocks.pop())
        self._blocks[-1].append(If(as_scalar(condition, "bool"), body))

    @contextmanager
    def else_(self) -> Iterator[None]:
        """The other arm of the `if_` that has just ended."""
        branch = self._blocks[-1].pop()
        assert isinstance(branch, If) and not branch.otherwise
        self._blocks.append([])
        yield
        body = tuple(self._blocks.pop())
        self._blocks[-1].append(If(branch.condition, branch.then, body))

    def finish(self) -> Nest:
        (body,) = self._blocks
        buffers = tuple(self._outputs), tuple(self._scratch)
        return Nest(self._task, self._cost, *buffers, tuple(body), tuple(self._lasting))

    def result(
        self, output: Buffer, *, rows: Buffer | None = None, pattern: object = None
    ) -> Filled:
        """An output as the result of an operator. The nest must be complete.

        Where the size of a result depends on the data, `output` has room for the worst case, and
        `rows` is a rank-0 int64 output that says how much of its first axis was filled.

        A nest is written for the CPU. `pattern` says what it computes, for other devices.
        """
        return Filled(self, output, rows, pattern, self._bases.get(output))


def unrolling(extent: Size) -> int:
    return extent if isinstance(extent, int) and 0 < extent <= _MAX_UNROLLED else 1


def vector_steps(
    nest: NestBuilder, lane: Lane, start: Size, length: Size, *, is_unrolled: bool = False
) -> Iterator[Size]:
    """Yields a position twice: in a loop over whole vectors, and under a mask for what is left."""
    whole = length // lane.width
    if whole != 0:
        with nest.loop(whole, unroll=unrolling(whole) if is_unrolled else 1) as step:
            yield start + step * lane.width + lane
    if length % lane.width != 0:
        with nest.if_(lane < length % lane.width):
            yield start + whole * lane.width + lane


def overlapping_start(nest: NestBuilder, step: Size, width: int, start: Size, length: Size) -> Size:
    """Where a step of `width` begins, in a range at least that long. The last one goes back."""
    return nest.define(start + sizes.minimum(step * width, length - width))


def overlapping_steps(
    nest: NestBuilder, lane: Lane, start: Size, length: Size
) -> Iterator[tuple[Size, bool]]:
    """Like `vector_steps`, for work that may be done twice. Yields whether a vector is whole, too.

    Storing under a mask can be slow, so the last vector steps back over the one before it.
    """
    if length % lane.width == 0:
        yield from ((position, True) for position in vector_steps(nest, lane, start, length))
        return
    if (is_long := length >= lane.width) != 0:
        with nest.if_(is_long), nest.loop(sizes.ceil_divide(length, lane.width)) as step:
            yield overlapping_start(nest, step, lane.width, start, length) + lane, True
    if is_long != 1:
        with nest.if_(1 - is_long), nest.if_(lane < length):
            yield start + lane, False


class Filled(Tensor):
    """An operator's result that a nest writes, and that therefore fuses with nothing."""

    def __init__(
        self,
        builder: NestBuilder,
        buffer: Buffer,
        rows: Buffer | None,
        pattern: object,
        base: Buffer | None,
    ) -> None:
        super().__init__(buffer.shape, _not_composable)
        self.builder, self.buffer, self.rows, self.pattern = builder, buffer, rows, pattern
        self.base = base  # The input that `buffer` starts as.

    @property
    def dtype(self) -> str:
        return self.buffer.dtype


def _not_composable(index: Index) -> Scalar:
    raise TypeError("a nest's result can only be returned; compute from it in another operator")
