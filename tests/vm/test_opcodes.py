import itertools
import math
import operator
import re
from pathlib import Path

import numpy as np
import pytest

from relayvm import dtypes, vm
from relayvm.errors import ExecutionError, FormatError
from relayvm.serialize.opcodes import OPCODES
from relayvm.serialize.program import MATH_FUNCTIONS
from tests.vm.assembly import (
    ANY,
    CONS,
    INT,
    LEAF,
    MANY,
    NIL,
    NODE,
    VECTOR,
    data,
    doubling,
    function,
    integer,
    machine,
    new_tensor,
    op,
    program,
    tensor,
    tuple_of,
)

MATRIX = tensor("float32", None, None)
EDGES = [-(2**63), -(2**32), -7, -2, -1, 0, 1, 2, 7, 2**32, 2**63 - 1]


def run(code, *args, **parts):
    inputs = {f"x{index}": ANY for index in range(len(args))}
    return machine(program(inputs, ANY, code, **parts)).run(*args)


def test_every_opcode_has_a_handler_and_a_test():
    sources = "".join(path.read_text() for path in Path(vm.__file__).parent.glob("_native/*/*.pxi"))
    names = {opcode.name for opcode in OPCODES.values()}
    assert set(re.findall(r"^cdef (?:inline )?Step op_(\w+)\(", sources, re.M)) == names
    assert names <= set(re.findall(r'\("(\w+)",', Path(__file__).read_text()))


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("add", operator.add),
        ("subtract", operator.sub),
        ("multiply", operator.mul),
        ("floor_divide", lambda a, b: a // b if b else 0),
        ("minimum", min),
        ("maximum", max),
        ("less", operator.lt),
        ("equal", operator.eq),
    ],
)
def test_arithmetic_is_pythons_or_overflows(name, oracle):
    code = [op(name, 0, 0, 1, source="size"), op("ret", 0)]
    calculator = machine(program({"a": INT, "b": INT}, ANY, code))
    for a, b in itertools.product(EDGES, EDGES):
        expected = oracle(a, b)
        if -(2**63) <= expected < 2**63:
            result = calculator.run(a, b).numpy().item()
            assert (result, type(result)) == (expected, type(expected))
        else:
            with pytest.raises(ExecutionError, match=f"^size: {a} .+ {b} overflows"):
                calculator.run(a, b)


@pytest.mark.parametrize(("test", "expected"), [(True, [1.0]), (False, [2.0, 3.0])])
def test_select(test, expected):
    code = [op("select", 1, 0, 1, 2), op("ret", 1)]
    assert run(code, test, np.array([1.0]), np.array([2.0, 3.0])).numpy().tolist() == expected


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_a_scalars_bits_are_extended_wherever_it_comes_from(dtype):
    value = np.array(-3).astype(dtypes.to_numpy(dtype))
    bits = int.from_bytes(value.tobytes(), "little", signed=dtype in dtypes.SIGNED)
    code = [
        op("load_const", 2, 0),
        op("get_element", 3, 1, 1),
        op("load_scalar", 4, dtypes.ALL.index(dtype), bits),
        integer(5, bits),
        *(op("equal", 6 + index, register, 5) for index, register in enumerate([0, 2, 3, 4])),
        op("alloc_tuple", 0, [0, 2, 3, 4, 6, 7, 8, 9]),
        op("ret", 0),
    ]
    results = run(code, value, np.stack([np.zeros_like(value), value]), constants=[value])
    for result in results[:4]:
        assert (result.shape, result.dtype) == ((), dtype)
        assert result.numpy().tobytes() == value.tobytes()
    assert all(result.numpy() for result in results[4:])


def test_a_loop_runs_in_constant_memory():
    code = [
        integer(1, 0),
        integer(2, 1),
        integer(3, 0),
        op("less", 4, 1, 0),
        op("goto_unless", 4, 10),
        op("add", 3, 3, 1),
        op("add", 5, 1, 2),
        op("move", 1, 5),
        new_tensor(6, "int8", [2]),
        op("goto", 3),
        op("ret", 3),
    ]
    summer = machine(program({"n": INT}, INT, code), memory_limit=4096)
    assert summer.run(10**6).numpy() == sum(range(10**6))


def test_kill_releases_at_once():
    def two_tensors(between):
        code = [new_tensor(1, "int8", [0]), *between, new_tensor(2, "int8", [0]), op("ret", 0)]
        return machine(program({"n": INT}, INT, code), memory_limit=150_000).run(100_000)

    assert two_tensors([op("kill", [1, 3])]).numpy() == 100_000
    with pytest.raises(ExecutionError, match="memory_limit"):
        two_tensors([])


def test_recursion_a_million_deep_and_past_the_limit(bytes_in_use):
    code = [
        op("goto_unless", 0, 5),
        integer(1, 1),
        op("subtract", 1, 0, 1),
        op("invoke", 1, 0, [1], source="again"),
        op("add", 0, 0, 1),
        op("ret", 0),
    ]
    summer = machine(program({"n": INT}, INT, code, registers=2))
    before = bytes_in_use()
    with pytest.raises(ExecutionError, match=r"^again: .* limit of 4000000 calls"):
        summer.run(-1)
    assert bytes_in_use() == before
    assert summer.run(10**6).numpy() == sum(range(10**6 + 1))


def test_tail_calls_swap_their_arguments_and_use_no_stack():
    def hop(name, last, registers):
        step = [op("goto_unless", 0, 3 + len(last)), integer(3, 1), op("subtract", 0, 0, 3)]
        return function(name, 3, [*step, *last, op("ret", 1)], registers)

    even = hop("even", [op("tail_invoke", 2, [0, 2, 1])], registers=4)
    odd = hop("odd", [op("alloc_closure", 4, 1, [0]), op("tail_invoke_closure", 4, [2, 1])], 40)
    inputs = {"n": INT, "a": VECTOR, "b": VECTOR}
    code = [op("invoke", 0, 1, [0, 1, 2]), op("ret", 0)]
    hopper = machine(program(inputs, VECTOR, code, functions=[even, odd]), memory_limit=8192)
    assert hopper.run(100_000, [1], [2]).numpy().tolist() == [1]
    assert hopper.run(100_001, [1], [2]).numpy().tolist() == [2]


def test_a_closures_captures_come_first():
    minus = function("minus", 2, [op("subtract", 0, 0, 1), op("ret", 0)])
    code = [op("alloc_closure", 0, 1, [0]), op("invoke_closure", 0, 0, [1]), op("ret", 0)]
    assert run(code, 10, 3, functions=[minus]).numpy() == 7


def test_check_quotes_details_in_the_message_only():
    code = [op("less", 2, 0, 1), op("check", 2, 0, [0, 1]), op("ret", 0)]
    assert run(code, 4, 5).numpy() == 4
    with pytest.raises(ExecutionError, match=r"^node \{\} one: index 7 is past -5$"):
        run(code, 7, -5)


def test_fatal_falls_back_on_the_instructions_source():
    with pytest.raises(ExecutionError, match=r"^100%s: no case fits$"):
        run([integer(0, 0), op("fatal", 1, source="100%s")])


@pytest.mark.parametrize("size", [0, 1, 1000])
def test_kernel(size):
    x = np.arange(size, dtype=np.float32)
    np.testing.assert_array_equal(machine(doubling()).run(x).numpy(), x + x, strict=True)


def test_a_kernel_takes_any_number_of_arguments_and_gives_scalars():
    code = [
        integer(2, 1),
        integer(3, 0),
        op("invoke_kernel", 0, 2, 2, 3, [0] * (MANY - 1) + [1], [0, 1], []),
        op("alloc_tuple", 0, [0, 1]),
        op("ret", 0),
    ]
    assert [result.numpy() for result in run(code, 5, -9, kernels=["ends"])] == [-9, 5]


@pytest.mark.parametrize("name", MATH_FUNCTIONS)
def test_kernels_get_the_math_table(name):
    code = [
        integer(3, 1),
        integer(4, 0),
        op("invoke_kernel", 0, 3, 3, 4, [0, 1, 2], [0], []),
        op("ret", 0),
    ]
    a = 1.5 if name == "acosh" else 0.7
    expected = getattr(math, name)(*([a, 0.3] if name in ("pow", "fmod", "atan2") else [a]))
    result = run(code, MATH_FUNCTIONS.index(name), a, 0.3, kernels=["math"])
    assert result.numpy() == pytest.approx(expected, rel=1e-15)


def test_arena_slots_are_aligned_and_disjoint():
    code = [
        op("alloc_storage", 3, 0, [0, 1, 2], [2, 1, 0]),
        *(op("maximum", register, register, register) for register in range(3)),
        op("alloc_tuple", 0, [2, 1, 0]),
        op("ret", 0),
    ]
    first, second, third = (int(address.numpy()) for address in run(code, 65, 1, 0))
    assert first % 64 == second % 64 == third % 64 == 0
    assert first > 0 and first + 65 <= second < third


@pytest.mark.parametrize(
    ("allocation", "sizes", "message"),
    [
        (op("alloc_tensor", 2, 0, 11, [0, 1], source="s"), (0, -1), r"\(0, -1\) has a negative"),
        (new_tensor(2, "float32", [0, 1], "s"), (2**31, 2**31), "overflows"),
        (new_tensor(2, "int8", [0, 1], "s"), (1, 2**63 - 1), "overflows"),
        (new_tensor(2, "int8", [0, 1], "s"), (2**30, 2**30), "out of memory"),
        (new_tensor(2, "int8", [0, 1], "s"), (2**23, 2**24 - 1), "out of memory"),
        (op("alloc_storage", 2, 0, [0, 1], [3, 4], source="s"), (8, -4), "negative"),
        (op("alloc_storage", 2, 0, [0, 1], [3, 4], source="s"), (2**62, 2**62), "overflows"),
    ],
)
def test_impossible_sizes(allocation, sizes, message):
    with pytest.raises(ExecutionError, match=f"^s: .*{message}"):
        run([allocation, op("ret", 0)], *sizes)


def test_reshape_views_the_first_elements():
    code = [op("reshape_tensor", 0, 0, [1, 2]), op("ret", 0)]
    x = np.arange(12.0)
    for rows, columns in [(3, 4), (2, 2), (0, 99)]:
        expected = x[: rows * columns].reshape(rows, columns)
        np.testing.assert_array_equal(run(code, x, rows, columns).numpy(), expected, strict=True)
    with pytest.raises(ExecutionError, match=r"cannot reshape 12 elements to \(13, 1\)"):
        run(code, x, 13, 1)
    with pytest.raises(ExecutionError, match="negative"):
        run(code, x, -3, -4)


def test_append_stacks_scalars_in_linear_time():
    code = [
        integer(1, 0),
        integer(2, 1),
        new_tensor(3, "int64", [1]),
        op("less", 4, 1, 0),
        op("goto_unless", 4, 8),
        op("append", 3, 1, []),
        op("add", 1, 1, 2),
        op("goto", 3),
        op("ret", 3),
    ]
    for count in (0, 1, 10**6):
        np.testing.assert_array_equal(run(code, count).numpy(), np.arange(count), strict=True)


def test_append_never_changes_what_another_register_holds():
    code = [
        op("get_dim", 3, 1, 0),
        *[op("append", 0, 1, [3])] * 3,
        op("move", 4, 0),
        op("append", 0, 1, [3]),
        op("append", 4, 2, [3]),
        op("alloc_tuple", 0, [0, 4]),
        op("ret", 0),
    ]
    first, second = run(code, np.zeros((0, 7)), np.array([1.0, 2.0]), np.array([3.0, 4.0]))
    assert first.numpy().tolist() == [[1, 2]] * 4
    assert second.numpy().tolist() == [[1, 2]] * 3 + [[3, 4]]


def test_append_takes_a_row_from_an_arena_and_refuses_a_misfit():
    code = [
        op("get_dim", 2, 1, 0),
        integer(3, 64),
        op("alloc_storage", 4, 0, [3], [5]),
        op("invoke_kernel", 0, 2, 2, 3, [1, 1, 5], [], []),
        op("append", 0, 5, [2]),
        op("ret", 0),
    ]
    stacker = machine(program({"rows": MATRIX, "row": VECTOR}, MATRIX, code, kernels=["add"]))
    assert stacker.run([[0, 1]], [2, 3]).numpy().tolist() == [[0, 1], [4, 6]]
    with pytest.raises(ExecutionError, match="rows of different shapes"):
        stacker.run([[0, 1]], [2, 3, 4])


def test_extend_keeps_some_rows_and_refuses_a_misfit():
    code = [
        op("get_dim", 4, 1, 1),
        op("extend", 0, 1, 2, [3, 4]),
        op("ret", 0),
    ]
    stack, rows = np.arange(6.0).reshape(3, 2), np.full((2, 2), 9.0)
    assert run(code, stack, rows, 1, 3).numpy().tolist() == [[0, 1], [9, 9], [9, 9]]
    assert run(code, stack, rows[:, :1].copy(), 0, 2).numpy().tolist() == [[9], [9]]
    assert stack.ravel().tolist() == [0, 1, 2, 3, 4, 5]
    for start, length in [(4, 5), (-1, 1), (2, 1), (1, 4)]:
        with pytest.raises(ExecutionError, match="the bytecode is wrong"):
            run(code, stack, rows, start, length)


def test_own_copies_only_what_is_held_elsewhere():
    code = [
        op("get_dim", 1, 0, 0),
        op("own", 0, [1]),
        op("own", 0, [1]),
        op("invoke_kernel", 0, 1, 1, 1, [0, 0, 0], [], []),
        op("ret", 0),
    ]
    doubled = machine(
        program({"x": VECTOR}, VECTOR, code, kernels=["add"]), threads=1, memory_limit=600_000
    )
    given = np.ones(100_000, "float32")
    assert (doubled.run(given).numpy() == 2).all() and (given == 1).all()


def test_invoke_moving_leaves_the_function_the_only_holder():
    owner = function("owner", 1, [op("get_dim", 1, 0, 0), op("own", 0, [1]), op("ret", 0)])
    code = [
        op("invoke", 0, 1, [0]),
        op("invoke_moving", 0, 1, [0], [0]),
        op("ret", 0),
    ]
    calls = machine(program({"x": VECTOR}, VECTOR, code, functions=[owner]), memory_limit=600_000)
    assert (calls.run(np.ones(100_000, "float32")).numpy() == 1).all()


def test_data_values():
    code = [
        op("alloc_adt", 1, LEAF, [0]),
        op("alloc_adt", 1, NODE, [1, 1]),
        op("get_tag", 2, 1),
        op("get_field", 1, 1, 1),
        op("get_tag", 3, 1),
        op("get_field", 1, 1, 0),
        op("alloc_tuple", 0, [2, 3, 1]),
        op("ret", 0),
    ]
    assert [result.numpy() for result in run(code, 42)] == [1, 0, 42]


def test_a_million_cells_are_freed_without_recursion(bytes_in_use):
    code = [
        op("alloc_adt", 1, NIL, []),
        integer(2, 1),
        op("alloc_adt", 1, CONS, [0, 1]),
        op("subtract", 0, 0, 2),
        op("less", 3, 0, 2),
        op("goto_unless", 3, 2),
        op("get_field", 1, 1, 0),
        op("ret", 1),
    ]
    before = bytes_in_use()
    assert run(code, 10**6).numpy() == 1
    assert bytes_in_use() == before


def test_references_and_their_cycles(bytes_in_use):
    code = [
        op("alloc_ref", 2, 0),
        op("read_ref", 3, 2),
        op("write_ref", 2, 1),
        op("read_ref", 4, 2),
        op("alloc_tuple", 5, [2, 0]),
        op("write_ref", 2, 5),
        op("alloc_tuple", 0, [3, 4]),
        op("ret", 0),
    ]
    before = bytes_in_use()
    assert [result.numpy() for result in run(code, 1, 2)] == [1, 2]
    assert bytes_in_use() == before


@pytest.mark.parametrize(
    "misuse",
    [
        op("get_dim", 5, 0, 0),
        op("get_dim", 5, 1, 1),
        op("get_element", 5, 2, 0),
        op("get_element", 5, 1, 2),
        op("reshape_tensor", 5, 9, [0]),
        op("append", 2, 1, []),
        op("append", 1, 2, []),
        op("get_field", 5, 1, 0),
        op("get_field", 5, 2, 1),
        op("get_tag", 5, 2),
        op("read_ref", 5, 2),
        op("write_ref", 1, 0),
        op("invoke_closure", 5, 2, []),
        op("invoke_closure", 5, 3, [0]),
        op("tail_invoke_closure", 3, [0, 0, 0]),
        op("ret", 9),
    ],
    ids=lambda instruction: instruction.opcode.name,
)
def test_a_value_of_the_wrong_kind_is_an_error(misuse):
    code = [op("alloc_tuple", 2, [0]), op("alloc_closure", 3, 0, []), misuse, op("ret", 0)]
    with pytest.raises(ExecutionError):
        run(code, 1, np.zeros(2))


def test_a_result_of_another_kind_than_declared_is_an_error():
    code = [op("alloc_adt", 0, NIL, []), op("ret", 0)]
    assert machine(program({}, data("List", INT), code)).run() == []
    with pytest.raises(ExecutionError, match="not the declared"):
        machine(program({}, tuple_of(INT), code)).run()


def test_entropy_never_repeats():
    assert len({run([op("entropy", 0), op("ret", 0)]).numpy().item() for _ in range(8)}) == 8


def test_device_copy_leaves_a_tensor_that_is_already_there():
    values = np.arange(3.0)
    assert run([op("device_copy", 1, 0, 0), op("ret", 1)], values).numpy().tolist() == [0, 1, 2]
    with pytest.raises(FormatError, match="device"):
        run([op("device_copy", 1, 0, 1), op("ret", 1)], values)


def test_unwatched_gives_zero_to_a_profile():
    code = [op("unwatched", 1, 0), op("check", 1, 0, []), op("ret", 1)]
    watched = machine(program({"a": INT}, ANY, code))
    assert watched.run(7).numpy() == 7
    with pytest.raises(ExecutionError):
        watched.profile(7)
