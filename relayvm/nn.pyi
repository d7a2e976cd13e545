# Generated from the definitions by `python -m tools.operator_page`.

from collections.abc import Sequence
from relayvm.compat.builders import TupleWrapper
from relayvm.compat.operators import Operand, Shape
from relayvm.ir.expr import Expr
from relayvm.ops.nn.windows import PerAxis
from relayvm.ops.reduction import Axes
from relayvm.sizes import Size
from relayvm.compat.operators import contrib_conv2d_nchwc as contrib_conv2d_nchwc
from relayvm.compat.operators import dropout as dropout
from relayvm.compat.operators import dropout_raw as dropout_raw
from relayvm.compat.operators import matmul as matmul
from relayvm.compat.operators import pad as pad
from relayvm.compat.operators import sparse_add as sparse_add
from relayvm.compat.operators import sparse_dense as sparse_dense
from relayvm.compat.operators import sparse_transpose as sparse_transpose

def adaptive_avg_pool1d(data: Operand, output_size: PerAxis | None = None, layout: str = "NCW",
        out_layout: str = "") -> Expr:
    """`data` pooled to `output_size`, which by default is its own size."""
def adaptive_avg_pool2d(data: Operand, output_size: PerAxis | None = None, layout: str = "NCHW",
        out_layout: str = "") -> Expr:
    """`data` pooled to `output_size`, which by default is its own size."""
def adaptive_avg_pool3d(data: Operand, output_size: PerAxis | None = None, layout: str = "NCDHW",
        out_layout: str = "") -> Expr:
    """`data` pooled to `output_size`, which by default is its own size."""
def adaptive_max_pool1d(data: Operand, output_size: PerAxis | None = None, layout: str = "NCW",
        out_layout: str = "") -> Expr:
    """`data` pooled to `output_size`, which by default is its own size."""
def adaptive_max_pool2d(data: Operand, output_size: PerAxis | None = None, layout: str = "NCHW",
        out_layout: str = "") -> Expr:
    """`data` pooled to `output_size`, which by default is its own size."""
def adaptive_max_pool3d(data: Operand, output_size: PerAxis | None = None, layout: str = "NCDHW",
        out_layout: str = "") -> Expr:
    """`data` pooled to `output_size`, which by default is its own size."""
def avg_pool1d(data: Operand, pool_size: PerAxis = (1,), strides: PerAxis = (1,),
        dilation: PerAxis = (1,), padding: PerAxis = (0,), layout: str = "NCW",
        out_layout: str = "", ceil_mode: bool = False, count_include_pad: bool = False) -> Expr:
    """The mean of each window. That of integers is rounded towards 0."""
def avg_pool2d(data: Operand, pool_size: PerAxis = (1, 1), strides: PerAxis = (1, 1),
        dilation: PerAxis = (1, 1), padding: PerAxis = (0, 0), layout: str = "NCHW",
        out_layout: str = "", ceil_mode: bool = False, count_include_pad: bool = False) -> Expr:
    """The mean of each window. That of integers is rounded towards 0."""
def avg_pool3d(data: Operand, pool_size: PerAxis = (1, 1, 1), strides: PerAxis = (1, 1, 1),
        dilation: PerAxis = (1, 1, 1), padding: PerAxis = (0, 0, 0), layout: str = "NCDHW",
        out_layout: str = "", ceil_mode: bool = False, count_include_pad: bool = False) -> Expr:
    """The mean of each window. That of integers is rounded towards 0."""
def batch_flatten(data: Operand) -> Expr:
    """`data` with all axes but the first merged."""
def batch_matmul(tensor_a: Operand, tensor_b: Operand, out_dtype: str = "",
        transpose_a: bool = False, transpose_b: bool = True) -> Expr:
    """The products of two stacks of matrices. A stack of one broadcasts."""
def batch_norm(data: Operand, gamma: Operand, beta: Operand, moving_mean: Operand,
        moving_var: Operand, axis: int = 1, epsilon: float = 1e-05, center: bool = True,
        scale: bool = True) -> TupleWrapper:
    """`data` normalised with the given statistics, followed by those statistics. Each channel gets
    one factor and one shift, so an infinite factor may give NaN."""
def batch_to_space_nd(data: Operand, block_shape: Sequence[int],
        crops: Sequence[Sequence[Size]]) -> Expr:
    """The inverse of `space_to_batch_nd`."""
def bias_add(data: Operand, bias: Operand, axis: int = 1) -> Expr:
    """`data` plus one value for each position on an axis, or one for all."""
def broadcast_matmul(tensor_a: Operand, tensor_b: Operand, out_dtype: str = "") -> Expr:
    """The products of the matrices in the last two axes. The other axes broadcast."""
def checked_shape(data: Operand, shape: Shape, what: str = "data") -> Expr:
    """`data`, which must have this shape."""
def col2im(data: Operand, image_shape: Sequence[Size], block_shape: Sequence[Size],
        strides: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1) -> Expr:
    """Overlapping blocks added up in an image. `data` is (batch, channels * block, places...)."""
def conv1d(data: Operand, weight: Operand, strides: PerAxis = (1,), padding: PerAxis = (0,),
        dilation: PerAxis = (1,), groups: int = 1, channels: Size | None = None,
        kernel_size: PerAxis | None = None, data_layout: str = "NCW", kernel_layout: str = "OIW",
        out_layout: str = "", out_dtype: str = "") -> Expr:
    """The correlation of `data` with each filter of `weight`. `I` counts one group's inputs."""
def conv1d_transpose(data: Operand, weight: Operand, strides: PerAxis = (1,),
        padding: PerAxis = (0,), dilation: PerAxis = (1,), groups: int = 1,
        channels: Size | None = None, kernel_size: PerAxis | None = None, data_layout: str = "NCW",
        kernel_layout: str = "IOW", out_layout: str = "", output_padding: PerAxis = (0,),
        out_dtype: str = "") -> Expr:
    """Each element of `data` spread through the filters. `O` counts one group's outputs. A weight
    that is not finite may also meet the zeros around `data`, and give NaN there."""
def conv2d(data: Operand, weight: Operand, strides: PerAxis = (1, 1), padding: PerAxis = (0, 0),
        dilation: PerAxis = (1, 1), groups: int = 1, channels: Size | None = None,
        kernel_size: PerAxis | None = None, data_layout: str = "NCHW", kernel_layout: str = "OIHW",
        out_layout: str = "", out_dtype: str = "") -> Expr:
    """The correlation of `data` with each filter of `weight`. `I` counts one group's inputs."""
def conv2d_transpose(data: Operand, weight: Operand, strides: PerAxis = (1, 1),
        padding: PerAxis = (0, 0), dilation: PerAxis = (1, 1), groups: int = 1,
        channels: Size | None = None, kernel_size: PerAxis | None = None, data_layout: str = "NCHW",
        kernel_layout: str = "IOHW", out_layout: str = "", output_padding: PerAxis = (0, 0),
        out_dtype: str = "") -> Expr:
    """Each element of `data` spread through the filters. `O` counts one group's outputs. A weight
    that is not finite may also meet the zeros around `data`, and give NaN there."""
def conv3d(data: Operand, weight: Operand, strides: PerAxis = (1, 1, 1),
        padding: PerAxis = (0, 0, 0), dilation: PerAxis = (1, 1, 1), groups: int = 1,
        channels: Size | None = None, kernel_size: PerAxis | None = None,
        data_layout: str = "NCDHW", kernel_layout: str = "OIDHW", out_layout: str = "",
        out_dtype: str = "") -> Expr:
    """The correlation of `data` with each filter of `weight`. `I` counts one group's inputs."""
def conv3d_transpose(data: Operand, weight: Operand, strides: PerAxis = (1, 1, 1),
        padding: PerAxis = (0, 0, 0), dilation: PerAxis = (1, 1, 1), groups: int = 1,
        channels: Size | None = None, kernel_size: PerAxis | None = None,
        data_layout: str = "NCDHW", kernel_layout: str = "IODHW", out_layout: str = "",
        output_padding: PerAxis = (0, 0, 0), out_dtype: str = "") -> Expr:
    """Each element of `data` spread through the filters. `O` counts one group's outputs. A weight
    that is not finite may also meet the zeros around `data`, and give NaN there."""
def correlation(data1: Operand, data2: Operand, kernel_size: int, max_displacement: int,
        stride1: int, stride2: int, padding: PerAxis, is_multiply: bool, layout: str) -> Expr:
    """A channel for each displacement of `data2`: the mean product, or distance, over each patch.
    Patches are `stride1` apart, and displacements `stride2`."""
def cross_entropy(predictions: Operand, targets: Operand) -> Expr:
    """The mean over the rows of `-sum(log(predictions) * targets)`."""
def cross_entropy_with_logits(predictions: Operand, targets: Operand) -> Expr:
    """The mean over the rows of `-sum(predictions * targets)`, for log-probabilities."""
def deformable_conv2d(data: Operand, offset: Operand, weight: Operand, strides: PerAxis = (1, 1),
        padding: PerAxis = (0, 0), dilation: PerAxis = (1, 1), deformable_groups: int = 1,
        groups: int = 1, channels: Size | None = None, kernel_size: PerAxis | None = None,
        data_layout: str = "NCHW", kernel_layout: str = "OIHW", out_layout: str = "",
        out_dtype: str = "") -> Expr:
    """`conv2d`, with each tap at each place moved by a (y, x) pair from `offset`. A tap that lands
    above or to the left of the image reads 0."""
def deformed_taps(data: Operand, offset: Operand, kernel_size: Sequence[Size], strides: PerAxis = 1,
        padding: PerAxis = 0, dilation: PerAxis = 1, groups: int = 1,
        sharp_start: bool = False) -> Expr:
    """What each moved tap reads, as (batch, groups, channels per group, taps, places...). The
    channels of `offset` hold, for each group and tap, a move along each axis. A tap fades to 0 over
    one pixel beyond each edge, or with `sharp_start` is 0 anywhere before the first pixel."""
def dense(data: Operand, weight: Operand, units: Size | None = None, out_dtype: str = "") -> Expr:
    """`data` times the transpose of `weight`, whose shape is (units, inputs)."""
def depth_to_space(data: Operand, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Expr:
    """Channels spread over square blocks. In mode "DCR" the channel varies fastest."""
def dilate(data: Operand, strides: Sequence[Size], dilation_value: float = 0.0) -> Expr:
    """The elements of `data` moved `strides` apart, with `dilation_value` between them."""
def fast_softmax(data: Operand, axis: int = -1) -> Expr:
    """Another name for `nn.softmax`."""
def global_avg_pool1d(data: Expr, layout: str = "NCW", out_layout: str = "") -> Expr:
    """Pools each channel to one value. The spatial axes stay, at size 1."""
def global_avg_pool2d(data: Operand, layout: str = "NCHW", out_layout: str = "") -> Expr:
    """One value for each image and channel, with height and width kept as 1."""
def global_avg_pool3d(data: Expr, layout: str = "NCDHW", out_layout: str = "") -> Expr:
    """Pools each channel to one value. The spatial axes stay, at size 1."""
def global_max_pool1d(data: Expr, layout: str = "NCW", out_layout: str = "") -> Expr:
    """Pools each channel to one value. The spatial axes stay, at size 1."""
def global_max_pool2d(data: Operand, layout: str = "NCHW", out_layout: str = "") -> Expr:
    """One value for each image and channel, with height and width kept as 1."""
def global_max_pool3d(data: Expr, layout: str = "NCDHW", out_layout: str = "") -> Expr:
    """Pools each channel to one value. The spatial axes stay, at size 1."""
def group_norm(data: Operand, gamma: Operand, beta: Operand, num_groups: int, axis: int = 1,
        epsilon: float = 1e-05, center: bool = True, scale: bool = True) -> Expr:
    """Each group of channels of each image standardised, then scaled and shifted by channel."""
def instance_norm(data: Operand, gamma: Operand, beta: Operand, axis: int = 1,
        epsilon: float = 1e-05, center: bool = True, scale: bool = True) -> Expr:
    """Each channel of each image standardised, then scaled and shifted."""
def l2_normalize(data: Operand, eps: float, axis: Axes = None) -> Expr:
    """`data / sqrt(max(sum of squares, eps))`."""
def layer_norm(data: Operand, gamma: Operand, beta: Operand, axis: int = -1, epsilon: float = 1e-05,
        center: bool = True, scale: bool = True) -> Expr:
    """`data` standardised along one axis, then scaled by `gamma` and shifted by `beta`."""
def leaky_relu(data: Operand, alpha: float = 0.01) -> Expr:
    """`data`, with what is negative scaled by `alpha`."""
def log_softmax(data: Operand, axis: int = -1) -> Expr:
    """The logarithm of `softmax`."""
def lrn(data: Operand, size: int = 5, axis: int = 1, bias: float = 2, alpha: float = 1e-05,
        beta: float = 0.75, before: int | None = None) -> Expr:
    """`data / (bias + alpha * mean square of a window) ** beta`. The window starts `before`
    elements early, by default `size // 2`."""
def max_pool1d(data: Operand, pool_size: PerAxis = (1,), strides: PerAxis = (1,),
        dilation: PerAxis = (1,), padding: PerAxis = (0,), layout: str = "NCW",
        out_layout: str = "", ceil_mode: bool = False) -> Expr:
    """The greatest element in each window."""
def max_pool2d(data: Operand, pool_size: PerAxis = (1, 1), strides: PerAxis = (1, 1),
        dilation: PerAxis = (1, 1), padding: PerAxis = (0, 0), layout: str = "NCHW",
        out_layout: str = "", ceil_mode: bool = False) -> Expr:
    """The greatest element in each window."""
def max_pool3d(data: Operand, pool_size: PerAxis = (1, 1, 1), strides: PerAxis = (1, 1, 1),
        dilation: PerAxis = (1, 1, 1), padding: PerAxis = (0, 0, 0), layout: str = "NCDHW",
        out_layout: str = "", ceil_mode: bool = False) -> Expr:
    """The greatest element in each window."""
def max_pool_indices(data: Operand, pool_size: Sequence[Size], strides: PerAxis = 1,
        dilation: PerAxis = 1, padding: PerAxis = 0, ceil_mode: bool = False,
        column_major: bool = False) -> Expr:
    """The flat position in channel-first `data` of each window's first greatest element. With
    `column_major`, the first axis of an image varies fastest. An empty window gives -1."""
def mirror_pad(data: Operand, pad_width: Sequence[Sequence[Size]], mode: str = "SYMMETRIC") -> Expr:
    """`data` extended by its mirror image. Only mode "SYMMETRIC" repeats the edge."""
def nll_loss(predictions: Operand, targets: Operand, weights: Operand, reduction: str = "mean",
        ignore_index: int | None = -100) -> Expr:
    """Minus the weighted prediction for each target's class, which is on axis 1."""
def prelu(data: Operand, alpha: Operand, axis: int = 1) -> Expr:
    """`leaky_relu` with one slope for each position on an axis."""
def relu(data: Operand) -> Expr:
    """`data`, with 0 for what is negative."""
def softmax(data: Operand, axis: int = -1) -> Expr:
    """`exp(data)`, scaled to sum to 1 along an axis."""
def space_to_batch_nd(data: Operand, block_shape: Sequence[int], paddings: Sequence[Sequence[Size]],
        pad_value: float = 0) -> Expr:
    """`data` padded, and each position of a block made into batch entries of its own."""
def space_to_depth(data: Operand, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Expr:
    """The inverse of `depth_to_space`."""
def standardize(data: Operand, axes: Sequence[int] = (-1,), epsilon: float = 1e-05) -> Expr:
    """`data` at mean 0 and variance 1 over several axes: a normalisation without its weights."""
def upsampling(data: Operand, scale_h: Expr | float = 1, scale_w: Expr | float = 1,
        layout: str = "NCHW", method: str = "nearest_neighbor",
        align_corners: bool = False) -> Expr:
    """Images scaled by method "nearest_neighbor", "bilinear" or "bicubic"."""
def upsampling3d(data: Operand, scale_d: Expr | float = 1, scale_h: Expr | float = 1,
        scale_w: Expr | float = 1, layout: str = "NCDHW", method: str = "nearest_neighbor",
        coordinate_transformation_mode: str = "half_pixel") -> Expr:
    """Volumes scaled by method "nearest_neighbor" or "trilinear"."""
def weighted_losses(predictions: Operand, targets: Operand, weights: Operand,
        ignore_index: int | None = None) -> TupleWrapper:
    """For each target, minus its weighted prediction, and that weight. Ignored ones give zeros."""
