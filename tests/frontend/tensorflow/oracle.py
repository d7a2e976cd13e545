"""Comparing an imported function with TensorFlow itself.

    CASES = [case("Relu", lambda x: tf.nn.relu(x), normal(3, 5)), ...]

    @each(CASES)
    def test_activations(case):
        case.check()

A test of the whole folder sees to it that each converter is named by some case.
"""

import os
from dataclasses import dataclass

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.frontend.tensorflow.graph import Graph, reachable
from relayvm.ir.interpreter import Interpreter
from tests.frontend.oracle import assert_same, normal  # noqa: F401

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
tf = pytest.importorskip("tensorflow")


def traced(function, inputs, *, dynamic, fixed=()):
    """With `dynamic`, every size is unknown, but for the inputs and (input, axis) pairs `fixed`."""

    def spec(position, x):
        is_free = dynamic and position not in fixed
        shape = [
            None if is_free and (position, a) not in fixed else n for a, n in enumerate(x.shape)
        ]
        return tf.TensorSpec(shape, x.dtype, f"x{position}")

    specs = [spec(position, np.asarray(x)) for position, x in enumerate(inputs)]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def outputs(result):
    return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]


def expected(function, inputs):
    results = tf.nest.flatten(function(*map(tf.constant, inputs)))
    return [real(x) for x in results if x is not None]


def real(x):
    """A complex array as pairs."""
    x = np.asarray(x)
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def runners(source, **options):
    module = relayvm.import_model(source, **options)
    machine = vm.VirtualMachine(vm.compile(module), threads=1)
    return [
        lambda *inputs: outputs(Interpreter(module).invoke("main", *map(real, inputs))),
        lambda *inputs: outputs(machine.run(*map(real, inputs))),
    ]


def check(function, *feeds, fixed=(), refused=()):
    """One import with unknown sizes agrees with TensorFlow on each feed, and fails on `refused`."""
    feeds = [[np.asarray(x) for x in feed] for feed in feeds]
    concrete = traced(function, feeds[0], dynamic=True, fixed=fixed)
    for run in runners(concrete):
        for feed in refused:
            with pytest.raises(relayvm.Error):
                run(*map(np.asarray, feed))
        assert_same([run(*feed) for feed in feeds], [expected(concrete, feed) for feed in feeds])


def operators_in(concrete):
    from relayvm.frontend.tensorflow.registry import converter_name
    from relayvm.frontend.tensorflow.sources import from_function

    source = from_function(concrete)
    graph = Graph((), [output for _, output in source.outputs], source.effects)
    return set(map(converter_name, reachable(graph)))


@dataclass
class Case:
    operators: list  # Those that it covers, which tracing must really give.
    function: object
    inputs: list
    fixed: tuple
    reference: object  # Another TensorFlow function, where the CPU has no kernel for the first.

    def check(self):
        """Static sizes go through the interpreter, and unknown ones through the compiler."""
        static, dynamic = (
            traced(self.function, self.inputs, dynamic=dynamic, fixed=self.fixed)
            for dynamic in (False, True)
        )
        missing = set(self.operators) - operators_in(static) - operators_in(dynamic)
        assert not missing, missing
        want = expected(self.reference or static, self.inputs)
        assert_same(interpreted(static)(*self.inputs), want)
        assert_same(runners(dynamic)[1](*self.inputs), want)


def interpreted(concrete):
    interpreter = Interpreter(relayvm.import_model(concrete))
    return lambda *inputs: outputs(interpreter.invoke("main", *map(real, inputs)))


def case(operators, function, *inputs, fixed=(), reference=None):
    """`operators` are names with spaces between them."""
    return Case(operators.split(), function, list(map(np.asarray, inputs)), fixed, reference)


def complex_case(operators, *args, **options):
    return case(" ".join(f"complex::{name}" for name in operators.split()), *args, **options)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: "-".join(case.operators[:3]))
