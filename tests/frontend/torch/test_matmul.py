from math import nan

import pytest

import relayvm
from tests.compiler.witnesses import Witnesses
from tests.frontend.torch.oracle import Wrapped, case, each, normal, torch

F = torch.nn.functional
WEIGHT, BIAS = normal(5, 4), normal(5)


def products(stack, matrix, vector):
    return [
        stack @ matrix.T,
        stack @ vector,
        vector @ stack.mT,
        matrix @ stack.mT,
        torch.mm(matrix, matrix.T),
        torch.bmm(stack, stack.mT),
        torch.mv(matrix, vector),
        torch.dot(vector, vector),
    ]


def layers(x, vector):
    return [F.linear(x, WEIGHT, BIAS), F.linear(vector, WEIGHT), F.linear(x, vector)]


def added(stack, matrix, vector):
    return [
        torch.addmm(BIAS, matrix, WEIGHT.T),
        torch.addmm(BIAS * nan, matrix, WEIGHT.T, beta=0, alpha=2),
        torch.addmv(BIAS, WEIGHT, vector, beta=-0.5),
        torch.baddbmm(BIAS[0], stack, stack.mT, beta=2, alpha=0.25),
    ]


def equations(stack, matrix, vector):
    return [
        torch.einsum("bij, kj -> bki", stack, matrix),
        torch.einsum("kj,...j->...k", WEIGHT, stack),
        torch.einsum("bij,kj,j->b", stack, matrix, vector),
        torch.einsum("kj,ij", matrix, WEIGHT),
        torch.einsum("ij,kj->ik", matrix[:, :1], WEIGHT),
        torch.einsum("ij,kj->ik", matrix, WEIGHT[:, :1]),
    ]


def bilinear(a, b):
    rows = torch._trilinear(a[0], FORMS, b[0], [1, 3], [0], [1, 2], [2, 3])
    return F.bilinear(a, b, FORMS, BIAS[:1].expand(6)), F.bilinear(a[0, 0], b[0, 0], FORMS), rows


def rarer_products(stack, codes):
    pairs = torch.triu_indices(3, 3, 1), torch.tril_indices(3, stack.shape[1], -1)
    summed = torch.addbmm(stack[0, :, :1], stack, stack.mT, beta=2, alpha=0.5)
    copies = (
        stack.narrow_copy(1, 1, 2),
        torch.permute_copy(stack, (1, 0, 2)),
        torch.view_copy(stack, [-1]),
    )
    return (
        summed,
        torch.det(stack @ stack.mT),
        torch._int_mm(codes, codes.T),
        pairs,
        copies,
        stack.dist(-stack),
    )


FORMS = normal(6, 3, 4)
OPERANDS = normal(2, 3, 4), normal(6, 4), normal(4)
CASES = [
    case("matmul mm bmm mv dot", products, *OPERANDS),
    case("matmul", torch.matmul, (9 * normal(3, 4)).long(), (9 * normal(4, 2)).long()),
    case("mm", torch.mm, normal(3, 0), normal(0, 2)),
    case("linear", layers, normal(2, 3, 4), normal(4)),
    case("addmm addmv baddbmm", added, *OPERANDS),
    case("addbmm _linalg_det _int_mm", rarer_products, OPERANDS[0], (50 * normal(3, 4)).char()),
    case("einsum", equations, *OPERANDS),
    case("bilinear _trilinear", bilinear, normal(2, 5, 3), normal(2, 5, 4)),
]


@each(CASES)
def test_matmul(case):
    case.check()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.linear(x, WEIGHT, BIAS),
        lambda x: x @ WEIGHT.T,
        lambda x: torch.addmm(BIAS, x, WEIGHT.T),
        lambda x: torch.einsum("kj,ij->ik", WEIGHT, x),
    ],
)
def test_a_weight_is_packed(function):
    module = relayvm.frontend.from_pytorch(Wrapped(function), normal(3, 4))
    assert "packed_matmul" in Witnesses(module, levels=[3]).optimised.bytecode
