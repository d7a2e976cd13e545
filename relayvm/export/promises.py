"""Run-time checks of the sizes that types state, where inference has not proven them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relayvm import sizes
from relayvm.export.graph import Graph, Value
from relayvm.export.items import Closure, Item, typed_tensors
from relayvm.export.scope import Scope
from relayvm.ir.adt import Constructor
from relayvm.ir.matching import signature_of
from relayvm.ir.relations import choose_sizes, size_pairs
from relayvm.ir.types import (
    Dim,
    FuncType,
    TensorType,
    TupleType,
    Type,
    substitute_sizes,
    type_symbols,
)
from relayvm.sizes import Atom, Symbol


class Promise(NamedTuple):
    """The type stated for a result that is yet to come, with the sizes in scope there."""

    name: str
    stated: Type
    proven: Type
    known: Mapping[Atom, Value]

    def check(self, graph: Graph, result: Item) -> None:
        scope = Scope(graph, self.known)
        scope.bind(self.stated, result)
        check_stated(scope, self.name, self.stated, self.proven, result)


def check_stated(
    scope: Scope,
    name: str,
    stated: Type,
    proven: Type,
    item: Item,
    given: Mapping[Symbol, Dim] | None = None,
) -> None:
    """Fail the run unless `item`, of type `proven`, has the sizes `stated`, which `scope` binds.

    If `proven` is written in another scope's symbols, `given` translates to those.
    """
    meant = substitute_sizes(stated, given) if given else stated
    for value, (type_, *both) in typed_tensors(item, stated, meant, proven):
        assert isinstance(type_, TensorType)
        pairs = list(size_pairs(*both))
        for position, size in enumerate((*type_.shape, *(type_.values or ()))):
            wanted, found = pairs[position] if position < len(pairs) else (None, None)
            if size is None or not sizes.symbols(size) <= scope.known.keys():
                continue
            if found is None or wanted != found:
                needed, actual = scope.size(size), scope.read(type_, value, position)
                if needed != actual:
                    scope.graph.require(
                        scope.apply("equal", needed, actual), f"{name} must be {type_}"
                    )
            is_count = position >= type_.rank and isinstance(size, Symbol) and not size.signed
            if is_count and (found is None or not sizes.prove(found >= 0)):
                holds = scope.apply("less_equal", 0, scope.size(size))
                scope.graph.require(holds, f"{name} is a size, and so cannot be negative")


def check_call(caller: Scope, callee: Item, args: tuple[Item, ...], types: Sequence[Type]) -> Type:
    """Check a call's arguments, and give the callee's type of result in the caller's sizes."""
    if isinstance(callee, Closure):
        name, signature, captured = callee.name, callee.function.checked_type, callee.sizes
    else:
        assert isinstance(callee, Constructor)
        name, signature, captured = callee.name_hint, signature_of(callee), {}
    assert isinstance(signature, FuncType)
    given = dict.fromkeys(type_symbols(signature)) | choose_sizes(signature, types)
    for symbol in given.keys() & captured.keys():
        given[symbol] = symbol if caller.known.get(symbol) == captured[symbol] else None

    scope, stated = Scope(caller.graph, captured), TupleType(signature.arg_types)
    scope.bind(stated, args)
    check_stated(scope, f"an argument of {name}", stated, TupleType(types), args, given)
    return substitute_sizes(signature.ret_type, given)
