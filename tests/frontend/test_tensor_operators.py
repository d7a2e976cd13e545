"""Tensor operators at the opsets, sizes and dtypes that ONNX's own node tests leave out."""

import math

import numpy as np
import pytest

import relayvm
from tests.frontend.oracle import assert_same, check, ints, model_of, normal, runners

EXTREMES = np.array([-200, -30, -1e-6, 0, 1e-6, 0.7, 30, 200], np.float32)


def matrices(*shapes):
    return [{"x": normal(*shape)} for shape in shapes]


@pytest.mark.parametrize(
    "node",
    [
        "Elu<alpha = 0.3>",
        "Selu",
        "Celu<alpha = 2.0>",
        "Softplus",
        "Softsign",
        "Mish",
        "HardSwish",
        "LeakyRelu<alpha = 2.0>",
        "ThresholdedRelu<alpha = 0.7>",
        "Shrink<bias = 1.5>",
        "Sign",
    ],
)
def test_activations_do_not_overflow(node):
    check(model_of(f"g (float[n] x) => (float[n] y) {{ y = {node}(x) }}"), {"x": EXTREMES})


@pytest.mark.parametrize("opset", [9, 11, 13])
def test_hardmax_changed_its_rows(opset):
    graph = "g (float[a, b, c] x) => (float[a, b, c] y) { y = Hardmax<axis = 1>(x) }"
    check(model_of(graph, opset), *matrices((2, 3, 4), (1, 1, 5)))


@pytest.mark.parametrize("operator", ["ReduceL1", "ReduceL2", "ReduceSumSquare"])
@pytest.mark.parametrize("kind", ["float", "int32"])
def test_norms_with_axes_as_an_attribute(operator, kind):
    graph = f"g ({kind}[a, b] x) => ({kind}[a, 1] y) {{ y = {operator}<axes = [-1]>(x) }}"
    data = (9 * normal(3, 20)).astype("float32" if kind == "float" else kind)
    check(model_of(graph, 11), {"x": data}, {"x": data[:, :1]})


@pytest.mark.parametrize("settings", ["exclusive = 1", "reverse = 1, exclusive = 1"])
def test_cumsum_along_any_axis(settings):
    graph = f"g (float[a, b] x, int64 k) => (float[a, b] y) {{ y = CumSum<{settings}>(x, k) }}"
    feeds = [{"x": normal(*shape), "k": k} for shape in [(3, 9), (0, 2)] for k in (0, -1)]
    check(model_of(graph), *feeds, refused=[{"x": normal(2, 2), "k": 2}])


@pytest.mark.parametrize("opset", [9, 11])
def test_one_hot_counts_from_the_end(opset):
    graph = "g (int64[n] x, int64 d) => (float[m, n] y) { y = OneHot<axis = 0>(x, d, pair) }"
    feed, pair = {"x": ints(-4, -1, 0, 3), "d": np.array(3)}, np.array([2, 7], np.float32)
    check(model_of(graph, opset, pair=pair), feed)


@pytest.mark.parametrize("settings", ["sorted = 0", "axis = 1", "axis = 0, sorted = 0"])
def test_unique(settings):
    shape = "u, v" if "axis" in settings else "u"
    graph = f"""g (float[a, b] x) => (float[{shape}] y, int64[p] i, int64[q] j, int64[p] n) {{
        y, i, j, n = Unique<{settings}>(x) }}"""
    feeds = [{"x": np.sign(normal(*shape)) * 2} for shape in [(40, 3), (3, 90), (1, 1)]]
    check(model_of(graph), *feeds)


def test_compress():
    graph = "g (float[a, b] x, bool[n] c) => (float[a, m] y) { y = Compress<axis = 1>(x, c) }"
    conditions = [[True, False, True], [False] * 4, [True]]
    check(model_of(graph), *({"x": normal(2, 4), "c": np.array(c)} for c in conditions))


def test_center_crop_pad():
    graph = "g (float[a, b] x, int64[2] s) => (float[c, d] y) { y = CenterCropPad(x, s) }"
    check(model_of(graph), *({"x": normal(5, 4), "s": ints(*s)} for s in [(2, 7), (8, 1), (5, 4)]))


def test_einsum_broadcasts():
    graph = """g (float[a, b, c] x, float[d, c, e] w) => (float[f, e, b] y) {
        y = Einsum<equation = "...ij,...jk->...ki">(x, w) }"""
    check(model_of(graph), *({"x": normal(a, 3, 5), "w": normal(2, 5, 4)} for a in (1, 2)))


@pytest.mark.parametrize("centered", [0, 1])
def test_non_max_suppression_on_many_boxes(centered):
    graph = f"""g (float[b, n, 4] x, float[b, c, n] s, int64[1] most) => (int64[k, 3] y) {{
        y = NonMaxSuppression<center_point_box = {centered}>(x, s, most, overlap, least) }}"""
    model = model_of(graph, overlap=np.float32([0.3]), least=np.float32([-1]))
    feeds = [
        {"x": abs(normal(2, n, 4)), "s": normal(2, 3, n), "most": ints(most)}
        for n, most in [(200, 2**40), (200, 9), (1, 5), (7, 0)]
    ]
    check(model, *feeds)


@pytest.mark.parametrize("settings", ["onesided = 1", "inverse = 1"])
def test_dft_pads_and_crops(settings):
    graph = f"g (double[a, b, 1] x, int64 n) => (double[a, c, 2] y) {{ y = DFT<{settings}>(x, n) }}"
    signal = normal(2, 12, 1, dtype="float64")
    for run in runners(model_of(graph, 17)):
        for length in (5, 12, 16):
            transform = np.fft.rfft if "onesided" in settings else np.fft.ifft
            (found,) = run({"x": signal, "n": np.array(length)})
            np.testing.assert_allclose(found @ [1, 1j], transform(signal[..., 0], length), 0, 1e-12)


def test_stft_of_any_length():
    graph = "g (float[b, n, 1] x) => (float[b, f, 6, 2] y) { y = STFT(x, step, window) }"
    model = model_of(graph, step=np.int64(3), window=abs(normal(10)))
    check(model, *matrices((2, 31, 1), (1, 10, 1)), refused=matrices((1, 9, 1)))


def test_stft_of_a_real_signal_without_its_last_axis():
    graph = "g (float[b, n] x) => (float[b, f, 6, 2] y) { y = STFT(x, step, window) }"
    check(model_of(graph, step=np.int64(3), window=abs(normal(10))), *matrices((2, 31), (1, 10)))


def test_mel_filters():
    graph = "g (int64 n) => (float[a, b] y) { y = MelWeightMatrix(n, length, rate, low, high) }"
    edges = {"low": np.float32(20), "high": np.float32(7600)}
    model = model_of(graph, length=np.int64(400), rate=np.int64(16000), **edges)
    check(model, {"n": 80}, {"n": 3})


COUNT = 40_000
LOGITS = np.log([[0.2, 0.3, 0.5]]).astype("float32")


@pytest.mark.parametrize(
    ("node", "x", "mean", "variance"),
    [
        ("RandomUniformLike<low = 2.0, high = 5.0{}>(x)", np.zeros((1, COUNT), "f"), 3.5, 0.75),
        ("RandomNormalLike<mean = 1.0, scale = 2.0{}>(x)", np.zeros((1, COUNT), "f"), 1, 4),
        ("Bernoulli<dtype = 1{}>(x)", np.full((1, COUNT), 0.2, "f"), 0.2, 0.16),
        (f"Multinomial<sample_size = {COUNT}{{}}>(x)", LOGITS, 1.3, 0.61),
        (f"RandomNormal<shape = [1, {COUNT}], dtype = 11{{}}>()", LOGITS, 0, 1),
    ],
)
def test_random_draws_repeat_only_with_a_seed(node, x, mean, variance):
    graph = f"g (float[a, b] x) => (float[c, d] y) {{{{ y = {node} }}}}"
    for run in runners(model_of(graph.format(""))):
        assert not np.array_equal(run({"x": x}), run({"x": x}))
    for run in runners(model_of(graph.format(", seed = 7.0"))):
        (found,) = run({"x": x})
        np.testing.assert_array_equal(run({"x": x})[0], found)
        assert abs(found.mean() - mean) < 4 * math.sqrt(variance / COUNT)
        assert found.var() == pytest.approx(variance, rel=0.03)


def test_each_trip_of_a_loop_draws_anew():
    graph = """g (int64 n) => (float[n, 2] y) {
        y = Loop(n, "") <body = iteration (int64 i, bool go) => (bool on, float[2] row) {
            on = Identity(go)
            row = RandomUniform<shape = [2]>() }> }"""
    for run in runners(model_of(graph)):
        assert len(np.unique(run({"n": np.array(5)})[0], axis=0)) == 5


@pytest.mark.parametrize("shape", [(4,), (4, 2), (5, 4, 2)])
def test_gemm_transposes_the_last_two_axes_if_there_are_two(shape):
    node = "y = Gemm<transA = 1, transB = 1>(a, b, c)"
    text = f"g (float{list(shape)} a) => (float[] y) {{ {node} }}"
    a, b, c = normal(*shape), normal(3, 4), normal(3)
    for run in runners(model_of(text, 29, b=b, c=c)):
        assert_same(run({"a": a}), [(a if a.ndim == 1 else a.mT) @ b.T + c])


def test_reverse_sequence_refuses_a_length_that_its_sequence_lacks():
    graph = "g (float[t, b] x, int64[b] n) => (float[t, b] y) { y = ReverseSequence(x, n) }"
    fine, *wrong = ({"x": normal(3, 2), "n": ints(n, 0)} for n in (3, 4, -1))
    check(model_of(graph), fine, refused=wrong)


def test_max_unpool_refuses_a_negative_index():
    graph = """g (float[1, 1, 2] x, int64[1, 1, 2] i) => (float[1, 1, 4] y) {
        y = MaxUnpool<kernel_shape = [2], strides = [2]>(x, i) }"""
    fine, wrong = ({"x": normal(1, 1, 2), "i": ints(0, i).reshape(1, 1, 2)} for i in (3, -1))
    check(model_of(graph), fine, refused=[wrong])


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter_refuses_a_negative_index(mode):
    graph = f"""g (float[1, 4, 2] old, float[1, 2, 2] new, int64[1] i) => (float[1, 4, 2] y) {{
        y = TensorScatter<mode = "{mode}">(old, new, i) }}"""
    data = {"old": normal(1, 4, 2), "new": normal(1, 2, 2)}
    check(model_of(graph, 24), data | {"i": ints(2)}, refused=[data | {"i": ints(-1)}])


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("y, z = Split<num_outputs = 3>(x)", "has 2 outputs"),
        ('y = Resize(x, "", scales, sizes)', "cannot both be given"),
    ],
)
def test_a_node_that_contradicts_itself_is_refused(node, cause):
    graph = f"g (float[6] x) => (float[n] y) {{ {node} }}"
    with pytest.raises(relayvm.ParseError, match=cause):
        relayvm.import_model(model_of(graph, scales=np.float32([2]), sizes=ints(3)))
