import pytest

import relayvm
from tests.frontend.torch.oracle import Wrapped, case, each, normal, runners, torch


def views(x):
    rows, columns, depth = x.shape
    windows = x.as_strided((rows, 2, 3), (columns * depth, 1, 2), 1)
    moved = x.permute(2, 0, 1).as_strided((depth, 2), (1, depth))
    shifted = x[1].as_strided((2, 2), (0, 3)), x.as_strided((), (), 5)
    return windows, moved, shifted


def writes(x):
    return torch.as_strided_scatter(x.permute(1, 2, 0), x[0, :2, :2], (2, 2), (1, 5), 3)


CASES = [
    case("as_strided", views, normal(2, 3, 4)),
    case("as_strided_scatter", writes, normal(2, 3, 4)),
]


@each(CASES)
def test_storage(case):
    case.check()


def test_memory_with_gaps_is_refused():
    with pytest.raises(relayvm.Error, match="no gaps"):
        relayvm.frontend.from_pytorch(Wrapped(lambda x: x[::2].as_strided([2], [1])), [normal(6)])


def test_reaching_beyond_a_view_fails():
    function = Wrapped(lambda x: x[:3].as_strided([4], [1]))
    for run in runners(relayvm.frontend.from_pytorch(function, [normal(6)])):
        with pytest.raises(relayvm.Error, match="out of"):
            run(normal(6))


def test_strides_that_tracing_gets_wrong_are_refused():
    x = normal(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    with pytest.raises(relayvm.UnsupportedError, match="strides of roll"):
        relayvm.torch.compile(Wrapped(lambda x: x.roll(1, 0).as_strided((4, 3), (3, 1))), [x])


def test_a_compiled_module_takes_only_the_examples_layout():
    function = Wrapped(lambda x: x.as_strided((2, 2), (1, 2), 1) + 1)
    fast = relayvm.torch.compile(function, [normal(3, 4).t()])
    torch.testing.assert_close(fast(x := normal(5, 2).t()), function(x))
    for x in (normal(4, 3), normal(4, 4)[1:].t(), normal(3, 8).t()[::2]):
        with pytest.raises(relayvm.InputError, match="lie in memory"):
            fast(x)
