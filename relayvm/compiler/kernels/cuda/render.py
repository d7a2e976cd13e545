"""A nest as a CUDA kernel. Every thread of a block runs the body, and a task is a block.

A failed check reports itself and clears `ok`, after which the thread reads no more tensors, and
writes none at an index from data. It does not return, since others may wait for it at a barrier.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources

from relayvm import dtypes, sizes
from relayvm.compiler.kernels import maths
from relayvm.compiler.kernels.cuda import expressions
from relayvm.compiler.kernels.cuda.expressions import bits_type, integer, memory_type, value_type
from relayvm.compiler.kernels.gpu.grid import THREAD, Shared
from relayvm.compiler.kernels.rendered import RenderedKernel
from relayvm.kernel.idioms import meaning
from relayvm.kernel.nest import Assign, Block, Define, For, If, Intrinsic, Nest, Store, While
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
    Scalar,
    SizeValue,
    Variable,
)
from relayvm.kernel.traversal import lookups
from relayvm.serialize.program import THREADS_PER_BLOCK
from relayvm.sizes import Atom, Compound, Size, Symbol
from relayvm.sizes.polynomial import sides_of


def render(nest: Nest) -> RenderedKernel:
    return _Renderer(nest).finish()


def module_text(kernels: Sequence[tuple[str, RenderedKernel]]) -> str:
    """A program in which `k0` is the first kernel, and so on. Each comes with its operators."""
    headers = sorted({"prelude.cuh"}.union(*(kernel.declarations for _, kernel in kernels)))
    parts = [resources.files(__package__).joinpath(name).read_text() for name in headers]
    # Two blocks to a multiprocessor leave each thread 128 registers.
    head = f'extern "C" __global__ void __launch_bounds__({THREADS_PER_BLOCK}, 2)'
    parts += [f"// {name}\n{head}\nk{n}{kernel.body}\n" for n, (name, kernel) in enumerate(kernels)]
    return "\n".join(parts)


class _Renderer:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._lines: list[str] = []
        self._known: ChainMap[Hashable, str] = ChainMap({THREAD: "thread", nest.task: "task"})
        self._arguments: dict[Buffer | Symbol, str] = {}
        self._arrays: dict[Buffer, str] = {}
        self._results = [output for output in nest.outputs if not output.shape]
        self._faults: dict[tuple[int | None, str], int] = {}
        self._headers: set[str] = set()
        self._settled: set[str] = set()  # The names whose values no later statement changes.
        self._epoch = 0  # Counts changes to state, which make what was read from it stale.

    def finish(self) -> RenderedKernel:
        self._block(self._nest.body)
        parameters = ["i64 *report", "i64 launch", *map(self._parameter, self._arguments)]
        head = ["const i64 thread = threadIdx.x, task = blockIdx.x;"]
        head += ["bool ok = true;"] * bool(self._faults) + list(map(self._array, self._arrays))
        ends = [buffer.end for buffer in self._arrays if isinstance(buffer, Shared)]
        lines = [
            f"({', '.join(parameters)}) {{",
            *(f"  {line}" for line in head),
            *self._lines,
            "}",
        ]
        return RenderedKernel(
            "\n".join(lines),
            tuple(self._headers),
            tuple(self._arguments),
            tuple(self._results),
            max(ends, default=0),
            tuple(self._faults),
        )

    def _parameter(self, argument: Buffer | Symbol) -> str:
        name = self._arguments[argument]
        if isinstance(argument, Symbol) or not argument.shape:
            return f"i64 {name}"
        qualifier = "" if argument.is_writable else "const "
        return f"{qualifier}{memory_type(argument.dtype)} *__restrict__ {name}"

    def _array(self, buffer: Buffer) -> str:
        kind, name = memory_type(buffer.dtype), self._arrays[buffer]
        if isinstance(buffer, Shared):
            return f"{kind} *const {name} = ({kind} *)(shared_memory + {buffer.start});"
        return f"__align__(16) {kind} {name}[{buffer.size}];"

    # Text

    def _line(self, text: str) -> None:
        self._lines.append("  " * len(self._known.maps) + text)

    def _name(self, prefix: str) -> str:
        return f"{prefix}{len(self._lines)}"

    def _settled_name(self) -> str:
        self._settled.add(name := self._name("v"))
        return name

    def _named(self, kind: str, text: str) -> str:
        self._line(f"const {kind} {(name := self._settled_name())} = {text};")
        return name

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self._line("}")

    # Statements

    def _block(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Assign(variable, value) if not variable.is_mutable:
                    self._known[variable] = self._scalar(value)
                    continue
                case Define(index, size):
                    self._known[index] = self._named("i64", self._size(size))
                    continue
                case Assign(variable, value):
                    text = self._scalar(value)
                    kind = "" if ("slot", variable) in self._known else value_type(value.dtype)
                    name = self._known.setdefault(("slot", variable), self._name("m"))
                    self._line(f"{kind} {name} = {text};".lstrip())
                case Store():
                    self._store(statement)
                case For():
                    self._for(statement)
                case While(condition, body):
                    self._epoch += 1
                    with self._braces("while (true)"):
                        self._line(f"if (!{self._scalar(condition)}) break;")
                        self._block(body)
                case If(condition, then, otherwise):
                    with self._braces(f"if ({self._scalar(condition)})"):
                        self._block(then)
                    if otherwise:
                        with self._braces("else"):
                            self._block(otherwise)
                case Intrinsic(name, operands, header):
                    self._headers.update([header] * bool(header))
                    self._line(f"{name}({', '.join(map(self._operand, operands))});")
                case _:
                    raise TypeError(f"no GPU schedule makes a {type(statement).__name__}")
            self._epoch += 1

    def _operand(self, operand: Scalar) -> str:
        if isinstance(operand, Load):
            return f"&{self._element(operand.buffer, operand.offset)}"
        return self._scalar(operand)

    def _for(self, loop: For) -> None:
        start, stop = self._size(loop.start), self._size(loop.stop)
        stop = stop if isinstance(loop.stop, int) else self._named("i64", stop)
        is_suspect = self._faults and lookups(loop.start) + lookups(loop.stop)
        index = self._name("n")
        self._epoch += 1
        self._line(f"#pragma unroll {loop.unroll}")
        test = f"{'ok && ' if is_suspect else ''}{index} < {stop}"
        with self._braces(f"for (i64 {index} = {start}; {test}; {index}++)"):
            self._known[loop.index] = index
            self._block(loop.body)

    def _store(self, store: Store) -> None:
        dtype, value = store.buffer.dtype, self._to_memory(store.value)
        if store.buffer not in self._results:
            place = self._element(store.buffer, store.offset)
            is_suspect = self._faults and lookups(store.offset)
            is_guarded = is_suspect and store.buffer not in self._nest.scratch
            self._line(f"{'if (ok) ' if is_guarded else ''}{place} = {value};")
            return
        if dtype in ("float32", "float64"):
            value = f"reinterpret<{bits_type(dtype)}>({value})"
        self._line(f"results(report)[{self._results.index(store.buffer)}] = (i64){value};")

    def _element(self, buffer: Buffer, offset: Size) -> str:
        if buffer in self._nest.scratch:
            prefix = "shared" if isinstance(buffer, Shared) else "local"
            name = self._arrays.setdefault(buffer, f"{prefix}{len(self._arrays)}")
        else:
            name = self._argument(buffer)
        return f"{name}[{self._size(offset)}]"

    def _argument(self, argument: Buffer | Symbol) -> str:
        return self._arguments.setdefault(argument, f"a{len(self._arguments)}")

    # Sizes

    def _size(self, size: Size) -> str:
        if isinstance(size, int):
            return integer(size)
        if isinstance(size, Atom):
            return self._atom(size)
        terms = [
            " * ".join(
                [integer(factor)] * (factor != 1 or not atoms) + list(map(self._atom, atoms))
            )
            for atoms, factor in sizes.sorted_terms(size)
        ]
        return f"({' + '.join(terms)})"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Lookup):
            return self._scalar(atom.value)
        key = (atom, self._epoch) if MUTABLE in atom.symbols else atom
        if key not in self._known:
            if isinstance(atom, Symbol):
                return self._argument(atom)
            assert isinstance(atom, Compound)
            self._known[key] = self._named("i64", self._compound(atom))
        return self._known[key]

    def _compound(self, atom: Compound) -> str:
        if atom.operation == "is_negative" and any(symbol.signed for symbol in atom.symbols):
            # A size from data may be at int64's limit, and the VM has compared it exactly.
            return "{} < {}".format(*map(self._size, sides_of(*atom.args)))
        args = list(map(self._size, atom.args))
        match atom.operation:
            case "floor_divide" if all(sizes.prove(arg >= 0) for arg in atom.args):
                is_small = all(sizes.prove(arg < 2**32) for arg in atom.args)
                return f"divide<u{32 if is_small else 64}>({', '.join(args)})"
            case "broadcast":
                return "".join(f"{arg} != 1 ? {arg} : " for arg in args[:-1]) + args[-1]
            case "select":
                return "{} ? {} : {}".format(*args)
            case "is_negative":
                return f"{args[0]} < 0"
            case "is_zero":
                return f"{args[0]} == 0"
        return f"{atom.operation}({', '.join(args)})"

    # Scalars

    def _scalar(self, node: Scalar) -> str:
        if isinstance(node, Literal):
            return expressions.literal(node)
        key = (node, self._epoch) if MUTABLE in node.symbols else node
        if key not in self._known:
            kind, text = value_type(node.dtype), self._evaluate(node)
            is_settled = text in self._settled and not isinstance(node, SizeValue)
            self._known[key] = text if is_settled else self._named(kind, text)
        return self._known[key]

    def _evaluate(self, node: Scalar) -> str:
        match node:
            case SizeValue(size):
                return self._size(size)
            case Variable():
                return self._known["slot", node]
            case Load():
                return self._load(node)
            case Guard():
                return self._guard(node)
            case Choice(index, options):
                position, values = self._size(index), list(map(self._scalar, options))
                arms = (f"{position} == {n} ? {value} : " for n, value in enumerate(values[:-1]))
                return "".join(arms) + values[-1]
            case Checked():
                self._check(node)
                return self._scalar(node.value)
        assert isinstance(node, Apply)
        return self._apply(node)

    def _load(self, node: Load) -> str:
        buffer, is_private = node.buffer, node.buffer in self._nest.scratch
        if buffer.shape or is_private:
            bits = self._element(buffer, node.offset)
            bits = f"(ok ? {bits} : 0)" if self._faults and not is_private else bits
        else:
            bits = f"({bits_type(node.dtype)}){self._argument(buffer)}"
            bits = f"reinterpret<{memory_type(node.dtype)}>({bits})"
        return expressions.from_memory(bits, node.dtype)

    def _guard(self, node: Guard) -> str:
        test = self._scalar(node.condition)
        self._line(f"{value_type(node.dtype)} {(name := self._settled_name())};")
        for head, arm in ((f"if ({test})", node.then), ("else", node.otherwise)):
            with self._braces(head):
                self._line(f"{name} = {self._scalar(arm)};")
        return name

    def _check(self, node: Checked) -> None:
        test = self._scalar(node.condition)
        status = self._faults.setdefault((node.origin, node.message), len(self._faults) + 1)
        with self._braces(f"if (ok && !{test})"):
            details = "".join(f", {self._scalar(detail)}" for detail in node.details)
            self._line(f"fail(report, launch, {status}{details});")
            self._line("ok = false;")

    def _apply(self, node: Apply) -> str:
        first = node.args[0]
        if node.operation == "reinterpret":
            bits = f"reinterpret<{memory_type(node.dtype)}>({self._to_memory(first)})"
            return expressions.from_memory(bits, node.dtype)
        if node.operation == "cast" and node.dtype in dtypes.HALVES:
            single = maths.before_half_precision(first)
            return expressions.from_memory(self._to_memory(single, node.dtype), node.dtype)
        if (plainer := meaning(node)) is not None:
            return self._scalar(plainer)
        args = list(map(self._scalar, node.args))
        if node.operation == "select":
            return "{} ? {} : {}".format(*args)
        if node.operation == "cast":
            return expressions.cast(args[0], first.dtype, node.dtype)
        return expressions.operate(node.operation, first.dtype, *args)

    def _to_memory(self, node: Scalar, dtype: str | None = None) -> str:
        """`node` as memory holds it. A float32 may be rounded to a half-precision `dtype`."""
        dtype = dtype or node.dtype
        if dtype == "bfloat16":
            return self._scalar(maths.bfloat16_bits(node.astype("float32")))
        value = self._scalar(node)
        return {"bool": f"(u8){value}", "float16": f"to_half({value})"}.get(dtype, value)
