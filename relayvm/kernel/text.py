"""The kernel language as text, for people to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from relayvm import sizes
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
)
from relayvm.sizes import Size, Symbol

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "&", "or": "|"}
_INFIX |= {"less": "<", "less_equal": "<=", "equal": "=="}


class Names:
    """A different name for each thing, made from its hint."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._uses: Counter[str] = Counter()

    def of(self, owner: object, hint: str) -> str:
        if owner not in self._names:
            self._names[owner] = hint + str(self._uses[hint] or "")
            self._uses[hint] += 1
        return self._names[owner]


def format_scalar(value: Scalar) -> str:
    return _Printer({}).scalar(value)


def format_nest(nest: Nest, shown: Mapping[Symbol, Size] | None = None) -> str:
    """`shown` has the sizes to write in place of some symbols."""
    printer = _Printer(shown or {})
    head = f"for {printer.size(nest.task)} in parallel({printer.size(extent_of(nest.task))}):"
    return "\n".join([head, *printer.block(nest.body, "  ")])


class _Printer:
    def __init__(self, shown: Mapping[Symbol, Size]) -> None:
        self._name, self._shown = Names().of, shown

    def size(self, size: Size) -> str:
        def symbol(atom: Symbol) -> str:
            return (
                self.scalar(atom.value) if isinstance(atom, Lookup) else self._name(atom, atom.name)
            )

        return sizes.format_size(sizes.substitute(size, self._shown), symbol)

    def scalar(self, value: Scalar) -> str:
        match value:
            case Literal():
                return str(value.value)
            case SizeValue():
                return f"({self.size(value.size)})"
            case Variable():
                return self._name(value, value.name)
            case Load():
                return f"{value.buffer.name}[{self.size(value.offset)}]"
            case Reduce():
                axes = ", ".join(f"{self.size(k)} < {self.size(extent_of(k))}" for k in value.axes)
                return f"{value.operation}[{axes}]({self.scalar(value.body)})"
            case Guard():
                condition, then, otherwise = map(self.scalar, value.parts())
                return f"({then} if {condition} else {otherwise})"
            case Choice():
                return f"[{', '.join(map(self.scalar, value.options))}][{self.size(value.index)}]"
            case Checked():
                return f"checked({self.scalar(value.value)}, {self.scalar(value.condition)})"
        assert isinstance(value, Apply)
        args = [self.scalar(arg) for arg in value.args]
        if value.operation in _INFIX:
            return f"({args[0]} {_INFIX[value.operation]} {args[1]})"
        return f"{value.dtype if value.operation == 'cast' else value.operation}({', '.join(args)})"

    def block(self, block: Block, indent: str) -> Iterator[str]:
        inner = indent + "  "
        for statement in block:
            match statement:
                case Assign(variable, value):
                    yield f"{indent}{self.scalar(variable)} = {self.scalar(value)}"
                case Define(index, size):
                    yield f"{indent}{self.size(index)} = {self.size(size)}"
                case Store(buffer, offset, value):
                    yield f"{indent}{buffer.name}[{self.size(offset)}] = {self.scalar(value)}"
                case Prefetch(buffer, offset, length):
                    yield f"{indent}prefetch {length} from {buffer.name}[{self.size(offset)}]"
                case Intrinsic(name, operands):
                    yield f"{indent}{name}({', '.join(map(self.scalar, operands))})"
                case Invoke(kernel, _, arguments, results, _, passed):
                    words = (x.name if isinstance(x, Buffer) else self.scalar(x) for x in arguments)
                    made = ", ".join(map(self.scalar, (passed, *results)))
                    yield f"{indent}{made} = {kernel}({', '.join(words)})"
                case For(index, start, stop, body):
                    limits = f"{self.size(start)}, {self.size(stop)}"
                    yield f"{indent}for {self.size(index)} in range({limits}):"
                    yield from self.block(body, inner)
                case While(condition, body):
                    yield f"{indent}while {self.scalar(condition)}:"
                    yield from self.block(body, inner)
                case If(condition, then, otherwise):
                    yield f"{indent}if {self.scalar(condition)}:"
                    yield from self.block(then, inner)
                    if otherwise:
                        yield f"{indent}else:"
                        yield from self.block(otherwise, inner)
