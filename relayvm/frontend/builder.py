"""The block that importers build: it folds as it goes, and nests branches inside itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError, UnsupportedError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Call, Constant, Expr, Fatal, If, Span, Tuple, TupleGetItem, Var
from relayvm.ir.folding import fold
from relayvm.ir.op import Op
from relayvm.ir.relations import binds, join, leaf_pairs, same_form
from relayvm.ir.types import TensorType, TupleType, Type, substitute_sizes, type_symbols
from relayvm.ops.creation import from_sizes
from relayvm.ops.shape import reshape
from relayvm.sizes import Size, Symbol


class Deferred(Expr):
    """A value that an importer can see into, and that is built only if a step needs it whole."""

    is_open = False  # Whether its type is a guess, as for a container with nothing in it yet.

    def build(self, block: Builder) -> Expr:
        raise NotImplementedError

    def like(self, type_: Type) -> Expr:
        """The same value, taking what is open about its type from `type_`."""
        return self


class Builder(BlockBuilder):
    """A block that folds constants, and makes sizes of small integer tensors where it can."""

    def __init__(self, outer: Builder | None = None) -> None:
        super().__init__(outer)
        self._emitted: dict[Expr, Expr] = {}
        self._read: dict[tuple[Expr, bool], tuple[Size, ...]] = dict(outer._read) if outer else {}
        self._answers: dict[Expr | Size, bool] = dict(outer._answers) if outer else {}

    def arm(self, condition: Expr, holds: bool) -> Builder:
        """A new block for one arm of a branch on `condition`, which is an atom."""
        block = Builder(self)
        block._answers[_question(condition)] = holds
        return block

    def answer(self, condition: Expr | Size) -> bool | None:
        """Whether a condition holds here, if its value or an enclosing `arm` tells."""
        if isinstance(condition, Constant):
            return bool(condition.data)
        question = _question(condition)
        return bool(question) if isinstance(question, int) else self._answers.get(question)

    def begin(self, span: Span) -> None:
        """Start on a node of the source graph. Within one, no expression is emitted twice."""
        self.span, self._emitted = span, {}

    def emit(self, expr: Expr, name: str = "") -> Expr:
        return self._emit(expr, name, self._emitted)

    def hold(self, expr: Expr, name: str = "") -> Expr:
        """Like `emit`, except that a deferred value stays deferred."""
        return expr if isinstance(expr, Deferred) else self.emit(expr, name)

    def step(self, value: Expr, name: str) -> Expr:
        if isinstance(value, Deferred):
            return self.emit(value.build(self), name)
        if isinstance(value, TupleGetItem):
            whole = self.definition(value.tuple_value)
            if isinstance(whole, Tuple):
                return whole.fields[value.index]
        type_ = value.checked_type
        calls_operator = isinstance(value, Call) and isinstance(value.op, Op)
        if calls_operator and isinstance(type_, TensorType) and type_.values is not None:
            attrs = {"values": type_.values, "shape": type_.shape, "dtype": type_.dtype}
            value = Call(from_sizes, [], attrs, span=value.span)
        folded = fold(value) or value
        return folded if isinstance(folded, Constant) else super().step(folded, name)

    def fields(self, expr: Expr) -> list[Expr]:
        """An atom for each field of a tuple, or for the value itself if it is not one."""
        if isinstance(expr, Tuple):
            return [self.emit(field) for field in expr.fields]
        whole = self.emit(expr)
        if not isinstance(whole.checked_type, TupleType):
            return [whole]
        return [self.emit(TupleGetItem(whole, i)) for i in range(len(whole.checked_type.fields))]

    def read_sizes(self, expr: Expr, name: str = "s", *, signed: bool = True) -> tuple[Size, ...]:
        atom = self.emit(expr)
        if atom.dtype not in dtypes.FLOATS:
            if isinstance(atom, Constant):
                return tuple(map(int, atom.data.flat))
            if not isinstance(sizes.product(atom.shape), int):
                raise UnsupportedError(
                    f"the length of a list of sizes or axes must be known, but it is {atom.shape}; "
                    "if that comes from an input, fix its size with shape="
                )
        if (atom, signed) not in self._read:
            self._read[atom, signed] = super().read_sizes(atom, name, signed=signed)
        return self._read[atom, signed]

    def read_size(self, expr: Expr, name: str = "s", *, signed: bool = True) -> Size:
        """The one element of an integer or bool tensor."""
        values = self.read_sizes(expr, name, signed=signed)
        if len(values) != 1:
            raise TypeCheckError(f"expected a single value, but got {expr.checked_type}")
        return values[0]

    def name_size(self, size: Size, name: str = "n") -> Size:
        """A symbol for an unwieldy size, to keep later types short. A negative one fails."""
        if isinstance(size, int | Symbol) and sizes.prove(size >= 0):
            return size
        symbol = Symbol(name)
        variable = Var(name, TensorType((), "int64", [symbol]), self.span)
        self.bind(variable, self.emit(from_sizes([size])))
        return symbol

    def expect(self, expr: Expr, shape: Sequence[Size]) -> Expr:
        """A tensor, seen to have this shape. Otherwise the import or the run fails."""
        atom = self.emit(expr)
        if atom.shape == tuple(shape):
            return atom
        agree = int(atom.rank == len(shape)) * sizes.product(map(sizes.equal, atom.shape, shape))
        message = f"expected {TensorType(shape, atom.dtype)}, but got {atom.checked_type}"
        return self.emit(reshape(self.checked(atom, agree, message), shape, allowzero=True))

    def fitted(self, value: Expr, type_: Type) -> Expr:
        """`value`, with what is open about its type taken from `type_`, as far as is in scope."""
        if not (isinstance(value, Deferred) and value.is_open):
            return value
        unknown = type_symbols(type_) - self.symbols
        return value.like(substitute_sizes(type_, dict.fromkeys(unknown)))

    def declare(self, params: Iterable[Var]) -> None:
        """Bring the sizes that parameters bind into scope."""
        self.symbols.update(symbol for param in params for symbol in binds(param.checked_type))

    @contextmanager
    def nested(self, params: Iterable[Var] = ()) -> Iterator[None]:
        """Steps added here belong to an inner block, which `finish` returns."""
        outer = self.bindings, self.symbols, self._emitted, self._read, self.span
        self.bindings, self.symbols = [], set(self.symbols)
        self._emitted, self._read = dict(self._emitted), dict(self._read)
        self.declare(params)
        try:
            yield
        finally:
            self.bindings, self.symbols, self._emitted, self._read, self.span = outer

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Steps added here join the block, unless an exception ends the attempt."""
        with self.nested():
            yield
            steps = self.bindings
        for variable, value in steps:
            self.bind(variable, value)

    def branch(
        self, condition: Expr | Size, then: Callable[[], Expr], otherwise: Callable[[], Expr]
    ) -> Expr:
        """The value that `then` builds if the condition holds, or else `otherwise`'s."""
        test = self.emit(as_condition(condition))
        if isinstance(test, Constant):
            return self.emit(then() if test.data else otherwise())
        with self.nested():
            true_branch = self.finish(then())
        with self.nested():
            false_branch = self.finish(otherwise())
        return self.emit(If(test, true_branch, false_branch, self.span))

    def checked(self, value: Expr, condition: Expr | Size, message: str) -> Expr:
        """`value`, once the condition is seen to hold. Otherwise the import or the run fails."""
        value, test = self.emit(value), self.emit(as_condition(condition))
        if isinstance(test, Constant) and not test.data:
            raise TypeCheckError(message)
        return self.failing_unless(value, test, message)

    def require(self, condition: Expr | Size, message: str) -> None:
        """Like `checked`, for a condition that guards no particular value."""
        self.checked(from_sizes([0]), condition, message)

    def failing_unless(self, value: Expr, condition: Expr | Size, message: str) -> Expr:
        """Like `checked`, but only a run that gets here fails, never the import."""
        value = self.emit(value)
        failure = Fatal(message, value.checked_type, self.span)
        return self.branch(condition, lambda: value, lambda: failure)

    def switch(self, cases: Sequence[tuple[Size, Callable[[], Expr]]], message: str) -> Expr:
        """The value of the first case whose condition holds. Having none fails with `message`.

        A case that does not type-check fails only the runs that choose it.
        """
        arms: list[tuple[Expr, Expr | TypeCheckError]] = []
        for condition, build in cases:
            test = self.emit(as_condition(condition))
            try:
                with self.nested():
                    arms.append((test, self.finish(build())))
            except TypeCheckError as error:
                arms.append((test, error))
        types = [arm.checked_type for _, arm in arms if isinstance(arm, Expr)]
        if not types:
            raise TypeCheckError(str(arms[0][1]) if arms else message)
        type_ = reduce(join, types)
        result: Expr = Fatal(message, type_, self.span)
        for test, arm in reversed(arms):
            taken = arm if isinstance(arm, Expr) else Fatal(str(arm), type_, self.span)
            with self.nested():
                result = If(test, taken, self.finish(result), self.span)
        return self.emit(result)


def as_condition(condition: Expr | Size) -> Expr:
    return condition if isinstance(condition, Expr) else from_sizes([condition], (), "bool")


def _question(condition: Expr | Size) -> Expr | Size:
    """Two tensors that test the same sizes ask the same question."""
    values = condition.tensor_type.values if isinstance(condition, Expr) else None
    return values[0] if values else condition


def can_join(a: Type, b: Type) -> bool:
    """Whether two types differ at most in their sizes."""
    return a is b or all(same_form(x, y) for x, y in leaf_pairs(a, b))


def bundle(values: Sequence[Expr]) -> Expr:
    """A single value as itself, and any other number of them as a tuple."""
    return values[0] if len(values) == 1 else Tuple(values)
