"""A nest as an LLVM function, with the calling convention of `serialize.program.Kernel`."""

from __future__ import annotations

import weakref
from functools import partial

from relayvm import dtypes, sizes
from relayvm.compiler.kernels import elementary, maths
from relayvm.compiler.kernels.llvm import arithmetic, dots, idioms
from relayvm.compiler.kernels.llvm.arithmetic import bits_type, memory_type, operate, register_type
from relayvm.compiler.kernels.llvm.edges import memory_kind
from relayvm.compiler.kernels.llvm.indices import IndexRenderer
from relayvm.compiler.kernels.llvm.memory import Memory, is_short_stride
from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer
from relayvm.compiler.kernels.rendered import RenderedKernel
from relayvm.kernel import scalar
from relayvm.kernel.dots import DOTS
from relayvm.kernel.idioms import meaning
from relayvm.kernel.nest import (
    Assign,
    Block,
    Define,
    For,
    If,
    Intrinsic,
    Invoke,
    Nest,
    Prefetch,
    Store,
    While,
)
from relayvm.kernel.scalar import (
    MUTABLE,
    Apply,
    Buffer,
    Checked,
    Choice,
    Guard,
    Literal,
    Load,
    Lookup,
    Reduce,
    Scalar,
    SizeValue,
    Variable,
    extent_of,
    lane_of,
)
from relayvm.kernel.traversal import lookups, walk
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_MAX_STACK_BYTES = 16 * 1024
_CACHE_LINE = 64
_MATH, _POLL, _RUN, _WORKER_WORDS = 1, 6, 7, 8  # Places in a worker, as the format has them.
_STEPS_PER_POLL, _MAX_UNCOUNTED_STEPS = 1 << 20, 16
_STOPPED = -1


def render(nest: Nest, processor: Processor) -> RenderedKernel:
    return _Renderer(nest, processor).finish()


class _Renderer:
    def __init__(self, nest: Nest, processor: Processor) -> None:
        self._nest, self._processor = nest, processor
        found = {name: dot.instruction(processor.features) for name, dot in DOTS.items()}
        self._instructions = {name: each.name for name, each in found.items() if each}
        self._f = FunctionWriter()
        # Through a proxy, so that no cycle keeps all of this while the collector is paused.
        self._indices = IndexRenderer(self._f, partial(_Renderer._symbol, weakref.proxy(self)))
        self._arguments: list[Buffer | Symbol] = []
        self._results = [output for output in nest.outputs if not output.shape]
        self._memories: dict[Buffer, Memory] = {}
        self._slots: dict[Variable, Value] = {}
        self._faults: dict[tuple[int | None, str], int] = {}
        self._stack_bytes = 0
        self._scratch_bytes: Size = 0
        self._epoch = 0  # Counts changes to state, which make what was read from it stale.
        self._is_later_copy = False
        self._steps_left = self._f.slot("i64") if nest.may_run_long else None

    def finish(self) -> RenderedKernel:
        nest = self._nest
        for mark in nest.lasting[:1]:
            self._memory(mark)  # The VM clears the start of the scratch.
        if self._steps_left:
            self._f.write(self._steps_left, integer(_STEPS_PER_POLL))
        if extent_of(nest.task) == 1:
            self._f.remember(nest.task, integer(0))
            self._block(nest.body)
        else:
            self._count(nest.task, Value("%first", "i64"), Value("%end", "i64"), nest.body, 1)
        lines = [
            f"  %results = getelementptr i64, ptr %words, i64 {len(self._arguments)}",
            "  %math = getelementptr i64, ptr %worker, i64 1",
            *self._f.body(),
            "  ret i32 0",
        ]
        return RenderedKernel(
            "\n".join(lines),
            tuple(self._f.declarations),
            tuple(self._arguments),
            tuple(self._results),
            self._scratch_bytes,
            tuple(self._faults),
        )

    # Arguments and memory

    def _word(self, argument: Buffer | Symbol) -> Value:
        self._arguments.append(argument)
        return self._f.pure(
            f"getelementptr i64, ptr %words, i64 {len(self._arguments) - 1}", "ptr", 1
        )

    def _symbol(self, symbol: Symbol) -> Value:
        if isinstance(symbol, Lookup):
            # A check holds only in this scope, so the index must not be remembered beyond it.
            is_checked = any(isinstance(node, Checked) for node in walk(symbol.value))
            value = self._scalar(symbol.value)
            return self._f.here(value) if is_checked else value
        return self._f.pure(f"load i64, {self._word(symbol)}", "i64", 1)

    def _memory(self, buffer: Buffer) -> Memory:
        if buffer not in self._memories:
            kind, base = memory_kind(self._processor), self._base(buffer)
            self._memories[buffer] = kind(self._f, self._indices, base, buffer)
        return self._memories[buffer]

    def _base(self, buffer: Buffer) -> Value:
        f = self._f
        if buffer in self._results:
            return f.pure(
                f"getelementptr i64, ptr %results, i64 {self._results.index(buffer)}", "ptr", 1
            )
        if buffer not in self._nest.scratch:
            word = self._word(buffer)
            return f.pure(f"load ptr, {word}", "ptr", 1) if buffer.shape else word
        size = sizes.ceil_divide(buffer.size * dtypes.itemsize(buffer.dtype), 64) * 64
        fits = isinstance(size, int) and self._stack_bytes + size <= _MAX_STACK_BYTES
        if isinstance(size, int) and fits and buffer not in self._nest.lasting:
            self._stack_bytes += size
            return Value(f.slot("i8", count=max(size, 64)).text, "ptr")
        start, offset = (
            f.pure("load ptr, ptr %worker", "ptr", 1),
            self._indices.value(self._scratch_bytes),
        )
        self._scratch_bytes += size
        return f.pure(f"getelementptr i8, {start}, {offset}", "ptr", 1)

    # Statements

    def _block(self, block: Block) -> None:
        f = self._f
        for statement in block:
            match statement:
                case Assign(variable, value) if not variable.is_mutable:
                    f.scopes[-1].known[variable] = self._scalar(value)
                    continue
                case Define(index, size):
                    f.scopes[-1].known[index] = self._indices.value(size)
                    continue
                case Assign(variable, value):
                    f.write_active(self._slot(variable), self._scalar(value))
                case Store():
                    self._store(statement)
                case Prefetch(buffer, offset, length) if not self._is_later_copy:
                    for line in range(0, length, _CACHE_LINE // dtypes.itemsize(buffer.dtype)):
                        self._memory(buffer).prefetch(offset + line)
                case For():
                    self._for(statement)
                case While(condition, body):
                    self._epoch += 1
                    with f.loop() as done:
                        f.leave_unless(self._scalar(condition), done)
                        with f.scope(f.mask):
                            self._block(body)
                        self._spend(integer(1))
                case If(Literal(value=holds), then, otherwise):
                    with f.scope(f.mask):
                        self._block(then if holds else otherwise)
                case If(condition, then, ()):
                    with f.when(self._scalar(condition), is_case=True):
                        self._block(then)
                case If(condition, then, otherwise):
                    for holds in f.branches(self._scalar(condition)):
                        self._block(then if holds else otherwise)
                case Invoke():
                    self._invoke(statement)
                case Intrinsic(name):
                    raise AssertionError(f"{name} is not a routine of the CPU")
            self._epoch += 1

    def _slot(self, variable: Variable) -> Value:
        if variable not in self._slots:
            lanes = 1 if variable.lane is None else variable.lane.width
            self._slots[variable] = self._f.slot(register_type(variable.dtype), lanes)
        return self._slots[variable]

    def _store(self, store: Store) -> None:
        f, dtype = self._f, store.buffer.dtype
        value = self._to_bits(store.value)
        if store.buffer in self._results:
            bits = f.convert("bitcast", value, bits_type(dtype))
            value = f.convert("sext" if dtype in dtypes.SIGNED else "zext", bits, "i64")
        self._memory(store.buffer).store(store.offset, value)

    def _invoke(self, call: Invoke) -> None:
        f, count = self._f, len(call.arguments)
        words = Value(f.slot(f"[{count + len(call.results)} x i64]").text, "ptr")
        worker = Value(f.slot(f"[{_WORKER_WORDS} x i64]").text, "ptr")

        def word(base: Value, position: int) -> Value:
            return f.pure(f"getelementptr i64, {base}, i64 {position}", "ptr", 1)

        for position, each in enumerate(call.arguments):
            given = (
                self._memory(each).address(0) if isinstance(each, Buffer) else self._scalar(each)
            )
            f.line(f"store {given}, {word(words, position)}")
        if call.scratch.size != 0:
            f.line(f"store {self._memory(call.scratch).address(0)}, {worker}")
            with f.when(self._indices.condition(call.scratch.size > 0)):
                f.line(f"store i64 0, {self._memory(call.scratch).address(0)}")
        for position in (_MATH, _POLL, _RUN):
            f.line(f"store {self._service(position)}, {word(worker, position)}")
        # Around a kernel of scalars, a call would be most of the work.
        inlined = "" if any(isinstance(x, Buffer) for x in call.arguments) else " alwaysinline"
        operands = f"{words}, {worker}, i64 0, {self._indices.value(call.tasks)}"
        status = f.emit(f"call i32 @{call.kernel}({operands}){inlined}", "i32")
        f.scopes[-1].known[call.has_passed] = f.binary("icmp eq", status, integer(0, "i32"))
        for position, result in enumerate(call.results, count):
            f.write(self._slot(result), f.emit(f"load i64, {word(words, position)}", "i64"))

    def _for(self, loop: For) -> None:
        start, length = self._indices.value(loop.start), loop.stop - loop.start
        whole = sizes.maximum(length, 0) // loop.unroll * loop.unroll if loop.unroll > 1 else length
        middle, stop = self._indices.value(loop.start + whole), self._indices.value(loop.stop)
        if whole == loop.unroll:
            self._copies(loop.index, start, loop.body, loop.unroll)
        elif whole != 0:
            self._count(loop.index, start, middle, loop.body, loop.unroll)
        if whole != length:
            self._count(loop.index, middle, stop, loop.body, 1)
        if self._steps_left and sizes.bounds(length)[1] > _MAX_UNCOUNTED_STEPS:
            self._spend(self._f.intrinsic("smax", self._f.binary("sub", stop, start), integer(1)))

    def _spend(self, steps: Value) -> None:
        """Counts a loop's steps, and after many of them asks the VM whether to stop."""
        if not self._steps_left:
            return
        f = self._f
        f.write(self._steps_left, left := f.binary("sub", f.read(self._steps_left), steps))
        with f.when(f.binary("icmp slt", left, integer(0))):
            f.write(self._steps_left, integer(_STEPS_PER_POLL))
            answer = f.emit(
                f"call i32 {self._service(_POLL).text}({self._service(_RUN)}) cold", "i32"
            )
            with f.when(f.binary("icmp ne", answer, integer(0, "i32"))):
                f.return_now(integer(_STOPPED, "i32"))

    def _service(self, position: int) -> Value:
        place = self._f.emit(f"getelementptr i64, ptr %worker, i64 {position}", "ptr")
        return self._f.emit(f"load ptr, {place}", "ptr")

    def _count(self, index: Symbol, start: Value, stop: Value, body: Block, copies: int) -> None:
        f = self._f
        counter = f.slot("i64")
        self._epoch += 1
        with f.when(f.binary("icmp slt", start, stop)):
            f.write(counter, start)
            with f.loop() as done:
                position = f.read(counter)
                self._copies(index, position, body, copies)
                following = f.binary("add nsw", position, integer(copies))
                f.write(counter, following)
                f.leave_unless(f.binary("icmp slt", following, stop), done)

    def _copies(self, index: Symbol, first: Value, body: Block, copies: int) -> None:
        f, outer = self._f, self._is_later_copy
        f.remember(start := Symbol("start"), first)
        for copy in range(copies):
            self._is_later_copy = copy > 0
            if copies > 1:
                self._indices.unrolled[index] = start + copy
            with f.scope(f.mask):
                f.scopes[-1].is_loop = True
                f.remember(index, f.here(self._indices.value(start + copy)))
                self._block(body)
        self._indices.unrolled.pop(index, None)
        self._is_later_copy = outer

    # Scalars

    def _scalar(self, node: Scalar) -> Value:
        key = (node, self._epoch) if MUTABLE in node.symbols else node
        value = self._f.recall(key)
        if value is None:
            value = self._f.scopes[-1].known[key] = self._evaluate(node)
        return value

    def _evaluate(self, node: Scalar) -> Value:
        f = self._f
        match node:
            case Literal():
                return arithmetic.literal(node)
            case SizeValue(size, "bool"):
                return self._indices.condition(size)
            case SizeValue(size):
                return self._indices.value(size)
            case Variable():
                return f.read(self._slots[node])
            case Load(buffer, Lookup(value=position)) if idioms.is_byte_table(
                node, self._processor
            ):
                table = self._memory(buffer).address(0)
                return idioms.byte_from_table(f, table, self._scalar(position))
            case Load(buffer, offset):
                return arithmetic.from_bits(f, self._memory(buffer).load(offset), buffer.dtype)
            case Guard():
                return self._guard(node)
            case Choice(index, options):
                result = self._scalar(options[0])
                for number, option in enumerate(options[1:], 1):
                    is_chosen = f.binary("icmp eq", self._indices.value(index), integer(number))
                    result = f.select(is_chosen, self._scalar(option), result)
                return result
            case Checked():
                self._check(node)
                return self._scalar(node.value)
            case Reduce():
                return self._across_lanes(node)
            case Apply("add", (total, Apply(dot, pair))) if dot in self._instructions:
                if accumulate := dots.ACCUMULATING.get(self._instructions[dot]):
                    return accumulate(f, *map(self._scalar, (total, *pair)))
            case Apply(dot, (a, b)) if dot in DOTS:
                return self._dot(dot, a, b)
        assert isinstance(node, Apply)
        return self._apply(node)

    def _dot(self, dot: str, a: Scalar, b: Scalar) -> Value:
        if (name := self._instructions.get(dot)) is None:
            return self._scalar(DOTS[dot].meaning(a, b))
        if name in dots.ACCUMULATING:
            return self._scalar(0 + DOTS[dot](a, b))
        return dots.PRODUCTS[name](self._f, self._scalar(a), self._scalar(b))

    def _apply(self, node: Apply) -> Value:
        f, first = self._f, node.args[0]
        if node.operation == "reinterpret":
            bits = f.convert("bitcast", self._to_bits(first), memory_type(node.dtype))
            return arithmetic.from_bits(f, bits, node.dtype)
        if node.operation == "cast" and node.dtype in dtypes.HALVES:
            single = maths.before_half_precision(first)
            return arithmetic.from_bits(f, self._to_bits(single, node.dtype), node.dtype)
        if (start := idioms.word_in_memory(node)) is not None:
            address = self._memory(start.buffer).address(start.offset)
            return f.emit(f"load i32, {address}, align 1", "i32")
        if spelled := idioms.spell(f, node, self._scalar, self._processor):
            return spelled
        if (plainer := meaning(node)) is not None:
            return self._scalar(plainer)
        if (formula := elementary.formula(node)) is not None:
            return self._scalar(formula)
        args = [self._scalar(arg) for arg in node.args]
        if node.operation == "select":
            return f.select(*args)
        if node.operation == "cast":
            return arithmetic.cast(f, args[0], first.dtype, node.dtype)
        return operate(f, node.operation, first.dtype, *args)

    def _to_bits(self, node: Scalar, dtype: str | None = None) -> Value:
        """`node` as memory holds it. A float32 may be rounded to a half-precision `dtype`."""
        f, dtype = self._f, dtype or node.dtype
        if dtype == "bfloat16":
            return self._scalar(maths.bfloat16_bits(node.astype("float32")))
        value = self._scalar(node)
        if dtype == "float16":
            return f.convert("bitcast", f.convert("fptrunc", value, "half"), "i16")
        return f.convert("zext", value, "i8") if dtype == "bool" else value

    def _guard(self, node: Guard) -> Value:
        f, lane = self._f, lane_of(node)
        test = self._scalar(node.condition)
        if isinstance(node.otherwise, Literal) and _is_maskable(node.then):
            # A masked load needs no branch, which would split the arithmetic around it.
            assert lane is not None
            with f.scope(f.within_mask(f.splat(test, lane.width))):
                value = self._evaluate(node.then)
            is_zero = not any(node.otherwise.bits)
            return (
                f.here(value)
                if is_zero
                else f.select(test, f.here(value), self._scalar(node.otherwise))
            )
        result = f.slot(register_type(node.dtype), 1 if lane is None else lane.width)
        if isinstance(node.otherwise, Literal):
            f.write(result, self._scalar(node.otherwise))
            with f.when(test):
                f.write_active(result, self._scalar(node.then))
        else:
            f.write(result, self._scalar(scalar.as_scalar(0, node.dtype)))
            for holds in f.branches(test):
                f.write_active(result, self._scalar(node.then if holds else node.otherwise))
        return f.read(result)

    def _check(self, node: Checked) -> None:
        f = self._f
        status = self._faults.setdefault((node.origin, node.message), len(self._faults) + 1)
        failed = f.negate(self._scalar(node.condition))
        with f.when(failed):
            lane = integer(0)
            if f.mask is not None:
                bits = f.here(f.lane_bits(f.mask))
                lane = f.emit(
                    f.call(f"cttz.{bits.element}", bits.element, bits, "i1 0"), bits.element
                )
            for position, detail in enumerate(node.details):
                word = f.emit(f"getelementptr i64, ptr %worker, i64 {2 + position}", "ptr")
                f.line(f"store {f.lane(self._scalar(detail), lane)}, {word}")
            f.return_now(integer(status, "i32"))

    def _across_lanes(self, node: Reduce) -> Value:
        """Schedules turn every other reduction into loops."""
        f, value = self._f, self._scalar(node.body)
        assert node.axes == (lane_of(node.body),)
        while (half := value.lanes // 2) > 0:
            halves = (f.shuffle(value, range(start, start + half)) for start in (0, half))
            value = operate(f, node.operation, node.dtype, *halves)
        return value


def _is_maskable(node: Scalar) -> bool:
    """Whether it is a load that one instruction does under a mask, giving 0 in the other lanes."""
    lane = lane_of(node)
    if not isinstance(node, Load) or lane is None or dtypes.itemsize(node.dtype) < 4:
        return False
    line = sizes.split_linear(node.offset, lane)
    return (
        line is not None and (line[0] == 1 or is_short_stride(line[0])) and not lookups(node.offset)
    )
