import itertools

import numpy as np
import pytest

import relayvm
from relayvm.frontend import import_model
from relayvm.ir.expr import If
from relayvm.ir.traversal import post_order
from tests.frontend.oracle import assert_same, check, ints, model_of, normal, runners

_serial = itertools.count()


def branch(output, condition, then, otherwise):
    a, b = f"a{next(_serial)}", f"b{next(_serial)}"
    return f"""{output} = If({condition}) <
        then_branch = t () => (float[] {a}) {{ {then.replace("$", a)} }},
        else_branch = e () => (float[] {b}) {{ {otherwise.replace("$", b)} }}>"""


def squeeze_if_one(output, source):
    """What PyTorch exports for `x.squeeze(-1)`."""
    test = f"w_{output} = Shape<start = -1>({source})  c_{output} = Equal(w_{output}, one)\n"
    return test + branch(
        output, f"c_{output}", f"$ = Squeeze({source}, last)", f"$ = Identity({source})"
    )


def graph(inputs, *nodes, **weights):
    text = f"g ({inputs}) => (float[] y) {{ {' '.join(nodes)} }}"
    return model_of(text, one=ints(1), last=ints(-1), **weights)


def branches_in(model):
    return sum(isinstance(node, If) for node in post_order(import_model(model)["main"]))


def test_arms_of_different_sizes():
    model = graph(
        "bool c, float[N] x",
        branch("z", "c", "$ = Concat<axis = 0>(x, x)", "$ = Identity(w)"),
        "y = Neg(z)",
        w=normal(5),
    )
    check(model, *({"c": c, "x": normal(n)} for c in (True, False) for n in (0, 3)))


def test_only_the_chosen_arm_runs():
    model = graph(
        "bool[1] c, float[N] x", branch("y", "c", "$ = Gather(x, one)", "$ = Identity(x)")
    )
    feeds = [{"c": np.array([c]), "x": normal(1)} for c in (False, True)]
    check(model, feeds[0], refused=feeds[1:])


@pytest.mark.parametrize("width", [1, 4])
def test_a_known_condition_is_folded(width):
    model = graph(f"float[N, {width}] x", squeeze_if_one("y", "x"))
    assert branches_in(model) == 0
    for run in runners(model):
        assert_same(run({"x": normal(2, width)}), [normal(2, width).squeeze()])


def test_what_follows_is_specialised_until_ranks_agree():
    model = graph(
        "float[N, M] x",
        squeeze_if_one("z", "x"),
        "other = Abs(x)  flipped = Transpose(z)  flat = Reshape(flipped, last)",
        "total = ReduceSum(other)  y = Add(flat, total)",
    )
    check(model, {"x": normal(3, 1)}, {"x": normal(3, 2)})


def test_ranks_that_differ_past_the_end_of_an_enclosing_arm():
    model = graph(
        "bool c, float[N, M] x",
        branch("z", "c", squeeze_if_one("inner", "x") + " $ = Neg(inner)", "$ = Abs(x)"),
        "y = Reshape(z, last)",
    )
    check(model, *({"c": c, "x": normal(3, m)} for c in (True, False) for m in (1, 2)))


def test_overlapping_branches():
    model = graph(
        "float[N, M] x, float[N, K] w",
        squeeze_if_one("p", "x"),
        squeeze_if_one("q", "w"),
        "fp = Reshape(p, last)  fq = Reshape(q, last)  y = Concat<axis = 0>(fp, fq)",
    )
    check(model, *({"x": normal(2, m), "w": normal(2, k)} for m in (1, 3) for k in (1, 2)))


def test_a_repeated_condition_is_decided_once():
    steps = [squeeze_if_one(f"z{i}", "x") for i in range(20)]
    total = f"s = Sum({', '.join(f'z{i}' for i in range(20))})  y = Reshape(s, last)"
    model = graph("float[N, M] x", *steps, total)
    assert branches_in(model) == 1
    check(model, {"x": normal(3, 1)}, {"x": normal(3, 2)})


def test_an_arm_that_cannot_go_on_fails_at_run_time():
    model = graph("float[N, 3, M] x", squeeze_if_one("z", "x"), "y = Transpose<perm = [1, 0]>(z)")
    check(model, {"x": normal(2, 3, 1)})
    for run in runners(model):
        with pytest.raises(relayvm.ExecutionError, match='node "y"'):
            run({"x": normal(2, 3, 2)})


def test_an_error_in_both_arms_fails_the_import():
    model = graph("float[N, 3, M] x", squeeze_if_one("z", "x"), "y = Transpose<perm = [0]>(z)")
    with pytest.raises(relayvm.TypeCheckError, match='node "y"'):
        import_model(model)


@pytest.mark.parametrize(("declared", "width", "other"), [("", 2, 1), ("N, M", 2, 1), ("N", 1, 2)])
@pytest.mark.parametrize("squeeze", [squeeze_if_one("z", "x"), "z = Squeeze(x)"])
def test_an_output_has_its_declared_rank_or_else_the_higher(squeeze, declared, width, other):
    text = f"g (float[3, M] x) => (float[{declared}] y) {{ {squeeze}  y = Tanh(z) }}"
    model = model_of(text, one=ints(1), last=ints(-1))
    check(model, {"x": normal(3, width)})
    for run in runners(model):
        with pytest.raises(relayvm.ExecutionError, match=r'"y" would have the type Tensor.*shape='):
            run({"x": normal(3, other)})


def test_squeeze_without_axes_serves_every_rank_that_agrees_again():
    model = graph(
        "float[N, 1, 3, M] x", "z = Squeeze(x)  flipped = Transpose(z)  y = Reshape(flipped, last)"
    )
    check(model, *({"x": normal(n, 1, 3, m)} for n in (0, 1, 2) for m in (1, 4)))


def test_the_declared_rank_is_found_among_several_open_ones():
    model = model_of("g (float[A, B, C] x) => (float[?, ?] y) { y = Squeeze(x) }")
    feeds = [{"x": normal(*shape)} for shape in itertools.permutations((1, 2, 3))]
    check(model, *feeds, refused=[{"x": normal(2, 2, 2)}, {"x": normal(1, 2, 1)}])


def test_a_rank_that_is_open_at_the_end_of_a_loop_body():
    model = graph(
        "float[T, M, 1] x",
        """y = Scan<num_scan_inputs = 1, body = b (float[] row) => (float[] out) {
            out = Squeeze(row) }>(x)""",
    )
    for run in runners(model):
        assert_same(run({"x": normal(2, 3, 1)}), [normal(2, 3, 1)[..., 0]])


def test_arms_may_reuse_a_name():
    model = graph(
        "bool c, float[N] x", branch("y", "c", "t = Neg(x)  $ = Exp(t)", "t = Abs(x)  $ = Sqrt(t)")
    )
    check(model, *({"c": c, "x": normal(4)} for c in (True, False)))


@pytest.mark.parametrize(
    ("node", "rank", "values"),
    [
        ("Reshape(x, v)", 3, [3, 1, 2]),
        ("Expand(x, v)", 3, [4, 1, 3]),
        ("ConstantOfShape(v)", 1, [5]),
        ("Unsqueeze(x, v)", 3, [1]),
        ("Tile(x, v)", 0, [2, 1]),
        ("Pad(x, v)", 0, [1, 0, 0, 2]),
        ("Slice(x, v, last)", 0, [0]),
    ],
)
def test_a_list_of_unknown_length_has_the_one_that_fits(node, rank, values):
    declared = ", ".join("?" * rank)
    text = f"g (float[2, 3] x, int64[K] v) => (float[{declared}] y) {{ y = {node} }}"
    feed, longer = ({"x": normal(2, 3), "v": ints(*v)} for v in (values, [*values, 1]))
    check(model_of(text, last=ints(-1)), feed, refused=[longer])
