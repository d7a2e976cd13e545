"""The loop patterns that the schedules of both back ends recognise in a space."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, reductions_in
from relayvm.kernel import traversal
from relayvm.kernel.dots import DOTS
from relayvm.kernel.scalar import Apply, Guard, Lane, Load, Reduce, Scalar, extent_of
from relayvm.kernel.shortcuts import Shortcut, without_mark
from relayvm.sizes import Symbol

_PRODUCTS = ("multiply", *DOTS)
_MIN_PANEL_WIDTH = 16
LARGEST_WINDOW = 49  # The terms of a stencil, which is written out.


@dataclass(frozen=True)
class Product:
    """`total` sums `left` times `right`. Only `right` depends on `column`.

    With `blocks`, `total` covers one block of the depth, and that sums some function of it.
    `shortcut` and `is_roundable` are what its operands say of faster ways to the sum.
    """

    total: Reduce
    left: Scalar
    right: Scalar
    column: Symbol
    blocks: Reduce | None = None
    shortcut: Shortcut | None = None
    is_roundable: bool = False

    @property
    def result(self) -> Reduce:
        return self.total if self.blocks is None else self.blocks

    @property
    def depth_axes(self) -> tuple[Symbol, ...]:
        return (*(() if self.blocks is None else self.blocks.axes), *self.total.axes)

    def term(self, left: Scalar, right: Scalar) -> Scalar:
        """The sum's term on other operands, which a dot may want in either order."""
        body = self.total.body
        assert isinstance(body, Apply)
        pair = (right, left) if self.column in body.args[0].symbols else (left, right)
        return Apply(body.operation, pair, left.dtype)

    @classmethod
    def of(cls, total: Reduce, column: Symbol) -> Product | None:
        term = total.body
        if (
            total.operation != "add"
            or not isinstance(term, Apply)
            or term.operation not in _PRODUCTS
        ):
            return None
        left, right = sorted(term.args, key=lambda factor: column in factor.symbols)
        if column not in right.symbols or column in left.symbols:
            return None
        shortcut, rows = Shortcut.of(right), without_mark(left)
        right = shortcut.weight if shortcut else right
        return cls(total, rows, right, column, None, shortcut, rows is not left)


@dataclass(frozen=True)
class Contraction:
    """A product along a space's last axis. Its right operand is the same for all `rows`."""

    product: Product
    batch: tuple[Symbol, ...]
    rows: tuple[Symbol, ...]

    @classmethod
    def of(cls, space: Space, total: Reduce) -> Contraction | None:
        always = traversal.walk(*space.values, enter=lambda node: not isinstance(node, Guard))
        if (
            not space.axes
            or total not in always
            or (product := Product.of(total, space.axes[-1])) is None
        ):
            return None
        batch = tuple(axis for axis in space.axes[:-1] if axis in product.right.symbols)
        return cls(product, batch, tuple(axis for axis in space.axes[:-1] if axis not in batch))


def find_product(space: Space) -> Contraction | None:
    """The space's only reduction if that is a product, or else a sum over blocks of dots."""
    match reductions_in(*space.values):
        case [total]:
            return Contraction.of(space, total)
        case [Reduce(body=Apply(dot)) as total, Reduce("add") as blocks] if dot in DOTS:
            found = Contraction.of(space, total)
            if found and not total.symbols.isdisjoint(blocks.axes):
                return replace(found, product=replace(found.product, blocks=blocks))
    return None


def find_contraction(space: Space) -> Contraction | None:
    """A product that is worth tiles, because it has rows or comes packed."""
    found = find_product(space)
    return found if found and (found.rows or packed_panels(found.product) is not None) else None


def stored_operand(value: Scalar) -> Load | None:
    """The load that an operand is, but for its dtype, unless data decides its address."""
    while isinstance(value, Apply) and value.operation == "cast":
        (value,) = value.args
    return value if isinstance(value, Load) and not traversal.lookups(value.offset) else None


def packed_panels(product: Product) -> Load | None:
    """The largest of the right operand's loads, if all read whole panels of one width.

    Panels go on past the last column. There are several loads where the weights have scales.
    """
    loads = [load for load in traversal.loads(product.right) if product.column in load.symbols]
    widths = {load.buffer.shape[-1] for load in loads}
    if len(widths) != 1 or not all(_reads_panels(load, product.column) for load in loads):
        return None
    return max(loads, key=lambda load: sizes.bounds(load.buffer.size)[1])


def _reads_panels(load: Load, column: Symbol) -> bool:
    width = load.buffer.shape[-1]
    if not isinstance(width, int) or width < _MIN_PANEL_WIDTH or traversal.lookups(load.offset):
        return False
    lane = Lane(width)
    start = sizes.substitute(load.offset - column % width, {column: Symbol("panel") * width + lane})
    return sizes.divide_exactly(start, width) is not None and lane not in sizes.symbols(start)


@dataclass(frozen=True)
class Attention:
    """`mix`'s left operand is `weights`, a function of the rows of `scores`."""

    scores: Product
    weights: Scalar
    mix: Contraction
    batch: tuple[Symbol, ...]
    rows: tuple[Symbol, ...]


def find_attention(space: Space) -> Attention | None:
    reductions = reductions_in(*space.values)
    mix = Contraction.of(space, reductions[-1]) if len(reductions) > 2 else None
    if mix is None or len(mix.product.total.axes) != 1 or reductions_in(mix.product.right):
        return None
    (key,) = mix.product.total.axes
    (weights,) = on_one_axis([mix.product.left], key)
    # Each pass along the row made the scores afresh. On one axis, they are one node again.
    copies = [node for node in reductions_in(weights) if key in node.symbols]
    if not copies or any(len(copy.axes) != 1 or reductions_in(copy.body) for copy in copies):
        return None
    (depth,) = copies[0].axes
    if any(traversal.substitute(c.body, {c.axes[0]: depth}) is not copies[0].body for c in copies):
        return None
    # The weights take the place of the scores, and both products go by tiles of one height.
    if (scores := Product.of(copies[0], key)) is None or scores.total.dtype != reductions[-1].dtype:
        return None
    rows = tuple(axis for axis in mix.rows if axis not in scores.right.symbols)
    batch = tuple(axis for axis in space.axes[:-1] if axis not in rows)
    return Attention(
        scores, traversal.replace(weights, dict.fromkeys(copies, copies[0])), mix, batch, rows
    )


def on_one_axis(values: Sequence[Scalar], axis: Symbol) -> list[Scalar]:
    """Give every pass along the row the same index, so that what two share is the same node."""
    bound = {axis, *(own for reduction in reductions_in(*values) for own in reduction.axes)}

    def rename(node: Scalar) -> Scalar:
        if not isinstance(node, Reduce) or not node.symbols.isdisjoint(bound):
            return node
        if [extent_of(own) for own in node.axes] != [extent_of(axis)]:
            return node
        body = traversal.substitute(node.body, {node.axes[0]: axis})
        return Reduce(node.operation, (axis,), body, node.dtype)

    return [traversal.transform(value, rename) for value in values]
