"""Each program is imported as a function, and as a frozen graph with TensorFlow 1's switches."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from tests.frontend.tensorflow.oracle import (
    assert_same,
    case,
    check,
    each,
    expected,
    normal,
    runners,
    tf,
    traced,
)

v1 = tf.compat.v1
W = normal(4, 4) * 0.5


def i32(*values):
    return np.array(values if len(values) != 1 else values[0], np.int32)


def branch(x, n):
    return tf.cond(n > 2, lambda: (x * 2, x[:1]), lambda: (x - 1, x[1:]))


def nested_branches(x, n):
    first = tf.cond(n > 0, lambda: tf.cond(n > 2, lambda: x, lambda: -x), lambda: x * x)
    return tf.cond(n > 0, lambda: first + 1, lambda: tf.ones([1, 4]))


def switch(x, n):
    return tf.switch_case(n, [lambda: x, lambda: x + 1, lambda: x * 3, lambda: x[:1]])


def counted(x, n):
    return tf.while_loop(lambda i, h: i < n, lambda i, h: (i + 1, tf.tanh(h @ W)), (0, x))


def until_small(x, n):
    def is_large(i, h):
        return tf.reduce_sum(tf.abs(h)) > 1

    return tf.while_loop(is_large, lambda i, h: (i + 1, h / 2), (n, x), maximum_iterations=5)


def growing(x, n):
    def body(i, h):
        return i + 1, tf.concat([h, h[:1] * 2], 0)

    shapes = (tf.TensorShape([]), tf.TensorShape([None, 4]))
    return tf.while_loop(lambda i, h: i < n, body, (0, x), shapes)[1]


def until_long(x, n):
    def body(h):
        return [tf.concat([h, h[:1] + 1], 0)]

    return tf.while_loop(lambda h: tf.shape(h)[0] < n, body, [x], [tf.TensorShape([None, 4])])


def branch_in_loops(x, n):
    def inner(j, h):
        return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: h @ W, lambda: h + x)

    def outer(i, h):
        return i + 1, tf.while_loop(lambda j, h: j <= i, inner, (0, h))[1]

    return tf.while_loop(lambda i, h: i < n, outer, (0, x))[1]


def loop_in_branch(x, n):
    return tf.cond(n > 1, lambda: counted(x, n)[1], lambda: x)


def swapping(x, n):
    return tf.while_loop(lambda i, a, b: i < n, lambda i, a, b: (i + 1, b, a), (0, x, x * 2))


def mapped(x, n):
    return tf.map_fn(lambda row: tf.cumsum(row) + tf.cast(n, tf.float32), x)


def scanned(x, n):
    return tf.scan(lambda a, b: a * 0.5 + b, x), tf.scan(tf.maximum, x, x[0], reverse=True)


def collected(x, n):
    def body(i, items):
        return i + 1, items.write(i, x * tf.cast(i, tf.float32))

    start = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False).write(0, x)
    _, items = tf.while_loop(lambda i, _: i <= n, body, (1, start))
    return items.stack(), items.size(), items.read(0), items.gather([0, 0]), items.concat()


def ragged(x, n):
    def body(i, items):
        return i + 1, items.write(i, x[: i + 1])

    start = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=[None, 4])
    return tf.while_loop(lambda i, _: i < 3, body, (0, start))[1].concat()


def split_and_scattered(x, n):
    count = tf.shape(x)[0]
    parts = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, count - 1])
    rows = tf.TensorArray(tf.float32, count).scatter(tf.range(count)[::-1], x)
    return parts.read(1), rows.stack()


def written_in_a_branch(x, n):
    empty = tf.TensorArray(tf.float32, 1)
    return tf.cond(n > 1, lambda: empty.write(0, x), lambda: empty.write(0, -x)).stack()


def _filled(x, n, write, size=6, **options):
    """Two lists, after `n` iterations of `write(i, first, second)`."""
    start = [tf.TensorArray(tf.float32, size, clear_after_read=False, **options) for _ in range(2)]
    return tf.while_loop(lambda i, *_: i < n, lambda i, *ab: (i + 1, *write(i, *ab)), (0, *start))[
        1:
    ]


def _row(x, i):
    return x[0] + tf.cast(i, tf.float32)


def partly_filled(x, n):
    def write(i, a, b):
        return a.write(i, _row(x, i)), b.write(i, _row(-x, a.size()))

    a, b = _filled(x, n, write, element_shape=[4])
    return a.stack(), a.size(), b.read(2), b.gather([4, 0]), b.concat()


def grown(x, n):
    def write(i, a, b):
        return a.write(i, _row(x, a.size())), b.write(i, _row(x, i))

    a, b = _filled(x, n, write, 2, dynamic_size=True, element_shape=[4])
    return a.stack(), a.size(), b.write(7, x[1]).stack()


def filled_until_small(x, n):
    def body(i, h, items):
        return i + 1, h / 2, items.write(i, h)

    start = (0, x, tf.TensorArray(tf.float32, 0, dynamic_size=True))
    return tf.while_loop(lambda i, h, _: tf.norm(h) > 0.1, body, start)[2].stack()


def filled_out_of_order(x, n):
    def write(i, a, b):
        return a.write(5 - i, _row(x, i)), b.write(i, _row(-x, i))

    return [items.stack() for items in _filled(x, n, write, element_shape=[4])]


def read_while_filled(x, n):
    def write(i, a, b):
        a = a.write(i, _row(x, i))
        return a, tf.cond(i > 1, lambda: b.write(i, a.read(i - 1)), lambda: b)

    return [items.stack() for items in _filled(x, n, write, element_shape=[4])]


def filled_with_growing_items(x, n):
    def body(i, h, items):
        return i + 1, tf.concat([h, h[:1]], 0), items.write(i, h)

    items = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=[None, 4])
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 4]), tf.TensorShape(None))
    return tf.while_loop(lambda i, *_: i < 3, body, (0, x, items), shapes)[2].concat()


def mapped_twice(x, n):
    return tf.map_fn(lambda row: tf.map_fn(lambda value: value * row, row), x)


PROGRAMS = [
    *(partly_filled, grown, filled_until_small, filled_out_of_order, read_while_filled),
    *(filled_with_growing_items, mapped_twice),
    *(branch, nested_branches, switch, counted, until_small, growing, until_long),
    *(branch_in_loops, loop_in_branch, swapping, mapped, scanned, collected, ragged),
    *(split_and_scattered, written_in_a_branch),
]
FEEDS = [(normal(3, 4), i32(3)), (normal(2, 4), i32(0)), (normal(5, 4), i32(2))]
FEEDS += [(normal(2, 4), i32(-1)), (normal(3, 4), i32(6))]
COLUMNS = [(0, 1)]


@pytest.mark.parametrize("program", PROGRAMS)
def test_as_a_function(program):
    check(program, *FEEDS, fixed=COLUMNS)


@pytest.fixture
def old_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@pytest.mark.parametrize("program", [p for p in PROGRAMS if p is not switch])
@pytest.mark.sample(11)
def test_as_a_graph_of_tensorflow_1(program, old_control_flow):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        inputs = v1.placeholder(tf.float32, [None, 4], "x"), v1.placeholder(tf.int32, [], "n")
        results = tf.nest.flatten([program(*inputs), inputs[1] + 0])
        want = [
            list(map(np.asarray, session.run(results, dict(zip(inputs, f, strict=True)))))
            for f in FEEDS
        ]
    assert not graph.as_graph_def().library.function
    for run in runners(graph.as_graph_def(), outputs=[x.name for x in results]):
        assert_same([run(*feed) for feed in FEEDS], want)


TESTED_APART = [
    f"TensorArray{action}V3"
    for action in ("", "Write", "Read", "Size", "Gather", "Scatter", "Concat", "Split")
]


def test_those_graphs_hold_every_operator_on_arrays(old_control_flow):
    with tf.Graph().as_default() as graph:
        for program in (collected, split_and_scattered):
            program(v1.placeholder(tf.float32, [None, 4]), v1.placeholder(tf.int32, []))
    assert set(TESTED_APART) <= {operation.type for operation in graph.get_operations()}


@pytest.mark.parametrize("program", [switch, branch_in_loops, scanned, nested_branches])
def test_as_a_function_that_was_frozen_and_lowered(program):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    function = traced(lambda x, n: (program(x, n), n + 1), FEEDS[0], dynamic=True, fixed=COLUMNS)
    frozen = convert_variables_to_constants_v2(function)
    graph = frozen.graph.as_graph_def()
    assert "Merge" in {node.op for node in graph.node}
    for run in runners(graph, outputs=[x.name for x in frozen.outputs]):
        assert_same([run(*feed) for feed in FEEDS], [expected(function, feed) for feed in FEEDS])


def test_weights_stay_constants_and_inputs_are_projected_before_the_loop():
    weight = tf.Variable(normal(4, 32))
    step = tf.function(lambda state, row: tf.tanh(state + row @ weight))

    def recurrent(x):
        return tf.scan(step, x, tf.zeros([2, 32]))

    x = normal(9, 2, 4)
    module = relayvm.import_model(traced(recurrent, [x], dynamic=True, fixed=[(0, 1), (0, 2)]))
    kernels = vm.VirtualMachine(vm.compile(module)).profile(x).kernels
    assert [kernel.calls for kernel in kernels if "packed_matmul" in kernel.name] == [1]


def test_lists_that_change_places_on_each_trip():
    def program(x, n):
        def write(i, a, b):
            return b.write(i, _row(x, i)), a.write(i, _row(-x, i))

        return [items.stack() for items in _filled(x, n, write, element_shape=[4])]

    check(program, *FEEDS, fixed=COLUMNS)


@pytest.mark.parametrize("program", [mapped, mapped_twice, filled_until_small])
def test_a_list_that_is_filled_in_order_is_only_a_stack(program):
    module = relayvm.import_model(traced(program, FEEDS[0], dynamic=True, fixed=COLUMNS))
    assert list(module.definitions) == ["main"]


def test_a_loop_that_overfills_its_list_fails_the_run():
    check(partly_filled, FEEDS[4], fixed=COLUMNS, refused=[(normal(3, 4), i32(7))])


def test_an_index_outside_a_list_fails_the_run():
    def read(x, n):
        items = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
        return items.read(n), items.write(0, x[1]).read(n)

    check(read, FEEDS[2], refused=[FEEDS[0], FEEDS[3]])


def test_an_assertion_fails_the_run_with_its_message():
    def guarded(x, n):
        with tf.control_dependencies([tf.debugging.assert_positive(n, message="too {few}")]):
            return x + 1

    for run in runners(traced(guarded, FEEDS[0], dynamic=True)):
        assert_same(run(*FEEDS[0]), [FEEDS[0][0] + 1])
        with pytest.raises(relayvm.ExecutionError, match=r"too \{few\}"):
            run(*FEEDS[1])


def test_branches_of_different_ranks_are_refused():
    function = traced(lambda x, n: tf.cond(n > 0, lambda: x, lambda: x[0]), FEEDS[0], dynamic=True)
    with pytest.raises(relayvm.UnsupportedError, match=r'ranks(.|\n)*node "cond"'):
        relayvm.import_model(function)


raw, F = tf.raw_ops, tf.float32


def pushed_and_popped(x):
    items = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=F)
    for row in (x[0], x[1], x[2]):
        items = raw.TensorListPushBack(input_handle=items, tensor=row)
    items, last = raw.TensorListPopBack(input_handle=items, element_shape=-1, element_dtype=F)
    longer = raw.TensorListResize(input_handle=items, size=5)
    shorter = raw.TensorListResize(input_handle=items, size=1)
    stacks = [
        raw.TensorListStack(input_handle=each, element_shape=[-1], element_dtype=F)
        for each in (longer, shorter)
    ]
    return last, *stacks, raw.TensorListLength(input_handle=longer)


def scattered(x):
    lists = [
        raw.TensorListScatter(tensor=x, indices=[4, 0, 2], element_shape=[4]),
        raw.TensorListScatterV2(tensor=x, indices=[0, 1, 2], element_shape=[4], num_elements=13),
    ]
    lists += [
        raw.TensorListScatterIntoExistingList(input_handle=lists[1], tensor=x, indices=[9, 1, 12])
    ]
    whole = raw.TensorListScatter(tensor=x, indices=[2, 0, 1], element_shape=[4])
    joined = raw.TensorListConcat(input_handle=whole, element_dtype=F, element_shape=[4])
    shape = raw.TensorListElementShape(input_handle=lists[0], shape_type=tf.int32)
    stacks = [
        raw.TensorListStack(input_handle=x, element_shape=[4], element_dtype=F) for x in lists
    ]
    return *stacks, *joined, shape


def passed_on(x):
    variable = raw.Snapshot(input=raw.DeepCopy(x=tf.stop_gradient(tf.guarantee_const(x))))
    tf.print("value", variable)
    checked = raw.CheckNumericsV2(tensor=tf.debugging.check_numerics(variable, "x"), message="y")
    kept = raw.PreventGradient(input=tf.ensure_shape(checked, [3, None]))
    with tf.control_dependencies([tf.no_op(), tf.Assert(tf.size(x) > 0, ["empty"])]):
        return tf.identity_n([kept, v1.placeholder_with_default(x, None), tf.constant(1.5)])


VARIABLE = tf.Variable(W)
inner = tf.function(lambda x: x @ VARIABLE)
pure = tf.function(lambda x: x + 1)


def stateful(x, n):
    def loop():
        return tf.while_loop(lambda i, h: i < n, lambda i, h: (i + 1, noted(h)), (0, x))[1]

    def noted(h):
        tf.print("iteration")
        return inner(h)

    chosen = tf.switch_case(n, [loop, lambda: pure(x)])
    return tf.cond(n > 0, loop, lambda: x), chosen, raw.VariableShape(input=VARIABLE.handle)


X, N = FEEDS[0]
CASES = [
    case("StatelessIf", branch, X, N),
    case("StatelessCase", switch, X, N),
    case("StatelessWhile", counted, X, N),
    case(
        "If Case While PartitionedCall StatefulPartitionedCall ReadVariableOp VariableShape",
        stateful,
        X,
        N,
    ),
    case("TensorListFromTensor TensorListGetItem TensorListSetItem", mapped, X, N),
    case("TensorListReserve TensorListGather TensorListConcatV2", collected, X, N),
    case("TensorListSplit", split_and_scattered, X, N),
    case(
        "EmptyTensorList TensorListPushBack TensorListPopBack TensorListResize TensorListStack "
        "TensorListLength",
        pushed_and_popped,
        X,
    ),
    case(
        "TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList TensorListConcat "
        "TensorListElementShape",
        scattered,
        X,
        fixed=COLUMNS,
    ),
    case(
        "Const Identity IdentityN Snapshot DeepCopy StopGradient GuaranteeConst PreventGradient "
        "EnsureShape CheckNumerics CheckNumericsV2 NoOp Assert StringFormat PrintV2 "
        "PlaceholderWithDefault",
        passed_on,
        X,
    ),
]


@each(CASES)
def test_operators(case):
    case.check()
