"""TVM's dataflow patterns: what each one matches, and the rewriting and outlining of matches."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from relayvm.compat.visitors import parts_of
from relayvm.errors import InputError, TypeCheckError
from relayvm.ir.attrs import Attrs
from relayvm.ir.equality import structural_equal
from relayvm.ir.expr import Call, Constant, Expr, Function, If, Let, Tuple, TupleGetItem, Var
from relayvm.ir.infer import with_types
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op, get_op
from relayvm.ir.traversal import bind, free_vars, post_order
from relayvm.ir.types import Dim, TensorType, Type

_COMMUTATIVE = ("add", "multiply")
_PARTITIONED = "PartitionedFromPattern"
_MAX_ROUNDS = 100


@dataclass(frozen=True)
class Found:
    """One way in which a pattern matches."""

    nodes: Mapping[DFPattern, Sequence[Expr]] = field(default_factory=dict)
    inner: frozenset[Expr] = frozenset()  # The nodes that the pattern spells out.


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
        return partition(self, expr, attrs, check)

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        wanted = Attrs(attrs).items()
        return _Refined(
            self, lambda x: all(item in getattr(x, "attrs", {}).items() for item in wanted)
        )

    def has_type(self, ttype: Type) -> DFPattern:
        return _Refined(self, lambda x: _type_of(x) == ttype)

    def has_dtype(self, dtype: str) -> DFPattern:
        return _Refined(self, lambda x: getattr(_type_of(x), "dtype", None) == dtype)

    def has_shape(self, shape: Sequence[Dim | str]) -> DFPattern:
        wanted = TensorType(shape).shape
        return _Refined(self, lambda x: getattr(_type_of(x), "shape", None) == wanted)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> DFPattern:
        """This pattern within the one that `option_constructor` makes of it, or else alone."""
        return option_constructor(self) | self

    def __call__(self, *args: DFPattern | None) -> DFPattern:
        """A call of what this pattern matches. A lone None stands for any arguments."""
        return _Node(Call, [self, *args], any_rest=args == (None,))

    def __or__(self, other: DFPattern) -> DFPattern:
        return _Either(_checked([self, other]))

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


class _Refined(DFPattern):
    def __init__(self, pattern: DFPattern, holds: Callable[[Expr], bool]) -> None:
        self._pattern, self._holds = pattern, holds

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        return (way for way in self._pattern._ways(expr, found) if self._holds(expr))


class _Either(DFPattern):
    def __init__(self, options: Sequence[DFPattern]) -> None:
        self._options = options

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        return (way for option in self._options for way in option._ways(expr, found))


class _Node(DFPattern):
    """A node of one class, with a pattern for each of its parts."""

    def __init__(self, kind: type[Expr], parts: Sequence[Any], any_rest: bool = False) -> None:
        self._kind, self._any_rest = kind, any_rest
        self._parts = _checked(parts[:-1] if any_rest else parts)

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        parts = parts_of(expr)
        if isinstance(expr, self._kind) and (self._any_rest or len(parts) == len(self._parts)):
            found = replace(found, inner=found.inner | {expr})
            yield from _all_ways(self._parts, parts, found)
            if isinstance(expr, Call) and isinstance(expr.op, Op) and expr.op.name in _COMMUTATIVE:
                yield from _all_ways(self._parts, (expr.op, *reversed(expr.args)), found)


def _all_ways(
    patterns: Sequence[DFPattern], exprs: Sequence[Expr], found: Found
) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for way in patterns[0]._ways(exprs[0], found):
        yield from _all_ways(patterns[1:], exprs[1:], way)


class _Dominator(DFPattern):
    def __init__(self, parent: DFPattern, path: DFPattern, child: DFPattern) -> None:
        self._parent, self._path, self._child = _checked([parent, path, child])

    def _new_ways(self, expr: Expr, found: Found) -> Iterator[Found]:
        for way in self._child._ways(expr, found):
            if (whole := self._walk_back(expr, way)) is not None:
                yield whole

    def _walk_back(self, child: Expr, found: Found) -> Found | None:
        """Every operand that is computed must come from the one parent, by way of `path`."""
        between: dict[Expr, None] = {}
        pending = list(child.children())
        while pending:
            node = pending.pop()
            if (with_parent := next(self._parent._ways(node, found), None)) is not None:
                found = with_parent
            elif node.children() and node not in between:
                if not self._path.match(node):
                    return None
                between[node] = None
                pending += node.children()
        if self._parent not in found.nodes:
            return None
        return Found({**found.nodes, self._path: list(between)}, found.inner.union(between))


def wildcard() -> DFPattern:
    return DFPattern()


def is_op(op_name: str) -> DFPattern:
    op = get_op(op_name)
    return _Refined(wildcard(), lambda x: x is op)


def is_var(name: str = "") -> DFPattern:
    return _Refined(wildcard(), lambda x: isinstance(x, Var) and name in ("", x.name_hint))


def is_constant() -> DFPattern:
    return _Node(Constant, [])


def is_expr(expr: Expr) -> DFPattern:
    leaf = is_constant() if isinstance(expr, Constant) else wildcard()
    return _Refined(leaf, lambda x: structural_equal(x, expr))


def is_tuple(fields: Sequence[DFPattern] | None) -> DFPattern:
    """A tuple of these fields, or for None of any."""
    return _Node(Tuple, [None] if fields is None else fields, any_rest=fields is None)


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> DFPattern:
    field_of = _Node(TupleGetItem, [tuple_value])
    return _Refined(field_of, lambda x: isinstance(x, TupleGetItem) and index in (None, x.index))


def is_if(cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> DFPattern:
    return _Node(If, [cond, true_branch, false_branch])


def is_let(var: DFPattern, value: DFPattern, body: DFPattern) -> DFPattern:
    return _Node(Let, [var, value, body])


def dominates(parent: DFPattern, path: DFPattern, child: DFPattern) -> DFPattern:
    """A `child` whose operands all come from one `parent`, through nodes that match `path`."""
    return _Dominator(parent, path, child)


def has_type(ttype: Type, pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_type(ttype)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_dtype(dtype)


def has_shape(shape: Sequence[Dim | str], pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_shape(shape)


def _checked(patterns: Sequence[Any]) -> Sequence[DFPattern]:
    for pattern in patterns:
        if not isinstance(pattern, DFPattern):
            kind = type(pattern).__name__
            raise InputError(f"expected a pattern, but got {kind}; is_expr() matches an expression")
    return patterns


def _type_of(expr: Expr) -> Type | None:
    try:
        return with_types(expr).known_type
    except TypeCheckError:
        return None


# Replacing matches


class DFPatternCallback:
    """A rewrite rule. Subclasses set `pattern` and override `callback`."""

    pattern: DFPattern

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def callback(self, pre: Expr, post: Expr, node_map: Mapping[DFPattern, Sequence[Expr]]) -> Expr:
        """What replaces the match `pre`. `post` and `node_map` have its operands rewritten."""
        raise NotImplementedError(f"{type(self).__name__} needs a callback method")

    def rewrite(self, expr: Expr) -> Expr:
        return rewrite(self, expr)


def rewrite(
    callbacks: DFPatternCallback | Sequence[DFPatternCallback],
    expr: Expr,
    mod: IRModule | None = None,
) -> Expr:
    """Apply the callbacks in turn until nothing changes. `mod` defines what `expr` refers to."""
    active = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]
    for _ in range(_MAX_ROUNDS):
        has_changed = False
        for callback in list(active):
            before = with_types(expr, mod) if callback.require_type else expr
            expr = _apply(callback, before)
            if expr is not before and not structural_equal(expr, before):
                has_changed = True
                if callback.rewrite_once:
                    active.remove(callback)
        if not has_changed:
            return expr
    raise InputError(
        f"the callbacks still change the program after {_MAX_ROUNDS} rounds; "
        f"pass rewrite_once=True to one whose result matches its own pattern"
    )


def _apply(callback: DFPatternCallback, expr: Expr) -> Expr:
    def replace(pre: Expr, found: Found, done: Mapping[Expr, Expr]) -> Expr:
        node_map = {p: [done.get(node, node) for node in nodes] for p, nodes in found.nodes.items()}
        return callback.callback(pre, done[pre], node_map)

    return _replace_matches(callback.pattern, expr, replace)


def partition(
    pattern: DFPattern,
    expr: Expr,
    attrs: Mapping[str, Any] | None = None,
    check: Callable[[Expr], bool] = lambda root: True,
) -> Expr:
    """`expr` with each match that passes `check` moved into a function with `attrs`."""
    numbers = itertools.count()

    def replace(pre: Expr, found: Found, done: Mapping[Expr, Expr]) -> Expr:
        if pre not in found.inner or not check(pre):
            return done[pre]
        return _outlined(done[pre], {done[node] for node in found.inner}, next(numbers), attrs)

    return _replace_matches(pattern, expr, replace)


def _outlined(root: Expr, inner: set[Expr], number: int, attrs: Mapping[str, Any] | None) -> Call:
    """A call of a new function whose body is the `inner` nodes of `root`."""
    params: dict[Any, Var] = {}
    names: list[str] = []
    copies: dict[Expr, Expr] = {}

    def parameter(operand: Expr) -> Var:
        return params.setdefault(
            operand, Var(f"FunctionVar_{number}_{len(params)}", operand.known_type)
        )

    for node in post_order(root, within=inner.__contains__):
        if node in inner:
            parts = [copies[x] if x in inner else parameter(x) for x in node.children()]
            copies[node] = node.with_children(parts)
            names.append(_name_in_pattern(node))
    body = copies[root]
    if any(isinstance(node, If | Let) for node in inner):  # What is in a block must stay there.
        params.clear()
        body = bind(root, {variable: parameter(variable) for variable in free_vars(root)})
    marks = {_PARTITIONED: "".join(names), **(attrs or {})}
    return Call(Function(list(params.values()), body, attrs=marks), list(params), span=root.span)


def _name_in_pattern(node: Expr) -> str:
    if isinstance(node, Call):
        return f"{getattr(node.op, 'name', 'FunctionCall')}_"
    return (
        "" if isinstance(node, Constant) else f"{type(node).__name__}{getattr(node, 'index', '')}_"
    )


def _replace_matches(
    pattern: DFPattern, root: Expr, replace: Callable[[Expr, Found, Mapping[Expr, Expr]], Expr]
) -> Expr:
    nodes = list(post_order(root, within=lambda node: not _is_partition(node)))
    matches = _separate_matches(pattern, nodes)
    done: dict[Expr, Expr] = {}
    for node in nodes:
        children = tuple(done.get(child, child) for child in node.children())
        done[node] = node if children == node.children() else node.with_children(children)
        if node in matches:
            done[node] = replace(node, matches[node], done)
    return done[root]


def _is_partition(node: Expr) -> bool:
    return isinstance(node, Function) and _PARTITIONED in node.attrs


def _separate_matches(pattern: DFPattern, nodes: Sequence[Expr]) -> dict[Expr, Found]:
    """Matches from the result backwards, without any whose inner values are used outside it."""
    users: dict[Expr, set[Expr]] = defaultdict(set)
    for node in nodes:
        for child in node.children():
            users[child].add(node)
    matches: dict[Expr, Found] = {}
    taken: set[Expr] = set()
    for node in reversed(nodes):
        if node not in taken and (found := find(pattern, node)) is not None:
            hidden = {x for x in found.inner if x is not node and not isinstance(x, Constant)}
            if all(users[x] <= found.inner for x in hidden):
                matches[node] = found
                taken |= hidden
    return matches
