"""Schedules emit into the buffers and tasks that they are given, so several can share a nest."""

from unittest import mock

import numpy as np

from relayvm import sizes, vm
from relayvm.compiler.analysis.space import Space
from relayvm.compiler.kernels import lowering
from relayvm.compiler.kernels.cpu import choose_schedule
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.tensor import Stored, compute
from relayvm.ops.elementwise import relu
from relayvm.ops.nn.matmul import matmul
from relayvm.sizes import Symbol
from tests.compiler.witnesses import call, inputs_for, module_of, tensor

BAND = 16


def in_bands(x, w, processor):
    """`relu(x @ w) @ w`, a band of rows to a task, with all that lies between in scratch."""
    nest, (rows, width) = NestBuilder(), x.shape
    output = nest.output(x.shape, "float32")
    first = nest.tasks(sizes.ceil_divide(rows, BAND), 1) * BAND
    count = nest.define(sizes.minimum(BAND, rows - first))

    def run(result, buffer, offset=0):
        space = Space.of([result], [buffer])
        (place,) = space.places
        space = Space(space.axes, (type(place)(buffer, place.offset + offset),), space.values)
        schedule = choose_schedule(nest, space, processor)
        with nest.loops(schedule.tasks.counts) as index:
            schedule.emit(index)
        return compute((count, width), buffer.__getitem__)

    band = compute((count, width), lambda i: x[first + i[0], i[1]])
    product = run(matmul.define(band, w), nest.scratch([BAND, width], "float32"))
    active = run(relu.define(product), nest.scratch([BAND, width], "float32"))
    run(matmul.define(active, w), output, first * width)
    return nest.finish()


def test_two_products_and_a_map_in_one_kernel():
    x, w = tensor("x", Symbol.named("n"), 20), tensor("w", 20, 20)
    module, compose, inputs = module_of([x, w], call("nn.matmul", x, w)), lowering.compose, []

    def noting_inputs(group):
        found = compose(group)
        inputs[:] = map(Stored, found[0])
        return found

    with (
        mock.patch.object(lowering, "compose", noting_inputs),
        mock.patch.object(lowering.cpu, "schedule", lambda _, cpu: in_bands(*inputs, cpu)),
    ):
        machine = vm.VirtualMachine(vm.compile(module))
    for n in (0, 1, 16, 37):
        a, b = inputs_for(module, n=n)
        np.testing.assert_array_equal(machine.run(a, b).numpy(), np.maximum(a @ b, 0) @ b)
