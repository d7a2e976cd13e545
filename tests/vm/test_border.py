"""What goes into a run and what comes out."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from relayvm import dtypes, vm
from relayvm.errors import InputError, UnsupportedError
from relayvm.serialize.program import ValueType
from relayvm.serialize.writer import write
from relayvm.target import Device, cpu
from relayvm.vm import ADT, NDArray
from tests.vm.assembly import (
    INT,
    VECTOR,
    data,
    doubling,
    function,
    function_of,
    identity,
    integer,
    machine,
    new_tensor,
    op,
    program,
    tensor,
    tuple_of,
)

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
MATRIX = tensor("float32", None, None)


class Producer:
    """Offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize(
    "given",
    [
        GRID,
        GRID.T,
        GRID[::-1, ::2],
        GRID[:0],
        np.broadcast_to(GRID[0], (2, 4)),
        GRID.astype(">f4"),
        np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1).reshape(3, 4),
        GRID.tolist(),
        NDArray(GRID),
    ],
)
def test_arrays_of_any_layout(given):
    expected = np.array(given, np.float32)
    np.testing.assert_array_equal(identity(MATRIX).run(given).numpy(), expected, strict=True)


UNDER_A_BYTE = [name for name in dtypes.NARROW if not name.startswith("float8")]


@pytest.mark.parametrize("dtype", UNDER_A_BYTE)
def test_dlpack_refuses_what_it_would_pack(dtype):
    with pytest.raises(BufferError, match=dtype):
        NDArray(GRID.astype(dtypes.to_numpy(dtype))).__dlpack__()


@pytest.mark.parametrize("dtype", [name for name in dtypes.ALL if name not in UNDER_A_BYTE])
def test_dlpack_both_ways(dtype):
    expected = GRID.astype(dtypes.to_numpy(dtype))
    result = identity(tensor(dtype, 3, 4)).run(Producer(NDArray(expected)))
    assert (result.dtype, result.numpy().tobytes()) == (dtype, expected.tobytes())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_dlpack_with_torch(dtype):
    torch = pytest.importorskip("torch")
    given = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype)).T
    result = identity(tensor(dtype, 4, 3)).run(given)
    shared = torch.from_dlpack(result)
    assert shared.dtype == given.dtype and torch.equal(shared.float(), given.float())
    assert shared.data_ptr() == result.numpy().ctypes.data


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        ("bool", True),
        ("int8", -128),
        ("int8", 127),
        ("int64", -(2**63)),
        ("int64", np.longlong(5)),
        ("uint64", 2**64 - 1),
        ("uint64", [2**64 - 1, 0]),
        ("int32", []),
        ("float16", 0.1),
        ("bfloat16", [1.5, 2]),
        ("float32", 0.1),
        ("float32", 3),
        ("float32", float("-inf")),
        ("float32", np.float32(2)),
        ("float64", 0.1),
    ],
)
def test_numbers_that_fit(dtype, given):
    expected = np.array(given, dtypes.to_numpy(dtype))
    result = identity(tensor(dtype, *expected.shape)).run(given)
    np.testing.assert_array_equal(result.numpy(), expected, strict=True)


TREE = data("Tree", INT)
ITSELF = []
ITSELF.append(ITSELF)


@pytest.mark.parametrize(
    ("type_", "given", "message"),
    [
        (MATRIX, GRID.astype(np.float64), "must have dtype float32, but has float64"),
        (MATRIX, GRID.astype(np.float64).T, "must have dtype float32, but has float64"),
        (MATRIX, GRID.astype(np.complex64), "must have dtype float32, but has complex64"),
        (MATRIX, Producer(GRID.astype(np.int32)), "must have dtype float32, but has int32"),
        (MATRIX, Producer(GRID.astype(">f4")), "cannot be read through DLPack"),
        (INT, np.int32(1), "must have dtype int64, but has int32"),
        (MATRIX, GRID[0], r"must have rank 2, but has rank 1: expected shape \(\?, \?\), got"),
        (VECTOR, 1.0, "must have rank 1, but has rank 0"),
        (tensor("float32", "n", 5), GRID, r"size 5 on axis 1, but has 4: expected shape \(n, 5\)"),
        (tensor("float32", "n", "n"), GRID, 'both are the size "n"'),
        (tensor("int8"), 128, "128, which does not fit dtype int8"),
        (tensor("uint8", 2), [0, -1], "-1, which does not fit"),
        (tensor("bool"), 2, "does not fit"),
        (INT, 2**63, "does not fit"),
        (tensor("float32"), 1e39, "does not fit"),
        (tensor("float64"), 10**400, "does not fit"),
        (INT, 1.5, "holds a float"),
        (INT, "1", "must be a tensor, but is of type str"),
        (INT, None, "must be a tensor, but is None"),
        (VECTOR, ["1"], "must hold numbers"),
        (MATRIX, [[1], [1, 2]], "different lengths"),
        (MATRIX, ITSELF, "different lengths"),
        (tuple_of(INT, INT), (1,), r"must be \(int64, int64\), but is a tuple of 1"),
        (tuple_of(INT, INT), (1, np.int8(1)), "must have dtype int64"),
        (TREE, 3, r"must be Tree\[int64\]"),
        (TREE, ADT("Cons", [1, 2]), "constructor 'Cons', but .* only Leaf, Node"),
        (TREE, ADT(2), "constructor 2"),
        (TREE, ADT("Leaf"), "gives Leaf 0 fields"),
        (TREE, ADT("Node", [ADT(0, [1]), ADT(0, [GRID])]), "must have dtype int64"),
        (data("List", tensor("float32", "n")), [GRID[0], GRID[:, 0]], 'the size "n"'),
        (data("List", data("Option", INT)), [None, [1]], "must have rank 0"),
        (data("List", ValueType("parameter", "A")), ITSELF, "contains itself"),
        (function_of(INT, INT), abs, r"must be fn \(int64\) -> int64"),
    ],
)
def test_misfits_are_named_and_leak_nothing(type_, given, message, bytes_in_use):
    checker = identity(type_, "the input")
    before = bytes_in_use()
    with pytest.raises(InputError, match=f'input "the input" .*{message}'):
        checker.run(given)
    assert bytes_in_use() == before


def test_named_sizes_agree_across_inputs():
    type_ = tensor("float32", "length")
    checker = machine(program({"ids": type_, "mask": type_}, type_, [op("ret", 1)]))
    message = r'"mask" has 1 on axis 0 and input "ids" has 2 .*"length".*shape= of import_model'
    with pytest.raises(InputError, match=message):
        checker.run([1, 2], [3])
    assert checker.run([1], [3]).numpy() == 3


@pytest.mark.parametrize(
    ("args", "inputs", "message"),
    [
        ((1,), {}, 'missing input "name": main takes "self", "name"'),
        ((1,), {"nome": 2}, 'unknown input "nome"; missing input "name"'),
        ((1,), {"self": 2}, 'doubly given input "self"'),
        ((1, 2), {"other": 3}, 'unknown input "other"'),
        ((1, 2, 3), {}, "too many inputs"),
    ],
)
def test_inputs_match_one_to_one(args, inputs, message):
    code = [op("subtract", 0, 0, 1), op("ret", 0)]
    subtracter = machine(program({"self": INT, "name": INT}, INT, code))
    with pytest.raises(InputError, match=message):
        subtracter.run(*args, **inputs)
    assert subtracter.run(name=1, self=5).numpy() == 4
    assert subtracter.invoke("main", 5, name=1).numpy() == 4


def test_entries_by_name():
    base = doubling()
    doubler = machine(replace(base, entries=(replace(base.entries[0], name="twice"),)))
    assert doubler.invoke("twice", x=[2]).numpy() == 4
    with pytest.raises(InputError, match='no function "main"; it has "twice"'):
        doubler.run([2])


def test_settings_are_checked():
    exe = vm.load(write(doubling()))
    assert vm.VirtualMachine(exe, cpu(), threads=np.int64(3), timeout=float("inf")).threads == 3
    for name, value in [("threads", 0), ("threads", 1.5), ("memory_limit", -1), ("timeout", "1")]:
        with pytest.raises(InputError, match=name):
            vm.VirtualMachine(exe, **{name: value})
    with pytest.raises(UnsupportedError, match="cuda"):
        vm.VirtualMachine(exe, Device("cuda"))
    with pytest.raises(InputError, match="needs an Executable"):
        vm.VirtualMachine("model.rvm")


def test_results_share_memory_with_nothing_else():
    code = [
        op("get_dim", 1, 0, 0),
        op("load_const", 2, 0),
        new_tensor(3, "float32", [1]),
        op("invoke_kernel", 0, 1, 1, 1, [0, 2, 3], [], []),
        *(op("reshape_tensor", 4 + index, source, [1]) for index, source in enumerate([0, 2, 3])),
        op("alloc_tuple", 0, [0, 2, 3, 3, 4, 5, 6]),
        op("ret", 0),
    ]
    result = tuple_of(*[VECTOR] * 7)
    adder = machine(program({"x": VECTOR}, result, code, kernels=["add"], constants=[GRID[1]]))
    x = GRID[0].copy()
    expected = [GRID[0], GRID[1], x + GRID[1], x + GRID[1], GRID[0], GRID[1], x + GRID[1]]
    for _ in range(2):
        for array, value in zip(adder.run(x), expected, strict=True):
            np.testing.assert_array_equal(array.numpy(), value)
            array.numpy()[:] = -1


def test_a_result_outlives_everything_and_is_shared_not_copied():
    result = machine(doubling()).run(GRID[1])
    views = [result.numpy(), np.asarray(result), np.from_dlpack(result)]
    assert (result.shape, result.dtype, result.device) == ((4,), "float32", cpu())
    assert repr(result) == "NDArray([ 8., 10., 12., 14.], shape=(4,), dtype=float32)"
    assert not np.shares_memory(np.array(result), views[0])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).numpy(), 2 * GRID[1])
    del result
    gc.collect()
    machine(doubling()).run(GRID[2])
    assert {view.ctypes.data % 64 for view in views} == {0}
    views[0][0] = 0
    assert [view.tolist() for view in views] == [[0, 10, 12, 14]] * 3


def test_lists_options_and_tuples():
    type_ = tuple_of(data("List", data("Option", INT)), tuple_of(), data("Option", VECTOR))
    (one, none, two), unit, absent = identity(type_).run(([1, None, ADT("Some", [2])], (), None))
    assert (one.numpy(), none, two.numpy(), unit, absent) == (1, None, 2, (), None)


def test_data_values_by_name_or_tag():
    tree = identity(TREE).run(ADT("Node", [ADT(0, [1]), ADT("Leaf", [2])]))
    tree = identity(TREE).run(tree)
    assert (tree.tag, tree.constructor, len(tree)) == (1, "Node", 2)
    assert [(leaf.tag, leaf[0].numpy()) for leaf in tree] == [(0, 1), (0, 2)]


def test_deep_values_cross_without_recursion():
    depth = 100_000
    assert identity(data("List", INT)).run(list(range(depth)))[-1].numpy() == depth - 1
    tree = leaf = ADT("Leaf", [7])
    for _ in range(depth):
        tree = ADT("Node", [tree, leaf])
    tree = identity(TREE).run(tree)
    assert len(repr(tree)) < 1000
    for _ in range(depth):
        tree = tree[0]
    assert tree[0].numpy() == 7


def test_a_closure_keeps_its_own_copy_of_inputs_and_results(bytes_in_use):
    pair = function("pair", 3, [op("alloc_tuple", 0, [0, 1, 2]), op("ret", 0)])
    code = [
        op("get_dim", 1, 0, 0),
        new_tensor(2, "float32", [1]),
        op("invoke_kernel", 0, 1, 1, 1, [0, 0, 2], [], []),
        op("alloc_closure", 3, 1, [0, 2]),
        op("alloc_tuple", 0, [2, 3, 2]),
        op("ret", 0),
    ]
    result = tuple_of(VECTOR, function_of(TREE, tuple_of(VECTOR, VECTOR, TREE)), VECTOR)
    before = bytes_in_use()
    x = np.ones(2, np.float32)
    maker = machine(program({"x": VECTOR}, result, code, functions=[pair], kernels=["add"]))
    first, closure, last = maker.run(x)
    x[:] = first.numpy()[:] = last.numpy()[:] = -1
    del maker, first, last
    for _ in range(2):
        ones, twos, tree = closure(ADT("Leaf", [3]))
        assert (ones.numpy().tolist(), twos.numpy().tolist()) == ([1, 1], [2, 2])
        twos.numpy()[:] = -1
    with pytest.raises(InputError, match="must have dtype int64"):
        closure(ADT("Leaf", [x]))
    with pytest.raises(InputError, match="takes 1 inputs"):
        closure()
    del closure, ones, twos, tree
    assert bytes_in_use() == before


def test_a_closures_state_lasts_between_calls_and_threads():
    swap = function("swap", 2, [op("read_ref", 2, 0), op("write_ref", 0, 1), op("ret", 2)])
    code = [op("alloc_ref", 0, 0), op("alloc_closure", 0, 1, [0]), op("ret", 0)]
    type_ = function_of(VECTOR, VECTOR)
    closure = machine(program({"x": VECTOR}, type_, code, functions=[swap])).run([1, 1])
    x = np.full(2, 2, np.float32)
    assert closure(x).numpy().tolist() == [1, 1]
    x[:] = 0
    assert closure([3, 3]).numpy().tolist() == [2, 2]
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: closure(np.full(2, n, np.float32)), range(2000))
        assert all(a == b for a, b in map(NDArray.numpy, results))


def test_a_closure_goes_back_only_at_its_type_to_its_executable():
    increment = function("increment", 1, [integer(1, 1), op("add", 0, 0, 1), op("ret", 0)])
    apply = function("apply", 2, [op("tail_invoke_closure", 0, [1])])
    type_ = function_of(INT, INT)
    code = [op("alloc_closure", 0, 1, []), op("ret", 0)]
    base = program({}, type_, code, functions=[increment, apply])
    [main] = base.entries
    good = replace(main, name="good", function=2, inputs=(("f", type_), ("x", INT)), result=INT)
    bad = replace(good, name="bad", inputs=(("f", function_of(VECTOR, INT)), ("x", VECTOR)))
    both = replace(base, entries=(main, good, bad))
    applier = machine(both)
    assert applier.invoke("good", applier.run(), 1).numpy() == 2
    with pytest.raises(InputError, match=r"but is fn \(int64\) -> int64"):
        applier.invoke("bad", applier.run(), [1])
    with pytest.raises(InputError, match="another executable"):
        machine(both).invoke("good", applier.run(), 1)
