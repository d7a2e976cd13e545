"""Comparing and hashing programs up to the names of their bound variables and sizes.

Both read a program as a stream of facts in which whatever is bound is known only by number. As in
TVM, sharing counts: a node used twice differs from two equal nodes.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from ctypes import c_float
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from relayvm import dtypes, sizes
from relayvm.errors import Error
from relayvm.ir.adt import (
    Clause,
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    TypeData,
)
from relayvm.ir.annotations import stated_result, stated_type, stated_type_args, with_implied_values
from relayvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Fatal,
    Function,
    GlobalVar,
    Let,
    TupleGetItem,
    Var,
)
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.traversal import is_leaf
from relayvm.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    TensorType,
    Type,
    TypeCall,
    TypeVar,
    exact_key,
)
from relayvm.sizes import Symbol, Symbolic

_Fact: TypeAlias = tuple[Hashable, Any]  # What is compared, and the part that it describes.
_MAX_SHOWN = 12  # Lines of each side in a message.


class _Leeway(NamedTuple):
    maps_free: bool
    exact_floats: bool


class StructuralMismatch(Error, ValueError):
    """Two programs that should be equal are not. It is a ValueError, as in TVM."""


def structural_equal(
    lhs: Any, rhs: Any, map_free_vars: bool = False, *, exact_floats: bool = True
) -> bool:
    """Whether two modules, expressions, types, patterns or lists of them are the same program.

    With `map_free_vars`, free variables and sizes may be renamed too. Spans never count. Without
    `exact_floats`, attributes that round to the same float32 are equal.
    """
    return _first_difference(lhs, rhs, _Leeway(map_free_vars, exact_floats)) is None


def assert_structural_equal(
    lhs: Any, rhs: Any, map_free_vars: bool = False, *, exact_floats: bool = True
) -> None:
    """Raise an error unless `structural_equal` holds."""
    if difference := _first_difference(lhs, rhs, _Leeway(map_free_vars, exact_floats)):
        left, right = map(_excerpt, difference)
        raise StructuralMismatch(f"the programs first differ at\n{left}\nand\n{right}")


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    """A hash that is the same, within one process, for structurally equal programs."""
    return hash(tuple(hash(fact) for fact, _ in _facts(node, _Leeway(map_free_vars, False))))


def _first_difference(lhs: Any, rhs: Any, leeway: _Leeway) -> tuple[Any, Any] | None:
    streams = _facts(lhs, leeway), _facts(rhs, leeway)
    # Each fact tells how many parts follow it, so streams that agree end together.
    for (left_fact, left), (right_fact, right) in zip(*streams, strict=True):
        if left_fact != right_fact:
            return left, right
    return None


def _excerpt(part: Any) -> str:
    lines = repr(part).splitlines()
    shown = lines[:_MAX_SHOWN] + ["..."] * (len(lines) > _MAX_SHOWN)
    return "\n".join(f"  {line}" for line in shown)


def _facts(root: Any, leeway: _Leeway) -> Iterator[_Fact]:
    reader = _Reader(leeway)
    stack = [reader.read(root)]
    while stack:
        step = next(stack[-1], None)
        if step is None:
            stack.pop()
        elif isinstance(step, tuple):
            yield step
        else:
            stack.append(step)


def _added_type(let: Let) -> Type | None:
    """The variable's annotation, if it says more than the value does."""
    declared, actual = let.var.type_annotation, let.value.known_type
    if declared is None or type(declared) is IncompleteType:
        return None
    is_implied = actual is not None and exact_key(
        with_implied_values(declared, actual)
    ) == exact_key(actual)
    return None if is_implied else stated_type(let)


@cache
def _numbered_symbols(number: int) -> tuple[Symbol, Symbol]:
    """The symbols, unsigned and signed, that stand for the one bound at this count."""
    return Symbol(f"#{number}"), Symbol(f"#{number}", signed=True)


# Facts, and the readings of parts, which `_facts` runs in their place instead of recursing.
_Reading: TypeAlias = Iterator["_Fact | _Reading"]


class _Reader:
    """Numbers a program's nodes, variables and sizes in the order that it meets them."""

    def __init__(self, leeway: _Leeway) -> None:
        self._leeway, self._maps_free = leeway, leeway.maps_free
        self._counter, self._symbol_counter = itertools.count(), itertools.count()
        self._numbers: dict[Expr | TypeVar, int] = {}
        self._in_scope: dict[Symbol, Symbol] = {}
        self._free: dict[Symbol, Symbol] = {}

    def read(self, part: Any) -> _Reading:
        match part:
            case Expr():
                yield self._expr(part)
            case IRModule():
                names = tuple(sorted(part.data_types)), tuple(sorted(part.definitions))
                yield (IRModule, names, self._attrs(part.attrs)), part
                for table in (part.data_types, part.definitions):
                    for name in sorted(table):
                        yield _Reader(self._leeway).read(table[name])
            case TypeData():
                self._number(part.type_vars)
                for constructor in part.constructors:
                    self._bind_sizes(constructor.inputs)
                fields = tuple((c.name_hint, self._types(c.inputs)) for c in part.constructors)
                yield (TypeData, part.header, len(part.type_vars), fields), part.header
            case Clause():
                outside = len(self._in_scope)
                yield self._pattern(part.lhs), part.rhs
                yield self._expr(part.rhs)
                self._leave(outside)
            case Pattern():
                yield self._pattern(part), part
            case Type():
                yield self._type(part), part
            case list() | tuple():
                yield (list, len(part)), part
                yield from map(self.read, part)
            case Mapping():
                yield (dict, frozenset(part)), part
                yield from (self.read(part[key]) for key in sorted(part))
            case _:
                yield self._value(part), part

    def _expr(self, node: Expr) -> _Reading:
        if node in self._numbers:
            yield self._numbers[node], node
            return
        if not is_leaf(node):
            self._number([node])
        outside = len(self._in_scope)
        match node:
            case Let():
                is_recursive = isinstance(node.value, Function)
                yield (Let, is_recursive), node
                self._number([node.var] if is_recursive else [])
                yield self._expr(node.value)
                yield self._binder(node.var, _added_type(node)), node.var
                yield self._expr(node.body)
            case Function():
                self._number(node.type_params)
                params = self._binders(node.params)
                yield (Function, len(node.type_params), params, self._attrs(node.attrs)), node
                yield self._expr(node.body)
                yield self._type(stated_result(node)), node
            case Match():
                yield (Match, node.complete, len(node.clauses)), node
                yield self._expr(node.data)
                yield from map(self.read, node.clauses)
            case _:
                kind = Constant if isinstance(node, Constant) else type(node)
                yield (kind.__name__, len(node.children()), self._details(node)), node
                yield from map(self._expr, node.children())
        self._leave(outside)

    def _details(self, node: Expr) -> Hashable:
        """What a node that binds nothing holds besides its children."""
        match node:
            case Var() if self._maps_free:
                self._number([node])
                return self._type(node.type_annotation)
            case Var() | Op():
                return node
            case GlobalVar():
                return node.name_hint
            case Constructor():
                return node.name_hint, node.belong_to
            case Constant():
                data = node.data.astype(dtypes.to_numpy(node.dtype), copy=False)
                return node.dtype, data.shape, data.tobytes()
            case Call():
                op = node.op if isinstance(node.op, Op) else None
                return op, self._attrs(node.attrs), self._types(stated_type_args(node))
            case TupleGetItem():
                return node.index
            case Fatal():
                return node.message, self._type(node.known_type)
        return None

    def _pattern(self, pattern: Pattern) -> Hashable:
        match pattern:
            case PatternVar(var=var):
                return PatternVar, self._binder(var, var.type_annotation)
            case PatternTuple():
                return PatternTuple, tuple(map(self._pattern, pattern.patterns))
            case PatternConstructor():
                fields = tuple(map(self._pattern, pattern.patterns))
                return PatternConstructor, self._details(pattern.constructor), fields
        return None

    def _binder(self, var: Var, type_: Type | None) -> Hashable:
        self._number([var])
        self._bind_sizes([type_])
        return self._type(type_)

    def _binders(self, params: Sequence[Var]) -> Hashable:
        """The parameters' types. Any parameter may bind a size that an earlier one uses."""
        types = [param.type_annotation for param in params]
        self._number(params)
        self._bind_sizes(types)
        return self._types(types)

    def _number(self, bound: Iterable[Expr | TypeVar]) -> None:
        for item in bound:
            self._numbers[item] = next(self._counter)

    def _bind_sizes(self, types: Iterable[Type | None]) -> None:
        for type_ in types:
            if isinstance(type_, TensorType):
                for size in (*type_.shape, *(type_.values or ())):
                    if isinstance(size, Symbol) and self._renamed(size) is None:
                        self._in_scope[size] = self._next_symbol(size)
            elif type_ is not None and not isinstance(type_, FuncType):
                self._bind_sizes(type_.parts())

    def _leave(self, outside: int) -> None:
        """Forget the sizes bound since there were `outside` of them."""
        while len(self._in_scope) > outside:
            self._in_scope.popitem()

    def _renamed(self, symbol: Symbol) -> Symbol | None:
        return self._in_scope.get(symbol, self._free.get(symbol))

    def _next_symbol(self, like: Symbol) -> Symbol:
        return _numbered_symbols(next(self._symbol_counter))[like.signed]

    def _types(self, types: Iterable[Type | None]) -> Hashable:
        return tuple(map(self._type, types))

    def _type(self, type_: Type | None) -> Hashable:
        match type_:
            case None:
                return None
            case TensorType():
                return type_.dtype, self._value(type_.shape), self._value(type_.values)
            case TypeVar():
                if self._maps_free and type_ not in self._numbers:
                    self._number([type_])
                return self._numbers.get(type_, type_)
            case GlobalTypeVar():
                return self._type(type_())
            case TypeCall():
                return type_.func, self._types(type_.args)
            case FuncType():
                outside, numbers = len(self._in_scope), self._numbers
                hidden = {var: numbers[var] for var in type_.type_params if var in numbers}
                self._number(type_.type_params)
                self._bind_sizes(type_.arg_types)
                fact = FuncType, len(type_.type_params), self._types(type_.parts())
                self._leave(outside)
                numbers.update(hidden.items())
                return fact
        return type(type_).__name__, self._types(type_.parts())

    def _attrs(self, attrs: Mapping[str, Any]) -> Hashable:
        return tuple((name, self._value(attrs[name])) for name in sorted(attrs))

    def _value(self, value: Any) -> Hashable:
        if isinstance(value, tuple):
            return tuple(map(self._value, value))
        if isinstance(value, float):
            return float, (value if self._leeway.exact_floats else c_float(value).value).hex()
        return self._size(value) if isinstance(value, Symbolic) else value

    def _size(self, size: Symbolic) -> Hashable:
        names = {}
        for symbol in sorted(size.symbols, key=lambda symbol: symbol.order):
            if self._maps_free and self._renamed(symbol) is None:
                self._free[symbol] = self._next_symbol(symbol)
            if (name := self._renamed(symbol)) is not None:
                names[symbol] = name
        renamed = sizes.substitute(size, names)
        # A compound hashes by its address, and this one is about to be freed.
        return renamed if isinstance(renamed, int) else (Symbolic.__name__, renamed.order)
