from math import inf, nan

from tests.frontend.torch.oracle import case, check, each, normal, torch

TIES = torch.tensor([[3, -1, 3, 0, 7], [2, 2, 2, -5, 2]])
ROWS = torch.tensor([[-1.0, 0, 0, 4], [1, 2, 3, 3]])


def orders(x):
    return [x.sort(), x.argsort(0, True), x.topk(1), x.topk(1, 0, False), x.kthvalue(1, -1, True)]


def counted(x):
    return [x.topk(3), x.topk(0), x.topk(x.shape[1] - 1), x.kthvalue(2, 0)]


def stable(x):
    return [x.sort(stable=True, descending=True), x.argsort(stable=True)]


def searches(rows, row, values):
    return [
        torch.searchsorted(rows, values),
        torch.searchsorted(rows, values, side="right", out_int32=True),
        torch.searchsorted(row, 2.5),
        torch.searchsorted(-row, values, sorter=(-row).argsort(stable=True)),
        torch.bucketize(values, row, right=True),
        torch.bucketize(2.5, row),
        torch.isin(values, rows),
        torch.isin(values, row, invert=True),
    ]


def distinct(x):
    return [x.unique(True, True, True), x.unique(True, True, True, -1), x.unique(sorted=False)]


def runs(x):
    return [x.unique_consecutive(True, True, dim) for dim in (None, 0, -1)]


ORDERS = "sort argsort topk kthvalue"
CASES = [
    case(ORDERS, orders, normal(3, 6)),
    case(ORDERS, orders, normal()),
    case("topk kthvalue", counted, normal(3, 6)),
    case("sort.stable argsort.stable", stable, TIES),
    case("sort.stable argsort.stable", stable, torch.tensor([1, nan, -inf, inf, nan, 0])),
    case(
        "searchsorted.Tensor searchsorted.Scalar "
        "bucketize.Tensor bucketize.Scalar isin.Tensor_Tensor",
        searches,
        ROWS,
        ROWS[1].clone(),
        TIES,
    ),
    case("_unique2 unique_dim", distinct, TIES),
    case("_unique2", lambda x: x.unique(return_counts=True), torch.tensor([nan, 1, nan, 0, 1])),
]


@each(CASES)
def test_sorting(case):
    case.check()


def test_too_few_elements_fail():
    check(lambda x: x.topk(3), [normal(5)], [normal(3)], refused=[[normal(2)]])


TESTED_APART = ["aten::unique_consecutive", "aten::nonzero_static"]


def test_runs_of_equal_elements():
    special = torch.tensor([[nan, nan, 0, -0.0], [nan, nan, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]])
    check(runs, [TIES.float()], [special], [torch.ones(1, 1)])
    check(lambda x: x.unique_consecutive(True, True), [TIES[1] > 0], [TIES[1, :0] > 0])


def test_a_fixed_number_of_nonzero_positions():
    def found(x):
        return torch.nonzero_static(x, size=3), torch.nonzero_static(x, size=12, fill_value=7)

    check(found, [TIES.float()], [torch.tensor([[0, nan]])], [torch.ones(0, 2)])


def test_a_sorter_cannot_count_from_the_end():
    row, values = torch.tensor([3.0, 1.0, 2.0]), torch.tensor([1.5, 2.5])
    fine, wrong = ((row, values, torch.tensor([1, last, 0])) for last in (2, -1))
    check(lambda a, b, order: torch.searchsorted(a, b, sorter=order), fine, refused=[wrong])
