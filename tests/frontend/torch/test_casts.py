import math
import platform

import pytest

from tests.frontend.torch.oracle import case, check, each, normal, torch


def casts(x, like):
    return [
        x.bool(),
        x.to(torch.int8),
        x.to("cpu", torch.int64),
        x.to("cpu"),
        x.to(like),
        x.type_as(like),
        x.bfloat16().float(),
        torch.ops.aten._to_copy(x, dtype=torch.float16),
    ]


def views(x):
    return [x.view(dtype) for dtype in (torch.int32, torch.uint8, torch.int16, torch.int64)]


CASTS, LIKE = "to.dtype to.device to.dtype_layout type_as _to_copy", normal(2, dtype="float64")
CASES = [
    case(CASTS, casts, torch.tensor([-100.7, -0.9, 0, 0.4, 1.5, 2.5, 127]), LIKE),
    case(
        "to.dtype", lambda x: [x.char(), x.half(), x.bool().float()], torch.tensor([-300, 0, 2049])
    ),
    case("view.dtype", views, normal(3, 4)),
]


@each(CASES)
def test_casts(case):
    case.check()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="C leaves these casts to the processor")
@pytest.mark.parametrize("source", [torch.float16, torch.float32, torch.float64])
def test_floats_wrap_into_short_integers(source):
    def function(x):
        shorts = torch.uint8, torch.int8, torch.int16, torch.uint16
        written = x.new_zeros(x.shape, dtype=torch.uint8)
        written[:] = x
        return [
            *(x.to(dtype) for dtype in shorts),
            written,
            x[:11].to(torch.uint32),
            x[:, None].sum(1, dtype=torch.int8),
        ]

    near = [-2.55, -0.9, 127.5, 128, 257.55, -129, -300, 32768, -40000, 65537, 2.0**31 - 128]
    far = [2.0**31 + 3, -(2.0**40) - 7, 1e19, 1e30, math.inf, -math.inf, math.nan]
    check(function, (torch.tensor(near + far, dtype=torch.float64).to(source),))
