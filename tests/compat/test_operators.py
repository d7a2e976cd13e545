"""The Python functions whose signatures are not simply their operators'."""

import numpy as np
import pytest

import relayvm as relay
from relayvm.compat.operators import RESULT_COUNTS, _results, build
from relayvm.ir.interpreter import interpret
from relayvm.ir.op import Op
from relayvm.ir.traversal import bind
from tests.ops.samples import sample_calls

DATA = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
x = relay.Constant(DATA)
matrix, image = relay.Constant(DATA[0]), relay.Constant(DATA[None])
CSR = (np.float32([5, 7]), np.int32([3, 0]), np.int32([0, 1, 1, 2]))
DENSE = np.float32([[0, 0, 0, 5], [0, 0, 0, 0], [7, 0, 0, 0]])


def run(expr):
    whole = expr.astuple() if isinstance(expr, relay.TupleWrapper) else expr
    return interpret(relay.IRModule.from_expr(whole))


@pytest.mark.parametrize(
    ("built", "expected"),
    [
        (lambda: relay.arange(3), np.float32([0, 1, 2])),
        (lambda: relay.arange(relay.const(7), 1, -2, "int32"), np.int32([7, 5, 3])),
        (lambda: relay.arange(relay.const(0), 2.5), np.arange(0, 2.5, dtype="float32")),
        (lambda: relay.arange(1, relay.const(2), 0.5), np.arange(1, 2, 0.5, "float32")),
        (lambda: relay.reverse_reshape(x, (-1, 0)), DATA.reshape(6, 4)),
        (
            lambda: relay.gather(matrix, 1, relay.const([[3], [0], [1]])),
            DATA[0, [[0], [1], [2]], [[3], [0], [1]]],
        ),
        (
            lambda: relay.strided_set(relay.arange(4), relay.zeros(2, "float32"), [1], [3]),
            np.float32([0, 0, 0, 3]),
        ),
        (lambda: relay.trilu(matrix, 1), np.triu(DATA[0], 1)),
        (
            lambda: relay.matrix_set_diag(
                relay.zeros((3, 4), "float32"), relay.ones(3, "float32"), 1
            ),
            np.eye(3, 4, 1, "float32"),
        ),
        (
            lambda: relay.sparse_to_dense(relay.const([2]), [3], relay.const([5.0]), 0.5),
            np.float32([0.5, 0.5, 5]),
        ),
        (lambda: relay.unique(relay.const([3, 1, 2]), is_sorted=False)[0], np.int32([3, 1, 2])),
        (lambda: relay.collapse_sum_to(x, (3, 1)), DATA.sum((0, 2))[:, None]),
        (lambda: relay.concatenate(relay.split(x, 2, axis=2)[::-1], 2), np.roll(DATA, 2, 2)),
        (lambda: relay.variance(x, 1, unbiased=True), DATA.var(1, ddof=1)),
        (lambda: relay.variance(x, with_mean=relay.const(0.0)), (DATA**2).mean()),
        (lambda: relay.std(x, [1], keepdims=True, exclude=True), DATA.std((0, 2), keepdims=True)),
        (lambda: relay.stack(relay.mean_variance(x, 2)), np.stack([DATA.mean(2), DATA.var(2)])),
        (lambda: relay.stack(relay.mean_std(x)), np.stack([DATA.mean(), DATA.std()])),
        (lambda: relay.logsumexp(x * 100, 1), np.logaddexp.reduce(DATA * 100, 1)),
        (lambda: relay.logsumexp(relay.const([-np.inf] * 2), keepdims=True), np.float32([-np.inf])),
        (lambda: relay.nn.matmul(x, matrix, transpose_b=True), DATA @ DATA[0].T),
        (
            lambda: relay.nn.pad(matrix, [(1, 0), (0, 2)], 7),
            np.pad(DATA[0], [(1, 0), (0, 2)], constant_values=7),
        ),
        (lambda: relay.nn.dropout(x), DATA),
        (lambda: relay.nn.global_max_pool1d(x), DATA.max(2, keepdims=True)),
        (
            lambda: relay.nn.global_avg_pool3d(relay.expand_dims(x, 0, 2)),
            DATA.mean().reshape([1] * 5),
        ),
        (lambda: relay.nn.sparse_add(matrix, CSR), DATA[0] + DENSE),
        (lambda: relay.nn.sparse_transpose((CSR[0], CSR[1] // 2, CSR[2]))[0], np.float32([7, 5])),
        (
            lambda: relay.take(relay.stft(matrix, 4), relay.const(0), 3),
            np.fft.rfft(DATA[0]).real[..., None],
        ),
    ],
)
def test_against_numpy(built, expected):
    result = run(built())
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-5)


SIZED = {
    "reshape": (lambda size: relay.reshape(x, size), [4, -1]),
    "broadcast_to": (lambda size: relay.broadcast_to(matrix, size), [2, 3, 4]),
    "tile": (lambda size: relay.tile(x, size), [2, 1, 2]),
    "expand_dims": (lambda size: relay.expand_dims(x, size), 1),
    "squeeze": (lambda size: relay.squeeze(image, size), [0]),
    "zeros": (lambda size: relay.zeros(size, "int8"), [2, 3]),
    "ones": (lambda size: relay.ones(size, "int8"), [2, 3]),
    "full": (lambda size: relay.full(relay.const(2.0), size), [2, 3]),
    "one_hot": (lambda size: relay.one_hot(*map(relay.const, ([1, 0], 5, 0)), size), 3),
    "strided_slice": (lambda size: relay.strided_slice(x, size, [2, 3, 3]), [1, 0, 1]),
    "topk": (lambda size: relay.topk(x, size)[1], 2),
    "sparse_to_dense": (
        lambda size: relay.sparse_to_dense(relay.const([1]), size, relay.const([4])),
        [3],
    ),
    "nn.pad": (lambda size: relay.nn.pad(matrix, size), [[1, 0], [0, 2]]),
    "nn.upsampling": (lambda size: relay.nn.upsampling(image, size, 3), 2.0),
    "nn.upsampling3d": (lambda size: relay.nn.upsampling3d(relay.expand_dims(image, 0), size), 2.0),
    "image.resize2d": (lambda size: relay.image.resize2d(image, size), [5, 2]),
}


def operators(expr):
    found = []
    relay.analysis.post_order_visit(expr, found.append)
    return {node.name for node in found if isinstance(node, Op)}


@pytest.mark.parametrize("name", SIZED)
def test_a_computed_size_gives_the_dynamic_form(name):
    make, size = SIZED[name]
    static, dynamic = make(size), make(relay.copy(relay.const(size)))
    assert operators(make(relay.const(size))) == operators(static)
    assert f"dyn.{name}" in operators(dynamic)
    np.testing.assert_array_equal(run(dynamic), run(static))

    variables = {data: relay.Var("data", data.checked_type) for data in (x, matrix, image)}
    module = relay.transform.DynamicToStatic()(
        relay.IRModule.from_expr(bind_constants(dynamic, variables))
    )
    assert not any(op.startswith("dyn.") for op in operators(module["main"]))
    inputs = [
        data.data
        for data, v in variables.items()
        if any(p.checked_type == v.checked_type for p in module["main"].params)
    ]
    np.testing.assert_array_equal(interpret(module, *inputs), run(static))


def bind_constants(expr, variables):
    class Opener(relay.ExprMutator):
        def visit_constant(self, constant):
            return variables.get(constant, constant)

    return Opener().visit(expr)


def test_untyped_calls_have_as_many_results_as_typed_ones():
    calls = [call for call in sample_calls() if call.op.name in RESULT_COUNTS]
    assert {call.op.name for call in calls} == set(RESULT_COUNTS)
    for call in calls:
        function = call.function(call.assignments()[0])
        untyped = bind(function.body, {param: relay.var("x") for param in function.params})
        args = [list(a.fields) if isinstance(a, relay.Tuple) else a for a in untyped.args]
        built = _results(call.op.name, build(call.op.name, *args, **untyped.attrs))
        count = len(built) if isinstance(built, relay.TupleWrapper) else 0
        assert count == len(function.body.checked_type.parts()), call.id


def test_suppression_takes_python_numbers():
    boxes = relay.const([[[0, 0.9, 0, 0, 2, 2], [0, 0.8, 0, 0, 2, 2.1], [0, 0.7, 5, 5, 6, 6]]])
    count, valid, order = relay.vision.get_valid_counts(boxes, 0.5)
    kept, number = run(relay.vision.non_max_suppression(valid, count, order))
    assert kept[0, : number.item()].tolist() == [0, 2]
    corners = relay.strided_slice(boxes, [2], [6], axes=[2])
    scores = relay.const([[[0.9, 0.8, 0.7]]])
    rows, number = run(relay.vision.all_class_non_max_suppression(corners, scores, 5, 0.5))
    assert rows[: number.item(), 2].tolist() == [0, 2]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: relay.sum(x, axes=1),
        lambda: relay.add(x),
        lambda: relay.sum(x, relay.var("axis", "int32")),
        lambda: relay.arange(0.5, dtype="int32"),
        lambda: relay.strided_slice(x, relay.var("begin"), [1], axes=[1]),
        lambda: relay.matrix_set_diag(x, x, align="UP"),
    ],
)
def test_mistakes_are_errors(mistake):
    with pytest.raises(relay.TypeCheckError):
        mistake()
