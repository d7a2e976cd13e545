from math import inf, nan

import numpy as np
import pytest
import scipy.special

import relayvm
from tests.frontend.torch.oracle import Wrapped, case, check, each, normal, runners, torch

aten = torch.ops.aten
EDGES = torch.tensor([-inf, -7.25, -2.5, -1, -0.5, 0, 0.1, 0.5, 1, 1.5, 2, 9, inf, nan])
WHOLE = torch.tensor([-7, -3, -1, 1, 2, 6], dtype=torch.int32)
TRUTHS = torch.tensor([True, False])


def overload(name):
    packet, _, kind = name.partition(".")
    return getattr(getattr(aten, packet), kind or "default")


def raw(names, *operands):
    """The tensors among the operands are inputs. Numbers are written into the program."""

    def function(*inputs):
        rest = iter(inputs)
        given = [next(rest) if torch.is_tensor(x) else x for x in operands]
        return [overload(name)(*given) for name in names.split()]

    return case(names, function, *filter(torch.is_tensor, operands))


def rounded_quotients(a, b):
    modes = ("floor", "trunc", None)
    by_tensor = [torch.div(a, b, rounding_mode=mode) for mode in modes]
    return by_tensor + [aten.div.Scalar_mode(a, -2, rounding_mode=mode) for mode in modes]


def promotions(whole, real, single, flags):
    return [
        whole + 0.5,
        whole * real,
        real * single,
        whole - single,
        whole / whole,
        2 - whole,
        torch.add(real, whole, alpha=-2),
        torch.sub(whole, flags.int(), alpha=3),
        torch.rsub(real, whole, alpha=2),
        flags + flags,
        flags * flags,
        flags + 2,
        real / real.shape[0],
        whole * whole.shape[0] ** -0.5,
    ]


def powers(x):
    return [x**exponent for exponent in (0, 1, 2, 3, 5, 0.5, -0.5, -1.0, -2.0, 1.7)] + [2**x]


def clamps(x, bound):
    return [
        x.clamp(-1, 2.5),
        x.clamp(max=1),
        x.clamp(3, 1),
        x.clip(0),
        x.clamp(bound, bound + 1),
        x.clamp_min(0),
        x.clamp_max(0),
        x.clamp_min(bound),
        x.clamp_max(bound),
    ]


def lerps(a, b, weight):
    return [torch.lerp(a, b, 0.3), torch.lerp(a, b, 1), torch.lerp(a, b, weight)]


ROUNDING = "abs ceil floor neg round sign square trunc"
CLAMPS = "clamp clamp.Tensor clip clamp_min clamp_max clamp_min.Tensor clamp_max.Tensor"
DIVISIONS = "div.Tensor true_divide.Tensor floor_divide fmod.Tensor remainder.Tensor"
EXTREMES = "maximum minimum max.other min.other fmax fmin"
CASES = [
    raw(f"{ROUNDING} reciprocal rsqrt sqrt", EDGES),
    raw("acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh", EDGES),
    raw("erf erfc exp exp2 expm1 lgamma log log10 log1p log2 sigmoid", EDGES),
    raw(f"{ROUNDING} reciprocal sqrt sigmoid erfinv signbit", WHOLE),
    raw("erfinv signbit", torch.cat([EDGES, torch.tensor([-0.0, -nan])])),
    raw("hypot", EDGES[:, None], torch.cat([EDGES, torch.tensor([3e38, 1e-30])])),
    raw(f"{DIVISIONS} {EXTREMES}", EDGES[:, None], EDGES),
    raw(f"{DIVISIONS} fmax pow.Tensor_Tensor", WHOLE[:, None], WHOLE),
    raw(
        "atan2 copysign.Tensor pow.Tensor_Tensor xlogy.Tensor special_xlog1py",
        EDGES[:, None],
        EDGES,
    ),
    raw("add.Scalar sub.Scalar rsub.Scalar mul.Scalar div.Scalar copysign.Scalar", WHOLE, -3),
    raw("fmod.Scalar remainder.Scalar", WHOLE, -2.5),
    raw("remainder.Scalar_Tensor pow.Scalar", 5, WHOLE),
    raw("add.Tensor sub.Tensor mul.Tensor", torch.tensor([3, 200], dtype=torch.uint8), 100),
    raw("add.Tensor mul.Tensor maximum minimum", TRUTHS[:, None], TRUTHS),
    raw("add.Tensor mul.Tensor", normal(0, 3), normal(3)),
    raw("add.Tensor mul.Tensor div.Tensor", normal(9, dtype="float16") / 64, 1e5),
    raw("add.Tensor sub.Tensor mul.Tensor div.Tensor", normal(40, dtype="float16"), 0.1),
    case("div.Tensor_mode div.Scalar_mode", rounded_quotients, EDGES[:, None], EDGES),
    case("div.Tensor_mode div.Scalar_mode", rounded_quotients, WHOLE, WHOLE.flip(0)),
    case("rsub.Tensor", promotions, WHOLE, normal(6), normal(dtype="float64"), WHOLE > 0),
    case("pow.Tensor_Scalar", powers, EDGES),
    case("pow.Tensor_Scalar", lambda x: [x**2, x**5, x**2.0, x**-1.0], WHOLE),
    case("round.decimals", lambda x: [x.round(decimals=n) for n in (2, -1)], 30 * normal(9)),
    case(CLAMPS, clamps, EDGES[:, None], torch.tensor([0.5, nan])),
    raw("clamp clamp_min clamp_max", WHOLE, 0.5),
    case("lerp.Scalar lerp.Tensor", lerps, normal(2, 3), normal(3), normal(4, 1, 1)),
]


@each(CASES)
def test_elementwise(case):
    case.check()


def test_dividing_an_integer_by_zero_fails():
    check(lambda x, y: x // y, [WHOLE, WHOLE.flip(0)], refused=[[WHOLE, 0 * WHOLE]])


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-6), (torch.float64, 2e-14), (torch.float16, 1e-3)]
)
def test_erfinv_keeps_its_digits_near_0_and_1(dtype, error):
    tiny = torch.logspace(-30, 0, 400, dtype=torch.float64)
    x = torch.cat([tiny, tiny - 1, torch.linspace(0, 1, 999)]).to(dtype)
    want = scipy.special.erfinv(x.double().numpy())
    for run in runners(relayvm.frontend.from_pytorch(Wrapped(torch.erfinv), [x])):
        np.testing.assert_allclose(run(x)[0], want, error, torch.finfo(dtype).tiny)


TESTED_APART = ["aten::fake_quantize_per_tensor_affine_cachemask"]


def test_fake_quantisation():
    """PyTorch exports it only for fixed sizes."""
    rounded = Wrapped(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15))
    x = torch.arange(-20, 40) * 0.025
    for run in runners(relayvm.import_model(torch.export.export(rounded, (x,)))):
        np.testing.assert_array_equal(run(x)[0], rounded(x))
