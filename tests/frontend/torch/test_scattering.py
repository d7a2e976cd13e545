import pytest

from tests.frontend.torch.oracle import case, check, each, normal, torch

aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore:(The reduce argument|index_reduce)")


def puts(x, i, j, values):
    return [
        x.index_put((i, j), values),
        x.index_put((j,), values[None, None], accumulate=True),
        aten.index_put(x, [None, i, j], values[:2]),
        aten.index_put(x, [j, None, i], values, True),
        aten._unsafe_index_put(x, [None, j], values),
    ]


def masked_puts(x):
    one = x[0, 0, 0]
    filled = x.index_put((x > 0,), one), aten.index_put(x, [None, x[0, :, 0] > 0], one)
    rows = x.index_put((x[..., 0] > 0,), x[0, 0]), x.index_put((x > 0,), one, True)
    return filled, rows, x.masked_scatter(x[0] > 0, -x), x[0].masked_scatter(x > 0, x)


def scatters(x, i, source):
    single = x[0, 0].scatter(0, i[0, 0], source[0, 0]), x.scatter(0, i[:0], source)
    values = x.scatter(-1, i, 2.5), x.scatter(0, i, 3, reduce="multiply")
    added = x.scatter_add(1, i, source), x.scatter(0, i, source, reduce="add")
    return x.scatter(0, i, source), single, values, added


def reductions(x, i, source):
    whole = (9 * x).long().scatter_reduce(1, i, (9 * source).long(), "mean")
    return whole, [
        x.scatter_reduce(1, i, source, how, include_self=own)
        for how in ("sum", "prod", "mean", "amin", "amax")
        for own in (False, True)
    ]


def slices(x, i, source):
    filled = x.index_fill(0, -i, 7), x.index_fill(-1, i[0], source[0, 0])
    reduced = x.index_reduce(1, i, source, "amax", include_self=False)
    return filled, reduced, x.index_copy(1, i, source), x.index_add(-1, i, source, alpha=2)


INDICES = torch.tensor([[0, 2, 2], [1, 1, 0]])
CASES = [
    case(
        "index_put _unsafe_index_put",
        *(puts, normal(3, 4, 4), torch.tensor([[0], [2]]), torch.tensor([-1, 2]), normal(4)),
    ),
    case("index_put masked_scatter", masked_puts, normal(3, 4, 2)),
    case(
        "scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_add",
        *(scatters, normal(3, 4), INDICES, normal(4, 5)),
    ),
    case(
        "put",
        lambda x, at: (x.put(at, x[0, :3], True), x.put(at[:2], x[1, :2])),
        *(normal(3, 4), torch.tensor([7, -1, 7])),
    ),
    case("scatter_reduce.two", reductions, normal(3, 4), INDICES, normal(4, 5)),
    case(
        "index_fill.int_Scalar index_fill.int_Tensor index_reduce index_copy index_add",
        *(slices, normal(4, 5), torch.tensor([3, 1, 3]), normal(4, 3)),
    ),
]


@each(CASES)
def test_scattering(case):
    case.check()


@pytest.mark.parametrize(
    ("write", "wrong"),
    [
        (lambda x, i: x.scatter(0, i, 1.0), [-1, 2]),
        (lambda x, i: x.index_add(0, i, x), [-1, 2]),
        (lambda x, i: x.index_put((i,), x), [-3, 2]),
    ],
)
def test_an_index_out_of_range_fails_as_in_pytorch(write, wrong):
    refused = [(normal(2), torch.tensor([0, index])) for index in wrong]
    for feed in refused:
        with pytest.raises((IndexError, RuntimeError)):
            write(*feed)
    check(write, (normal(2), torch.tensor([1, 0])), refused=refused)
