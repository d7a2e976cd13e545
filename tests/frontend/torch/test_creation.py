from tests.frontend.torch.oracle import case, check, each, normal, torch

aten = torch.ops.aten
F = torch.nn.functional


def filled(x):
    n = x.shape[0]
    full = torch.full((n, 2), 1.5), torch.full((), n), torch.full((0,), True)
    alike = torch.full_like(x, 2.7, dtype=torch.int32), x.new_full((n,), -float("inf"))
    return full, alike, aten.fill(x, 3), aten.fill(x, x[0, 0]), torch.scalar_tensor(n)


def constants(x):
    n = x.shape[0]
    zeros = torch.zeros(n, 2), torch.zeros_like(x), x.new_zeros(())
    return zeros, torch.ones(n, dtype=torch.bool), torch.ones_like(x), x.new_ones(n, 1)


def unset(x):
    n = x.shape[0]
    plain = torch.empty(n, 2), torch.empty_strided((n, 2), (1, n)), torch.empty_like(x)
    others = torch.empty_permuted((n, 2), (1, 0)), x.new_empty(n), x.new_empty_strided((2,), (1,))
    return [torch.ones_like(each) for each in (*plain, *others)]


def ranges(x):
    n = x.shape[0]
    whole = torch.arange(n), torch.arange(2, n + 1), torch.arange(n, -2, -3), torch.arange(0)
    fractions = torch.arange(0, 1, 0.1), torch.arange(0.5, n), torch.arange(n, dtype=torch.float64)
    cut = [torch.arange(0.5, 4.2, 1.5, dtype=dtype) for dtype in (torch.int32, torch.int64)]
    return whole, fractions, cut, torch.arange(3.5, dtype=torch.int64)


def spaced(x):
    whole = torch.linspace(-3.5, 10, 6, dtype=torch.int64)
    return [torch.linspace(-1, 2.5, n) for n in (x.shape[0], 1, 0)], whole


CASES = [
    case("full full_like new_full fill.Scalar fill.Tensor scalar_tensor", filled, normal(3, 2)),
    case("zeros zeros_like new_zeros ones ones_like new_ones", constants, normal(3, 2)),
    case(
        "empty.memory_format empty_strided empty_permuted empty_like new_empty new_empty_strided",
        *(unset, normal(3, 2)),
    ),
    case("arange arange.start arange.start_step", ranges, normal(5)),
    case("linspace", spaced, normal(5)),
    case("eye eye.m", lambda x: (torch.eye(x.shape[0]), torch.eye(2, x.shape[0])), normal(3)),
    case("one_hot", lambda x: F.one_hot(x, 5), torch.tensor([[0, 3], [1, 1]])),
]


@each(CASES)
def test_creation(case):
    case.check()


def test_a_class_out_of_range_fails():
    refused = [[torch.tensor([0, 3])], [torch.tensor([-1, 0])]]
    check(lambda x: F.one_hot(x, 3), [torch.tensor([0, 2])], refused=refused)
