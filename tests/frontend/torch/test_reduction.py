from math import inf, nan

from tests.frontend.torch.oracle import case, each, normal, torch

aten = torch.ops.aten
WHOLE = torch.tensor([[-7, 2, 2], [4, 0, 4]], dtype=torch.int8)
WITH_NAN = torch.tensor([[1, nan, 3, nan], [-inf, -inf, -inf, -inf]])


def totals(x):
    return [
        x.sum(),
        x.sum(-1, True),
        x.sum([], dtype=torch.float64),
        x.prod(),
        x.prod(0),
        x.mean(dtype=torch.float32),
        x.mean(-1, dtype=torch.float32),
        x.logsumexp(-1),
        x.cumsum(-1),
        x.cumprod(0, dtype=torch.float64),
    ]


def extremes(x):
    values = [x.max(), x.min(), x.amax(-1), x.amin([0], True), x.amax()]
    positions = [x.argmax(), x.argmax(keepdim=True), x.argmin(-1), x.argmax(0, True)]
    return [*values, *positions, *x.max(-1), *x.min(0, True)]


def truths(x):
    return [
        (test.default(x), test.dim(x, -1, True), test.dims(x, [0, 1]), test.dims(x, []))
        for test in (aten.all, aten.any)
    ]


def spreads(x):
    return [
        (f.dim(x, [-1], False, True), f.correction(x), f.correction(x, [0], correction=0.5))
        for f in (aten.var, aten.std, aten.var_mean, aten.std_mean)
    ]


def norms(x):
    orders = (2, 1, 0, 3, -1.5, inf, -inf)
    by_row = [torch.linalg.vector_norm(x, order, -1) for order in orders]
    return [*by_row, x.norm(), torch.linalg.vector_norm(x, 2, (0, 1), True, dtype=torch.float64)]


def distances(a, b):
    return [
        torch.cdist(a, b),
        aten._cdist_forward(a, b, 1, None),
        torch.pdist(b),
        aten._pdist_forward(b, 3),
    ]


TOTALS = "sum sum.dim_IntList prod prod.dim_int mean mean.dim logsumexp cumsum cumprod"
EXTREMES = "max min amax amin argmax argmin max.dim min.dim"
SPREADS = " ".join(f"{x}.dim {x}.correction" for x in ("var", "std", "var_mean", "std_mean"))
CASES = [
    *(case(TOTALS, totals, x) for x in (normal(3, 4), WHOLE, normal())),
    case("sum cumsum", lambda x: [x.sum(), x.cumsum(1)], WHOLE > 0),
    case("sum prod mean", lambda x: [x.sum(), x.prod(), x.mean()], normal(2, 0)),
    *(case(EXTREMES, extremes, x) for x in (WHOLE, WITH_NAN, normal())),
    case("all all.dim all.dims any any.dim any.dims", truths, WHOLE),
    case(SPREADS, spreads, 100 + normal(3, 4)),
    case("var.correction", lambda x: x.var(1, correction=5), normal(3, 4)),
    case("logsumexp logcumsumexp", lambda x: [x.logsumexp(1), x.logcumsumexp(1)], WITH_NAN),
    case("linalg_vector_norm", norms, WHOLE.float()),
    case("cdist _cdist_forward pdist _pdist_forward", distances, normal(2, 3, 4), normal(5, 4)),
]


@each(CASES)
def test_reduction(case):
    case.check()
