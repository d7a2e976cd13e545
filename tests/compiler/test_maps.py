"""Kernels that move data, at lengths around the vector width and beside unreadable pages."""

from functools import partial

import pytest

from relayvm import const
from tests.compiler.test_products import EDGES
from tests.compiler.witnesses import Witnesses, call, module_of, tensor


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


def test_a_scalar_has_nothing_to_reflect():
    x = tensor("x")
    y = call("nn.pad", x, const(7.0), pad_width=[], pad_mode="reflect")
    Witnesses(module_of([x], y)).agree_at()
