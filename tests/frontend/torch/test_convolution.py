import pytest

from tests.frontend.torch.oracle import case, check, each, normal, torch

F, aten = torch.nn.functional, torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")


def planar(x, w, b):
    return F.conv2d(x, w, b, (2, 1), (1, 2), groups=2), F.conv2d(x, w, None, 1, "same", 1, 2)


def underneath(x, w, b):
    return (
        aten.convolution(x, w, b, [2], [1], [1], False, [0], 1),
        aten._convolution(x, w, None, [2], [1], [1], True, [1], 1, False, False, False, False),
    )


def columns(x):
    settings = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": 1, "stride": (1, 2)}
    unfolded = F.unfold(x, **settings)
    return unfolded, F.fold(unfolded, x.shape[-2:], **settings)


CASES = [
    case(
        "conv1d conv1d.padding",
        lambda x, w: (F.conv1d(x, w, dilation=2), F.conv1d(x, w, padding="valid")),
        normal(4, 9),
        normal(5, 4, 3),
    ),
    case("conv2d conv2d.padding", planar, normal(2, 4, 7, 8), normal(6, 2, 3, 2), normal(6)),
    case(
        "conv3d conv3d.padding",
        lambda x, w: (F.conv3d(x, w, stride=2), F.conv3d(x, w, padding="same")),
        normal(1, 2, 5, 6, 5),
        normal(3, 2, 3, 1, 1),
    ),
    case("convolution _convolution", underneath, normal(2, 4, 9), normal(4, 4, 3), normal(4)),
    case("conv_transpose1d", torch.nn.ConvTranspose1d(3, 2, 4, 2, 1), normal(3, 5)),
    case(
        "conv_transpose2d.input",
        torch.nn.ConvTranspose2d(4, 6, 3, (2, 1), 1, (1, 0), groups=2, dilation=(1, 2)),
        normal(2, 4, 3, 5),
    ),
    case("conv_transpose3d.input", torch.nn.ConvTranspose3d(2, 3, 2, 2), normal(1, 2, 3, 2, 2)),
    case("im2col col2im", columns, normal(2, 3, 6, 7)),
    case("im2col col2im", columns, normal(2, 5, 8)),
]


@pytest.mark.sample(4)
@each(CASES)
def test_convolution(case):
    case.check()


def test_one_import_serves_every_image_size():
    feeds = [[normal(*shape)] for shape in [(2, 3, 9, 8), (1, 3, 4, 11)]]
    check(torch.nn.Conv2d(3, 4, 3, 2, 1), *feeds, refused=[[normal(2, 4, 9, 8)]])
