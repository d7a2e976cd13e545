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
    case("randperm", shuffled, torch.zeros(2, 50)),
    case("multinomial", classes, MANY),
]


@each(CASES)
def test_random(case):
    case.check()
