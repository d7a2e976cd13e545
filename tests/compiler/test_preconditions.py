"""Programs that look like what a rewrite is for, but that break one of its assumptions."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from tests.compiler.witnesses import Witnesses, call, module_of, tensor, weight, whole_numbers


def agree(params, result):
    return Witnesses(module_of(params, result), levels=[3]).agree_at()


def test_a_bias_on_an_empty_product_that_is_viewed_with_longer_rows():
    x = tensor("x", 0, 4)
    view = call("reshape", call("nn.matmul", x, weight(4, 6)), [0, 2, 5], allowzero=True)
    assert agree([x], view + weight(2, 5)).shape == (0, 2, 5)


def test_channels_that_are_padded_before_a_convolution_of_blocks_and_cropped_after_it():
    x, cell, widths = tensor("x", 1, 2, 8, 8), (1, 2, 2), [(1, 1), (0, 0), (0, 0)]
    blocks = call("nn.conv2d", call("nn.space_to_batch_nd", x, cell, widths), weight(5, 4, 3, 3))
    assert agree([x], call("nn.batch_to_space_nd", blocks, cell, widths)).shape == (1, 3, 4, 4)


@pytest.mark.parametrize(("shape", "attrs"), [((3, 4), {"axis": 1}), ((3, 1), {"block_size": 2})])
def test_scales_that_are_made_from_the_codes_themselves(shape, attrs):
    codes = tensor("codes", *shape, dtype="uint8")
    real = call("qnn.dequantize", codes, np.float32(4), np.int32(-1))
    scales = call("sqrt", real)
    result = call("qnn.quantize", real, scales, np.int32(0), out_dtype="uint8", **attrs)
    expected = np.rint(np.sqrt(4.0 * (whole_numbers(shape, "uint8") + 1)))
    np.testing.assert_array_equal(agree([codes], result), expected)


def test_a_quantised_scalar_is_transposed():
    x, real = tensor("x", 2), call("qnn.dequantize", np.int8(7), np.float32(0.5), np.int8(1))
    np.testing.assert_array_equal(agree([x], x + call("transpose", real)), whole_numbers([2]) + 3)


def test_a_single_scale_that_is_an_image_gives_its_rank_to_nothing():
    x, y = tensor("x", 1, 4, 1, 1), tensor("y", 3)
    scale = call("nn.conv2d", x, np.ones((1, 4, 1, 1), "float32"))
    witnesses = Witnesses(module_of([x, y], call("qnn.quantize", y, scale, np.int32(0))), [3])
    result = witnesses.agree(np.ones(x.shape, "float32"), np.array([4, -8, 20], "float32"))
    assert result.tolist() == [1, -2, 5]


SQUARE = "nn.dense(%y, abs(expand_dims(%x, axis=1) + %x))"
IS_SHORT = "less(ndarray_size(%x), 100)"


@pytest.mark.parametrize(
    "rest",
    [
        f"%loop(%i + 1, if ({IS_SHORT}) {{ {SQUARE} }} else {{ %y + %x }})",
        f"if ({IS_SHORT}) {{ %loop(%i + 1, {SQUARE}) }} else {{ %loop(%i + 1, %y + %x) }}",
    ],
)
def test_what_a_loop_computes_only_for_short_inputs_takes_no_memory_for_long_ones(rest):
    row = "Tensor[(n), float32]"
    module = relayvm.parse(f"""def @main(%x: {row}) {{
      let %loop = fn (%i: int32, %y: {row}) -> {row} {{ if (%i < 2) {{ {rest} }} else {{ %y }} }};
      %loop(0, %x)
    }}""")
    machine = vm.VirtualMachine(vm.compile(module), memory_limit=1 << 20)
    short, long = whole_numbers([5]), whole_numbers([5000])
    square = abs(short[:, None] + short)
    np.testing.assert_array_equal(machine.run(short).numpy(), short @ square @ square)
    np.testing.assert_array_equal(machine.run(long).numpy(), 3 * long)
