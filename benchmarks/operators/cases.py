"""The cases. Each builds one operator, or a few that models use together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from benchmarks.operators.sketch import Sketch

Case: TypeAlias = Callable[[Sketch], Any]

IMAGE = 1, 48, 96.0, 128.0
TOKENS = 2, 384.0, 512
TABLE = 700.0, 900.0
SAME = {"pads": [1, 1, 1, 1]}
END = 2**62


def _scalar(value: float, dtype: str = "float32") -> Any:
    return np.array(value, dtype)


def _list(*values: float) -> Any:
    return np.array(values, "float32")


def _rotary(g: Sketch) -> Any:
    x, cos, sin = g.x(1, 16, 512.0, 64), g.x(512.0, 64), g.x(512.0, 64)
    low, high = g.Split(x, axis=-1, num_outputs=2, results=2)
    return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(high), low, axis=-1), sin))


def _rms_norm(g: Sketch) -> Any:
    x = g.x(*TOKENS, dtype="float16")
    wide = g.Cast(x, to=TensorProto.FLOAT)
    size = g.Sqrt(g.Add(g.ReduceMean(g.Mul(wide, wide), [-1]), _scalar(1e-6)))
    return g.Cast(g.Div(wide, size), to=TensorProto.FLOAT16)


def _channel_shuffle(g: Sketch) -> Any:
    grouped = g.Reshape(g.x(1, 116, 56, 56), [1, 2, 58, 56, 56])
    return g.Reshape(g.Transpose(grouped, perm=[0, 2, 1, 3, 4]), [1, 116, 56, 56])


def _windows(g: Sketch) -> Any:
    return g.Transpose(g.x(1, 8.0, 7, 8.0, 7, 96), perm=[0, 1, 3, 2, 4, 5])


def _photo_to_input(g: Sketch) -> Any:
    pixels = g.Cast(g.x(1, 480.0, 640.0, 3, dtype="uint8"), to=TensorProto.FLOAT)
    return g.Transpose(g.Div(g.Sub(pixels, g.w(3)), _list(58, 57, 57)), perm=[0, 3, 1, 2])


def _input_to_photo(g: Sketch) -> Any:
    pixels = g.Clip(g.Mul(g.x(1, 3, 480.0, 640.0), _scalar(99)), _scalar(0), _scalar(255))
    return g.Transpose(g.Cast(pixels, to=TensorProto.UINT8), perm=[0, 2, 3, 1])


def _distances(g: Sketch) -> Any:
    return g.ReduceSumSquare(g.Sub(g.x(300.0, 1, 16), g.x(1, 400.0, 16)), [-1])


def _recurrent(name: str, gates: int, batch: int, hidden: int) -> Case:
    def build(g: Sketch) -> Any:
        weights = (g.w(1, gates * hidden, n, within=(-0.1, 0.1)) for n in (40, hidden))
        return getattr(g, name)(g.x(100.0, batch, 40), *weights, hidden_size=hidden)

    return build


PRODUCTS: dict[str, Case] = {
    "product": lambda g: g.MatMul(g.x(400.0, 300.0), g.x(300.0, 500.0)),
    "product_of_two_rows": lambda g: g.MatMul(g.x(2, 900.0), g.x(900.0, 1500.0)),
    "product_3x3": lambda g: g.MatMul(g.x(30000.0, 3, 3), g.x(30000.0, 3, 3)),
    "product_of_points": lambda g: g.MatMul(g.x(100000.0, 3), g.w(3, 3)),
    "product_of_batched_vectors": lambda g: g.MatMul(g.x(64.0, 128, 128), g.x(64.0, 128, 1)),
    "product_with_one_column": lambda g: g.MatMul(g.x(4000.0, 256), g.w(256, 1)),
    "product_outer": lambda g: g.Einsum(g.x(700.0), g.x(900.0), equation="i,j->ij"),
    "product_int32": lambda g: g.MatMul(*(g.x(200.0, 200.0, dtype="int32") for _ in range(2))),
    "product_float64": lambda g: g.MatMul(
        g.x(64.0, 512, dtype="float64"), g.w(512, 512, dtype="float64")
    ),
    "determinants": lambda g: g.Det(g.x(5000.0, 3, 3)),
}

CONVOLUTIONS: dict[str, Case] = {
    "conv_pointwise": lambda g: g.Conv(g.x(*IMAGE), g.w(96, 48, 1, 1)),
    "conv_stem": lambda g: g.Conv(g.x(1, 3, 224.0, 224.0), g.w(32, 3, 3, 3), strides=[2, 2]),
    "conv_patches": lambda g: g.Conv(g.x(1, 3, 224, 224), g.w(192, 3, 16, 16), strides=[16, 16]),
    "conv_groups_of_4": lambda g: g.Conv(g.x(*IMAGE), g.w(48, 4, 3, 3), group=12, **SAME),
    "conv_groups_of_8": lambda g: g.Conv(g.x(*IMAGE), g.w(48, 8, 3, 3), group=6, **SAME),
    "conv_depthwise_5": lambda g: g.Conv(g.x(*IMAGE), g.w(48, 1, 5, 5), group=48, pads=[2] * 4),
    "conv_depthwise_3": lambda g: g.Conv(g.x(*IMAGE), g.w(48, 1, 3, 3), group=48, **SAME),
    "conv_depthwise_13": lambda g: g.Conv(g.x(*IMAGE), g.w(48, 1, 13, 13), group=48, pads=[6] * 4),
    "conv_depthwise_twice": lambda g: g.Conv(g.x(*IMAGE), g.w(96, 1, 3, 3), group=48, **SAME),
    "conv_causal": lambda g: g.Conv(g.x(1, 768, 256.0), g.w(768, 1, 4), group=768, pads=[3, 0]),
    "conv_1x7": lambda g: g.Conv(g.x(1, 128, 17.0, 17.0), g.w(128, 128, 1, 7), pads=[0, 3, 0, 3]),
    "conv_edges": lambda g: g.Conv(g.x(1, 1, 480.0, 640.0), g.w(2, 1, 3, 3), **SAME),
    "conv_transposed": lambda g: g.ConvTranspose(g.x(*IMAGE), g.w(48, 24, 2, 2), strides=[2, 2]),
}

IMAGES: dict[str, Case] = {
    "max_pool_2": lambda g: g.MaxPool(g.x(*IMAGE), kernel_shape=[2, 2], strides=[2, 2]),
    "max_pool_3": lambda g: g.MaxPool(g.x(*IMAGE), kernel_shape=[3, 3], **SAME),
    "max_pool_bytes": lambda g: g.MaxPool(
        g.x(*IMAGE, dtype="uint8"), kernel_shape=[2, 2], strides=[2, 2]
    ),
    "max_pool_with_indices": lambda g: g.MaxPool(
        g.x(*IMAGE), kernel_shape=[2, 2], strides=[2, 2], results=2
    ),
    "average_pool_8": lambda g: g.AveragePool(g.x(*IMAGE), kernel_shape=[8, 8], strides=[8, 8]),
    "average_pool_1d": lambda g: g.AveragePool(g.x(8, 64, 1000.0), kernel_shape=[25]),
    "lp_pool": lambda g: g.LpPool(g.x(*IMAGE), kernel_shape=[2, 2], strides=[2, 2]),
    "resize_half": lambda g: g.Resize(g.x(*IMAGE), "", _list(1, 1, 0.5, 0.5), mode="linear"),
    "resize_nearest_1.5": lambda g: g.Resize(g.x(*IMAGE), "", _list(1, 1, 1.5, 1.5)),
    "resize_signal": lambda g: g.Resize(g.x(1, 80, 1000.0), "", _list(1, 1, 4), mode="linear"),
    "space_to_depth": lambda g: g.SpaceToDepth(g.x(1, 48, 96, 128), blocksize=2),
    "photo_to_input": _photo_to_input,
    "input_to_photo": _input_to_photo,
}

REDUCTIONS: dict[str, Case] = {
    "batch_norm": lambda g: g.BatchNormalization(
        g.x(*IMAGE), g.w(48), g.w(48), g.w(48), g.w(48, within=(1, 2))
    ),
    "layer_norm_of_24": lambda g: g.LayerNormalization(g.x(20000.0, 24), g.w(24)),
    "rms_norm_float16": _rms_norm,
    "softmax_of_10": lambda g: g.Softmax(g.x(40000.0, 10)),
    "softmax_middle": lambda g: g.Softmax(g.x(4, 16, 8400.0), axis=1),
    "hardmax": lambda g: g.Hardmax(g.x(*TABLE)),
    "log_sum_exp": lambda g: g.ReduceLogSumExp(g.x(*TABLE), [1]),
    "sum_of_outer_axes": lambda g: g.ReduceSum(g.x(16.0, 48, 28, 28), [0, 2, 3]),
    "sum_int64": lambda g: g.ReduceSum(g.x(*TABLE, dtype="int64"), [1]),
    "min_of_bytes": lambda g: g.ReduceMin(g.x(*TABLE, dtype="uint8"), [1]),
    "max_of_80": lambda g: g.ReduceMax(g.x(8400.0, 80), [1]),
    "argmin_of_5": lambda g: g.ArgMin(g.x(100000.0, 5), axis=1),
    "argmax_of_all": lambda g: g.ArgMax(g.x(500000.0)),
    "distances": _distances,
    "running_total_int64": lambda g: g.CumSum(g.x(*TABLE, dtype="int64"), 1),
    "running_total_backward": lambda g: g.CumSum(g.x(*TABLE), 1, reverse=1),
}

SELECTIONS: dict[str, Case] = {
    "top_1": lambda g: g.TopK(g.x(*TABLE), [1], results=2),
    "top_8_of_64": lambda g: g.TopK(g.x(4096.0, 64), [8], results=2),
    "top_20": lambda g: g.TopK(g.x(64.0, 1000), [20], results=2),
    "top_300": lambda g: g.TopK(g.x(1, 24000.0), [300], results=2),
    "top_5_of_columns": lambda g: g.TopK(g.x(*TABLE), [5], axis=0, results=2),
    "gather_values": lambda g: g.Gather(g.x(50000.0), g.indices(200000.0, below=50000.0)),
    "gather_short_rows": lambda g: g.Gather(g.x(9000.0, 3), g.indices(90000.0, below=9000.0)),
    "gather_middle": lambda g: g.Gather(g.x(*TOKENS), g.indices(200.0, below=384.0), axis=1),
    "scatter_max": lambda g: g.ScatterElements(
        g.x(2000.0, 64), g.indices(9000.0, 64, below=2000.0), g.x(9000.0, 64), reduction="max"
    ),
    "compress_values": lambda g: g.Compress(g.x(300000.0), g.x(300000.0, dtype="bool")),
}

MOVES: dict[str, Case] = {
    "flip": lambda g: g.Slice(g.x(*IMAGE), [-1], [-END], [3], [-1]),
    "every_third": lambda g: g.Slice(g.x(*TABLE), [0], [END], [1], [3]),
    "pad_edge": lambda g: g.Pad(g.x(*IMAGE), [0, 0, 2, 2, 0, 0, 2, 2], mode="edge"),
    "pad_wrap": lambda g: g.Pad(g.x(*IMAGE), [0, 0, 1, 1, 0, 0, 1, 1], mode="wrap"),
    "pad_signal": lambda g: g.Pad(g.x(4, 100000.0), [0, 200, 0, 200], mode="reflect"),
    "expand": lambda g: g.Expand(g.x(8, 1, 256.0, 64), [8, 4, 1, 1]),
    "stack_three": lambda g: g.Concat(*(g.x(*TABLE, 1) for _ in range(3)), axis=2),
    "unstack_four": lambda g: g.Split(g.x(150000.0, 4), axis=1, num_outputs=4, results=4),
    "pad_photo": lambda g: g.Pad(g.x(480.0, 640.0, 3), [2, 2, 0, 2, 2, 0], mode="reflect"),
    "join_any_widths": lambda g: g.Concat(*(g.x(8000.0, n) for n in (20.0, 7.0, 45.0)), axis=1),
    "join_twelve": lambda g: g.Concat(*(g.x(1000.0, 24) for _ in range(12)), axis=1),
    "transpose_float16": lambda g: g.Transpose(g.x(*TABLE, dtype="float16")),
    "transpose_int64": lambda g: g.Transpose(g.x(*TABLE, dtype="int64")),
    "transpose_all_axes": lambda g: g.Transpose(g.x(64.0, 96.0, 80.0)),
    "channel_shuffle": _channel_shuffle,
    "windows": _windows,
    "rotary": _rotary,
}

ELEMENTWISE: dict[str, Case] = {
    "gelu": lambda g: g.Gelu(g.x(*TOKENS)),
    "softplus": lambda g: g.Softplus(g.x(*TOKENS)),
    "prelu": lambda g: g.PRelu(g.x(*IMAGE), g.w(48, 1, 1)),
    "tan": lambda g: g.Tan(g.x(*TABLE, within=(-1, 1))),
    "acos": lambda g: g.Acos(g.x(*TABLE, within=(-1, 1))),
    "erf_float16": lambda g: g.Erf(g.x(*TABLE, dtype="float16")),
    "power": lambda g: g.Pow(g.x(*TABLE, within=(0.1, 3)), g.x(*TABLE)),
    "power_float64": lambda g: g.Pow(
        g.x(*TABLE, dtype="float64", within=(0.1, 3)), _scalar(1.7, "float64")
    ),
    "remainder": lambda g: g.Mod(g.x(*TABLE), _scalar(0.37), fmod=1),
    "divide_int32": lambda g: g.Div(
        g.x(*TABLE, dtype="int32"), g.x(*TABLE, dtype="int32", within=(1, 9))
    ),
    "shift": lambda g: g.BitShift(
        *(g.x(*TABLE, dtype="uint8", within=(0, 8)) for _ in "ab"), direction="LEFT"
    ),
    "compare_int64": lambda g: g.Equal(g.x(700.0, 1, dtype="int64"), g.x(900.0, dtype="int64")),
    "logic": lambda g: g.Xor(g.x(*TABLE, dtype="bool"), g.x(*TABLE, dtype="bool")),
    "scale_short_rows": lambda g: g.Mul(g.x(100000.0, 6), g.x(100000.0, 1)),
    "quantise_by_channel": lambda g: g.QuantizeLinear(
        g.x(*IMAGE), g.w(48, within=(0.01, 0.1)), g.w(48, dtype="int8")
    ),
    "dequantise": lambda g: g.DequantizeLinear(g.x(*IMAGE, dtype="int8"), _scalar(0.1)),
}

LOOPS: dict[str, Case] = {
    "rnn_of_64": _recurrent("RNN", 1, 1, 64),
    "gru_of_48": _recurrent("GRU", 3, 1, 48),
    "lstm_of_32": _recurrent("LSTM", 4, 8, 32),
}

CASES = PRODUCTS | CONVOLUTIONS | IMAGES | REDUCTIONS | SELECTIONS | MOVES | ELEMENTWISE | LOOPS
