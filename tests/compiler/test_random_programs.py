"""The interpreter, the unoptimised VM and the optimised VM agree on random programs."""

import pytest

from relayvm.errors import ExecutionError
from relayvm.ir.interpreter import interpret
from tests.compiler.random_programs import RandomProgram
from tests.compiler.witnesses import Witnesses


@pytest.mark.parametrize("seed", range(1000))
@pytest.mark.sample(50)
def test_witnesses_agree(seed):
    program = RandomProgram(seed)
    witnesses = Witnesses(program.module)
    for _ in range(4):
        inputs = program.draw()
        try:
            interpret(program.module, *inputs)
        except ExecutionError:
            witnesses.refuse(*inputs)
        else:
            witnesses.agree(*inputs)
