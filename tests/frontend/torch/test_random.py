"""Draws cannot equal PyTorch's, so each case compares facts that hold of any large sample."""

from tests.frontend.torch.oracle import case, each, torch

MANY = torch.zeros(2, 20000)
WEIGHTS = torch.tensor([[1.0, 0, 3], [2, 2, 0]])


def rounded(statistic):
    """Each statistic here is a multiple of 0.25, and over ten standard errors from a tie."""
    return (4 * statistic).round()


def moments(draws):
    return [rounded(draws.float().mean()), rounded(draws.float().square().mean())]


def reals(x):
    first, second = torch.rand(x.shape), torch.rand_like(x)
    normals = [moments(torch.randn(x.shape)), moments(torch.randn_like(x, dtype=torch.float64))]
    is_inside = ((first >= 0) & (first < 1)).all()
    return [is_inside, rounded(first.mean()), rounded((first * second).mean()), normals]


def integers(x):
    small, bits = torch.randint(-2, 2, x.shape, dtype=torch.int8), torch.randint(2, x.shape)
    flips = [torch.bernoulli(x + 0.25), torch.bernoulli(x, 0.75)]
    return [small.min(), small.max(), [moments(draws) for draws in (small, bits, *flips)]]


def with_parameters(x):
    normals = torch.normal(x + 1, x + 0.5), torch.normal(x, 0.5), torch.normal(0.5, x + 0.5)
    filled = x.clone().normal_(1, 0.5), x.clone().exponential_(2)
    whole = torch.randint_like(x, 2), torch.randint_like(x, -1, 1)
    between = x.clone().uniform_(1, 2)
    return [*map(moments, (*normals, *filled, *whole)), rounded(between.mean()), between.min() >= 1]


def shuffled(x):
    drawn = torch.randperm(x.shape[1])
    ordered = drawn.sort().values
    return [ordered, (drawn == ordered).all()]


def classes(x):
    repeated = torch.multinomial(WEIGHTS, 20000, True)
    once = torch.multinomial(x[0, :, None] + WEIGHTS[0], 2)
    shares = [[(repeated == k).float().mean(1), (once == k).float().mean(0)] for k in range(3)]
    return [rounded(torch.cat(pair)) for pair in shares]


CASES = [
    case("rand rand_like randn randn_like", reals, MANY),
    case("randint randint.low bernoulli bernoulli.p", integers, MANY),
    case(
        "normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal_functional uniform "
        "exponential randint_like randint_like.low_dtype",
        *(with_parameters, MANY),
    ),
    case("randperm", shuffled, torch.zeros(2, 50)),
    case("multinomial", classes, MANY),
]


@each(CASES)
def test_random(case):
    case.check()
