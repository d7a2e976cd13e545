"""Complex tensors, which cross into and out of a program as pairs."""

from math import inf, nan

import pytest

from tests.frontend.torch.oracle import case as real_case
from tests.frontend.torch.oracle import check, each, normal, torch
from tests.frontend.torch.oracle import complex_case as case

aten, F = torch.ops.aten, torch.nn.functional


def numbers(*shape):
    return torch.view_as_complex(normal(*shape, 2))


Z, W, X = numbers(4, 6), numbers(4, 6).flip(0, 1), normal(4, 6)
EDGES = torch.tensor([0, 1, -4, 2j, -3j, -1 - 1j, 3e30 + 4e30j, 1e-30j], dtype=torch.complex64)
AT = torch.tensor([2, 0, 2])


def rotary(x, angles):
    turned = torch.view_as_complex(x.unflatten(-1, (-1, 2))) * torch.polar(angles.abs(), angles)
    return torch.view_as_real(turned).flatten(-2), torch.complex(angles, x[:, :1])


def functions(z):
    return [z.abs(), z.angle(), z.real, z.imag, z.conj(), z.conj_physical(), z.sgn(), z.sqrt()]


def powers(z, w):
    return [z.exp(), z.log(), z.reciprocal(), z.square(), z**2, z**3, z**0.3, z**w, 2**z, z**0]


def arithmetic(z, w, x):
    scalars = [aten.add.Scalar(z, 1j), aten.sub.Scalar(z, 2), aten.mul.Scalar(z, 2 - 1j)]
    quotients = [z / w, x / z, z / x, aten.div.Scalar(z, 2j), z.true_divide(w)]
    return [z + x, z.sub(w, alpha=3), 1j - z, -z, z * w, x * 1j, z * x.long(), scalars, quotients]


def products(z, w):
    batched = torch.bmm(z[None], w.T[None]), z @ w.mT, z.mm(w.t()), z.mv(w[0]), z[0].dot(w[1])
    return [batched, torch.einsum("ij,kj,ik->j", z, w, z[:, :4]), F.linear(z, w, w[:, 0])]


def totals(z):
    return [z.sum(), z.sum(1), z.mean(), z.mean(0), z.cumsum(1), torch.linalg.vector_norm(z, dim=1)]


def truths(z):
    return [z == 1, z == z.conj(), z != 2j, z != z.conj(), z.isnan(), z.isinf(), z.isfinite()]


def casts(z, x):
    wide = z.to(torch.complex128), x.to("cpu", torch.complex64), x.type_as(z), z.bool()
    wide += (torch.ops.prims.convert_element_type(x, torch.complex64),)
    return [wide, z.to(device="cpu"), aten._to_copy(z, dtype=torch.float64), aten.copy(z, x)]


def views(z, x):
    whole = [z.view(-1), z.reshape(2, -1), z.view_as(x), z.reshape_as(x), z.flatten()]
    ones = z.unsqueeze(0), z[None].squeeze(), z[None].squeeze(0), z[None].squeeze((0,))
    wide = z.expand(2, -1, -1), z[:1].expand_as(x), z.broadcast_to(2, *z.shape)
    same = z.clone(), z.T.contiguous(), z.detach(), aten.alias(z), z.conj().resolve_conj()
    return [whole, ones, wide, same, z.unflatten(1, (2, -1)), aten._unsafe_view(z, [z.numel()])]


def arrangements(z):
    orders = z.permute(1, 0), z.transpose(0, 1), z.swapaxes(0, 1), z.swapdims(0, 1), z.movedim(0, 1)
    copies = z.repeat(2, 1), z.tile(2), z.repeat_interleave(2, 1), z.unfold(1, 3, 2)
    pads = F.pad(z, (1, 2), "reflect"), aten.constant_pad_nd(z, [1, 0], 1 + 2j)
    return [orders, copies, pads, z.flip(1), z.roll(2, 1), z.tril(), z.triu(), z.diagonal()]


def pieces(z, x):
    joined = torch.cat([z, x]), torch.concat([z, z]), torch.concatenate([x, z]), torch.stack([z, z])
    cut = z[1, 2:], z.narrow(1, 1, 2), z.chunk(2, 1), z.split(4, 1), z.split([1, 5], 1), z.unbind()
    written = z.slice_scatter(z[:, :2], 1, 1, 3), z.select_scatter(z[0], 0, 1), z[0].diag_embed()
    return [joined, cut, written]


def indexed(z, x, at):
    read = z[at], z[x > 0], z.index_select(1, at), z.gather(0, at[None]), torch.where(x > 0, z, x)
    written = z.index_put([at], z[:3], True), z.index_add(0, at, z[:3]), z.masked_fill(x > 0, 2j)
    return [read, written, aten._unsafe_index_put(z, [at], z[:3], True)]


def made(z):
    kind = {"dtype": z.dtype}
    blank = torch.zeros(2, **kind), torch.zeros_like(z), z.new_zeros(2), torch.ones(2, **kind)
    unset = (x.fill_(1j) for x in (torch.empty(2, **kind), torch.empty_like(z), z.new_empty(2)))
    filled = torch.full([2], 1j), torch.full_like(z, 2j), z.new_full([2], 3), aten.fill(z, z[0, 0])
    ones = torch.ones_like(z), z.new_ones(2), torch.eye(2, **kind), torch.ones_like(z, dtype=int)
    return [blank, *unset, filled, ones, torch.scalar_tensor(1j, **kind), torch.tensor([1j]) * z]


def conjugated(z):
    """Decomposing turns `imag` of a conjugate into views of its memory."""
    return torch.fft.fft(z).conj().imag, aten._neg_view(z), aten._conj_physical(z)


CASES = [
    case("view_as_complex view_as_real polar complex mul.Tensor", rotary, X, normal(4, 3)),
    case("abs angle real imag _conj conj_physical sgn sqrt", functions, Z),
    case("sym_numel lift_fresh_copy", lambda z: aten.lift_fresh_copy(z) * z.numel(), Z),
    case("abs sgn sqrt", functions, EDGES),
    case("exp log reciprocal square pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", powers, Z, W),
    case("pow.Tensor_Scalar div.Tensor", lambda z: (z[:6] ** 0.5, z[1:] / z[1:].conj()), EDGES),
    case(
        "add.Tensor add.Scalar sub.Tensor sub.Scalar rsub.Scalar neg mul.Scalar div.Tensor "
        "div.Scalar true_divide.Tensor",
        *(arithmetic, Z, W, X),
    ),
    case("bmm matmul mm mv dot einsum linear mT t numpy_T", products, Z, W),
    case("sum sum.dim_IntList mean mean.dim cumsum linalg_vector_norm", totals, Z.cdouble()),
    case(
        "eq.Scalar eq.Tensor ne.Scalar ne.Tensor isnan isinf isfinite",
        *(truths, torch.tensor([1, 2j, complex(1, nan), complex(inf, 0), complex(0, -inf)])),
    ),
    case(
        "to.dtype to.device to.dtype_layout type_as _to_copy copy _assert_tensor_metadata "
        "prims::convert_element_type",
        *(casts, torch.tensor([0, 1j, 2]), normal(3)),
    ),
    case(
        "view reshape view_as reshape_as flatten.using_ints unflatten.int _unsafe_view unsqueeze "
        "squeeze squeeze.dim squeeze.dims expand expand_as broadcast_to clone contiguous detach "
        "alias resolve_conj sym_size.int",
        *(views, Z, X),
    ),
    case(
        "permute transpose.int swapaxes swapdims movedim.int repeat tile unfold pad flip roll tril "
        "repeat_interleave.self_int constant_pad_nd triu diagonal",
        *(arrangements, Z),
    ),
    case(
        "cat concat concatenate stack select.int slice.Tensor narrow chunk split.Tensor unbind.int "
        "split_with_sizes slice_scatter select_scatter diag_embed",
        *(pieces, Z, X),
    ),
    case(
        "index.Tensor index_select gather where.self index_put index_add masked_fill.Scalar "
        "_unsafe_index_put",
        *(indexed, Z, X, AT),
    ),
    case(
        "zeros zeros_like new_zeros ones ones_like new_ones eye empty.memory_format empty_like "
        "new_empty fill.Scalar fill.Tensor full full_like new_full scalar_tensor",
        *(made, Z),
    ),
    case("_neg_view _conj_physical", conjugated, Z),
    real_case("_neg_view", conjugated, Z),
    real_case(
        "real conj_physical resolve_conj angle sgn",
        lambda x: [aten.real(x), aten.conj_physical(x), aten.resolve_conj(x), x.angle(), x.sgn()],
        X,
    ),
]


@pytest.mark.sample(2)
@each(CASES)
def test_complex_numbers(case):
    case.check()


@pytest.mark.full
def test_branches_carry_complex_tensors():
    def branch(z):
        return torch.cond(z.real.sum() > 0, lambda z: z * 2j, lambda z: z + 1, (z,))

    check(branch, [Z], [-Z])
