"""Each operator's samples agree with its reference on the GPU."""

import pytest

from tests.ops.samples import sample_calls


@pytest.mark.parametrize("call", sample_calls(), ids=lambda call: call.id)
@pytest.mark.sample(60)
def test_one_executable_serves_every_size(gpu, call):
    machine = gpu.machine(call.function({}))
    for values in call.assignments():
        call.check(machine, values)
