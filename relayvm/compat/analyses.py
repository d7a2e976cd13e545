"""Questions that scripts ask about programs, under TVM's names."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from enum import Enum

from relayvm.compat.visitors import parts_of
from relayvm.ir.adt import Constructor, Match, Pattern
from relayvm.ir.checks import check_data_types, stated_types
from relayvm.ir.expr import Call, Constant, Expr, Function, GlobalVar, Let, Tuple, Var
from relayvm.ir.infer import with_types
from relayvm.ir.matching import missing_cases
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.scopes import Scopes
from relayvm.ir.trampoline import Steps, drive
from relayvm.ir.traversal import binders, post_order
from relayvm.ir.types import FuncType, TensorType, Type, TypeVar, walk_type


class Feature(Enum):
    """What `detect_feature` reports: the kinds of node, sharing, and local recursion."""

    fVar = "Var"
    fGlobalVar = "GlobalVar"
    fConstant = "Constant"
    fTuple = "Tuple"
    fTupleGetItem = "TupleGetItem"
    fFunction = "Function"
    fOp = "Op"
    fCall = "Call"
    fLet = "Let"
    fIf = "If"
    fRefCreate = "RefCreate"
    fRefRead = "RefRead"
    fRefWrite = "RefWrite"
    fConstructor = "Constructor"
    fMatch = "Match"
    fFatal = "Fatal"
    fGraph = "sharing"
    fLetRec = "local recursion"


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], object]) -> None:
    """Call `fvisit` once on each node, operators and bound variables included, after its parts."""
    seen = {expr}

    def visit(node: Expr) -> Steps:
        for part in parts_of(node):
            if part not in seen:
                seen.add(part)
                yield visit(part)
        fvisit(node)

    drive(visit(expr))


def _all_nodes(expr: Expr) -> list[Expr]:
    nodes: list[Expr] = []
    post_order_visit(expr, nodes.append)
    return nodes


def all_vars(expr: Expr) -> list[Var]:
    return [node for node in _all_nodes(expr) if isinstance(node, Var)]


def bound_vars(expr: Expr) -> list[Var]:
    bound = {variable for node in post_order(expr) for variable in binders(node)}
    return [variable for variable in all_vars(expr) if variable in bound]


def _written_types(expr: Expr | Type) -> Iterator[Type]:
    """Every part of every type that is written in `expr`."""
    if isinstance(expr, Type):
        yield from walk_type(expr)
        return
    scopes = Scopes(expr)
    for node in scopes.nodes:
        if isinstance(node, Var) and node.type_annotation is not None:
            yield from walk_type(node.type_annotation)
        for type_, _ in stated_types(node, scopes):
            yield from walk_type(type_)


def bound_type_vars(expr: Expr | Type) -> list[TypeVar]:
    parts = [*(post_order(expr) if isinstance(expr, Expr) else ()), *_written_types(expr)]
    owners = [part for part in parts if isinstance(part, Function | FuncType)]
    return list(dict.fromkeys(parameter for owner in owners for parameter in owner.type_params))


def all_type_vars(expr: Expr | Type) -> list[TypeVar]:
    used = [type_ for type_ in _written_types(expr) if isinstance(type_, TypeVar)]
    return list(dict.fromkeys(bound_type_vars(expr) + used))


def free_type_vars(expr: Expr | Type) -> list[TypeVar]:
    return all_type_vars(expr)[len(bound_type_vars(expr)) :]


def all_dtypes(expr: Expr) -> set[str]:
    """The dtypes of all the values whose types are known."""
    types = [node.known_type for node in _all_nodes(expr) if node.known_type is not None]
    return {part.dtype for t in types for part in walk_type(t) if isinstance(part, TensorType)}


def well_formed(expr: Expr) -> bool:
    """Whether each variable is either free, or bound once and used only where it is bound."""
    scopes = Scopes(expr)
    used = [variable for variable in scopes.binder if variable in scopes.of]
    return not scopes.rebound and all(scopes.sees(scopes.of[v], v) for v in used)


def check_constant(expr: Expr) -> bool:
    """Whether `expr` is a constant, or tuples of them."""
    return all(isinstance(node, Constant | Tuple) for node in post_order(expr))


def check_kind(t: Type, mod: IRModule | None = None) -> None:
    """Raise unless `mod` defines each data type in `t`, with that number of type arguments."""
    check_data_types(t, (mod or IRModule()).data_types)


def unmatched_cases(match: Match, mod: IRModule | None = None) -> list[Pattern]:
    """Patterns for the values that no clause fits. `mod` defines the data types."""
    return list(missing_cases(match, (mod or IRModule()).data_types))


def detect_feature(a: Expr | IRModule, b: Expr | IRModule | None = None) -> set[Feature]:
    """The features of the language that an expression or a module, or one of each, use."""
    given = [each for each in (a, b) if each is not None]
    roots = [x for y in given for x in (y.definitions.values() if isinstance(y, IRModule) else [y])]
    found = set()
    for scopes in map(Scopes, roots):
        kinds = {kind.__name__ for n in _all_nodes(scopes.nodes[-1]) for kind in type(n).__mro__}
        found |= {feature for feature in Feature if feature.value in kinds}
        uses = Counter(child for node in scopes.nodes for child in node.children())
        atoms = Var | GlobalVar | Constant | Constructor
        if any(count > 1 and not isinstance(node, atoms) for node, count in uses.items()):
            found.add(Feature.fGraph)
        if any(isinstance(node, Let) and scopes.is_recursive(node) for node in scopes.nodes):
            found.add(Feature.fLetRec)
    return found


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    """How many calls `main` has of each operator."""
    calls = [node for node in post_order(mod["main"]) if isinstance(node, Call)]
    return dict(Counter(call.op.name for call in calls if isinstance(call.op, Op)))


def get_total_mac_number(expr: Expr) -> int:
    """The multiply-adds of the convolutions and matrix products, whose sizes must be known."""
    calls = [node for node in post_order(with_types(expr)) if isinstance(node, Call)]
    return sum(_multiply_adds(call, call.op.name) for call in calls if isinstance(call.op, Op))


def _multiply_adds(call: Call, name: str) -> int:
    def count(expr: Expr) -> int:
        return math.prod(expr.tensor_type.concrete_shape)

    if name in ("nn.dense", "nn.matmul", "nn.batch_matmul", "nn.broadcast_matmul"):
        left = call.args[0].tensor_type.concrete_shape
        return count(call) * left[-2 if call.attrs.get("transpose_a") else -1]
    if name.startswith("nn.conv"):
        # Each output meets one filter. Transposed, each input does.
        each, filters = (call.args[0], "I") if name.endswith("transpose") else (call, "O")
        weight = zip(call.attrs.kernel_layout, call.args[1].tensor_type.concrete_shape, strict=True)
        return count(each) * math.prod(size for letter, size in weight if letter != filters)
    return 0
