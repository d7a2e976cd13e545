"""Seeded draws cannot equal ONNX Runtime's, so these compare which draws equal each other."""

import numpy as np
import pytest

from tests.frontend.oracle import model_of, reference, runners

FEED = {"n": np.array(3), "x": np.full((1, 64), 0.5, "float32")}
NODES = [
    "RandomUniform<shape = [1, 64], seed = 7.0>()",
    "RandomUniformLike<seed = 7.0>(x)",
    "RandomNormal<shape = [1, 64], seed = 7.0>()",
    "RandomNormalLike<seed = 7.0>(x)",
    "Bernoulli<seed = 7.0>(x)",
    "Multinomial<sample_size = 64, seed = 7.0>(x)",
]
DRAW = "RandomUniformLike<seed = 7.0>(x)"


def loop(body, name="y", count="n"):
    """`body` defines `name` with "_row" added."""
    header = f"body (int64 {name}_i, bool {name}_go) => (bool {name}_on, float[] {name}_row)"
    return (
        f'{name} = Loop({count}, "") <body = {header} {{ {name}_on = Identity({name}_go) {body} }}>'
    )


def likeness(result):
    rows = result.reshape(-1, 64)
    return (rows[:, None] == rows).all(-1)


def check_draws(nodes, distinct):
    model = model_of(f"""g (int64 n, float[1, 64] x) => (float[] y) {{ {nodes} }}
        <domain: "local", opset_import: ["": 18]> Draw (x) => (z) {{ z = {DRAW} }}""")
    (wanted,) = reference(model, FEED)
    results = [run(FEED)[0] for run in runners(model) for _ in range(2)]
    assert len(np.unique(results[0].reshape(-1, 64), axis=0)) == distinct
    np.testing.assert_array_equal(likeness(results[0]), likeness(wanted))
    for other in results[1:]:
        np.testing.assert_allclose(other, results[0], atol=1e-5)


@pytest.mark.parametrize("node", NODES)
def test_each_seeded_operator_moves_on_in_a_loop(node):
    check_draws(loop(f"drawn = {node}  y_row = Cast<to = 1>(drawn)"), 3)


@pytest.mark.parametrize(
    ("nodes", "distinct"),
    [
        pytest.param(loop(loop(f"y_row_row = {DRAW}", "y_row")), 9, id="nested loops"),
        pytest.param(
            "k = Constant<value_int = 4>() " + loop(f"y_row = {DRAW}", count="k"), 4, id="constant"
        ),
        pytest.param(loop("y_row = local.Draw(x)"), 3, id="function in a loop"),
        pytest.param(
            loop(f"""c = Less(y_i, n)  y_row = If(c) <
                then_branch = a () => (float[] p) {{ p = {DRAW} }},
                else_branch = b () => (float[] q) {{ q = Identity(x) }}>"""),
            3,
            id="branch in a loop",
        ),
        pytest.param(
            f"""all = Concat<axis = 0>(x, x, x)
            y = Scan(all) <num_scan_inputs = 1, body = b (float[64] r) => (float[] z) {{
                z = {DRAW} }}>""",
            3,
            id="scan",
        ),
        pytest.param(
            f"""all = SequenceConstruct(x, x, x)
            each = SequenceMap(all) <body = b (float[1, 64] r) => (float[1, 64] z) {{
                z = {DRAW} }}>
            y = ConcatFromSequence<axis = 0>(each)""",
            3,
            id="sequence map",
        ),
        pytest.param(
            loop(
                f"a = {DRAW}  b = local.Draw(x)  c = local.Draw(x)"
                "  y_row = Concat<axis = 0>(a, b, c)"
            ),
            3,
            id="equal seeds draw alike",
        ),
    ],
)
def test_seeded_draws_in_control_flow(nodes, distinct):
    check_draws(nodes, distinct)
