"""Each dot is the plain sum of products, by its instruction and by its portable meaning alike."""

import itertools
from unittest import mock

import numpy as np
import pytest

from relayvm.compiler.target import parse_target
from relayvm.ir.op import all_ops
from relayvm.kernel.dots import DOTS, Dot
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Lane
from relayvm.ops.core.operator import op
from tests.compiler.processors import assembly, on_every_processor, runner
from tests.compiler.witnesses import module_of, tensor

WIDTHS = (1, 4, 8, 16, 32, 64)
# The lanes, and whether the total and each operand is a vector or one word for all lanes.
FORMS = [
    (width, varies)
    for width in WIDTHS
    for varies in [(1, 1, 1), (1, 0, 1), (1, 1, 0), (0, 1, 1), (1, 0, 0)]
]


@pytest.fixture
def in_every_form():
    """Gives a module that applies a dot to the rows of three matrices, with a total and without."""
    with mock.patch.dict(all_ops()):

        @op("test.dots", reference=None, samples=[])
        def dots(total, a, b, *, name: str):
            nest, dot = NestBuilder(), DOTS[name]
            out = nest.output((len(FORMS), 2, *a.shape), "int32")
            for form, (width, varies) in enumerate(FORMS):
                lane = Lane(width) if width > 1 else 0
                with nest.loops((a.shape[0], a.shape[1] // width)) as (row, part):
                    t, x, y = (
                        each[row, part * width + lane * is_vector]
                        for each, is_vector in zip((total, a, b), varies, strict=True)
                    )
                    nest.store(out, (form, 0, row, part * width + lane), t + dot(x, y))
                    nest.store(out, (form, 1, row, part * width + lane), dot(x, y))
            return nest.result(out)

        params = [tensor(name, "n", 64, dtype="int32") for name in "tab"]
        yield lambda dot: module_of(params, dots(*params, name=dot.name))


def assert_exact(run, dot, max_weight=None):
    rng, shape = np.random.default_rng(0), (12, 64, dot.depth)
    left, right = ((np.iinfo(kind).min, np.iinfo(kind).max) for kind in (dot.left, dot.right))
    right = (-max_weight, max_weight) if max_weight else right
    a, b = rng.integers(*left, shape, endpoint=True), rng.integers(*right, shape, endpoint=True)
    for row, extremes in enumerate(itertools.product(left, right)):
        a[row], b[row] = extremes
    total = rng.integers(-(2**31), 2**31, shape[:2], "int32")
    total[:4, ::2], total[:4, 1::2] = 2**31 - 1, -(2**31)  # These wrap, and must not saturate.

    words = (x.astype(kind).view("int32")[..., 0] for x, kind in [(a, dot.left), (b, dot.right)])
    for (width, varies), got in zip(FORMS, run(total, *words), strict=True):
        t, x, y = (
            each if is_vector else each[:, ::width].repeat(width, 1)
            for each, is_vector in zip((total, a, b), varies, strict=True)
        )
        sums = (x * y).sum(-1)
        expected = np.stack([t + sums, sums]).astype("int32")
        np.testing.assert_array_equal(got, expected, f"{width} lanes, as {varies}")


@pytest.mark.parametrize("dot", DOTS.values(), ids=DOTS)
@on_every_processor
def test_a_dot_is_exact_at_every_width(processor, dot, in_every_form):
    module, instruction = in_every_form(dot), dot.instruction(processor.features)
    assert_exact(runner(module, processor), dot, instruction and instruction.max_weight)
    if instruction:
        assert instruction.name.partition(".")[0] in assembly(module, processor)


@pytest.mark.parametrize("dot", DOTS.values(), ids=DOTS)
def test_the_meaning_is_exact_over_the_whole_range(dot, in_every_form):
    with mock.patch.object(Dot, "instruction", lambda *_: None):
        run = runner(in_every_form(dot), parse_target("llvm").processor)
    assert_exact(run, dot)
