import pytest

from tests.frontend.torch.oracle import case, each, normal, torch

F, aten = torch.nn.functional, torch.ops.aten


def windows(count):
    largest, average = (getattr(F, f"{kind}_pool{count}d") for kind in ("max", "avg"))
    return lambda x: (
        largest(x, 2),
        largest(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        average(x, 3, 2, 1, ceil_mode=True),
    )


def adaptive(count):
    largest, average = (getattr(F, f"adaptive_{kind}_pool{count}d") for kind in ("max", "avg"))
    return lambda x: (largest(x, 3, return_indices=True), average(x, 4), average(x, 1))


def rarer(x):
    return (
        F.max_pool2d(x, (2, 3), 1, dilation=(2, 1)),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=5),
    )


IMAGES = {1: normal(3, 8), 2: normal(2, 3, 8, 7), 3: normal(1, 2, 5, 6, 7)}
CASES = [
    *(
        case(f"max_pool{n}d max_pool{n}d_with_indices avg_pool{n}d", windows(n), x)
        for n, x in IMAGES.items()
    ),
    *(
        case(f"adaptive_max_pool{n}d adaptive_avg_pool{n}d", adaptive(n), x)
        for n, x in IMAGES.items()
    ),
    case("max_pool2d avg_pool2d", rarer, normal(3, 8, 7)),
    case(
        "_adaptive_avg_pool2d _adaptive_avg_pool3d",
        lambda x: (aten._adaptive_avg_pool2d(x, [2, 9]), aten._adaptive_avg_pool3d(x, [2, 3, 1])),
        normal(2, 3, 8, 7),
    ),
]


@pytest.mark.sample(3)
@each(CASES)
def test_pooling(case):
    case.check()
