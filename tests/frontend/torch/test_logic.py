from math import inf

from tests.frontend.torch.oracle import case, each, normal, torch
from tests.frontend.torch.test_elementwise import EDGES, TRUTHS, WHOLE, raw

BITWISE = "bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__"
COMPARISONS = "eq ne lt le gt ge"


def kind(names, suffix):
    return " ".join(f"{name}.{suffix}" for name in names.split())


def choices(mask, real, whole, single):
    return [
        torch.where(mask, real, whole),
        torch.where(mask, 1, real),
        torch.where(mask, whole, 0.5),
        torch.where(mask, 1, 0),
        real.masked_fill(mask, -inf),
        whole.masked_fill(mask, 2.7),
        real.masked_fill(mask, single),
    ]


CASES = [
    raw(kind(COMPARISONS, "Tensor"), EDGES[:, None], EDGES),
    raw("eq.Tensor lt.Tensor", WHOLE[:, None], EDGES),
    raw(kind(COMPARISONS, "Scalar"), WHOLE, 1.5),
    raw("eq.Scalar gt.Scalar", EDGES, 0.1),
    raw("isfinite isinf isnan logical_not", EDGES),
    raw("isfinite isinf isnan logical_not bitwise_not", WHOLE),
    raw("isfinite isinf isnan bitwise_not sign", TRUTHS),
    raw("logical_and logical_or logical_xor", EDGES[:, None], WHOLE - 1),
    raw(kind("eq lt __and__ __or__ __xor__", "Tensor"), TRUTHS[:, None], TRUTHS),
    raw(kind(BITWISE, "Tensor"), WHOLE[:, None], WHOLE.long()),
    raw(kind(f"{BITWISE} __lshift__ __rshift__", "Scalar"), WHOLE, 3),
    raw(kind("bitwise_left_shift bitwise_right_shift", "Tensor_Scalar"), WHOLE, 3),
    raw(
        kind(
            "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift",
            "Scalar_Tensor",
        ),
        100,
        WHOLE,
    ),
    raw(
        kind("bitwise_left_shift bitwise_right_shift __lshift__ __rshift__", "Tensor"),
        WHOLE[:, None],
        torch.tensor([-1, 0, 3, 31, 32, 40], dtype=torch.int32),
    ),
    case(
        "where.self where.ScalarSelf where.ScalarOther where.Scalar "
        "masked_fill.Scalar masked_fill.Tensor",
        choices,
        WHOLE > 0,
        normal(2, 6),
        WHOLE,
        normal(),
    ),
]


@each(CASES)
def test_logic(case):
    case.check()
