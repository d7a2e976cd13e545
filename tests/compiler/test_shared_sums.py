"""A sum that several results of a kernel need is computed once, in register tiles."""

from unittest import mock

import pytest

from relayvm.compiler.kernels import cpu
from tests.frontend.oracle import check, model_of, normal

# The activation and the skip connection both need the first convolution.
RESIDUAL_BLOCK = """
g (float[1, 16, {sizes}] x) => (float[1, 16, {sizes}] y) {{
  first = Conv<auto_pad = "SAME_UPPER">(x, w)
  active = LeakyRelu(first)
  second = Conv<auto_pad = "SAME_UPPER">(active, w)
  y = Add(second, first)
}}"""


@pytest.mark.parametrize(("sizes", "window"), [("n", (3,)), ("m, n", (2, 5))])
def test_a_convolution_with_two_users_is_tiled(sizes, window):
    model = model_of(RESIDUAL_BLOCK.format(sizes=sizes), w=normal(16, 16, *window) / 16)
    feeds = [{"x": normal(1, 16, *[side] * len(window))} for side in (2, 19)]
    with mock.patch.object(cpu, "ContractionSchedule", wraps=cpu.ContractionSchedule) as tiled:
        check(model, *feeds)
    assert tiled.call_count == 2
