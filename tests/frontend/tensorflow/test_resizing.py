import numpy as np
import pytest

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

IMAGES, SIZE = normal(2, 5, 11, 2), np.int32([8, 4])
BOXES = np.float32([[0.1, 0.2, 0.83, 0.9], [0.93, -0.3, 0.2, 1.2], [0, 0, 1, 1]])


def in_every_mode(name):
    def resize(x, size):
        modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
        operator = getattr(tf.raw_ops, name)
        return [operator(images=x, size=size, **mode) for mode in modes[: 2 + ("Area" not in name)]]

    return case(name, resize, IMAGES, SIZE, fixed=[1])


def scaled(kernel, antialias=True):
    def resize(x):
        settings = {"scale": [1.3, 0.45], "translation": [1.7, -0.4], "antialias": antialias}
        return tf.raw_ops.ScaleAndTranslate(images=x, size=SIZE, kernel_type=kernel, **settings)

    return resize


def crops(x, boxes):
    return [
        tf.image.crop_and_resize(x, boxes, [1, 0, 1], [3, 4], method, extrapolation_value=7)
        for method in ("bilinear", "nearest")
    ]


KERNELS = ["lanczos1", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
CASES = [
    *map(in_every_mode, ["ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic", "ResizeArea"]),
    case(
        "ResizeNearestNeighbor ResizeBilinear",
        lambda x: [tf.image.resize(x, [15, 22], method) for method in ("nearest", "bilinear")],
        (IMAGES * 9).astype("int8"),
    ),
    case("ScaleAndTranslate", lambda x: [scaled(k)(x) for k in KERNELS], IMAGES, fixed=[0]),
    case("ScaleAndTranslate", scaled("lanczos3", antialias=False), IMAGES),
    case("ResizeBilinear", lambda x: tf.image.resize(x, [2, 900]), normal(1, 2, 700, 1)),
    case("CropAndResize", crops, normal(2, 6, 9, 2), BOXES),
]


@pytest.mark.sample(3)
@each(CASES)
def test_resizing(case):
    case.check()


def test_sizes_and_scales_may_come_at_run_time():
    def resize(x, size):
        return [tf.image.resize(x, size, m, antialias=True) for m in ("bilinear", "area")]

    feeds = [[IMAGES, np.int32(size)] for size in ([1, 1], [2, 30], [5, 3])]
    check(resize, *feeds, fixed=[1], refused=[[IMAGES, np.int32([-1, 2])]])
