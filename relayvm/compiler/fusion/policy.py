"""Fusion: grouping the steps of a block into kernels.

Steps are visited from last to first. Each tries to join the groups that use it, and otherwise
starts a group of its own, which runs where its last step stood. A group has at most one *root*: a
contraction, a block transform, or reductions along the same rows. By its kind, a step joins

    view, move, generator   all its users, since it is only index arithmetic; but under a loop that
                            reads it again and again, only if it adds no division or stride there
    decoding of weights     all its users, even under a contraction, so that they stay narrow
    `vm.roundable`          all its users, since it only tells them something
    a step of a mask        all its users but a contraction, so that it takes no memory
    dequantising of bytes   all its users but a contraction
    map                     a user that evaluates each of its elements at most once
    reduction               a user that reads it row by row, and has no root of other rows
    contraction, transform  a user that has no root, and reads all of it in place: its epilogue

Nothing else that a contraction reads is computed inside it. Quantising stays with the contraction
that leads up to it, so that bytes are stored and not sums. A step with several users can still join
the first, as one more of its outputs. Last, the groups of each attention are merged. Schedules can
run any group, so these rules decide only speed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.access import Access, Kind, Reads, access_of, continues_decoding
from relayvm.compiler.analysis.groups import Group, primitive_call
from relayvm.compiler.fusion.attention import attention_parts, merges_heads
from relayvm.compiler.fusion.masks import mask_steps
from relayvm.ir.blocks import Binding, is_primitive, join_block, map_blocks, split_block
from relayvm.ir.expr import Call, Expr, TupleGetItem, Var
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.traversal import free_vars
from relayvm.ops.qnn.conversions import dequantize, quantize
from relayvm.ops.shape import broadcast_to
from relayvm.ops.vm.shortcuts import roundable
from relayvm.sizes import Size

# Longer chains gain nothing, and would nest expressions too deeply to render.
_MAX_DEPTH = 32
_MAX_MEMBERS = 128

# The index at which a group stores its results, and that with its leading axes rearranged.
_ALIGNED, _REARRANGED = "aligned", "rearranged"


@compiler_pass("FuseOps", opt_level=1)
def fuse_ops(module: IRModule) -> IRModule:
    """Wrap each group of operators that can run as one kernel in a `Primitive` function."""
    return module.map_functions(lambda function: map_blocks(function, _fuse_block))


def _fuse_block(block: Expr) -> Expr:
    bindings, result = split_block(block)
    fuser = _Fuser(bindings, result)
    fused: list[Binding] = []
    for position, (var, value) in enumerate(bindings):
        if group := fuser.groups.get(position):
            call = primitive_call(group.in_order(), group.outputs)
            whole = var if len(group.outputs) == 1 else Var("", call.checked_type)
            fused.append(Binding(whole, call))
            if whole is not var:
                fused += [Binding(x, TupleGetItem(whole, i)) for i, x in enumerate(group.outputs)]
        elif position in fuser.unfused:
            fused.append(
                Binding(var, value if is_primitive(value) else map_blocks(value, _fuse_block))
            )
    return join_block(fused, result)


@dataclass
class _Use:
    """How a group reads a value: how many elements, at each different index."""

    counts: dict[Hashable, Size] = field(default_factory=dict)
    depth: int = 0
    within: set[Kind] = field(default_factory=set)  # The kinds of root that read it repeatedly.

    def is_at(self, *indices: str) -> bool:
        return len(self.counts) == 1 and next(iter(self.counts)) in indices


def _accepts(group: Group, var: Var, access: Access, use: _Use) -> bool:
    """Applies the table at the top of this file."""
    if use.depth > _MAX_DEPTH or len(group.members) >= _MAX_MEMBERS:
        return False
    if Kind.CONTRACTION in use.within:
        # A dot reads its narrow integers a word at a time.
        has_words = access.keeps_rows or var.dtype not in ("int8", "uint8", "int16")
        return access.kind in (Kind.VIEW, Kind.MOVE) and access.is_affine and has_words
    root = group.root
    match access.kind:
        case Kind.VIEW | Kind.GENERATOR:
            return access.is_affine or not use.within
        case Kind.MOVE:
            return access.keeps_rows or not use.within
        case Kind.MAP:
            # Sizes of one name nearly always agree, so their broadcast repeats nothing.
            reads, count = sum(use.counts.values()), sizes.product(var.shape)
            is_read_once = sizes.tied(reads) <= sizes.tied(count)
            return use.is_at(_ALIGNED) or bool(sizes.prove(is_read_once))
        case Kind.REDUCTION if root is not None:
            is_same_rows = root.kind is Kind.REDUCTION and root.outer_axes == access.outer_axes
            return use.is_at(_ALIGNED) and is_same_rows
        case Kind.REDUCTION:
            return use.is_at(_ALIGNED)
    is_rearranged = use.is_at(_REARRANGED) and access.kind is Kind.CONTRACTION
    is_whole = is_rearranged or (use.is_at(_ALIGNED) and var.shape == group.shape)
    return is_whole and root is None


def _is_broadcast(value: Expr | None) -> bool:
    return isinstance(value, Call) and value.op is broadcast_to


def _dequantises_bytes(value: Expr) -> bool:
    return (
        isinstance(value, Call)
        and value.op is dequantize
        and dtypes.bits(value.args[0].dtype) <= 16
    )


class _Fuser:
    def __init__(self, bindings: Sequence[Binding], result: Expr) -> None:
        self._uses: dict[Expr, dict[Group, _Use]] = defaultdict(lambda: defaultdict(_Use))
        self._first_outside_use: dict[Expr, int] = {result: len(bindings)}
        self._made_by: dict[Expr, Group] = {}
        self.groups: dict[int, Group] = {}
        self.unfused: set[int] = set()
        self._decoders: set[Expr] = set()
        self._leaders: dict[Expr, Expr] = {}  # The contraction whose epilogue a value could be.
        self._awaited: dict[Group, Expr] = {}  # The one that is to be a group's root.
        self._masks = mask_steps(bindings)
        definitions = dict[Expr, Expr](bindings)
        self._repeats = {
            var
            for var, value in bindings
            if merges_heads(value) and _is_broadcast(definitions.get(value.children()[0]))
        }
        for var, value in bindings:
            access = access_of(value)
            if continues_decoding(value, self._decoders):
                self._decoders.add(var)
            elif access.kind is Kind.CONTRACTION:
                self._leaders[var] = var
            elif access.kind in (Kind.MAP, Kind.VIEW):
                for operand in access.operands(value):
                    if operand in self._leaders:
                        self._leaders.setdefault(var, self._leaders[operand])
        for position in reversed(range(len(bindings))):
            self._place(position, bindings[position])
        for group in list(self.groups.values()):
            if group.position in self.groups:
                for part in attention_parts(group, self._private_source):
                    group.members |= self.groups.pop(part.position).members

    def _private_source(self, value: Expr, user: Group) -> Group | None:
        group = self._made_by.get(value)
        is_private = list(self._uses[value]) == [user] and value not in self._first_outside_use
        return (
            group
            if group and is_private and group.position in self.groups and len(group.outputs) == 1
            else None
        )

    def _place(self, position: int, binding: Binding) -> None:
        var, access = binding.var, access_of(binding.value)
        if var in self._repeats:  # Its division finds the head, outside every loop of a product.
            access = replace(access, is_affine=True)
        if (
            access.kind is not Kind.OPAQUE
            and self._uses[var]
            and self._join_users(position, binding, access)
        ):
            return
        # By itself a view costs nothing, and a generator may be only a few instructions.
        if access.kind in (Kind.OPAQUE, Kind.VIEW, Kind.GENERATOR):
            self.unfused.add(position)
            self._first_outside_use.update(dict.fromkeys(free_vars(binding.value), position))
        else:
            group = self._made_by[var] = self.groups[position] = Group(position, var.shape, [var])
            self._join(group, position, binding, _Use({_ALIGNED: sizes.product(var.shape)}))

    def _join_users(self, position: int, binding: Binding, access: Access) -> bool:
        """Returns whether the step is now taken care of."""
        var = binding.var
        uses, outside = self._uses[var], self._first_outside_use.get(var)
        is_free = access.kind in (Kind.VIEW, Kind.MOVE)
        is_tiled = any(Kind.CONTRACTION in use.within for use in uses.values())
        is_mark = isinstance(binding.value, Call) and binding.value.op is roundable
        is_repeated = var in self._masks or _dequantises_bytes(binding.value)
        if var in self._decoders or is_mark or (is_repeated and not is_tiled):
            for group, use in uses.items():
                self._join(group, position, binding, use)
            return outside is None
        first = min(uses, key=lambda group: group.position)
        if self._leaves_its_leader(binding, first, uses[first]):
            return False
        if access.kind is Kind.GENERATOR or (outside is None and (is_free or len(uses) == 1)):
            if not all(_accepts(group, var, access, use) for group, use in uses.items()):
                return False
            for group, use in uses.items():
                self._join(group, position, binding, use)
            return outside is None
        # What has several users can still be one more output of the first.
        is_in_time = access.kind is not Kind.VIEW and (outside is None or outside > first.position)
        use = uses[first]
        # A mask that all layers share would keep the first one's attention from becoming a kernel.
        is_mask = var.dtype == "bool" and first.root is not None and access.kind is Kind.MAP
        if (
            is_in_time
            and not is_mask
            and use.is_at(_ALIGNED)
            and var.shape == first.shape
            and _accepts(first, var, access, use)
        ):
            first.outputs.append(var)
            self._join(first, position, binding, use)
            return True
        return False

    def _leaves_its_leader(self, binding: Binding, group: Group, use: _Use) -> bool:
        """Whether the step quantises a contraction that cannot become the root of `group`."""
        var, value = binding
        if not (isinstance(value, Call) and value.op is quantize and var in self._leaders):
            return False
        if not use.is_at(_ALIGNED, _REARRANGED):
            return True
        leader = self._leaders[var]
        return group.root is not None or self._awaited.setdefault(group, leader) is not leader

    def _join(self, group: Group, position: int, binding: Binding, use: _Use) -> None:
        (var, value), access = binding, access_of(binding.value)
        group.members[position] = binding
        is_root = access.kind in (Kind.REDUCTION, Kind.CONTRACTION, Kind.TRANSFORM)
        if is_root:
            group.root = access
        for number, operand in enumerate(access.operands(value)):
            found, reads = self._uses[operand][group], access.reads[number]
            found.depth = max(found.depth, use.depth + 1)
            found.within |= use.within
            count = sizes.product(operand.shape)
            for index, evaluations in use.counts.items():
                if (same := _index_of(operand, var, index, access, reads, group)) is not None:
                    found.counts[same] = count if same == _ALIGNED else evaluations
                    continue
                total = found.counts[index, var, number] = evaluations * reads.per_element
                if access.kind is Kind.CONTRACTION or (is_root and not sizes.prove(total <= count)):
                    found.within.add(access.kind)


def _index_of(
    operand: Expr, var: Var, index: Hashable, access: Access, reads: Reads, group: Group
) -> Hashable:
    """The index at which `var`, evaluated at `index`, reads `operand`, or None if it is new."""
    if access.kind is Kind.CONTRACTION or (
        access.kind is Kind.REDUCTION and operand.shape != group.shape
    ):
        return None
    if reads.is_aligned and (index == _ALIGNED or operand.shape == var.shape):
        return index
    is_whole = index == _REARRANGED or (index == _ALIGNED and var.shape == group.shape)
    return _REARRANGED if is_whole and access.rearranges_rows else None
