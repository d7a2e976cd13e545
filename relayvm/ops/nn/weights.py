"""The shapes that layers expect of their weights, so that a model need not annotate them."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.attrs import Attrs
from relayvm.ops.core.shapes import normalize_axis
from relayvm.ops.nn.windows import make_windows, per_axis, spatial_letters
from relayvm.sizes import Size

_Shapes = list[Sequence[Size]]


def per_channel(shape: Sequence[Size], attrs: Attrs) -> _Shapes:
    """Vectors along `axis`: four of them, which is what batch normalisation takes."""
    return [[shape[normalize_axis(attrs.axis, len(shape))]]] * 4


def matrix(shape: Sequence[Size], attrs: Attrs) -> _Shapes:
    """The weight of `nn.dense` or `nn.matmul`, given `units`."""
    if attrs.units is None:
        return []
    inputs = shape[normalize_axis(-2 if attrs.get("transpose_a") else -1, len(shape))]
    return [(attrs.units, inputs) if attrs.get("transpose_b", True) else (inputs, attrs.units)]


def filters(shape: Sequence[Size], attrs: Attrs) -> _Shapes:
    """The weight of a convolution, given `channels` and `kernel_size`."""
    if attrs.channels is None or attrs.kernel_size is None:
        return []
    letters = spatial_letters(len(attrs.data_layout) - 2)
    if len(shape) != len(attrs.data_layout) or "C" not in attrs.data_layout:
        raise TypeCheckError(f"needs an operand in layout {attrs.data_layout}")
    if sorted(attrs.kernel_layout) != sorted(f"OI{letters}"):
        raise TypeCheckError(f'cannot use the kernel layout "{attrs.kernel_layout}"')
    window = per_axis(attrs.kernel_size, len(letters), "kernel_size")
    extents = dict(zip(letters, window, strict=True))
    extents |= {"I": shape[attrs.data_layout.index("C")], "O": attrs.channels}
    grouped = "O" if "output_padding" in attrs else "I"  # Transposing swaps their parts.
    extents[grouped] = sizes.floor_divide(extents[grouped], attrs.groups)
    return [[extents[letter] for letter in attrs.kernel_layout]]


def offsets_and_filters(shape: Sequence[Size], attrs: Attrs) -> _Shapes:
    """Those of a deformable convolution, given `channels` and `kernel_size`."""
    if not (weight := filters(shape, attrs)):
        return []
    extents = dict(zip(attrs.data_layout, shape, strict=True))
    window = per_axis(attrs.kernel_size, 2, "kernel_size")
    down, across = make_windows(window, attrs.strides, attrs.dilation, attrs.padding)
    extents |= {"H": down.places(extents["H"]), "W": across.places(extents["W"])}
    extents["C"] = 2 * attrs.deformable_groups * sizes.product(window)
    return [list(extents.values()), *weight]
