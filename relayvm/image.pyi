# Generated from the definitions by `python -m tools.operator_page`.

from collections.abc import Sequence
from relayvm.compat.operators import Operand
from relayvm.ir.expr import Expr
from relayvm.ops.nn.windows import PerAxis
from relayvm.sizes import Size

def affine_grid(data: Operand, target_shape: Sequence[Size], align_corners: bool = True) -> Expr:
    """A grid for `grid_sample`: evenly spaced points under each affine transform of a batch."""
def crop_and_resize(data: Operand, boxes: Operand, box_indices: Operand, crop_size: PerAxis,
        layout: str, method: str = "bilinear", extrapolation_value: float = 0,
        out_dtype: str | None = None) -> Expr:
    """Each box (y1, x1, y2, x2), from 0 to 1, cut from its image and resized to `crop_size`."""
def dilation2d(data: Operand, weight: Operand, strides: PerAxis = (1, 1), padding: PerAxis = (0, 0),
        dilations: PerAxis = (1, 1), data_layout: str = "NCHW", kernel_layout: str = "IHW",
        out_dtype: str = "") -> Expr:
    """The greatest sum of a pixel and its weight in each window. Padding counts as 0."""
def grid_sample(data: Operand, grid: Operand, method: str = "bilinear", layout: str = "NCHW",
        padding_mode: str = "zeros", align_corners: bool = True) -> Expr:
    """`data` at the positions in `grid`, whose axis 1 holds x, y and so on, from -1 to 1."""
def resample(data: Operand, starts: Operand, weights: Operand, axis: int) -> Expr:
    """Weighted sums of the runs that begin at `starts` on an axis, whose edges repeat."""
def resize(data: Operand, scales: Operand, roi: Operand, size: Sequence[Size], axes: Sequence[int],
        method: str = "linear", coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "floor", cubic_alpha: float = -0.5, cubic_exclude: bool = False,
        extrapolation_value: float = 0.0, antialias: bool = False) -> Expr:
    """`data` with the given sizes on `axes`. The attributes mean what they do in `resize2d`.
    `scales` holds the factors from which the sizes were rounded, or is empty. `roi` holds all the
    starts and then all the ends for "tf_crop_and_resize", or is empty. `antialias` widens the
    filter on an axis that shrinks. Interpolation takes floats."""
def resize1d(data: Operand, size: PerAxis, roi: Sequence[float] | None = None, layout: str = "NCW",
        method: str = "linear", coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "", cubic_alpha: float = -0.5, cubic_exclude: int = 0,
        extrapolation_value: float = 0.0, out_dtype: str | None = None) -> Expr:
    """Images resized by method "nearest_neighbor", "linear" or "cubic". With no `rounding_method`,
    positions are rounded under "align_corners", and else floored."""
def resize2d(data: Operand, size: Expr | PerAxis, roi: Expr | Sequence[float] | None = None,
        layout: str = "NCHW", method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel", rounding_method: str = "",
        cubic_alpha: float = -0.5, cubic_exclude: int = 0, extrapolation_value: float = 0.0,
        out_dtype: str | None = None) -> Expr:
    """Images resized by method "nearest_neighbor", "linear" or "cubic". With no `rounding_method`,
    positions are rounded under "align_corners", and else floored."""
def resize3d(data: Operand, size: PerAxis, roi: Sequence[float] | None = None,
        layout: str = "NCDHW", method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel", rounding_method: str = "",
        cubic_alpha: float = -0.5, cubic_exclude: int = 0, extrapolation_value: float = 0.0,
        out_dtype: str | None = None) -> Expr:
    """Images resized by method "nearest_neighbor", "linear" or "cubic". With no `rounding_method`,
    positions are rounded under "align_corners", and else floored."""
