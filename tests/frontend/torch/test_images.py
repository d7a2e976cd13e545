import pytest

from tests.frontend.torch.oracle import case, check, each, normal, torch

F, aten = torch.nn.functional, torch.ops.aten
IMAGES = {1: normal(2, 2, 7), 2: normal(2, 2, 5, 11), 3: normal(1, 2, 3, 4, 5)}
SIZES = {1: [4], 2: [8, 4], 3: [2, 7, 5]}


def upsampling(name, count):
    """By sizes, and by a factor from which the sizes are rounded."""
    operator, flags = getattr(aten, name), [[]] if "nearest" in name else [[True], [False]]

    def resize(x):
        by_factor = operator.vec(x, None, *flags[-1], [1.7] * count)
        return operator.default(x, SIZES[count], *flags[0]), by_factor

    return case(f"{name} {name}.vec", resize, IMAGES[count])


def sampled(x, grid):
    return (
        F.grid_sample(x, grid, align_corners=False),
        F.grid_sample(x, grid, "nearest", "border", align_corners=True),
        aten.grid_sampler_2d(x, grid, 2, 2, False),
    )


def affine(theta):
    return [aten.affine_grid_generator(theta, [2, 1, 1, 4], aligns) for aligns in (False, True)]


CASES = [
    *(upsampling(f"upsample_nearest{count}d", count) for count in IMAGES),
    *(upsampling(f"_upsample_nearest_exact{count}d", count) for count in IMAGES),
    *map(upsampling, ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], IMAGES),
    upsampling("upsample_bicubic2d", 2),
    *(upsampling(f"_upsample_{kind}2d_aa", 2) for kind in ("bilinear", "bicubic", "lanczos")),
    case("grid_sampler grid_sampler_2d", sampled, IMAGES[2], normal(2, 3, 4, 2)),
    case(
        "grid_sampler_3d",
        lambda x, grid: aten.grid_sampler_3d(x, grid, 0, 1, True),
        IMAGES[3],
        normal(1, 2, 3, 2, 3),
    ),
    case("affine_grid_generator", affine, normal(2, 2, 3)),
]


@pytest.mark.sample(5)
@each(CASES)
def test_images(case):
    case.check()


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_interpolation_follows_each_size(mode):
    def resize(x, like):
        by_factors = [F.interpolate(x, scale_factor=f, mode=mode) for f in (3, 0.6, 1.1)]
        return *by_factors, F.interpolate(x, like.shape, mode=mode)

    feeds = [
        [normal(2, 2, *old), normal(*new)]
        for *old, new in [(12, 15, (4, 9)), (5, 26, (9, 22)), (5, 130, (3, 2))]
    ]
    check(resize, *feeds)
