"""TVM's `TOpPattern`, the class of an operator, for users' patterns. The compiler needs none."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import cache

ELEMENTWISE, BROADCAST, INJECTIVE, REDUCTION, FUSABLE_OUTPUT, OPAQUE = 0, 1, 2, 3, 4, 8

_NAMES = {
    ELEMENTWISE: """exp expm1 log log2 log10 log1p lgamma sqrt rsqrt erf erfc sigmoid sin cos tan
        sinh cosh tanh asin acos atan asinh acosh atanh floor ceil trunc round round_even abs sign
        negative copy zeros ones full zeros_like ones_like full_like logical_not bitwise_not isnan
        isinf isfinite clip cast cast_like implicit_cast reinterpret trilu fixed_point_multiply
        nn.relu nn.leaky_relu qnn.*quantize""",
    BROADCAST: """add subtract multiply *divide *mod power atan2 copysign maximum minimum *equal
        less greater logical_* bitwise_* *_shift where expand_dims broadcast_to* repeat tile
        nn.bias_add nn.prelu""",
    INJECTIVE: """*reshape* squeeze transpose layout_transform concatenate stack meshgrid reverse*
        split strided_* slice_like sequence_mask matrix_set_diag take gather* adv_index
        unravel_index invert_permutation ndarray_size einsum nn.*pad nn.dilate nn.*_to_*
        nn.batch_flatten nn.upsampling* image.*resize* image.*grid*""",
    REDUCTION: "sum prod mean max min all any argmax argmin variance collapse_sum*",
    FUSABLE_OUTPUT: """*nn.*conv* *nn.*dense *nn.*matmul *nn.*pool?d nn.*softmax nn.batch_norm
        nn.nll_loss nn.sparse_transpose one_hot image.dilation2d vision.roi_*""",
}


@cache
def kind_of(op_name: str) -> int:
    name = op_name.removeprefix("dyn.")
    fitting = (k for k, each in _NAMES.items() if any(fnmatchcase(name, x) for x in each.split()))
    return next(fitting, OPAQUE)
