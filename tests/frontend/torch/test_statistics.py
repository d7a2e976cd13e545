from math import inf, nan

import pytest

from tests.frontend.torch.oracle import case, check, each, normal, torch

TIES = torch.tensor([[3, -1, 3, 0, 7, 0], [2, 2, 2, -5, 2, 1], [1, 9, 9, 1, 4, 1]])
SPECIAL = torch.tensor([[1, nan, -inf, nan], [inf, 0, -0.0, 2], [nan, nan, 1, nan]])


def medians(x):
    return [x.median(), x.median(0), x.median(-1, True), x.nanmedian(), x.nanmedian(-1)]


def modes(x):
    return [x.mode(), x.mode(0, True)]


def extremes(x):
    return [x.cummax(0), x.cummax(-1), x.cummin(0), x.cummin(-1)]


def everything(x):
    return medians(x), modes(x), extremes(x)


def histograms(x):
    return [x.histc(4, -1, 2), x.histc(7), x[:1, :1].histc(3)]


def counts(ids, weights):
    return [ids.bincount(), ids.bincount(weights, 20), ids.bincount(weights.double())]


def checks(x):
    torch._check_tensor_all(x < 100)
    return x + (x > 0)._is_any_true()


ALL = "median median.dim nanmedian nanmedian.dim mode cummax cummin"
CASES = [
    case(ALL, everything, TIES),
    *(case(ALL, everything, TIES.to(dtype)) for dtype in (torch.uint8, torch.half, torch.double)),
    case(ALL, everything, normal()),
    case("median nanmedian cummax cummin", lambda x: (medians(x), extremes(x)), SPECIAL),
    case("nanmedian", lambda x: (x.nanmedian(), x.nanmedian(0).values), torch.full([4], nan)),
    case("mode cummax cummin", lambda x: (modes(x), extremes(x)), TIES > 1),
    case("histc", histograms, torch.cat([normal(3, 6), TIES])),
    case("histc", lambda x: x.histc(3, -1, 2), SPECIAL),
    case("bincount", counts, TIES.flatten().abs().int(), normal(18)),
    case("_is_all_true _is_any_true", checks, TIES),
]


@pytest.mark.sample(2)
@each(CASES)
def test_statistics(case):
    case.check()


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int32, torch.int8])
def test_only_the_median_of_an_empty_axis_fails(dtype):
    x, empty = TIES.to(dtype), torch.ones(0, 4, dtype=dtype)
    check(lambda x: (x.median(), x.median(1), x.mode(1), extremes(x)), [x], [x[:1, :1]], [empty])
    check(lambda x: x.median(0), [x], refused=[[empty]])


@pytest.mark.full
def test_bad_data_fails():
    check(checks, [TIES], refused=[[TIES * 100]])
    check(torch.bincount, [TIES[2]], [TIES[2, :0]], refused=[[TIES[0]]])
    check(lambda x: x.histc(3), [normal(5)], [normal(0)], refused=[[SPECIAL[0]], [SPECIAL[1]]])
