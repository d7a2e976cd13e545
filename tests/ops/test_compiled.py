"""Each operator's samples, compiled, agree with its reference."""

import numpy as np
import pytest

from relayvm.debug.samples import check_operator
from relayvm.ops.core import case
from relayvm.ops.elementwise import negative
from tests.ops.samples import sample_calls


@pytest.mark.parametrize("call", sample_calls(), ids=lambda call: call.id)
def test_one_executable_serves_every_size(call):
    call.check_symbolic_sizes()


@pytest.mark.parametrize("call", sample_calls(), ids=lambda call: call.id)
@pytest.mark.sample(90)
def test_fixed_sizes(call):
    call.check_fixed_sizes()


def refuse(data):
    raise ValueError("refused")


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        ("reference", np.abs, AssertionError, "negative-0 at {'n': 19}"),
        ("reference", lambda data: -data[:1], AssertionError, "negative-0 at {'n': 19}"),
        ("reference", refuse, AssertionError, "Error not raised"),
        ("samples", (), AssertionError, "negative has no samples"),
        ("samples", (case("f32(n)"),), ValueError, "a sample needs data such as"),
    ],
)
def test_check_operator_finds_a_fault(monkeypatch, field, value, error, message):
    monkeypatch.setattr(negative, field, value)
    with pytest.raises(error, match=message):
        check_operator(negative)
