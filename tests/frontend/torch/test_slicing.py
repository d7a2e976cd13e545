import relayvm
from relayvm.ir.blocks import split_block
from tests.frontend.torch.oracle import Wrapped, case, check, each, normal, torch


def slices(x, y):
    n = y.shape[0]
    cut = x[1:], x[:, -3:-1], x[:, ::2], x[9:], x[:, :n], x[:, 1:n], x[:, -n:]
    return cut, x.narrow(1, -3, 2), x.narrow(-1, 1, n), x[-1], x.select(1, n), x[0, 0]


def scatters(x, y):
    sliced = x.slice_scatter(y[:, ::2], 1, step=2), x.slice_scatter(y[:1], 0, -2, -1)
    return sliced, x.select_scatter(y[0], 0, -1), x.select_scatter(y[:, 0].long(), -1, 1)


def joins(x, y):
    others = torch.concat([x, x]), torch.concatenate([x[:0], x]), torch.cat([x])
    stacked = torch.stack([x, y], -1), torch.stack([x[0, 0], x[1, 1]])
    return torch.cat([x, torch.zeros(0), y], -1), others, stacked


def splits(x):
    return x.split([1, 0, x.shape[1] - 1], 1), x.split(2, -1), x.chunk(3, 1), x.unbind(0)


CASES = [
    case("slice.Tensor narrow select.int", slices, normal(4, 5), normal(3)),
    case("slice_scatter select_scatter", scatters, normal(4, 5), -3 * normal(4, 5)),
    case("cat concat concatenate stack", joins, normal(2, 3), normal(2, 3).mul(9).long()),
    case("split_with_sizes split.Tensor chunk unbind.int", splits, normal(2, 5)),
]


@each(CASES)
def test_slicing(case):
    case.check()


def test_fixed_bounds_are_clamped():
    check(lambda x: (x[:2], x[-2:]), [normal(4)], [normal(1)], [normal(0)])


def test_the_number_of_parts_is_checked():
    check(lambda x: x.chunk(3), [normal(6)], [normal(9)], refused=[[normal(4)]])


def test_a_slice_of_a_table_has_the_size_that_it_asks_for():
    table = normal(512)
    main = relayvm.frontend.from_pytorch(Wrapped(lambda x: table[: x.shape[0]]), [normal(3)])[
        "main"
    ]
    assert split_block(main.body)[1].shape == main.params[0].shape
