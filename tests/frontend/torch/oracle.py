"""Comparing an imported function with PyTorch eager.

    CASES = [case("relu", torch.relu, normal(3, 5)), ...]

    @each(CASES)
    def test_activations(case):
        case.check()

A test of the whole folder sees to it that each converter is named by some case.
"""

from dataclasses import dataclass

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.ir.interpreter import Interpreter
from tests.frontend import oracle
from tests.frontend.oracle import assert_same

torch = pytest.importorskip("torch")
torch.set_num_threads(1)

from relayvm.frontend.torch import exporting, model, registry, walk  # noqa: E402


def normal(*shape, dtype="float32"):
    return torch.from_numpy(np.asarray(oracle.normal(*shape, dtype=dtype)))


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def scattered(x):
    """The same values with gaps between them, and the axes in memory reversed."""
    order = list(range(x.dim()))[::-1]
    return torch.stack([x.permute(order)] * 2, -1)[..., 0].permute(order)


def outputs(result):
    return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]


def expected(function, inputs):
    with torch.no_grad():
        leaves = torch.utils._pytree.tree_leaves(function(*(x.clone() for x in inputs)))
    return [np.asarray(real(x)) for x in leaves if x is not None]


def real(x):
    """A complex tensor as pairs."""
    if not torch.is_tensor(x):
        return x
    return (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).resolve_neg()


def arrays(inputs):
    return [real(x).numpy() for x in inputs]


def runners(module):
    machine = vm.VirtualMachine(vm.compile(module), threads=1)
    return [
        lambda *inputs: outputs(Interpreter(module).invoke("main", *arrays(inputs))),
        lambda *inputs: outputs(machine.run(*map(scattered, map(real, inputs)))),
    ]


def check(function, *feeds, refused=()):
    """One import agrees with eager on each feed, and fails on each of `refused`."""
    for run in runners(relayvm.frontend.from_pytorch(Wrapped(function).eval(), feeds[0])):
        for feed in refused:
            with pytest.raises(relayvm.Error):
                run(*feed)
        assert_same([run(*feed) for feed in feeds], [expected(function, feed) for feed in feeds])


@dataclass
class Case:
    operators: list  # Those that it covers, which exporting must really give.
    function: object
    inputs: tuple

    def check(self):
        """Static sizes go through the interpreter; dynamic and strided ones through the VM."""
        wrapped, want = Wrapped(self.function).eval(), expected(self.function, self.inputs)
        static = {"inputs": tuple(None for _ in self.inputs)} if self.inputs else None
        programs = [
            model.lowered(exporting.export(wrapped, self.inputs, each)) for each in (static, None)
        ]
        calls = (node for program in programs for node in walk.calls(program.graph_module))
        missing = set(self.operators) - set(map(registry.converter_name, calls))
        assert not missing, missing

        fixed, free = (relayvm.import_model(program) for program in programs)
        assert_same(outputs(Interpreter(fixed).invoke("main", *arrays(self.inputs))), want)
        assert_same(runners(free)[1](*self.inputs), want)


def case(operators, function, *inputs):
    """`operators` are names as `converts` takes them, with spaces between."""
    names = [name if "::" in name else f"aten::{name}" for name in operators.split()]
    return Case([name.removesuffix(".default") for name in names], function, inputs)


def complex_case(operators, function, *inputs):
    plain = case(operators, function, *inputs)
    return Case([f"complex::{name}" for name in plain.operators], function, inputs)


def each(cases):
    def name(case):
        return "-".join(operator.rpartition("::")[2] for operator in case.operators[:3])

    return pytest.mark.parametrize("case", cases, ids=name)
