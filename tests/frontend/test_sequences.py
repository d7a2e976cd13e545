import numpy as np
import pytest

import relayvm
from relayvm.frontend import import_model
from tests.frontend.oracle import assert_same, check, ints, model_of, normal, runners


def items(count):
    return [normal(1 + i % 3, 2) + i for i in range(count)]


def test_reading_at_every_position():
    model = model_of("""g (seq(float[N, 2]) s, int64 at) => (float[?, 2] y, int64 n) {
        y = SequenceAt(s, at)  n = SequenceLength(s) }""")
    feeds = [{"s": items(9), "at": at} for at in range(-10, 10)]
    check(model, *feeds[1:-1], refused=[feeds[0], feeds[-1], {"s": [], "at": 0}])


def test_inserting_at_every_position():
    model = model_of("""g (seq(float[?, 2]) s, float[K, 2] x, int64 at)
        => (seq(float[?, 2]) y, seq(float[?, 2]) z) {
        y = SequenceInsert(s, x, at)  z = SequenceInsert(s, x) }""")
    feeds = [
        {"s": items(n), "x": normal(4, 2), "at": at} for n in (1, 2, 6) for at in range(-n, n + 1)
    ]
    check(model, *feeds, refused=[feeds[0] | {"at": 2}, feeds[0] | {"at": -2}])


def test_erasing_at_every_position():
    model = model_of("""g (seq(float[?, 2]) s, int64 at) => (seq(float[]) y, seq(float[]) z) {
        y = SequenceErase(s, at)  z = SequenceErase(s) }""")
    feeds = [{"s": items(n), "at": at} for n in (1, 2, 6, 7) for at in range(-n, n)]
    check(model, *feeds, refused=[{"s": items(2), "at": 2}, {"s": [], "at": 0}])


def test_a_sequence_that_is_taken_apart_at_once_leaves_no_trace():
    model = model_of(
        """g (float[A, 2] a, float[B, 2] b, int64 at) => (float[?, 2] y, float[?, 2] z) {
        empty = SequenceEmpty()  s1 = SequenceInsert(empty, a)  s2 = SequenceInsert(s1, b, zero)
        c = Neg(a)  s3 = SequenceInsert(s2, c)  s4 = SequenceErase(s3, one)
        y = ConcatFromSequence<axis = 0>(s4)  z = SequenceAt(s3, at) }""",
        zero=0,
        one=1,
    )
    module = import_model(model)
    assert list(module.definitions) == ["main"]
    assert not module.data_types
    feeds = [{"a": normal(1, 2), "b": normal(3, 2), "at": at} for at in range(-4, 4)]
    check(model, *feeds[1:-1], refused=[feeds[0], feeds[-1]])


@pytest.mark.parametrize(
    ("declared", "call", "splits", "wrong"),
    [
        ("int64", "<axis = 1>(x)", [1], []),
        ("int64", "<axis = -1, keepdims = 0>(x)", [1], []),
        ("int64", "<axis = 1, keepdims = 0>(x, split)", [1], [2]),
        ("int64", "<axis = 1>(x, split)", [1, 2, 5, 9], [0]),
        ("int64[2]", "<axis = 1>(x, split)", [ints(1, 4), ints(5, 0)], [ints(1, 1), ints(6, -1)]),
        ("int64[?]", "<axis = 1>(x, split)", [ints(5), ints(2, 1, 2)], [ints(1, 1), ints(6, -1)]),
    ],
)
def test_splitting(declared, call, splits, wrong):
    model = model_of(
        f"""g (float[A, B] x, {declared} split) => (seq(float[]) s, float[] y) {{
        s = SplitToSequence{call}  y = SequenceAt(s, last) }}""",
        last=-1,
    )
    good, bad = ([{"x": normal(2, 5), "split": s} for s in each] for each in (splits, wrong))
    check(model, *good, refused=bad)


@pytest.mark.parametrize("declared", ["?, ?", "2, 3"])
@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (0, 1), (1, 1), (-1, 1)])
def test_joining(declared, axis, new_axis):
    model = model_of(f"""g (seq(float[{declared}]) s) => (float[] y) {{
        y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(s) }}""")
    feeds = [{"s": [normal(2, 3) + i for i in range(count)]} for count in (1, 4)]
    if "?" in declared and not new_axis:
        feeds.append({"s": [np.moveaxis(normal(n, 3), 0, axis).copy() for n in (0, 2, 0, 1)]})
    check(model, *feeds, refused=[{"s": []}, {"s": [normal(2, 3), normal(3, 2)]}])


def test_a_loop_fills_an_empty_sequence():
    model = model_of(
        """g (int64 n, float[N] x) => (seq(float[]) s) { empty = SequenceEmpty()
        s = Loop(n, yes, empty) <body = step (int64 i, bool go, seq(float[]) old)
            => (bool again, seq(float[]) new) {
            again = Identity(go)  end = Unsqueeze(i, zero)  part = Slice(x, zero, end)
            new = SequenceInsert(old, part) }> }""",
        yes=True,
        zero=ints(0),
    )
    check(model, *({"n": n, "x": normal(5)} for n in (0, 1, 20)))


@pytest.mark.parametrize("order", [1, -1])
def test_an_empty_arm_takes_the_rank_of_the_other(order):
    arms = ["SequenceEmpty()", "SequenceConstruct(x, x)"][::order]
    model = model_of(f"""g (bool c, float[N, 2] x) => (seq(float[]) s) {{ s = If(c) <
        then_branch = t () => (seq(float[]) a) {{ a = {arms[0]} }},
        else_branch = e () => (seq(float[]) b) {{ b = {arms[1]} }}> }}""")
    check(model, *({"c": c, "x": normal(3, 2)} for c in (True, False)))


def test_mapping():
    model = model_of("""g (seq(float[N, 2]) a, seq(float[N, 2]) b, float[2] x)
        => (seq(float[]) y, seq(int64[]) z) {
        y, z = SequenceMap(a, b, x) <body = each (float[?, 2] p, float[?, 2] q, float[2] r)
            => (float[?, 2] sum, int64[2] dims) { sum = Sum(p, q, r)  dims = Shape(p) }> }""")
    feeds = [{"a": items(n), "b": items(m), "x": normal(2)} for n, m in [(1, 1), (5, 5), (2, 3)]]
    check(model, *feeds[:2], refused=feeds[2:])


def test_items_of_two_ranks_are_refused():
    model = model_of("g (float[2] a, float b) => (seq(float[]) s) { s = SequenceConstruct(a, b) }")
    with pytest.raises(relayvm.UnsupportedError, match='node "s"'):
        import_model(model)


def test_shape_gives_the_rank_of_a_sequence():
    model = model_of("g (seq(float[]) s) => (seq(float[]) y) { y = Identity(s) }")
    with pytest.raises(relayvm.UnsupportedError, match=r'"s".*shape='):
        import_model(model)
    for run in runners(model, {"s": (None, 2)}):
        assert_same(run({"s": items(4)}), [items(4)])


def test_an_optional_input():
    model = model_of("""g (optional(float[N]) maybe, float[M] x) => (float[] y, bool has) {
        has = OptionalHasElement(maybe)
        y = If(has) <then_branch = t () => (float[] a) { a = OptionalGetElement(maybe) },
                     else_branch = e () => (float[] b) { b = Neg(x) }> }""")
    check(model, *({"maybe": maybe, "x": normal(2)} for maybe in (None, normal(3))))


def test_the_element_of_an_absent_value_fails():
    model = model_of("g (optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }")
    check(model, {"x": normal(2)}, refused=[{"x": None}])


def test_an_optional_sequence_as_output():
    model = model_of("""g (bool c, float[N] x) => (optional(seq(float[])) y) { y = If(c) <
        then_branch = t () => (optional(seq(float[])) a) {
            a = Optional<type: type_proto = seq(float[])>() },
        else_branch = e () => (optional(seq(float[])) b) {
            s = SequenceConstruct(x)  b = Optional(s) }> }""")
    check(model, *({"c": c, "x": normal(3)} for c in (True, False)))


def test_many_changes_at_scattered_positions():
    model = model_of(
        """g (seq(float[?, 2]) s, int64[N, 2] places, int64 n) => (seq(float[]) y) {
        y = Loop(n, "", s) <body = step (int64 i, bool c, seq(float[?, 2]) old)
            => (bool again, seq(float[?, 2]) new) {
            again = Identity(c)  pair = Gather(places, i)
            source = Gather(pair, zero)  target = Gather(pair, one)
            item = SequenceAt(old, source)  rest = SequenceErase(old, source)
            new = SequenceInsert(rest, item, target) }> }""",
        zero=0,
        one=1,
    )
    places = np.random.default_rng(0).integers(-60, 60, (300, 2))
    check(model, {"s": items(61), "places": places, "n": 300})


def test_repeat_interleave_as_pytorch_exports_it():
    model = model_of(
        """g (float[T, 2] x, int64[T] counts) => (float[] y) {
        length = Shape(counts)  ones = ConstantOfShape<value = int64[1] {1}>(length)
        each = SplitToSequence(counts, ones)  rows = SplitToSequence(x, ones)
        none = SequenceEmpty()
        parts = Loop(length, "", none) <body = b (int64 i, bool go, seq(float) done) =>
            (bool on, seq(float) more) {
                on = Identity(go)  count = SequenceAt(each, i)  row = SequenceAt(rows, i)
                to = Concat<axis = 0>(count, width)  part = Expand(row, to)
                more = SequenceInsert(done, part) }>
        y = ConcatFromSequence<axis = 0>(parts) }""",
        width=ints(2),
    )
    feeds = [{"x": normal(n, 2), "counts": ints(*c)} for n, c in [(3, [1, 0, 3]), (2, [4, 1])]]
    check(model, *feeds, refused=[{"x": normal(3, 2), "counts": ints(1, 2)}])
