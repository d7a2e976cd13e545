import pytest

from tests.frontend.torch.oracle import case, check, each, normal, torch

aten = torch.ops.aten
F = torch.nn.functional


def gathers(x, i):
    single, zero = x[0, 0], i[0, 0]
    selected = x.index_select(-1, i[1]), x.index_select(0, zero), single.index_select(0, zero)
    gathered = x.gather(1, i), x.gather(-2, i), single.gather(0, zero)
    return F.embedding(i, x, padding_idx=0), selected, gathered, x.take(-i)


def subscripts(x, i, j):
    neighbours = x[i], x[:, i], x[:, i, j], x[..., j, i], x[i[:0]]
    return neighbours, x[i, :, j], x[:, j, :, i], aten._unsafe_index(x, [None, i])


def masks(x):
    rows = x[:, 0, 0] > 0
    mixed = aten.index(x, [rows, None, torch.tensor([-1])])
    return x[x > 9], x[:, x[0] > 0], mixed


def searches(x):
    found = x.relu().nonzero(), x[0, 0].nonzero(), aten.nonzero_numpy(x > 0), torch.where(x < 0)
    return found, x.masked_select(x[0] > 0)


def repeats(x, counts):
    fixed = x.repeat_interleave(2, -1), x.repeat_interleave(x.shape[0])
    single = x.repeat_interleave(counts[0]), x.repeat_interleave(counts, 0, output_size=5)
    return fixed, single, x.repeat_interleave(counts, 0), torch.repeat_interleave(counts)


INDICES = torch.tensor([[0, 2], [1, 1]])
CASES = [
    case("embedding index_select gather take", gathers, normal(3, 4), INDICES),
    case(
        "index.Tensor _unsafe_index.Tensor",
        *(subscripts, normal(3, 4, 3, 5), INDICES, torch.tensor([-1, 0])),
    ),
    case("index.Tensor", masks, normal(4, 3, 2)),
    case("nonzero nonzero_numpy where masked_select", searches, normal(3, 4)),
    case(
        "repeat_interleave.Tensor repeat_interleave.self_int repeat_interleave.self_Tensor",
        *(repeats, normal(3, 2), torch.tensor([2, 0, 3])),
    ),
]


@each(CASES)
def test_gathering(case):
    case.check()


@pytest.mark.parametrize(
    ("gather", "wrong"),
    [
        (lambda x, i: F.embedding(i, x), [-1, 3]),
        (lambda x, i: x.index_select(0, i), [-1, 3]),
        (lambda x, i: x.gather(0, i[None]), [-1, 3]),
        (lambda x, i: x[i], [-4, 3]),
    ],
)
def test_an_index_out_of_range_fails_as_in_pytorch(gather, wrong):
    refused = [(normal(3, 2), torch.tensor([0, index])) for index in wrong]
    for feed in refused:
        with pytest.raises((IndexError, RuntimeError)):
            gather(*feed)
    check(gather, (normal(3, 2), torch.tensor([2, 0])), refused=refused)
