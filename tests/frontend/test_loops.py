import itertools

import numpy as np
import pytest

import relayvm
from relayvm.frontend import import_model
from relayvm.ir.expr import Function
from relayvm.ir.traversal import post_order
from tests.frontend.oracle import assert_same, check, ints, model_of, normal, runners

ONE, YES = np.float32(1), True


def loop_model(inputs, outputs, call, body, **weights):
    return model_of(f"g ({inputs}) => ({outputs}) {{ {call} <body = step {body}> }}", **weights)


@pytest.mark.parametrize("controls", ["n, go", 'n, ""', '"", go'])
def test_each_way_to_stop(controls):
    model = loop_model(
        "int64 n, bool go, float limit, float x",
        "float last, float[?] seen",
        f"last, seen = Loop({controls}, x)",
        """(int64 i, bool c, float s) => (bool again, float s2, float rec) {
            s2 = Add(s, one)  again = Less(s2, limit)  rec = Identity(s) }""",
        one=ONE,
    )
    choices = itertools.product([-1, 0, 1, 5], [False, True], np.float32([0, 3.5, 20]))
    check(model, *({"n": n, "go": go, "limit": at, "x": ONE} for n, go, at in choices))


def test_carried_values_are_updated_together():
    model = loop_model(
        "int64 n, int64[D] a, int64[D] b, int64[D] c",
        "int64[D] x, int64[D] y, int64[D] z, int64[?, D] seen",
        "x, y, z, seen = Loop(n, yes, a, b, c)",
        """(int64 i, bool go, int64[D] p, int64[D] q, int64[D] r)
            => (bool again, int64[D] p2, int64[D] q2, int64[D] r2, int64[D] rec) {
            again = Identity(go)  p2 = Identity(q)  q2 = Identity(r)  r2 = Add(p, i)
            rec = Identity(p) }""",
        yes=YES,
    )
    check(model, *({"n": n, "a": ints(1, 2), "b": ints(3, 4), "c": ints(5, 6)} for n in (1, 2, 7)))


def test_sizes_widen_until_nothing_changes():
    """Growth reaches `r` only on the third iteration."""
    model = loop_model(
        "int64 n, float[1] a",
        "float[?] x, float[?] y, float[?] z",
        "x, y, z = Loop(n, yes, a, a, a)",
        """(int64 i, bool go, float[?] p, float[?] q, float[?] r)
            => (bool again, float[?] p2, float[?] q2, float[?] r2) {
            again = Identity(go)  p2 = Concat<axis = 0>(p, a)  q2 = Neg(p)  r2 = Abs(q) }""",
        yes=YES,
    )
    check(model, *({"n": n, "a": normal(1)} for n in (0, 1, 2, 5)))


def test_a_constant_start_is_not_taken_for_every_trip():
    model = loop_model(
        "int64 n, float[N] x",
        "int64[1] end, float[?] total",
        "end, total = Loop(n, yes, start)",
        """(int64 i, bool go, int64[1] at) => (bool again, int64[1] next, float sum) {
            again = Identity(go)  next = Add(at, start)  part = Slice(x, start, next)
            sum = ReduceSum<keepdims = 0>(part) }""",
        yes=YES,
        start=ints(1),
    )
    check(model, {"n": 6, "x": normal(4)}, {"n": 1, "x": normal(9)})


def test_nested_loops_see_the_outer_counter():
    model = loop_model(
        "int64 n, float[N] x",
        "float[N] y, int64[?] counts",
        "y, counts = Loop(n, yes, x)",
        """(int64 i, bool go, float[N] s) => (bool again, float[N] s2, int64 count) {
            again = Identity(go)
            s2, marks = Loop(i, yes, s) <body = inner (int64 j, bool on, float[N] t)
                => (bool more, float[N] t2, int64 mark) {
                more = Identity(on)  t2 = Add(t, x)  mark = Mul(i, j) }>
            count = ReduceSum<keepdims = 0>(marks) }""",
        yes=YES,
    )
    check(model, *({"n": n, "x": normal(3)} for n in (0, 1, 5)))


def test_rows_whose_size_is_found_in_the_body_must_agree():
    model = loop_model(
        "int64 n, bool[?, ?] masks",
        "int64[?, ?, ?] found",
        "found = Loop(n, yes)",
        """(int64 i, bool go) => (bool again, int64[1, ?] at) {
            again = Identity(go)  row = Gather(masks, i)  at = NonZero(row) }""",
        yes=YES,
    )
    masks = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1]], bool)
    check(model, {"n": 2, "masks": masks}, refused=[{"n": 3, "masks": masks}])


def test_a_loop_that_never_runs_keeps_the_sizes_of_its_rows():
    model = loop_model(
        "int64 n, float[A, 3] x",
        "float[?, A, 3] rows",
        "rows = Loop(n, yes)",
        "(int64 i, bool go) => (bool again, float[A, 3] y) { again = Identity(go)  y = Neg(x) }",
        yes=YES,
    )
    for run in runners(model):
        assert_same(run({"n": np.array(0), "x": normal(2, 3)}), [np.zeros((0, 2, 3), "float32")])


def test_counter_and_condition_of_shape_one():
    model = loop_model(
        "int64[1] n, bool[1] go",
        "int64[?, 1] seen",
        "seen = Loop(n, go)",
        """(int64[1] i, bool[1] c) => (bool[1] again, int64[1] rec) {
            again = Less(i, two)  rec = Identity(i) }""",
        two=ints(2),
    )
    check(model, *({"n": ints(n), "go": np.array([True])} for n in (1, 9)))


def test_a_placeholder_start_of_another_rank():
    model = loop_model(
        "int64 n, float[N] x",
        "float[?] y, float[?, ?] seen",
        "y, seen = Loop(n, yes, one)",
        """(int64 i, bool go, float[] s) => (bool again, float[] s2, float[] rec) {
            again = Identity(go)  s2 = Add(s, x)  rec = Neg(s2) }""",
        yes=YES,
        one=ONE,
    )
    feeds = [{"n": n, "x": normal(3)} for n in (0, 1, 4)]
    check(model, *feeds[1:], refused=feeds[:1])


def test_a_rank_that_keeps_growing_is_refused():
    model = loop_model(
        "int64 n, float x",
        "float[] y",
        "y = Loop(n, yes, x)",
        """(int64 i, bool go, float[] s) => (bool again, float[] s2) {
            again = Identity(go)  s2 = Unsqueeze(s, zero) }""",
        yes=YES,
        zero=ints(0),
    )
    with pytest.raises(relayvm.UnsupportedError, match=r'keep its rank(.|\n)*node "y"'):
        import_model(model)


BROKEN = """(int64 i, bool go, float[2] s) => (bool again, float[2] s2) {
    again = Identity(go)  s2 = Add(s, three) }"""


def test_a_broken_body_fails_only_the_runs_that_enter_it():
    call = "y = Loop(n, yes, x)"
    model = loop_model("int64 n, float[2] x", "float[2] y", call, BROKEN, yes=YES, three=normal(3))
    for run in runners(model):
        assert_same(run({"n": np.array(0), "x": normal(2)}), [normal(2)])
        with pytest.raises(relayvm.ExecutionError, match='node "s2"'):
            run({"n": np.array(1), "x": normal(2)})


def test_a_broken_body_that_always_runs_fails_the_import():
    call = "y = Loop(n, yes, x)"
    model = loop_model("float[2] x", "float[2] y", call, BROKEN, n=2, yes=YES, three=normal(3))
    with pytest.raises(relayvm.TypeCheckError, match='node "s2"'):
        import_model(model)


def test_a_counted_loop_has_no_flag_and_a_known_length():
    model = model_of(
        """g (float[T, 4] x) => (float[?, ?] y) { n = Shape<end = 1>(x)
        y = Loop(n, yes) <body = step (int64 i, bool go) => (bool again, float[4] row) {
            again = Identity(go)  row = Gather(x, i) }> }""",
        yes=YES,
    )
    main = import_model(model)["main"]
    (loop,) = [node for node in post_order(main.body) if isinstance(node, Function)]
    assert [param.dtype for param in loop.params] == ["int64", "float32"]
    assert main.body.checked_type == main.params[0].checked_type


SCAN_BODY = """body = step (float[?] s, float[?] a, float[?] b) => (float[?] s2, float[?] r) {
    t = Mul(s, a)  s2 = Add(t, b)  r = Identity(s2) }"""


@pytest.mark.parametrize(
    "attributes",
    [
        "scan_input_directions = [0, 0]",
        "scan_input_directions = [1, 0]",
        "scan_output_directions = [1]",
        "scan_input_axes = [1, -1], scan_output_axes = [-1], scan_input_directions = [0, 1]",
    ],
)
def test_scan(attributes):
    model = model_of(f"""g (float[?] h, float[?, ?] x, float[?, ?] w) => (float[?] z, float[?, ?] y)
        {{ z, y = Scan<num_scan_inputs = 2, {attributes}, {SCAN_BODY}>(h, x, w) }}""")

    def feed(steps, others):
        x, w = normal(steps, 3), normal(others, 3) * 2
        return (
            {"h": normal(3), "x": x.T, "w": w.T}
            if "axes" in attributes
            else {"h": normal(3), "x": x, "w": w}
        )

    check(model, feed(1, 1), feed(5, 5), refused=[feed(4, 5)])


@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_scan_of_opset_8(lengths):
    model = model_of(
        f"""g (int64[B] lengths, float[B, 3] h, float[B, T, 3] x, float[B, T, 3] w)
        => (float[B, 3] z, float[B, T, 3] y) {{
        z, y = Scan<num_scan_inputs = 2, {SCAN_BODY}>({lengths}, h, x, w) }}""",
        opset=8,
    )
    x = normal(2, 4, 3)
    check(model, {"lengths": ints(4, 2), "h": normal(2, 3), "x": x, "w": x[::-1] * 2})


def test_loops_nested_twenty_deep():
    body = "s21 = Concat<axis = 0>(v20, one)"
    for n in range(20, 0, -1):
        body = f"""s{n} = Loop(n, "", v{n - 1}) <body = b{n} (int64 i{n}, bool c{n}, float[?] v{n})
            => (bool d{n}, float[?] s{n + 1}) {{ d{n} = Identity(c{n})  {body} }}>"""
    graph = f"g (int64 n, float[2] v0) => (float[?] s1) {{ {body} }}"
    check(model_of(graph, one=np.float32([1])), *({"n": n, "v0": normal(2)} for n in (0, 1)))
