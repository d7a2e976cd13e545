"""Fusion: grouping the steps of a block into kernels.

Steps are visited from last to first, and each joins the group of its earliest user unless that
would repeat work. A group runs where its last step stood. Schedules can run any group, so these
rules decide only speed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from relayvm import sizes
from relayvm.compiler.passes.access import Access, Kind, access_of
from relayvm.ir.blocks import Binding, is_primitive, join_block, operand_count, split_block
from relayvm.ir.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.traversal import free_vars
from relayvm.sizes import Size

# Longer chains gain nothing, and would nest expressions too deeply to render.
_MOST_DEPTH = 32
_MOST_MEMBERS = 128

_ALIGNED = "aligned"  # The index at which the group stores its results.


@compiler_pass("FuseOps", opt_level=1)
def fuse_ops(module: IRModule) -> IRModule:
    """Wrap each group of operators that can run as one kernel in a `Primitive` function."""
    return module.map_functions(
        lambda function: function.with_children([_fuse_block(function.body)])
    )


@dataclass
class _Use:
    """How a group reads a value: how many elements, at each different index."""

    counts: dict[Hashable, Size] = field(default_factory=dict)
    depth: int = 0
    within: set[Kind] = field(default_factory=set)  # The kinds of anchor that read it repeatedly.

    @property
    def is_aligned(self) -> bool:
        return list(self.counts) == [_ALIGNED]


@dataclass(eq=False)
class _Group:
    position: int
    shape: tuple[Size, ...]
    members: list[Binding] = field(default_factory=list)
    outputs: list[Var] = field(default_factory=list)
    anchor: Access | None = None  # Its contraction, or one of its reductions.

    def accepts(self, var: Var, access: Access, use: _Use) -> bool:
        if use.depth > _MOST_DEPTH or len(self.members) >= _MOST_MEMBERS:
            return False
        if Kind.CONTRACTION in use.within:
            return access.kind in (Kind.VIEW, Kind.MOVE) and access.is_affine
        match access.kind:
            case Kind.VIEW | Kind.GENERATOR:
                return access.is_affine or not use.within
            case Kind.MOVE:
                return access.keeps_rows or not use.within
            case Kind.MAP:
                return use.is_aligned or bool(
                    sizes.prove(sum(use.counts.values()) <= sizes.product(var.shape))
                )
            case Kind.REDUCTION if self.anchor is not None:
                is_same_rows = self.anchor.outer_axes == access.outer_axes
                return use.is_aligned and self.anchor.kind is Kind.REDUCTION and is_same_rows
            case Kind.REDUCTION:
                return use.is_aligned
        return use.is_aligned and self.anchor is None and var.shape == self.shape


class _Fuser:
    def __init__(self, bindings: Sequence[Binding], result: Expr) -> None:
        self._uses: defaultdict[Expr, defaultdict[_Group, _Use]] = defaultdict(
            lambda: defaultdict(_Use)
        )
        self._first_outside_use: dict[Expr, int] = {result: len(bindings)}
        self.groups: dict[int, _Group] = {}
        self.unfused: set[int] = set()
        for position in reversed(range(len(bindings))):
            self._place(position, bindings[position])

    def _place(self, position: int, binding: Binding) -> None:
        var, value = binding
        access, uses = access_of(value), self._uses.pop(var, {})
        outside = self._first_outside_use.get(var)
        if access.kind is not Kind.OPAQUE and uses:
            first = min(uses, key=lambda group: group.position)
            is_free = access.kind in (Kind.VIEW, Kind.MOVE, Kind.GENERATOR)
            if (outside is None and (is_free or len(uses) == 1)) or access.kind is Kind.GENERATOR:
                if all(group.accepts(var, access, use) for group, use in uses.items()):
                    for group, use in uses.items():
                        self._join(group, binding, access, use)
                    if outside is None:
                        return
            elif access.kind is not Kind.VIEW and (outside is None or outside > first.position):
                use = uses[first]
                if use.is_aligned and var.shape == first.shape and first.accepts(var, access, use):
                    first.outputs.append(var)
                    self._join(first, binding, access, use)
                    return
        # By itself a view costs nothing, and a generator may be only a few instructions.
        if access.kind in (Kind.OPAQUE, Kind.VIEW, Kind.GENERATOR):
            self.unfused.add(position)
            self._first_outside_use.update(dict.fromkeys(free_vars(value), position))
        else:
            group = self.groups[position] = _Group(position, var.shape, outputs=[var])
            self._join(group, binding, access, _Use({_ALIGNED: sizes.product(var.shape)}))

    def _join(self, group: _Group, binding: Binding, access: Access, use: _Use) -> None:
        var, value = binding
        group.members.append(binding)
        is_anchor = access.kind in (Kind.REDUCTION, Kind.CONTRACTION)
        if is_anchor:
            group.anchor = access
        for number, (operand, reads) in enumerate(
            zip(access.operands(value), access.reads, strict=True)
        ):
            found = self._uses[operand][group]
            found.depth = max(found.depth, use.depth + 1)
            found.within |= use.within
            is_row = access.kind is Kind.REDUCTION and operand.shape == group.shape
            for index, count in use.counts.items():
                is_same_index = reads.is_aligned and (is_row or not is_anchor)
                if is_same_index and (index == _ALIGNED or operand.shape == var.shape):
                    found.counts[index] = (
                        sizes.product(operand.shape) if index == _ALIGNED else count
                    )
                    continue
                total = found.counts[index, var, number] = count * reads.per_element
                is_repeated = not sizes.prove(total <= sizes.product(operand.shape))
                if access.kind is Kind.CONTRACTION or (is_anchor and is_repeated):
                    found.within.add(access.kind)


def _fuse_block(block: Expr) -> Expr:
    bindings, result = split_block(block)
    fuser = _Fuser(bindings, result)
    fused: list[Binding] = []
    for position, (var, value) in enumerate(bindings):
        if group := fuser.groups.get(position):
            call = primitive_call(group.members[::-1], group.outputs)
            whole = var if len(group.outputs) == 1 else Var("", call.checked_type)
            fused.append(Binding(whole, call))
            if whole is not var:
                fused += [
                    Binding(out, TupleGetItem(whole, i)) for i, out in enumerate(group.outputs)
                ]
        elif position in fuser.unfused:
            children, count = value.children(), operand_count(value)
            if count < len(children) and not is_primitive(value):
                value = value.with_children(
                    [*children[:count], *map(_fuse_block, children[count:])]
                )
            fused.append(Binding(var, value))
    return join_block(fused, result)


def primitive_call(members: Sequence[Binding], outputs: Sequence[Var]) -> Call:
    """A call of a `Primitive` function of these operator calls. Single values stay inside it."""
    inside: dict[Expr, Expr] = {}
    params: dict[Expr, Var] = {}

    def operand(atom: Expr) -> Expr:
        if isinstance(atom, Tuple):
            return Tuple(list(map(operand, atom.fields)))
        if atom not in inside and not (isinstance(atom, Constant) and atom.data.size == 1):
            inside[atom] = params[atom] = Var(f"p{len(params)}", atom.checked_type)
        return inside.get(atom, atom)

    steps = []
    for var, value in members:
        steps.append(
            Binding(
                Var(var.name_hint, var.checked_type),
                value.with_children(list(map(operand, value.children()))),
            )
        )
        inside[var] = steps[-1].var
    results = [inside[output] for output in outputs]
    body = join_block(steps, results[0] if len(results) == 1 else Tuple(results))
    function = Function(list(params.values()), body, attrs={"Primitive": 1})
    return Call(function, list(params), span=members[-1].value.span)
