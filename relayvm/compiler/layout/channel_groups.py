"""Group normalisation with channels last.

Exporters spell it as a view of shape (images, groups, ...), which is standardised, perhaps scaled
and shifted by group, and viewed as an image again.
"""

from __future__ import annotations

from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ops.core import normalize_axes
from relayvm.ops.elementwise import add, multiply, rsqrt
from relayvm.ops.nn.normalization import standardize
from relayvm.ops.reduction import mean
from relayvm.ops.shape import broadcast_to, reshape
from relayvm.sizes import Size


def groups_channels(view: Expr, image: Expr) -> bool:
    """Whether a view of the channel-first form of `image` has groups of channels on axis 1."""
    if view.rank < 3 or view.dtype != "float32" or view.shape[0] != image.shape[0]:
        return False
    groups, channels = view.shape[1], image.shape[-1]
    are_known = isinstance(groups, int) and isinstance(channels, int)
    return are_known and 0 not in (groups, channels) and channels % groups == 0


def follow_groups(call: Call, image: Expr) -> Expr | None:
    """What `call` makes of `image`, if its first operand is such a view of that."""
    if call.op is standardize:
        if sorted(normalize_axes(call.attrs.axes, call.rank)) != list(range(2, call.rank)):
            return None
        centered = image - _group_means(image, call.shape[1])
        variance = _group_means(centered * centered, call.shape[1])
        return centered * rsqrt(variance + call.attrs.epsilon)
    if call.op not in (add, multiply):
        return None
    view, other = call.args
    per_group = (view.shape[1], *[1] * (view.rank - 2))
    if not isinstance(other, Constant) or other.shape not in (per_group, (1, *per_group)):
        return None
    spread = broadcast_to(reshape(other, [-1, 1]), _channels_by_group(image, view.shape[1]))
    return call.with_children([image, reshape(spread, [-1])])


def _channels_by_group(image: Expr, groups: Size) -> tuple[Size, Size]:
    return groups, image.shape[-1] // groups


def _group_means(image: Expr, groups: Size) -> Expr:
    """For each channel, its group's. Each channel is summed first, since that reads in order."""
    each = mean(image, list(range(1, image.rank - 1)), keepdims=True)
    shape = (image.shape[0], *_channels_by_group(image, groups))
    shared = mean(reshape(each, shape, allowzero=True), [2], keepdims=True)
    return reshape(broadcast_to(shared, shape), each.shape, allowzero=True)
