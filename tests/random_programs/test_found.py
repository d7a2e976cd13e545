"""Programs on which the witnesses once disagreed, made small, with their right values."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.errors import ExecutionError, TypeCheckError
from relayvm.frontend import import_model
from relayvm.ir.infer import infer_types
from tests.compiler.test_winograd import assert_within_bound, convolution
from tests.compiler.witnesses import Witnesses, call, module_of, tensor, weight, whole_numbers
from tests.export.runtime import check as check_export
from tests.frontend.onnx.nodes import node_model
from tests.frontend.oracle import reference
from tests.random_programs import exported
from tests.random_programs.generator import Program
from tests.random_programs.oracle import Oracle
from tests.random_programs.rounding.step import CPU, UndecidedError
from tests.random_programs.worker import Worker


@pytest.mark.parametrize(
    ("dtype", "padding", "length"),
    [("int64", 4, 11), ("float64", 4, 11), ("float32", 8, 19), ("int32", 12, 19)],
)
def test_padding_that_fills_a_whole_register(dtype, padding, length):
    x = tensor("x", 1, 4, 3, length, dtype=dtype)
    attrs = {"padding": [1, padding, 1, 2], "dilation": [1, 2], "groups": 4}
    convolved = call("nn.conv2d", x, weight(8, 1, 3, 5, dtype=dtype), **attrs)
    Witnesses(module_of([x], convolved)).agree_at()


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_eight_bytes_under_more_masks_than_there_are_registers(dtype):
    x = tensor("x", 2, 8, 4, 9, dtype=dtype)
    filters = weight(8, 1, 3, 3, dtype=dtype)
    convolved = call("nn.conv2d", x, filters, padding=[2, 2, 2, 1], groups=8)
    Witnesses(module_of([x], convolved)).agree_at()


def test_a_masked_load_under_arithmetic_with_the_same_mask():
    """It is of a tensor in the arena, which only a worker guards."""
    module = relayvm.parse(
        """def @main(%x: Tensor[(m, 1, 1, 3), float32], %axis: Tensor[(1), int64],
                     %y: Tensor[(k, 1, 1), float32], %z: Tensor[(1, 1, 1), float32]) {
          let %v: Tensor[(a, b, c), float32] = dyn.squeeze(%x, %axis);
          let %left = concatenate((%v, %v, %v, broadcast_to(%y, shape=[k, b, c]), %v));
          let %right = broadcast_to(%z, shape=[k + 4 * a, b, c]);
          nn.broadcast_matmul(%left, transpose(%right, axes=[0, 2, 1]))
        }"""
    )
    one = np.ones((1, 1, 1), "float32")
    inputs = [np.ones((0, 1, 1, 3), "float32"), np.array([2]), one, -one]
    with Worker() as worker:
        assert worker.check(Program(module, [inputs])) is None
    assert Witnesses(module).agree(*inputs).item() == -3


def test_an_axis_that_is_divided_by_its_own_broadcast_length():
    witnesses = Witnesses(
        """def @main(%x: Tensor[(6, m), float32], %y: Tensor[(c), float32]) {
          abs(reshape(%x + %y, newshape=[6 * broadcast(c, m)], allowzero=True))
        }"""
    )
    for c in (1, 5):
        assert witnesses.agree_at(m=5, c=c).shape == (30,)


@pytest.mark.parametrize(
    ("given", "call_", "wanted"),
    [
        ("1, m, 16", "reshape(%x, newshape=[m, 16])", (0, 16)),
        ("2, m, 16", "reshape(%x, newshape=[0, 16, m])", (2, 16, 0)),
        ("m, 6 * m", "reshape(%x, newshape=[-1, 2 * m, m])", (3, 0, 0)),
        ("m, 4, 2", "contrib_reverse_reshape(%x, newshape=[4, m, 0])", (4, 0, 2)),
    ],
)
def test_a_size_in_a_new_shape_is_no_code_when_it_is_zero(given, call_, wanted):
    witnesses = Witnesses(f"def @main(%x: Tensor[({given}), int8]) {{ {call_} }}")
    empty = np.zeros(eval(given, {"m": 0}), "int8")
    assert witnesses.agree(empty).shape == wanted


def test_a_size_in_a_new_shape_is_no_code_when_a_pass_finds_it_to_be_zero():
    witnesses = Witnesses(
        """def @main(%x: Tensor[(3, 4), int8]) {
          let %none: Tensor[(k, 1), int32] = argwhere(zeros(shape=[5], dtype="bool"));
          reshape(strided_slice(%x, begin=[0], end=[k], axes=[1]), newshape=[k, 3])
        }"""
    )
    assert witnesses.agree_at().shape == (0, 3)


WRAPS = """def @main(%x: Tensor[(n), bool], %y: Tensor[(m), bool]) {{
  let %large = ndarray_size(%x) * 4096 * ndarray_size(%y);
  {}
}}"""


def test_int32_arithmetic_on_sizes_wraps():
    inputs = np.zeros(1024, bool), np.zeros(513, bool)
    assert Witnesses(WRAPS.format("%large + 1")).agree(*inputs) == 1024 * 4096 * 513 + 1 - 2**32


@pytest.mark.parametrize(
    "use", ["%large < 0", "%large / 3", "maximum(%large, 9)", 'cast(%large, dtype="int64")']
)
def test_a_size_that_has_wrapped_is_not_taken_for_the_whole(use):
    witnesses = Witnesses(WRAPS.format(use))
    witnesses.agree_at(n=1024, m=511)
    for machine in witnesses.machines:
        with pytest.raises(ExecutionError, match="2151677952, which overflows int32"):
            machine.run(np.zeros(1024, bool), np.zeros(513, bool))


@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge", "symmetric"])
def test_exported_padding_repeats_nothing_that_it_removed(mode):
    x = tensor("x", 6)
    padded = [call("nn.pad", x, 0, [sides], mode) for sides in ((-1, 7), (7, -2))]
    check_export(module_of([x], *padded), [np.arange(6, dtype="float32")])


def test_exports_that_onnx_runtime_has_no_kernel_for():
    image, rows = tensor("image", 1, 2, 5, dtype="float64"), tensor("rows", 3, dtype="float16")
    module = module_of(
        [image, rows],
        call("nn.conv1d", image, weight(3, 2, 2, dtype="float64")),
        call("scatter_nd", rows, np.array([[0, 2, 0]]), rows, "add"),
        call("scatter_elements", rows, np.array([0, 2, 0]), rows, 0, "max"),
    )
    check_export(module, [whole_numbers([1, 2, 5], "float64"), whole_numbers([3], "float16")])


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_sampling_far_outside_an_image(method, padding_mode):
    image, grid = tensor("image", 1, 1, 3, 3), tensor("grid", 1, 2, 1, 4)
    sampled = call("image.grid_sample", image, grid, method, "NCHW", padding_mode)
    places = np.array([[np.inf, -np.inf, np.nan, 2.0**20], [0, 0, 0, 0]], "float32")
    Witnesses(module_of([image, grid], sampled)).agree(
        np.arange(9, dtype="float32").reshape(1, 1, 3, 3), places.reshape(1, 2, 1, 4)
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_overlap_of_half_precision_boxes_is_not_rounded(dtype):
    """It is 1/3, which either format would move to the threshold's other side."""
    threshold, count = {"float16": (0.3333, 1), "bfloat16": (0.3335, 2)}[dtype]
    witnesses = Witnesses(
        f"""def @main(%boxes: Tensor[(1, 2, 4), float32], %scores: Tensor[(1, 1, 2), float32]) {{
          vision.keep_boxes(cast(%boxes, dtype="{dtype}"), %scores, {threshold}f, 0f, limit=2).1
        }}"""
    )
    boxes = np.array([[[0, 0, 1, 2], [0, 1, 1, 3]]], "float32")
    assert witnesses.agree(boxes, np.ones((1, 1, 2), "float32")).item() == count


def test_a_mask_value_wraps_like_any_integer():
    witnesses = Witnesses(
        """def @main(%x: Tensor[(2, 1), uint8], %n: Tensor[(1), int32]) {
          sequence_mask(%x, %n, mask_value=-1f)
        }"""
    )
    assert witnesses.agree(np.ones((2, 1), "uint8"), np.ones(1, "int32")).tolist() == [[1], [255]]


@pytest.mark.parametrize(
    ("name", "dtype"), [("qnn.quantize", "float32"), ("qnn.dequantize", "uint8")]
)
def test_a_scale_is_a_float(name, dtype):
    x, scale = tensor("x", 3, dtype=dtype), tensor("scale", dtype="int16")
    with pytest.raises(TypeCheckError, match="scale of dtype int16"):
        Witnesses(module_of([x, scale], call(name, x, scale, np.int32(28))))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ("n, 8", [0]),
        ("n, 64, 4", [0, 1]),
        ("n, 2, 4", [0, 2]),
        ("n", [0]),
        ("n, 32, 32", [0, 1, 2]),
    ],
)
def test_a_long_sum_keeps_its_digits(shape, axes):
    """Added one by one, two million tenths come out up to a fiftieth too large."""
    text = f"def @main(%x: Tensor[({shape}), float32]) {{ sum(%x, axis={axes}) }}"
    tenths = np.full(2**21, 0.1, "float32").reshape(eval(shape, {"n": -1}))
    found = vm.VirtualMachine(vm.compile(relayvm.parse(text))).run(tenths).numpy()
    np.testing.assert_allclose(found, tenths.sum(tuple(axes), float), rtol=3e-6)


def test_half_precision_is_quantised_in_float32():
    """3 / 0.0822 is just under 36.5, and would round to it in float16."""
    x, scale = tensor("x", 1, dtype="float16"), tensor("scale", dtype="float16")
    witnesses = Witnesses(module_of([x, scale], call("qnn.quantize", x, scale, np.int32(0))))
    assert witnesses.agree(np.array([3], "float16"), np.float16(0.0822)).item() == 36


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_export_divides_the_least_integer_by_minus_one(dtype):
    a, b = tensor("a", 4, dtype=dtype), tensor("b", 4, dtype=dtype)
    results = [call(name, a, b) for name in ("divide", "mod", "floor_divide", "floor_mod")]
    given = [[np.iinfo(dtype).min, 7, -7, 7], [-1, -1, 2, -2]]
    check_export(module_of([a, b], *results), [np.array(x, dtype) for x in given])


def test_an_exported_angle_keeps_nan():
    y, x = tensor("y", 3), tensor("x", 3)
    given = np.array([[0, np.nan, 0], [np.nan, 0, -1]], "float32")
    check_export(module_of([y, x], call("atan2", y, x)), list(given))


@pytest.mark.parametrize("method", ["nearest_neighbor", "linear"])
def test_an_empty_axis_cannot_grow_even_if_the_result_is_empty(method):
    x = tensor("x", 1, 2, "n", "n")
    size = [x.shape[2] + 3, 2 * x.shape[2]]
    witnesses = Witnesses(module_of([x], call("image.resize2d", x, size=size, method=method)))
    witnesses.agree_at(n=2)
    witnesses.refuse(np.zeros((1, 2, 0, 0), "float32"))


def test_a_kernel_compares_the_least_int64_as_the_vm_does():
    x, k = tensor("x", "m", dtype="int8"), tensor("k", 1, dtype="int64")
    witnesses = Witnesses(module_of([x, k], call("dyn.topk", x, k, ret_type="values")))
    assert witnesses.agree(np.int8([1, 3, 2]), np.int64([-(2**63)])).tolist() == [3, 2, 1]


def test_a_code_that_changes_the_rank_is_refused_in_data():
    x, codes = tensor("x", "m"), tensor("codes", 1, dtype="int32")
    witnesses = Witnesses(module_of([x, codes], call("dyn.reshape", x, codes)))
    witnesses.refuse(np.zeros(3, "float32"), np.int32([-2]))


def test_a_convolution_whose_heavy_taps_meet_padding():
    """The last row's own terms are light, but Winograd's method mixes in the heavy taps."""
    rng = np.random.default_rng(0)
    rows = np.array([0.2, 0.3, 2.5])[:, None]
    filters = (rng.normal(size=(35, 32, 3, 3)) * rows).astype("float32")
    images = rng.normal(size=(8, 32, 8, 16)).astype("float32")
    assert_within_bound(vm.VirtualMachine(vm.compile(convolution(filters))), images, filters)


@pytest.mark.parametrize(
    ("name", "shape", "good", "bad"),
    [
        ("dyn.expand_dims", [1], [1], [4]),
        ("dyn.squeeze", [1, 1], [-1], [2]),
        ("dyn.squeeze", [1, 1], [1, 0], [1, -1]),
        ("dyn.tile", [0], [4], [-4]),
    ],
)
def test_an_operand_is_checked_though_every_valid_one_gives_the_same(name, shape, good, bad):
    x, operand = tensor("x", *shape), tensor("operand", len(good), dtype="int64")
    witnesses = Witnesses(module_of([x, operand], call(name, x, operand)))
    witnesses.agree(np.ones(shape, "float32"), np.int64(good))
    witnesses.refuse(np.ones(shape, "float32"), np.int64(bad))


def test_a_function_that_is_written_in_a_branch_is_a_limit_of_the_export():
    module = relayvm.parse(
        """def @main(%c: bool, %x: float32) {
          %0 = if (%c) { fn (%a: float32) { abs(%a) } } else { fn (%b: float32) { %b } };
          %0(%x)
        }"""
    )
    counts = Counter()
    assert exported.export(module, counts) is None
    assert counts == {"not exported for a chosen function": 1}


def test_float64_waves_near_their_zeros():
    """ONNX Runtime loses digits there, which relayvm must keep."""
    x = tensor("x", 12, dtype="float64")
    angles = np.arange(1, 13) * np.pi / 2 + 1e-6
    with Worker() as worker:
        module = infer_types(module_of([x], call("sin", x), call("cos", x)))
        assert worker.check(Program(module, [[angles]])) is None


def dequantised(codes, scale=0.5, zero=0, **attrs):
    return call("qnn.dequantize", codes, np.float32(scale), zero, **attrs)


@pytest.mark.parametrize(("size", "ceil_mode"), [(2, False), (3, True)])
def test_a_window_of_padding_beside_no_bytes(size, ceil_mode):
    x = tensor("x", 1, 2, "n", dtype="uint8")
    attrs = {"strides": [2], "padding": [1, 1], "ceil_mode": ceil_mode}
    witnesses = Witnesses(module_of([x], call("nn.max_pool1d", dequantised(x), [size], **attrs)))
    assert witnesses.agree_at(n=0).tolist() == [[[-np.inf]] * 2]


def test_an_integer_product_checks_its_units():
    x, y = tensor("x", 3, 8, dtype="int8"), tensor("y", "n")
    operands = dequantised(x), dequantised(weight(5, 8, dtype="int8"))
    witnesses = Witnesses(module_of([x, y], call("nn.dense", *operands, units=y.shape[0])))
    witnesses.agree_at(n=5)
    witnesses.refuse(np.zeros((3, 8), "int8"), np.zeros(4, "float32"))


def test_terms_that_cancel_before_a_tiny_output_scale():
    x = tensor("x", 2, dtype="int32")
    total = dequantised(x, 2.0**60) + dequantised(-x, 2.0**60)
    codes = call("qnn.quantize", total, np.float32(2.0**-60), np.int8(7))
    assert Witnesses(module_of([x], codes)).agree(np.int32([999, 1])).tolist() == [7, 7]


@pytest.mark.parametrize(
    ("code", "zero"),
    [
        (np.uint8(255), np.int32(-(2**31))),
        (np.int16(0), np.int64(2**33)),
        (np.uint64(2**63), np.uint64(0)),
    ],
)
def test_a_code_far_from_its_zero_point(code, zero):
    x = tensor("x", dtype=code.dtype.name)
    found = Witnesses(module_of([x], dequantised(x, 1, zero))).agree(code)
    assert found == np.float32(int(code) - int(zero))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_quantising_saturates_at_64_bits(dtype):
    x, limits = tensor("x", 2), np.iinfo(dtype)
    codes = call("qnn.quantize", x, np.float32(1), np.int32(0), out_dtype=dtype)
    found = Witnesses(module_of([x], codes)).agree(np.float32([-1e30, 1e30]))
    assert found.tolist() == [limits.min, limits.max]


@pytest.mark.parametrize(
    "change",
    [
        {"out_dtype": "float64"},
        {"row_scales": np.ones((1, 1, 1))},
        {"row_scales": np.full((3, 2), np.inf)},
        {"scale": np.inf},
        {"row_scales": np.full((3, 2), 2.0**125), "scale": 2.0**-120},
        {"most": 0, "zero": np.float32(2.0**-20)},
    ],
    ids=" ".join,
)
def test_a_product_by_blocks_is_the_plain_product(change):
    row_scales = change.get("row_scales", np.ones((3, 2))).astype("float32")
    x, scales = tensor("x", 3, 64, dtype="int8"), tensor("scales", *row_scales.shape)
    rows = call("qnn.dequantize", x, scales, 0, block_size=32)
    codes = weight(80, 64, dtype="int8", most=change.get("most", 3))
    each = np.full((80, 2), change.get("scale", 1))
    weights = dequantised(codes, each, change.get("zero", 0), block_size=32)
    product = call("nn.dense", rows, weights, out_dtype=change.get("out_dtype", ""))
    given = whole_numbers((3, 64), "int8"), row_scales
    Witnesses(module_of([x, scales], product)).agree(
        *given, compare=partial(np.testing.assert_array_equal, strict=True)
    )


def test_unpacked_panels_are_not_a_cast():
    x = tensor("x", 3, 80)
    matrix = call("squeeze", call("vm.unpack_panels", weight(1, 5, 80, 16), units=80), [0])
    scaled = call("vm.unpack_panels", weight(1, 5, 80, 16), units=80) * 2
    Witnesses(module_of([x], call("nn.dense", x, matrix), scaled)).agree_at()


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_move_that_takes_only_floats(is_constant):
    x = tensor("x", 2, 700, 3, dtype="int8")
    codes = weight(*x.shape, dtype="int8") if is_constant else x
    Witnesses(module_of([x], call("nn.adaptive_max_pool1d", dequantised(codes), [3]))).agree_at()


def test_an_average_whose_sum_overflows_is_infinite_as_in_onnx_runtime():
    """The interpreter adds in float64, so the oracle must leave those outputs open."""
    image = np.ones((1, 16, 4, 4), "float32")
    image[:, :, 0, :3] = np.finfo("float32").min
    model, feed = node_model("AveragePool", image, kernel_shape=[2, 2], strides=[2, 2])
    module = import_model(model)
    got = vm.VirtualMachine(vm.compile(module)).run(image).numpy()
    assert got[0, 0].tolist() == [[-np.inf, image.min() / 4], [1, 1]]
    np.testing.assert_array_equal(got, *reference(model, feed))
    with Worker() as worker:
        assert worker.check(Program(module, [[image]])) is None


def test_a_vast_k_is_refused_before_it_takes_memory():
    witnesses = Witnesses(
        """def @main(%x: Tensor[(4), int8], %k: int64) { dyn.topk(%x, %k, ret_type="values") }"""
    )
    x = np.int8([1, 4, 2, 3])
    witnesses.refuse(x, np.int64(2**40), match="cannot choose 1099511627776 of 4")
    assert witnesses.agree(x, np.int64(4)).tolist() == [4, 3, 2, 1]


def test_rows_with_nothing_finite_are_left_open_in_blocks():
    """Such rows have no magnitude, which the oracle took to mean that nothing was rounded."""
    weights = np.random.default_rng(0).uniform(0.9, 1.1, (128, 128)).astype("float32")
    x = tensor("x", 2, 128)
    module = module_of([x], call("nn.matmul", x, relayvm.const(weights)))
    rows = np.full((2, 128), np.inf, "float32")
    (exact,), (coarse,) = (
        Oracle(module, CPU._replace(precision=n)).expect([rows]) for n in (16, 8)
    )
    assert exact.mismatch(rows * np.nan) and not coarse.mismatch(rows * np.nan)
    assert not exact.mismatch(vm.VirtualMachine(vm.compile(module, precision=16)).run(rows).numpy())


def test_a_reshape_takes_only_one_minus_one_from_a_run():
    witnesses = Witnesses(
        "def @main(%x: Tensor[(n), int8], %to: Tensor[(3), int64]) { dyn.reshape(%x, %to) }"
    )
    for length in (0, 5):
        witnesses.refuse(np.zeros(length, "int8"), np.int64([-1, 5, -1]))
    assert witnesses.agree(np.zeros(10, "int8"), np.int64([1, 5, -1])).shape == (1, 5, 2)


@pytest.mark.parametrize(
    "table",
    [
        "nn.pad(%x, 1f, pad_width=[[0, 0], [0, 2]])",
        'concatenate((%x, ones(shape=[2, 2], dtype="float32")), axis=1)',
        'stack((squeeze(%x), 1f * ones(shape=[2], dtype="float32"), squeeze(%x)), axis=1)',
        "sum(broadcast_to(expand_dims(%x, axis=0), shape=[n, 2, 3]), axis=[0])",
    ],
    ids=["pad", "concatenate", "stack", "empty sum"],
)
def test_an_index_is_checked_where_a_fused_table_does_not_read_it(table):
    witnesses = Witnesses(
        f"""def @main(%x: Tensor[(2, 1), float32], %at: Tensor[(1, 3), int32], %n: Tensor[(n), int8]
        ) {{ gather({table}, %at, axis=0) }}"""
    )
    x, none = np.float32([[5], [6]]), np.int8([])
    assert witnesses.agree(x, np.int32([[1, 1, 0]]), none)[0, 0] == (0 if "sum" in table else 6)
    witnesses.refuse(x, np.int32([[1, 2, 0]]), none, match="out of (range|bounds)")


def test_a_close_pair_is_left_open_when_it_is_standardised():
    """Its mean is rounded, and the oracle took the result to be as steady as its formula."""
    x = tensor("x", 2)
    oracle = Oracle(module_of([x], call("nn.standardize", x, epsilon=0.0)), CPU)
    (whole,) = oracle.expect([np.float32([3, 7])])
    assert not whole.mismatch(np.float32([-1, 1])) and whole.mismatch(np.float32([-1, 1.001]))
    with pytest.raises(UndecidedError):
        oracle.expect([np.float32([1, 1.0001])])
