"""Cutting part of a function out, as a module of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from relayvm._text import one_line
from relayvm.debug.graph import Graph, Step, graph_of
from relayvm.errors import InputError
from relayvm.ir.blocks import Binding, BlockBuilder, join_block
from relayvm.ir.expr import Expr, Function, GlobalVar, Tuple, Var
from relayvm.ir.module import IRModule, without_unused
from relayvm.ir.relations import binds
from relayvm.ir.text.names import Names
from relayvm.ir.traversal import bind, free_vars, mentioned_symbols, transform
from relayvm.ir.types import RefType, TensorType, type_symbols, walk_type
from relayvm.sizes import Symbol


class Piece(NamedTuple):
    """A module, and what each parameter of its `main` stands for: a step's value, or a size."""

    module: IRModule
    sources: list[Step | Symbol]


def cut(
    mod: IRModule | Expr, outputs: str | Sequence[str], inputs: str | Sequence[str] = ()
) -> IRModule:
    """A module whose `main` computes the nodes `outputs` from the nodes `inputs`.

    Its parameters are `inputs`, then any parameters of the original that it still needs, then an
    int64 for each size that none of those gives. A cut inside a loop runs one iteration.
    """
    graph = graph_of(mod)
    ends, starts = (
        [graph.named(name) for name in ([names] if isinstance(names, str) else names)]
        for names in (outputs, inputs)
    )
    if not ends:
        raise InputError("a cut needs at least one output")
    return cut_steps(graph, ends, list(dict.fromkeys(starts))).module


def cut_steps(graph: Graph, outputs: Sequence[Step], inputs: Sequence[Step]) -> Piece:
    visible = _visible_steps(outputs, inputs)
    binders: dict[Symbol, Step] = {}
    for step in visible:
        for symbol in binds(step.var.checked_type):
            binders.setdefault(symbol, step)

    # A size that is bound before the cut is passed in, so that it brings no steps with it.
    after = _downstream(graph, visible, inputs)
    needed, sizes = _needed(graph, outputs, inputs, binders, lambda s: s in after or not inputs)
    kept = [step for step in visible if step in needed and step not in inputs]
    _refuse_what_cannot_move(kept, outputs)
    given = [*inputs, *(step for step in kept if step.value is None)]
    bound = {symbol for step in given for symbol in binds(step.var.checked_type)}
    stated = {symbol for step in given for symbol in type_symbols(step.var.checked_type)}
    passed = [
        symbol
        for symbol, binder in binders.items()
        if symbol in sizes and symbol not in bound and (symbol in stated or binder not in needed)
    ]

    names = Names("input")
    params = [Var(names.get(s, _input_name(graph, s)), s.var.checked_type) for s in given]
    renamed: dict[Var, Expr] = {step.var: new for step, new in zip(given, params, strict=True)}
    params += [Var(names.get(s, s.name), TensorType((), "int64", [s])) for s in passed]
    results = [step.var for step in outputs]
    ending = BlockBuilder().finish(results[0] if len(results) == 1 else Tuple(results))
    steps = [Binding(step.var, step.value) for step in kept if step.value is not None]
    functions = [b.function for b in visible[-1].block.outward() if b.function]
    main = Function(
        params,
        bind(join_block(steps, ending), renamed),
        type_params=[each for function in functions for each in function.type_params],
        attrs={"output_names": tuple(step.name for step in outputs)},
    )
    return Piece(with_main(graph.module, main), [*given, *passed])


def dependencies(graph: Graph, step: Step) -> list[Step]:
    """The steps whose values `step` uses, within its own blocks too."""
    used = free_vars(step.value) if step.value is not None else []
    return [graph.of[var] for var in used if var is not step.var]


def _visible_steps(outputs: Sequence[Step], inputs: Sequence[Step]) -> list[Step]:
    """The steps of the innermost block with an output or input, after those of outer blocks."""
    deepest = max([*outputs, *inputs], key=lambda step: len(list(step.block.outward())))
    blocks = list(deepest.block.outward())
    for step in (*outputs, *inputs):
        if step.block.is_group:
            raise InputError(f"{_quoted(step)} is inside a fused group; cut an earlier stage")
        if step.block not in blocks:
            raise InputError(
                f"{_quoted(step)} and {_quoted(deepest)} are in different functions or branches"
            )
    return [step for block in reversed(blocks) for step in block.steps]


def _downstream(graph: Graph, visible: Sequence[Step], inputs: Sequence[Step]) -> set[Step]:
    found = set(inputs)
    for step in visible if inputs else ():
        if not found.isdisjoint(dependencies(graph, step)):
            found.add(step)
    return found


def _needed(
    graph: Graph,
    outputs: Sequence[Step],
    inputs: Collection[Step],
    binders: dict[Symbol, Step],
    may_keep: Callable[[Step], bool],
) -> tuple[set[Step], set[Symbol]]:
    steps: set[Step] = set()
    sizes: set[Symbol] = set()
    pending = [*outputs, *inputs]
    while pending:
        while pending:
            if (step := pending.pop()) not in steps:
                steps.add(step)
                sizes |= type_symbols(step.var.checked_type)
                if step.value is not None and step not in inputs:
                    pending += dependencies(graph, step)
                    sizes |= mentioned_symbols(step.value)
        given = (step for step in steps if step.value is None or step in inputs)
        unbound = sizes - {symbol for step in given for symbol in binds(step.var.checked_type)}
        wanted = (binders[symbol] for symbol in unbound if symbol in binders)
        pending = [step for step in wanted if step not in steps and may_keep(step)]
    return steps, sizes


def _refuse_what_cannot_move(kept: Sequence[Step], outputs: Sequence[Step]) -> None:
    around = {block.owner for step in (*kept, *outputs) for block in step.block.outward()}
    for step in kept:
        if step in around:
            raise InputError(f"the cut would need {_quoted(step)}, which it is inside of")
        if any(isinstance(part, RefType) for part in walk_type(step.var.checked_type)):
            raise InputError(
                f"the cut would lose the writes to the reference {_quoted(step)}; "
                "make what is read from it an input"
            )


def _input_name(graph: Graph, step: Step) -> str:
    """The name of the step's value if that is unique, as a foreign model's inputs are values."""
    hint = step.var.name_hint
    is_own = hint and all(
        hint not in (other.name, other.var.name_hint) for other in graph.steps if other is not step
    )
    return hint if is_own else step.name


def with_main(module: IRModule, main: Function) -> IRModule:
    """`main` and what it calls. That may include the old `main`, which needs another name."""
    names = Names("main")
    for name in ("main", *module.definitions):
        names.get(name, name)
    old, new = names.get(module, "main"), names.get(main, "main")

    def rename(node: Expr) -> Expr:
        is_main = isinstance(node, GlobalVar) and node.name_hint == "main"
        return GlobalVar(old, node.known_type) if is_main else node

    used = without_unused(module.with_functions({**module.definitions, new: main}), [new])
    return module.with_functions(
        {
            {"main": old, new: "main"}.get(name, name): f.with_children([transform(f.body, rename)])
            for name, f in used.definitions.items()
        }
    )


def _quoted(step: Step) -> str:
    return f'"{one_line(step.name)}"'
