"""The kinds of wrong answer that users of model compilers report. Loops and branches are apart."""

import itertools

import numpy as np
import pytest

from tests.frontend.onnx.nodes import check_node
from tests.frontend.oracle import check, ints, model_of, normal

FAR = 2**63 - 1


def graph(inputs, outputs, nodes, **weights):
    return model_of(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", **weights)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("perm", [(0, 1, 3, 2), (0, 2, 1, 3), (0, 3, 2, 1), (1, 0, 2, 3)])
def test_a_transpose_between_convolutions_is_not_a_change_of_layout(perm):
    model = graph(
        "float[N, 2, H, W] x",
        "float[] y",
        f"a = Conv<pads = [0, 1, 0, 0]>(x, w1)  t = Transpose<perm = {list(perm)}>(a)"
        "  y = Conv(t, w2)",
        w1=normal(4, 2, 1, 2),
        w2=normal(3, 4, 2, 1),
    )
    check(model, {"x": normal(4, 2, 4, 4)})


@pytest.mark.parametrize(
    ("mode", "fill", "after"),
    [
        ("constant", 0, "MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(wide)"),
        ("constant", 0, "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(wide)"),
        ("constant", 2, "Conv(wide, w)"),
        ("reflect", 0, "Conv(wide, w)"),
        ("constant", 0, "Conv<pads = [1, 0, 0, 1]>(wide, w)"),
    ],
)
def test_padding_joins_a_window_only_if_it_means_the_same(mode, fill, after):
    model = graph(
        "float[1, 2, H, W] x",
        "float[] y",
        f'wide = Pad<mode = "{mode}">(x, pads, fill)  y = {after}',
        pads=ints(0, 0, 1, 1, 0, 0, 1, 1),
        fill=np.float32(fill),
        w=normal(3, 2, 3, 3),
    )
    check(model, {"x": -np.abs(normal(1, 2, 4, 5))})


@pytest.mark.parametrize(
    "stages",
    [
        "a = MatMul(x, m)  b = Add(a, bias)  c = Relu(b)",
        "a = Conv(x, w)  b = Mul(a, a)  c = Add(b, a)",
        "a = Exp(x)  b = ReduceSum(a, last)  c = Div(a, b)",
        "a = Neg(x)  b = Flatten(a)  c = Identity(a)",
    ],
)
def test_fusion_keeps_every_stage_that_is_an_output(stages):
    weights = {"m": normal(4, 4), "w": normal(2, 3, 1, 1), "bias": normal(4), "last": ints(-1)}
    model = graph("float[N, 3, H, 4] x", "float[] c, float[] a, float[] b", stages, **weights)
    check(model, {"x": normal(2, 3, 5, 4)}, {"x": normal(1, 3, 1, 4)})


INTEGER_RULES = """m = Mul(a, k)  s = Add(m, b)  q = Div(s, k)  h = Div(a, k)  snapped = Mul(h, k)
    floored = Mod(s, k)  truncated = Mod<fmod = 1>(s, k)"""
INTEGER_RESULTS = "int64[] q, int64[] snapped, int64[] floored, int64[] truncated"


@pytest.mark.parametrize("k", [5, -3, 4])
def test_integer_division_in_kernels_in_folding_and_in_sizes(k):
    a, b = np.array(list(itertools.product([-7, -1, 0, 2, 11], [-6, -1, 0, 3]))).T
    kernel = graph("int64[N] a, int64[N] b", INTEGER_RESULTS, INTEGER_RULES, k=k)
    check(kernel, {"a": a, "b": b})
    check(graph("", INTEGER_RESULTS, INTEGER_RULES, k=k, a=a, b=b), {})
    prefix = "dims = Shape(x)  a = Sub(dims, four)  b = Neg(dims) "
    in_sizes = graph("float[A, B] x", INTEGER_RESULTS, prefix + INTEGER_RULES, k=k, four=4)
    check(in_sizes, {"x": normal(0, 3)}, {"x": normal(5, 14)})


@pytest.mark.parametrize("is_constant", [False, True])
def test_rounding(is_constant):
    x = floats(-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2**23 + 1, -7.9, 1e9)
    outputs = "float[] r, float[] f, float[] c, int32[] i"
    nodes = "r = Round(x)  f = Floor(x)  c = Ceil(x)  i = Cast<to = 6>(x)"
    if is_constant:
        check(graph("", outputs, nodes, x=x), {})
    else:
        check(graph("float[N] x", outputs, nodes), {"x": x})


@pytest.mark.parametrize(
    "node", ["ReduceLogSumExp(x, last)", "Softmax(x)", "LogSoftmax(x)", "Sigmoid(x)", "Tanh(x)"]
)
def test_exponentials_far_from_zero(node):
    x = floats([1000, 1001, 999], [-1000, -1001, -999], [-200, 0, 200])
    check(graph("float[N, M] x", "float[] y", f"y = {node}", last=ints(-1)), {"x": x})


def test_sizes_that_depend_on_data_flow_on():
    model = graph(
        "float[A, B] x",
        "float[] y, int64 count, float[] total, float[] both",
        """mask = Greater(x, zero)  at = NonZero(mask)  cells = Transpose(at)
        values = GatherND(x, cells)  column = Unsqueeze(values, last)  y = Mul(column, values)
        count = Size(y)  total = ReduceSum(values)  both = Concat<axis = 0>(values, total)""",
        zero=np.float32(0),
        last=ints(-1),
    )
    x = normal(3, 4)
    check(model, {"x": x}, {"x": -np.abs(x)}, {"x": floats([1, -1])})


def test_nothing_survives_a_filter():
    model = graph(
        "float[1, N, 4] boxes, float[1, 1, N] scores, int64[1] most",
        "float[] kept, int64[] order",
        """chosen = NonMaxSuppression(boxes, scores, most, half, half)
        ids = Gather<axis = 1>(chosen, two)  kept = Gather<axis = 1>(boxes, ids)
        left = Gather<axis = 2>(scores, ids)  k = Shape(ids)  top, order = TopK(left, k)""",
        half=floats(0.5),
        two=2,
    )
    boxes = floats([[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]])
    scores = [floats([[0.9, 0.8, 0.7]]), floats([[0.1, 0.2, 0.3]])]
    check(model, *({"boxes": boxes, "scores": s, "most": ints(n)} for s in scores for n in (0, 9)))


@pytest.mark.parametrize(
    "node",
    [
        "Gather<axis = -1>(x, at)",
        "GatherElements<axis = 1>(x, at)",
        "GatherND(x, at)",
        "ScatterND(x, at, new)",
        "ScatterElements(x, at, block)",
    ],
)
def test_an_index_counts_from_the_end_and_stays_in_range(node):
    weights = {"new": normal(2), "block": normal(2, 2)}
    model = graph("float[A, B] x, int64[2, 2] at", "float[] y", f"y = {node}", **weights)
    feeds = [{"x": normal(3, 3), "at": ints([-1, i], [0, 1])} for i in (-3, 2, 3, -4, 2**32, FAR)]
    check(model, *feeds[:2], refused=feeds[2:])


@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min", "L1", "L2", "SumSquare"])
def test_reducing_nothing(kind):
    model = graph("float[N, M] x", "float[] y", f"y = Reduce{kind}(x, axis)", axis=ints(0))
    check(model, *({"x": normal(*shape)} for shape in [(0, 3), (3, 0), (2, 3)]))


@pytest.mark.parametrize("noop", [0, 1])
@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max"])
def test_reducing_over_no_axes(kind, noop):
    call = f"Reduce{kind}<noop_with_empty_axes = {noop}>"
    nodes = f"y = {call}(x, none)  z = {call}(x)"
    check(graph("float[A, B] x", "float[] y, float[] z", nodes, none=ints()), {"x": normal(2, 3)})


def test_a_shape_that_is_data():
    model = graph("float[A, B] x, int64[3] to", "float[] y", "y = Reshape(x, to)")
    good = [(2, 3, 2), (0, -1, 2), (-1, 0, 1), (1, 1, -1)]
    bad = [(2, 3, 3), (-1, -1, 12), (5, -1, 1), (-2, -6, 1), (2, 6, 0), (2**32, 2**32, 12)]
    good, bad = ([{"x": normal(2, 6), "to": ints(*to)} for to in each] for each in (good, bad))
    check(model, *good, refused=bad)


def test_a_count_that_wraps_around_does_not_match():
    model = graph("float[A] x, int64[2] to", "float[] y", "y = Reshape(x, to)")
    feeds = [{"x": normal(12), "to": ints(*to)} for to in [(4, 3), (4, 2**62 + 3)]]
    check(model, feeds[0], refused=feeds[1:])


@pytest.mark.parametrize(
    "node", ["Squeeze(x, one)", "Reshape(x, dims)", "Add(x, row)", "Concat<axis = 0>(x, column)"]
)
def test_a_size_that_must_fit_is_checked(node):
    weights = {"one": ints(1), "dims": ints(2), "row": normal(4), "column": normal(2, 1)}
    model = graph("float[A, B] x", "float[] y", f"y = {node}", **weights)
    check(model, {"x": normal(2, 1)}, refused=[{"x": normal(2, 3)}, {"x": normal(2, 0)}])


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("placing", ["half_pixel", "asymmetric"])
def test_nearest_resizing_at_exact_ties(rounding, placing):
    call = f'Resize<nearest_mode = "{rounding}", coordinate_transformation_mode = "{placing}">'
    nodes = f'y = {call}(x, "", scales)'
    model = graph("float[1, 1, H, W] x", "float[] y", nodes, scales=floats(1, 1, 2, 0.5))
    check(model, {"x": normal(1, 1, 3, 8)}, {"x": normal(1, 1, 1, 5)})


def test_a_scalar_is_not_a_vector_of_one():
    model = graph(
        "float[N] x, int64 at",
        "float[] item, int64[] dims, int64 count, float[] again, float[] full, float[] sum",
        """item = Gather(x, at)  dims = Shape(item)  count = Size(item)
        boxed = Unsqueeze(item, zero)  again = Reshape(boxed, dims)  full = ConstantOfShape(dims)
        wide = Expand(item, dims)  sum = ReduceSum(wide)""",
        zero=ints(0),
    )
    check(model, {"x": normal(3), "at": -1})


def test_slicing_with_any_bounds():
    inputs = "float[N] x, int64[1] start, int64[1] end, int64[1] step"
    model = graph(inputs, "float[] y", "y = Slice(x, start, end, zero, step)", zero=ints(0))
    bounds = [-FAR - 1, -9, -5, -1, 0, 2, 5, 9]
    feeds = [
        {"x": normal(5), "start": ints(start), "end": ints(end), "step": ints(step)}
        for start, end, step in itertools.product([*bounds, FAR], bounds, [-2, -1, 1, 3])
    ]
    check(model, *feeds, refused=[feeds[0] | {"step": ints(0)}])


@pytest.mark.parametrize("node", ["Where(c, x, y)", "Sum(f, x, y)", "Max(y, f, x)"])
def test_three_operands_broadcast_at_run_time(node):
    inputs = "bool[?, ?] c, float[?, ?] x, float[?] y"
    model = graph(inputs, "float[] z", f"f = Cast<to = 1>(c)  z = {node}")
    shapes = [((2, 1), (1, 3), 1), ((1, 1), (2, 1), 3), ((2, 3), (2, 3), 3), ((0, 1), (1, 1), 2)]
    shapes.append(((2, 1), (1, 3), 2))
    feeds = [{"c": normal(*c) > 0, "x": normal(*x), "y": normal(y)} for c, x, y in shapes]
    check(model, *feeds[:-1], refused=feeds[-1:])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_slices_to_the_limits_of_integers(dtype):
    limits = [2**31 - 1, -(2**31), *([FAR, -FAR - 1, FAR - 1] if dtype == "int64" else [])]
    bounds = list(itertools.product([*limits, -1, 2], [*limits, 1], [1, -1, -2, *limits]))
    x, axis = normal(6), np.array([0], dtype)
    model = graph(
        f"float[n] x, {dtype}[1] a, {dtype}[1] b, {dtype}[1] c",
        "float[] y",
        "y = Slice(x, a, b, axis, c)",
        axis=axis,
    )
    named = [dict(zip("abc", np.array(each, dtype)[:, None], strict=True)) for each in bounds]
    check(model, *({"x": x, **each} for each in named))

    backward = [each for each in named if each["a"] == -1 and each["c"] == -2]
    weights = {f"{name}{n}": v for n, each in enumerate(backward) for name, v in each.items()}
    places = range(len(backward))
    nodes = " ".join(f"y{n} = Slice(x, a{n}, b{n}, axis, c{n})" for n in places)
    outputs = ", ".join(f"float[] y{n}" for n in places)
    check(graph("float[n] x", outputs, nodes, axis=axis, **weights), {"x": x})


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Clip", [floats(-np.inf, 1, np.inf), np.float32(0)], {}),
        ("Clip", [floats(-np.inf, 1, np.inf)], {"opset": 7}),
        *[("Cast", [floats(-1.5, 300, -200, 70000)], {"to": to}) for to in (2, 3, 4, 5, 12)],
        ("NonZero", [np.float32(2)], {}),
        ("ReduceMean", [normal(2, 0)], {"axes": [1], "opset": 13}),
    ],
)
def test_corners_that_the_node_tests_leave_out(op_type, inputs, attributes):
    check_node(op_type, *inputs, **attributes)
