"""Kernels that move data, at lengths around the vector width and beside unreadable pages."""

from functools import partial

import numpy as np
import pytest

from relayvm import Constant, const, debug, dtypes
from tests.compiler.test_products import EDGES
from tests.compiler.witnesses import Witnesses, call, module_of, tensor, whole_numbers


def padded(mode, x):
    widths = [[0, 0], [0, 0], [1, 2], [3, 9]]
    return call("nn.pad", x, const(7, x.dtype), pad_width=widths, pad_mode=mode)


MOVES = {
    "transpose": lambda x: call("transpose", x, [0, 1, 3, 2]),
    "every second": lambda x: call("strided_slice", x, [0], [1 << 30], [2], [3]),
    "every third": lambda x: call("strided_slice", x, [1], [1 << 30], [3], [3]),
    **{mode: partial(padded, mode) for mode in ("constant", "reflect", "wrap")},
    "pool": lambda x: call("nn.max_pool2d", x, [5, 5], strides=[1, 2], padding=[2, 2]),
    "totals": lambda x: call("cumsum", x, axis=2),
    "forty parts": lambda x: call("concatenate", [x, -x] * 20, axis=3),
}


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
@pytest.mark.parametrize("name", MOVES)
@pytest.mark.sample(12)
def test_a_move(name, dtype):
    x = tensor("x", 1, 2, "h", "w", dtype=dtype)
    witnesses = Witnesses(module_of([x], MOVES[name](x)), levels=[3])
    for edge in (edge for edge in EDGES if edge > 1):
        witnesses.agree_at(h=edge, w=19)
        witnesses.agree_at(h=9, w=edge)


@pytest.mark.parametrize("widths", [[3, 0], [0, 9], [-5, 8], [8, -5]], ids=str)
def test_a_transposed_block_that_is_partly_or_wholly_padding(widths):
    x = tensor("x", 5, 11)
    y = call("transpose", call("nn.pad", x, const(7.0), pad_width=[widths, [1, 0]]))
    Witnesses(module_of([x], y), levels=[3]).agree_at()


SHORT_ROWS = {
    "colours last": lambda x: call("transpose", -x, [1, 2, 0]),
    "pairs": lambda x: call("stack", [x, const(7, x.dtype) + call("zeros_like", x)], axis=3),
    "fours": lambda x: call("stack", [x, -x, x * x, x], axis=3),
    "comparisons": lambda x: call("transpose", x > const(0, x.dtype), [1, 2, 0]),
}


@pytest.mark.parametrize("dtype", ["float32", "int8", "float16", "int64"])
@pytest.mark.parametrize("name", SHORT_ROWS)
@pytest.mark.sample(5)
def test_vectors_across_short_rows(name, dtype):
    x = tensor("x", 3, "h", "w", dtype=dtype)
    module = module_of([x], SHORT_ROWS[name](x))
    assert "interleaved" in debug.kernels(module)[-1].nest
    witnesses = Witnesses(module, levels=[3])
    for edge in (*EDGES, 4099):
        witnesses.agree_at(h=1, w=edge)
        witnesses.agree_at(h=3, w=edge)


@pytest.mark.parametrize("widths", [(1, 4, 80), (24,) * 5, (33, 0, 7, 16), (2, 3)], ids=str)
def test_each_part_of_a_joined_row_has_its_own_loop(widths):
    parts = [tensor(f"x{n}", "n", width) for n, width in enumerate(widths)]
    module = module_of(parts, call("nn.relu", call("concatenate", parts, axis=1)))
    assert "else" not in debug.kernels(module)[0].nest
    witnesses = Witnesses(module, levels=[3])
    for rows in (0, 1, 17, 300):
        witnesses.agree_at(n=rows)


def test_parts_of_any_width_in_rows_that_tasks_share():
    parts = [tensor(name, 2, name) for name in "abc"]
    witnesses = Witnesses(module_of(parts, -call("concatenate", parts, axis=1)), levels=[3])
    for a, b, c in [(0, 0, 0), (0, 33, 1), (31, 0, 32), (70_001, 5, 40_000)]:
        witnesses.agree_at(a=a, b=b, c=c)


@pytest.mark.parametrize("mode", ["constant", "reflect", "wrap"])
def test_padding_an_image_whose_colours_are_last(mode):
    x = tensor("x", "h", "w", 3)
    y = call("nn.pad", x, const(7.0), pad_width=[[1, 2], [3, 19], [0, 0]], pad_mode=mode)
    witnesses = Witnesses(module_of([x], y), levels=[3])
    for edge in (2, 15, 16, 17, 20, 5001):
        witnesses.agree_at(h=3, w=edge)


def test_a_reshape_is_a_view_even_if_only_the_run_can_check_its_size():
    x, y = tensor("x", 2, 3, "n"), tensor("y", "h", "w")
    module = module_of([x, y], call("reshape", -x, (2, 3, *y.shape), allowzero=True))
    assert "= view" in str(debug.plan(module))
    Witnesses(module).agree_at(n=12, h=3, w=4)


def test_a_scalar_has_nothing_to_reflect():
    x = tensor("x")
    y = call("nn.pad", x, const(7.0), pad_width=[], pad_mode="reflect")
    Witnesses(module_of([x], y)).agree_at()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32"])
@pytest.mark.parametrize("name", ["divide", "mod", "floor_mod"])
def test_vectors_of_integers_divide_exactly(name, dtype):
    low, high = dtypes.limits(dtype)
    ends = [low, low + 1, -3, -1, 1, 2, 3, 7, high // 2, high // 2 + 1, high - 1, high]
    values = np.array([x for x in ends if x >= low and x], dtype)
    a, b = tensor("a", "n", dtype=dtype), tensor("b", "n", dtype=dtype)
    Witnesses(module_of([a, b], call(name, a, b))).agree(
        *map(np.ravel, np.meshgrid(values, values))
    )


def test_float_remainders_are_exact():
    random = np.random.default_rng(0)
    special = [0, -0.0, 1e-45, 0.37, -1, 3, 2.0**28, 3e38, np.inf, np.nan]
    spread = random.normal(size=150) * 2.0 ** random.integers(-20, 20, 150)
    values = np.array([*special, *spread], "float32")
    x, y = map(np.ravel, np.meshgrid(values, values))
    a, b = tensor("a", "n"), tensor("b", "n")
    with np.errstate(invalid="ignore"):
        expected = np.fmod(x, y)
    found = Witnesses(module_of([a, b], call("mod", a, b))).machines[-1].run(x, y).numpy()
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_padding_and_flipping_read_nothing_outside(mode, dtype):
    x = tensor("x", 2, "n", dtype=dtype)
    padded = call("nn.pad", x, Constant(np.zeros((), dtype)), [(1, 0), (5, 40)], mode)
    witnesses = Witnesses(module_of([x], padded, call("reverse", x, axis=1)))
    for n in (1, 5, 6, 40, 41, 67):
        witnesses.agree(np.arange(2 * n, dtype=dtype).reshape(2, n))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
def test_every_width_of_element_transposes_in_blocks(dtype):
    x = tensor("x", "n", "m", dtype=dtype)
    Witnesses(module_of([x], call("transpose", x))).agree_at(n=19, m=75)


def test_a_range_is_found_in_one_pass():
    x = tensor("x", "n", "m")
    module = module_of([x], call("max", x, axis=1) - call("min", x, axis=1))
    assert str(debug.kernels(module)[0].nest).count(" in range(") == 2  # Rows, and along one.
    data = whole_numbers([3, 77], most=99)
    data[1, 70] = np.nan
    Witnesses(module).agree(data)


@pytest.mark.parametrize("name", ["argmax", "sum"])
def test_only_the_rows_that_are_taken_are_reduced(name):
    x, at = tensor("x", 2, "n", 5), tensor("at", "k", dtype="int64")
    module = module_of([x, at], call("take", call(name, x, axis=2), at, axis=1, mode="raise"))
    witnesses, data = Witnesses(module), whole_numbers([2, 9, 5])
    for chosen in ([], [8, -1, 3], [1, 2] * 9):
        witnesses.agree(data, np.array(chosen, "int64"))
    witnesses.refuse(data, np.array([9]), match="index 9 is out of range")
    assert name not in str(debug.plan(module)).partition("branch")[0]


def test_rows_are_taken_from_a_reduction_along_no_axis():
    x, at = tensor("x", "n", 5), tensor("at", "k", dtype="int64")
    firsts = call("argmax", x, axis=[0, 1], exclude=True)
    witnesses = Witnesses(module_of([x, at], call("take", firsts, at, axis=0)), levels=[3])
    witnesses.agree_at(n=9, k=2)
