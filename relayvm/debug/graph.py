"""A module as named steps in nested blocks, which is what the other tools here work on."""

from __future__ import annotations

import difflib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from relayvm._text import one_line
from relayvm.debug.memo import remembered
from relayvm.debug.text import matcher
from relayvm.errors import InputError
from relayvm.ir.adt import Constructor, Match, PatternConstructor
from relayvm.ir.blocks import flatten, is_primitive, operand_count, split_block
from relayvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Fatal,
    Function,
    GlobalVar,
    If,
    RefCreate,
    RefRead,
    RefWrite,
    Span,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.op import Op

_MAX_LISTED = 8

_WORDS: dict[type, str] = {
    **{If: "if", Match: "match", Function: "fn", Tuple: "tuple", Fatal: "fatal", Var: "alias"},
    **{RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write", Constant: "constant"},
}


@dataclass(eq=False, repr=False)
class Block:
    """A function's body, an arm, or the inside of a fused group."""

    label: str
    owner: Step | None  # None for a global function.
    function: Function | None  # If it is a function's body.
    steps: list[Step] = field(default_factory=list)
    result: Step | None = None  # None if it is a constant or a global.

    def outward(self) -> Iterator[Block]:
        """This block, and then those around it."""
        yield self
        if self.owner:
            yield from self.owner.block.outward()

    @property
    def is_group(self) -> bool:
        return self.function is not None and is_primitive(self.function)


@dataclass(eq=False, repr=False)
class Step:
    var: Var
    value: Expr | None  # None for a parameter, or a variable of a pattern.
    block: Block
    name: str = ""  # No other step of the module has it.
    inner: list[Block] = field(default_factory=list)
    operands: list[Step] = field(default_factory=list)
    constants: list[Constant] = field(default_factory=list)
    users: list[Step] = field(default_factory=list)

    @property
    def span(self) -> Span | None:
        return (self.value and self.value.span) or self.var.span

    @property
    def source(self) -> str:
        """The name of the foreign node that this step came from, if any."""
        return self.span.source_name if self.span and not self.span.line else ""

    @property
    def stem(self) -> str:
        """The model's name for this step, which other steps may share."""
        place = os.path.basename(str(self.span or ""))
        return self.source or self.var.name_hint or place or self.operator

    @property
    def function(self) -> str:
        *_, outermost = self.block.outward()
        return outermost.label.removeprefix("@")

    @property
    def is_group(self) -> bool:
        return bool(self.inner) and self.inner[0].is_group

    @property
    def is_operator(self) -> bool:
        return isinstance(self.value, Call) and isinstance(self.value.op, Op)

    def is_from(self, original: Step) -> bool:
        """Whether the passes made this step of `original`."""
        if self.is_operator and original.is_operator and original.span:
            return self.span == original.span
        return self.var.name_hint == original.var.name_hint != ""

    @property
    def operator(self) -> str:
        match self.value:
            case None:
                return "parameter" if self.block.function else "field"
            case Call(op=Op(name=name) | Constructor(name_hint=name)):
                return name
            case Call(op=GlobalVar(name_hint=name)) | GlobalVar(name_hint=name):
                return f"@{name}"
            case Call(op=Var(name_hint=name)):
                return f"call %{name}".removesuffix(" %")
            case Call():
                return "fused"
            case TupleGetItem(index=index):
                return f"field {index}"
        return _WORDS.get(type(self.value), "constructor")


class Graph:
    """`module` is in A-normal form, and `steps` holds each of its variables, in order."""

    def __init__(self, module: IRModule) -> None:
        self.module = infer_types(module).map_functions(to_normal_form)
        self.steps: list[Step] = []
        self.of: dict[Expr, Step] = {}
        self._passed: dict[Expr, Expr] = {}  # The argument for each parameter of a fused group.
        self.bodies: dict[Function, Block] = {}
        self.functions = {
            name: self._function(f"@{name}", self.module[name], None)
            for name in sorted(self.module.definitions, key=lambda name: name != "main")
        }
        self._ends = _ends_of_nodes(self.steps)
        self._named = _give_names(self.steps, [ends[0] for ends in self._ends.values()])
        self._variables: dict[str, list[Step]] = defaultdict(list)
        for step in self.steps:
            self._variables[step.var.name_hint].append(step)

    def named(self, name: str) -> Step:
        """The step of that name, or with a variable of that name, or the only one that matches."""
        if not isinstance(name, str):
            raise InputError(f"a node is named by a string, not by {name!r}")
        found = self._exactly(name) or self._exactly(name.removeprefix("%")) or self.matching(name)
        # A group has the names of its last member, and the parts of a node have the node's.
        found = [step for step in found if not step.block.is_group] or found
        found = [step for step in found if step.name == step.stem] or found
        found = [step for step in found if step.name.endswith(name)] or found
        if len(found) == 1:
            return found[0]
        if found:
            listed = "".join(f"\n  {one_line(step.name)}" for step in found[:_MAX_LISTED])
            more = "\n  ..." * (len(found) > _MAX_LISTED)
            raise InputError(f'"{one_line(name)}" fits {len(found):,} nodes:{listed}{more}')
        close = difflib.get_close_matches(name, self._named, n=1)
        hint = f'; did you mean "{one_line(close[0])}"?' if close else ""
        raise InputError(f'no node is named "{one_line(name)}"{hint}')

    def twins(self, step: Step) -> list[Step]:
        """A step, or all that stand for its node if that was imported into several arms."""
        ends = self._ends.get(step.source, [])
        return ends if ends[:1] == [step] else [step]

    def outer(self, var: Expr) -> Step | None:
        """The step of a variable, or of what is passed for it if it is a group's parameter."""
        return self.of.get(self._passed.get(var, var))

    def matching(self, pattern: str) -> list[Step]:
        """The steps with `pattern` in a name, or as their operator. `*` stands for anything."""
        search = matcher(pattern.removeprefix("%"))
        return [
            step
            for step in self.steps
            if search(step.name) or search(step.var.name_hint) or step.operator == pattern
        ]

    def _exactly(self, name: str) -> list[Step]:
        return [self._named[name]] if name in self._named else self._variables.get(name, [])

    def _function(self, label: str, function: Function, owner: Step | None) -> Block:
        block = self.bodies[function] = Block(label, owner, function)
        return self._fill(block, () if block.is_group else function.params, function.body)

    def _fill(self, block: Block, bound: Sequence[Var], body: Expr) -> Block:
        bindings, result = split_block(body)
        for var, value in [*((var, None) for var in bound), *bindings]:
            step = self.of[var] = Step(var, value, block)
            if value is not None:
                self._open(step, value)
            block.steps.append(step)
            self.steps.append(step)
        block.result = self.of.get(result)
        return block

    def _open(self, step: Step, value: Expr) -> None:
        atoms = flatten(value.children()[: operand_count(value)]) if value.children() else [value]
        atoms = [self._passed.get(atom, atom) for atom in atoms]
        step.constants = [atom for atom in atoms if isinstance(atom, Constant)]
        step.operands = list(dict.fromkeys(self.of[atom] for atom in atoms if atom in self.of))
        for operand in step.operands:
            operand.users.append(step)
        match value:
            case If():
                arms = {"then": value.true_branch, "else": value.false_branch}
                step.inner = [self._fill(Block(k, step, None), (), arm) for k, arm in arms.items()]
            case Match():
                for clause in value.clauses:
                    lhs = clause.lhs
                    label = (
                        lhs.constructor.name_hint if isinstance(lhs, PatternConstructor) else "_"
                    )
                    block = Block(label, step, None)
                    step.inner.append(self._fill(block, list(lhs.variables()), clause.rhs))
            case Function():
                step.inner = [self._function(step.stem, value, step)]
            case Call(op=Function() as group):
                self._passed.update(zip(group.params, value.args, strict=True))
                step.inner = [self._function("fused", group, step)]


def graph_of(mod: IRModule | Expr) -> Graph:
    return remembered(mod, Graph, Graph)


def _ends_of_nodes(steps: Sequence[Step]) -> dict[str, list[Step]]:
    """Of the steps that one foreign node became, the last has its value. Each arm may have one."""
    ends: dict[str, list[Step]] = {}
    for step in steps:
        if step.source and not step.block.is_group:
            others = [end for end in ends.get(step.source, ()) if _exclude_each_other(end, step)]
            ends[step.source] = [*others, step]
    return ends


def _exclude_each_other(a: Step, b: Step) -> bool:
    arms = {block.owner: block for block in a.block.outward() if block.owner}
    return any(x.owner and arms.get(x.owner, x) is not x for x in b.block.outward())


def _give_names(steps: Sequence[Step], ends: Sequence[Step]) -> dict[str, Step]:
    """Where steps share a name, an input or else one of `ends` keeps it."""
    inputs = [s for s in steps if s.value is None and s.block.label == "@main"]
    foreign = [step for step in reversed(steps) if step.source]
    named: dict[str, Step] = {}
    for step in sorted([*inputs, *ends, *foreign, *steps], key=lambda step: step.block.is_group):
        if not step.name and named.setdefault(step.stem, step) is step:
            step.name = step.stem
    counts: Counter[str] = Counter()
    for step in steps:
        while not step.name:
            counts[step.stem] += 1
            name = f"{step.stem}#{counts[step.stem] + 1}"
            if named.setdefault(name, step) is step:
                step.name = name
    return named
