"""What the samples' random data would not show: stated examples, extremes and refusals."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.ir.expr import Function, Tuple, Var
from relayvm.ir.interpreter import interpret
from relayvm.ir.module import IRModule
from relayvm.ir.op import get_op
from relayvm.ir.types import TensorType
from relayvm.ops.random import entropy, fractions
from tests.frontend.oracle import ints, model_of, normal, reference

LEAST, MOST = -(2**63), 2**63 - 1


def run(name, *data, **attrs):
    """One operator, compiled for any sizes of its float inputs."""
    data = [np.asarray(x) for x in data]
    shapes = [[None] * x.ndim if x.dtype.kind == "f" else x.shape for x in data]
    params = [Var(f"x{i}", TensorType(shapes[i], x.dtype.name)) for i, x in enumerate(data)]
    result = vm.VirtualMachine(vm.compile(Function(params, get_op(name)(*params, **attrs)))).run(
        *data
    )
    return [x.numpy() for x in result] if isinstance(result, tuple) else result.numpy()


def test_sorting_is_stable_over_special_values():
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 1], "float32")
    for length in (30, 500):
        data = np.random.default_rng(0).choice(specials, length)
        np.testing.assert_array_equal(run("argsort", data), np.argsort(data, stable=True))


@pytest.mark.parametrize("k", [1, 40, 999])
def test_topk_of_rising_data_replaces_every_candidate(k):
    values, indices = run("topk", np.arange(1000.0) // 2, k=k)
    assert indices.tolist() == sorted(range(1000), key=lambda i: -(i // 2))[:k]
    assert values.tolist() == (indices // 2).tolist()


@pytest.mark.parametrize("index", [LEAST, -5, 4, MOST])
def test_an_index_out_of_range_fails_the_run(index):
    data, one = np.zeros(4), np.ones(1)
    for name, inputs, attrs in [
        ("gather", [[index]], {"axis": 0}),
        ("gather_nd", [[[index]]], {}),
        ("scatter_elements", [[index], one], {}),
        ("scatter_nd", [[[index]], one], {}),
        ("segment_sum", [[0, 1, 2, index]], {"num_segments": 4}),
    ]:
        with pytest.raises(relayvm.ExecutionError, match=f"index {index} is out of range"):
            run(name, data, *inputs, **attrs)


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        ("int64", (5, 10, MOST)),
        ("int64", (5, 0, LEAST)),
        ("int64", (LEAST, MOST, 2**62)),
        ("int64", (MOST, LEAST, 2**62)),
        ("int64", (MOST, LEAST, -(2**62))),
        ("uint64", (1, 2**64 - 1, 2**63)),
    ],
)
def test_a_range_may_reach_the_limits_of_its_integers(dtype, bounds):
    assert run("arange", *np.array(bounds, dtype), dtype=dtype).tolist() == list(range(*bounds))


def test_a_transposed_convolution_shares_its_channels_evenly():
    with pytest.raises(relayvm.TypeCheckError, match="5 channels among 2 groups"):
        run("nn.conv1d_transpose", normal(1, 2, 3), normal(2, 2, 1), groups=2, channels=5)


def test_extreme_lengths_and_diagonals_are_clamped():
    data = np.arange(6.0).reshape(2, 3)
    assert run("reverse_sequence", data, [LEAST, MOST]).tolist() == [[0, 1, 2], [5, 4, 3]]
    assert run("trilu", data, LEAST).tolist() == data.tolist()
    assert not run("trilu", data, MOST).any()


@pytest.mark.parametrize("length", [1, 2, 400, 4096, 100_003])
def test_a_transform_of_any_length_is_accurate(length):
    real, imaginary = np.random.default_rng(length).standard_normal((2, length))
    found = run("dft", real, imaginary)
    np.testing.assert_allclose(found[0] + 1j * found[1], np.fft.fft(real + 1j * imaginary), 0, 1e-9)


def test_unique_pads_and_counts():
    values, first, inverse, total, counts = run(
        "unique", [4.0, 5, 1, 4, 1, 4], sorted=False, return_counts=True
    )
    assert (total.tolist(), inverse.tolist(), len(values)) == ([3], [0, 1, 2, 0, 2, 0], 6)
    assert [x[:3].tolist() for x in (values, first, counts)] == [[4, 5, 1], [0, 1, 2], [3, 1, 2]]


@pytest.mark.parametrize("equation", ["ij", "ij,jk->il", "ij,jk->ii", "ijk,k", "i1,jk", "ij,j..k"])
def test_a_wrong_equation_is_refused(equation):
    x = Var("x", TensorType((2, 2)))
    with pytest.raises(relayvm.TypeCheckError, match="einsum"):
        get_op("einsum")([x, x], equation)


def test_entropy_is_neither_folded_nor_shared():
    draws = Tuple([fractions(entropy(), [4]), fractions(entropy(), [4])])
    machine = vm.VirtualMachine(vm.compile(Function([], draws)))
    assert len({x.numpy().tobytes() for _ in range(3) for x in machine.run()}) == 6


def test_the_mean_of_a_window_of_integers_is_rounded_towards_zero_without_overflow():
    data = np.int8([[[127, 126, -128, -127]]])
    assert run("nn.avg_pool1d", data, pool_size=2, strides=2).tolist() == [[[126, -127]]]
    assert run("nn.adaptive_avg_pool1d", data, output_size=2).tolist() == [[[126, -127]]]


def test_a_deformed_tap_before_the_first_pixel_reads_zero_and_one_past_the_last_fades():
    image, filters = np.float32([[[[4, 8]]]]), np.float32([[[[1]]]])
    offsets = np.float32([[[[0, 0]], [[-0.5, 0.5]]]])
    assert run("nn.deformable_conv2d", image, offsets, filters).tolist() == [[[[0, 4]]]]


def test_quantised_operands_are_rounded_before_a_sum_and_after_a_product():
    codes, half, whole = np.int8([1, 3, 127]), (np.float32(0.5), 0), (np.float32(1), 0)
    grids = [np.asarray(x, "int32" if x == 0 else None) for x in (*half, *half, *whole)]
    assert run("qnn.add", codes, codes, *grids).tolist() == [2, 4, 127]
    assert run("qnn.mul", codes, codes, *grids).tolist() == [0, 2, 127]


@pytest.mark.parametrize(("method", "fill"), [("linear", 255.0), ("cubic", -np.inf)])
def test_what_lies_outside_a_crop_is_exactly_the_extrapolation_value(method, fill):
    image, roi = normal(1, 1, 5, 7), [-0.4, 0.1, 1.3, 1.2]
    model = model_of(
        f"""crop (float[1, 1, 5, 7] x) => (y) {{
          y = Resize<mode="{method}", coordinate_transformation_mode="tf_crop_and_resize",
                     extrapolation_value=1e9>(x, roi, , size)
        }}""",
        roi=np.float32([0, 0, *roi[:2], 1, 1, *roi[2:]]),
        size=ints(1, 1, 9, 31),
    )
    is_outside = reference(model, {"x": image})[0] > 1e8
    attrs = {"size": (9, 31), "roi": roi, "method": method, "extrapolation_value": fill}
    attrs["coordinate_transformation_mode"] = "tf_crop_and_resize"
    call = get_op("image.resize2d")(image, **attrs)
    for found in (run("image.resize2d", image, **attrs), interpret(IRModule.from_expr(call))):
        np.testing.assert_array_equal(found == fill, is_outside)


def test_a_score_keeps_its_digits_against_a_narrower_threshold():
    boxes, scores = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), np.array([[[0.5, 0.5 + 1e-12]]])
    half = np.float32(0.5)
    assert run("vision.select_boxes", boxes, scores, 9, half, half).tolist() == [[0, 0, 1]]
