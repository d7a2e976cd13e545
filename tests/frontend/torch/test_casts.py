from tests.frontend.torch.oracle import case, each, normal, torch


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
