"""Each operator's samples, compiled, agree with its reference."""

import pytest

from relayvm import vm
from relayvm.errors import Error, ExecutionError, TypeCheckError
from tests.ops.samples import assert_agree, sample_calls


def check(machine, call, values):
    data = call.draw(values)
    try:
        expected = call.expected(data, values)
    except ExecutionError:
        with pytest.raises(Error):
            machine.run(*data)
    else:
        assert_agree(machine.run(*data), expected)


@pytest.mark.parametrize("call", sample_calls(), ids=lambda call: call.id)
def test_one_executable_serves_every_size(call):
    machine = vm.VirtualMachine(vm.compile(call.function({})))
    for values in call.assignments():
        check(machine, call, values)


@pytest.mark.parametrize("call", sample_calls(), ids=lambda call: call.id)
@pytest.mark.sample(150)
def test_fixed_sizes(call):
    for number, values in enumerate(call.assignments()):
        try:
            function = call.function(values)
        except TypeCheckError:
            with pytest.raises(ExecutionError):
                call.expected(call.draw(values), values)
        else:
            check(vm.VirtualMachine(vm.compile(function, opt_level=3 * (number % 2))), call, values)
