"""Passes that remove work: what is known already, what is done twice, and what nothing uses."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial

from relayvm import sizes
from relayvm.compiler.passes.weights import WeightFolder
from relayvm.ir.adt import Constructor, Match
from relayvm.ir.blocks import Binding, is_atom, is_primitive, join_block, map_blocks, split_block
from relayvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Fatal,
    If,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.folding import fold
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.passes import compiler_pass
from relayvm.ir.relations import binds, size_pairs
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import free_vars, mentioned_symbols
from relayvm.ir.types import TensorType, type_symbols
from relayvm.ops.creation import from_sizes
from relayvm.ops.vm.checks import checks_of
from relayvm.sizes import Symbol


@compiler_pass("FoldConstant", opt_level=1)
def fold_constants(module: IRModule) -> IRModule:
    """Evaluate what depends only on constants, and state what depends only on sizes as sizes."""
    return module.map_functions(lambda function: Folder().function(function))


class Folder(Rewriter):
    keeps_small_weights = False  # Whether even those stay quantised.

    def __init__(self) -> None:
        super().__init__()
        self._weights = WeightFolder()

    def step(self, value: Expr, name: str) -> Expr:
        atom = super().step(value, name)
        self._weights.note(atom, self.block.definition(atom))
        return atom

    def simplify(self, value: Expr) -> Expr:
        folded = fold(value) or self._weights.folded(value, keeps_small=self.keeps_small_weights)
        if folded is not None:
            return self._instead_of(value, folded)
        type_ = value.checked_type
        is_call = (
            isinstance(value, Call) and isinstance(value.op, Op) and value.op is not from_sizes
        )
        if is_call and isinstance(type_, TensorType) and type_.values is not None:
            return self._instead_of(value, from_sizes(type_.values, type_.shape, type_.dtype))
        return value

    def _instead_of(self, call: Expr, replacement: Expr) -> Expr:
        for check in checks_of(call):
            self.block.emit(check)
        return replacement

    def known_condition(self, condition: Expr) -> bool | None:
        values = condition.tensor_type.values
        return sizes.prove(values[0]) if values else None


@compiler_pass("EliminateCommonSubexpr", opt_level=2)
def eliminate_common_subexpressions(module: IRModule) -> IRModule:
    """Compute once what several steps compute from the same operands."""
    return module.map_functions(lambda function: CommonSubexprEliminator().function(function))


class CommonSubexprEliminator(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._seen: list[dict[Hashable, Expr]] = []

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._seen.append({})
        try:
            with super().scope():
                yield
        finally:
            self._seen.pop()

    def step(self, value: Expr, name: str) -> Expr:
        if isinstance(value, Call) and isinstance(value.op, Op) and value.op.is_pure:
            key: Hashable = (value.op, value.attrs, *map(_operand_key, value.args))
        elif isinstance(value, TupleGetItem):
            key = (value.tuple_value, value.index)
        else:
            return super().step(value, name)
        for seen in self._seen:
            if key in seen:
                return seen[key]
        self._seen[-1][key] = super().step(value, name)
        return self._seen[-1][key]


def _operand_key(operand: Expr) -> Hashable:
    if isinstance(operand, Tuple):
        return tuple(map(_operand_key, operand.fields))
    if isinstance(operand, Constant) and operand.size <= 16:
        return operand.checked_type, operand.data.tobytes()
    return operand


@compiler_pass("DeadCodeElimination", opt_level=1)
def eliminate_dead_code(module: IRModule) -> IRModule:
    """Drop the steps that have no effect, and whose values and sizes nothing uses.

    An operator leaves its checks behind: its sizes may live on in others, as after `shape_of`.
    """
    return without_dead_code(module, keep_checks=True)


def swept(changed: IRModule, original: IRModule) -> IRModule:
    """What a pass made of a module, without the steps that it left unused."""
    is_same = all(f is original.definitions[name] for name, f in changed.definitions.items())
    return original if is_same else without_dead_code(changed, keep_checks=True)


def without_dead_code(module: IRModule, *, keep_checks: bool = False) -> IRModule:
    sweep = partial(_without_dead_steps, keep_checks=keep_checks)
    return module.map_functions(lambda function: map_blocks(function, sweep))


def _without_dead_steps(block: Expr, keep_checks: bool) -> Expr:
    bindings, result = split_block(block)
    live: set[Expr | Symbol] = {result, *mentioned_symbols(result)}
    kept = []
    for var, value in reversed(bindings):
        inferred = type_symbols(value.checked_type)
        introduced = [symbol for symbol in binds(var.checked_type) if symbol not in inferred]
        is_cast = is_atom(value) and any(
            a != b for a, b in size_pairs(var.checked_type, value.checked_type)
        )
        if (
            var in live
            or live.intersection(introduced)
            or (is_cast and not introduced)
            or _has_effects(value)
        ):
            value = map_blocks(value, partial(_without_dead_steps, keep_checks=keep_checks))
            live.update(free_vars(value), mentioned_symbols(value), type_symbols(var.checked_type))
            kept.append(Binding(var, value))
        elif keep_checks and isinstance(value, If | Match):
            checks = map_blocks(value, _only_checks)
            if any(split_block(arm)[0] for arm in checks.children()[1:]):
                live.update(free_vars(checks), mentioned_symbols(checks))
                kept.append(Binding(Var("", checks.checked_type), checks))
        elif keep_checks:
            for check in reversed(checks_of(value)):
                live.update(check.attrs.symbols)
                kept.append(Binding(Var("", check.checked_type), check))
    return join_block(kept[::-1], result)


def _only_checks(arm: Expr) -> Expr:
    return _without_dead_steps(join_block(split_block(arm)[0], Tuple([])), keep_checks=True)


def _has_effects(value: Expr) -> bool:
    if isinstance(value, Call):
        return not (isinstance(value.op, Op | Constructor) or is_primitive(value.op))
    if isinstance(value, If | Match):
        steps = (step for arm in value.children()[1:] for step in split_block(arm)[0])
        return (isinstance(value, Match) and not value.complete) or any(
            _has_effects(s.value) for s in steps
        )
    return isinstance(value, RefWrite | Fatal)
