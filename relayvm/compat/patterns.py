"""TVM's dataflow patterns, and what each one matches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from relayvm.compat.visitors import parts_of
from relayvm.errors import InputError, TypeCheckError
from relayvm.ir.attrs import Attrs
from relayvm.ir.equality import structural_equal
from relayvm.ir.expr import Call, Constant, Expr, Function, If, Let, Tuple, TupleGetItem, Var
from relayvm.ir.infer import with_types
from relayvm.ir.op import Op, get_op
from relayvm.ir.types import Dim, TensorType, Type

_COMMUTATIVE = ("add", "multiply")


@dataclass(frozen=True)
class Found:
    """One way in which a pattern matches."""

    nodes: Mapping[DFPattern, Sequence[Expr]] = field(default_factory=dict)
    inner: frozenset[Expr] = frozenset()  # The nodes that the pattern spells out.
    operands: tuple[Expr, ...] = ()  # The parts of those, in the order that the pattern names them.


class DFPattern:
    """A pattern that is used in several places must match the same node in all of them."""

    def match(self, expr: Expr) -> bool:
        return find(self, expr) is not None

    def partition(
        self,
        expr: Expr,
        attrs: Mapping[str, Any] | None = None,
        check: Callable[[Expr], bool] = lambda root: True,
    ) -> Expr:
        """`expr` with each match that passes `check` moved into a function with `attrs`."""
        from relayvm.compat.rewrites import partition

        return partition(self, expr, attrs, check)

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        return AttrPattern(self, attrs)

    def has_type(self, ttype: Type) -> DFPattern:
        return TypePattern(self, ttype)

    def has_dtype(self, dtype: str) -> DFPattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Sequence[Dim | str]) -> DFPattern:
        return ShapePattern(self, shape)

    def dominates(self, parent: DFPattern, path: DFPattern | None = None) -> DFPattern:
        return DominatorPattern(parent, wildcard() if path is None else path, self)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> DFPattern:
        """This pattern within the one that `option_constructor` makes of it, or else alone."""
        return option_constructor(self) | self

    def __call__(self, *args: Any) -> DFPattern:
        """A call of what this pattern matches. A lone None stands for any arguments."""
        return CallPattern(self, None if args == (None,) else args)

    def __or__(self, other: DFPattern) -> DFPattern:
        return AltPattern(self, other)

    def __add__(self, other: DFPattern) -> DFPattern:
        return is_op("add")(self, other)

    def __sub__(self, other: DFPattern) -> DFPattern:
        return is_op("subtract")(self, other)

    def __mul__(self, other: DFPattern) -> DFPattern:
        return is_op("multiply")(self, other)

    def __truediv__(self, other: DFPattern) -> DFPattern:
        return is_op("divide")(self, other)

    def _ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        """Each way to extend `found` so that this pattern matches `expr`."""
        if self not in found.nodes:
            yield from self._new_ways(expr, replace(found, nodes={**found.nodes, self: [expr]}))
        elif found.nodes[self][0] is expr:
            yield found

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        yield found


def find(pattern: DFPattern, expr: Expr) -> Found | None:
    return next(pattern._ways(expr, Found()), None)


def _checked(*patterns: Any) -> tuple[DFPattern, ...]:
    for pattern in patterns:
        if not isinstance(pattern, DFPattern):
            kind = type(pattern).__name__
            raise InputError(f"expected a pattern, but got {kind}; is_expr() matches an expression")
    return patterns


# Leaves


class WildcardPattern(DFPattern):
    pattern: DFPattern | None = None

    def redirect_to(self, pat: DFPattern) -> None:
        """Match what `pat` does, which may hold this wildcard and so repeat to any depth."""
        [self.pattern] = _checked(pat)

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        if self.pattern is None:
            yield found
            return
        for way in self.pattern._ways(expr, replace(found, nodes={})):
            yield replace(way, nodes=found.nodes)


class VarPattern(DFPattern):
    def __init__(self, name_hint: str = "") -> None:
        self.name = name_hint

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        if isinstance(expr, Var) and self.name in ("", expr.name_hint):
            yield found


class ExprPattern(DFPattern):
    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        if expr is self.expr or (not isinstance(expr, Op) and structural_equal(expr, self.expr)):
            is_spelled = isinstance(expr, Constant)
            yield replace(found, inner=found.inner | {expr}) if is_spelled else found


# Nodes


class _Node(DFPattern):
    """A node of one class, with a pattern for each of its parts. None stands for any number."""

    _kind: ClassVar[type[Expr]]

    def __init__(self, first: Sequence[DFPattern], rest: Sequence[DFPattern] | None = ()) -> None:
        self._parts, self._is_open = _checked(*first, *(rest or ())), rest is None

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        return self._ways_in_order(expr, parts_of(expr), found)

    def _ways_in_order(self, expr: Expr, parts: Sequence[Expr], found: Found) -> Iterator[Found]:
        if isinstance(expr, self._kind) and (self._is_open or len(parts) == len(self._parts)):
            yield from _all_ways(self._parts, parts, replace(found, inner=found.inner | {expr}))


def _all_ways(
    patterns: Sequence[DFPattern], exprs: Sequence[Expr], found: Found
) -> Iterator[Found]:
    if not patterns:
        yield replace(found, operands=(*found.operands, *exprs))
        return
    for way in patterns[0]._ways(exprs[0], replace(found, operands=(*found.operands, exprs[0]))):
        yield from _all_ways(patterns[1:], exprs[1:], way)


class ConstantPattern(_Node):
    _kind = Constant

    def __init__(self) -> None:
        super().__init__([])


class CallPattern(_Node):
    """`add` and `multiply` match in either order, and `a * b / c` however it is grouped."""

    _kind = Call

    def __init__(self, op: DFPattern, args: Sequence[DFPattern] | None) -> None:
        super().__init__([op], args)
        self.op, self.args = op, args

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        if not isinstance(expr, Call):
            return
        commutes = isinstance(expr.op, Op) and expr.op.name in _COMMUTATIVE
        for pattern in (self, *self._regrouped):
            for args in (expr.args, expr.args[::-1])[: 1 + commutes]:
                yield from pattern._ways_in_order(expr, (expr.op, *args), found)

    @cached_property
    def _regrouped(self) -> list[CallPattern]:
        def operands(pattern: DFPattern, name: str) -> Sequence[DFPattern]:
            if not (isinstance(pattern, CallPattern) and len(pattern.args or ()) == 2):
                return ()
            return pattern._parts[1:] if getattr(pattern.op, "expr", None) is get_op(name) else ()

        if quotient := operands(self, "divide"):
            factors, divisor = operands(quotient[0], "multiply"), quotient[1]
            pairs = zip(factors, factors[::-1], strict=True)
            return [CallPattern(is_op("multiply"), [a, b / divisor]) for a, b in pairs]
        factors = operands(self, "multiply")
        return [
            CallPattern(is_op("divide"), [quotient[0] * other, quotient[1]])
            for factor, other in zip(factors, factors[::-1], strict=True)
            if (quotient := operands(factor, "divide"))
        ]


class FunctionPattern(DFPattern):
    """A function, which is kept whole. With None for `params`, it may have any."""

    def __init__(self, params: Sequence[DFPattern] | None, body: DFPattern) -> None:
        self._parts = _checked(*(params or ()), body)
        self.params, self.body = params, body

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        if isinstance(expr, Function):
            parts = [expr.body] if self.params is None else parts_of(expr)
            if len(parts) == len(self._parts):
                ways = _all_ways(self._parts, parts, found)
                yield from (replace(found, nodes=way.nodes) for way in ways)


class TuplePattern(_Node):
    _kind = Tuple

    def __init__(self, fields: Sequence[DFPattern] | None) -> None:
        super().__init__([], fields)
        self.fields = fields

    def __getitem__(self, index: int) -> DFPattern:
        return self._parts[index]


class TupleGetItemPattern(_Node):
    _kind = TupleGetItem

    def __init__(self, tuple_value: DFPattern, index: int | None = None) -> None:
        super().__init__([tuple_value])
        self.tuple, self.index = tuple_value, index

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        if self.index in (None, -1, getattr(expr, "index", None)):
            yield from super()._new_ways(expr, found)


class IfPattern(_Node):
    _kind = If

    def __init__(self, cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> None:
        super().__init__([cond, true_branch, false_branch])
        self.cond, self.true_branch, self.false_branch = self._parts


class LetPattern(_Node):
    _kind = Let

    def __init__(self, var: DFPattern, value: DFPattern, body: DFPattern) -> None:
        super().__init__([var, value, body])
        self.var, self.value, self.body = self._parts


# Conditions


class _Refined(DFPattern):
    def __init__(self, pattern: DFPattern) -> None:
        [self.pattern] = _checked(pattern)

    def _holds(self, expr: Expr) -> bool:
        raise NotImplementedError

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        return (way for way in self.pattern._ways(expr, found) if self._holds(expr))


class AttrPattern(_Refined):
    """A call or a function with these attributes, or an operator with this `TOpPattern`."""

    def __init__(self, pattern: DFPattern, attrs: Mapping[str, Any]) -> None:
        super().__init__(pattern)
        self.attrs = Attrs(attrs)

    def _holds(self, expr: Expr) -> bool:
        if isinstance(expr, Op):
            return all(expr.has_attr(k) and expr.get_attr(k) == v for k, v in self.attrs.items())
        return all(item in getattr(expr, "attrs", {}).items() for item in self.attrs.items())


class TypePattern(_Refined):
    def __init__(self, pattern: DFPattern, ttype: Type) -> None:
        super().__init__(pattern)
        self.type = ttype

    def _holds(self, expr: Expr) -> bool:
        return _type_of(expr) == self.type


class DataTypePattern(_Refined):
    def __init__(self, pattern: DFPattern, dtype: str) -> None:
        super().__init__(pattern)
        self.dtype = dtype

    def _holds(self, expr: Expr) -> bool:
        return getattr(_type_of(expr), "dtype", None) == self.dtype


class ShapePattern(_Refined):
    def __init__(self, pattern: DFPattern, shape: Sequence[Dim | str]) -> None:
        super().__init__(pattern)
        self.shape = TensorType(shape).shape

    def _holds(self, expr: Expr) -> bool:
        return getattr(_type_of(expr), "shape", None) == self.shape


def _type_of(expr: Expr) -> Type | None:
    try:
        return with_types(expr).known_type
    except TypeCheckError:
        return None


# Combinations


class AltPattern(DFPattern):
    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left, self.right = _checked(left, right)

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        return (way for option in (self.left, self.right) for way in option._ways(expr, found))


class DominatorPattern(DFPattern):
    """A `child` whose operands all come from one `parent`, through nodes that match `path`."""

    def __init__(self, parent: DFPattern, path: DFPattern, child: DFPattern) -> None:
        self.parent, self.path, self.child = _checked(parent, path, child)

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        for way in self.child._ways(expr, found):
            if (whole := self._walk_back(expr, way)) is not None:
                yield whole

    def _walk_back(self, child: Expr, found: Found) -> Found | None:
        """Every operand that is computed must come from the one parent, by way of `path`."""
        between: dict[Expr, None] = {}
        pending = list(child.children())
        while pending:
            node = pending.pop()
            if (with_parent := next(self.parent._ways(node, found), None)) is not None:
                found = with_parent
            elif node.children() and node not in between:
                if not (self.path.match(node) and any(x.children() for x in node.children())):
                    return None
                between[node] = None
                pending += node.children()
        if self.parent not in found.nodes:
            return None
        operands = (*found.operands, *(part for node in between for part in node.children()))
        nodes = {**found.nodes, self.path: list(between)}
        return Found(nodes, found.inner.union(between), operands)


# TVM's other names for these

wildcard = WildcardPattern
is_constant = ConstantPattern
is_expr = ExprPattern
is_tuple = TuplePattern
is_tuple_get_item = TupleGetItemPattern
is_if = IfPattern
is_let = LetPattern
dominates = DominatorPattern
match = DFPattern.match


def is_var(name: str = "") -> DFPattern:
    return VarPattern(name)


def is_op(op_name: str) -> DFPattern:
    return ExprPattern(get_op(op_name))


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_attr(attrs)


def has_type(ttype: Type, pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_type(ttype)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_dtype(dtype)


def has_shape(shape: Sequence[Dim | str], pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_shape(shape)
