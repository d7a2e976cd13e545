import pytest

import relayvm
from tests.frontend.torch.oracle import case, each, normal, torch

F, aten = torch.nn.functional, torch.ops.aten
IMAGES, VECTORS = normal(2, 6, 3, 5), tuple(normal(4, 6).abs().clone().unbind())


def rows(x, w, b):
    return (
        F.layer_norm(x, w.shape, w, b),
        F.layer_norm(x, x.shape[-1:], eps=0.1),
        aten.native_layer_norm(x, w.shape, w, None, 1e-3),
        F.rms_norm(x, w.shape, w),
        aten._fused_rms_norm(x, [5], None, 0.1),
    )


def groups(x, w, b):
    sizes = x.shape[0], x.shape[1], x.shape[2] * x.shape[3]
    return F.group_norm(x, 3, w, b), aten.native_group_norm(x, None, b, *sizes, 2, 0.1)


def running(x, w, b, mean, variance):
    return (
        F.batch_norm(x, mean, variance, w, b),
        F.instance_norm(x, mean, variance, use_input_stats=False),
        aten.native_batch_norm(x, w, None, mean, variance, False, 0.1, 0.1)[0],
        aten._native_batch_norm_legit_no_training(x, None, b, mean, variance, 0.1, 1e-3),
    )


def own(x, w, b):
    return (
        F.batch_norm(x, None, None, w, b, training=True),
        F.instance_norm(x, weight=w, bias=b),
        aten._native_batch_norm_legit.no_stats(x, w, b, True, 0.1, 1e-3),
    )


CASES = [
    case("layer_norm native_layer_norm rms_norm _fused_rms_norm", rows, IMAGES, *normal(2, 3, 5)),
    case("group_norm native_group_norm", groups, IMAGES, *VECTORS[:2]),
    case(
        "batch_norm instance_norm native_batch_norm _native_batch_norm_legit_no_training",
        running,
        IMAGES,
        *VECTORS,
    ),
    case("batch_norm instance_norm _native_batch_norm_legit.no_stats", own, IMAGES, *VECTORS[:2]),
]


@each(CASES)
def test_normalization(case):
    case.check()


@pytest.mark.parametrize("kind", [torch.nn.BatchNorm2d, torch.nn.InstanceNorm2d])
def test_updating_the_running_statistics_is_refused(kind):
    with pytest.raises(relayvm.Error, match="eval mode"):
        relayvm.frontend.from_pytorch(kind(6, track_running_stats=True).train(), [IMAGES])
