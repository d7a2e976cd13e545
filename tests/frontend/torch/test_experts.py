"""A mixture of experts computes only the chosen ones, however the model spells it."""

import pickle

import pytest

import relayvm
from relayvm import vm
from tests.frontend.torch.oracle import Wrapped, case, check, each, normal, torch

EXPERTS, DEPTH, WIDTH = 5, 64, 136
WEIGHTS, ROUTER = normal(EXPERTS, DEPTH, WIDTH) / 8, normal(DEPTH, EXPERTS)
TESTED_APART = ["aten::_grouped_mm"]


def fallback(rows, weights, ends):
    pytest.importorskip("transformers.integrations.moe")
    return torch.ops.transformers.grouped_mm_fallback(rows, weights, ends)


def grouped(x):
    experts, order = (x @ ROUTER).argmax(1).sort(stable=True)
    ends = experts.float().histc(EXPERTS, 0, EXPERTS - 1).cumsum(0, dtype=torch.int32)
    return fallback(x[order], WEIGHTS, ends)


def gathered_on_the_right(x):
    return torch.bmm(x[:, None], WEIGHTS[(x @ ROUTER).argmax(1) - EXPERTS])


def gathered_on_the_left(x):
    return WEIGHTS.mT[(x @ ROUTER).argmax(1)] @ x[..., None]


def masked(x):
    scores = x @ ROUTER
    best, chosen = scores.topk(1)
    gates = torch.full_like(scores, -torch.inf).scatter(1, chosen, best).sigmoid()
    return torch.bmm(x * gates.T[..., None], WEIGHTS).sum(0)


def variable(rows, weights, ends):
    return fallback(rows, weights, ends), fallback(rows, weights.mT.contiguous().mT, ends)


ENDS = torch.tensor([2, 2, 5, 5, 6], dtype=torch.int32)
CASES = [case("transformers::grouped_mm_fallback", variable, normal(7, DEPTH), WEIGHTS, ENDS)]


@each(CASES)
def test_weights_that_are_inputs(case):
    case.check()


@pytest.mark.sample(2)
@pytest.mark.parametrize("layer", [grouped, gathered_on_the_right, gathered_on_the_left, masked])
def test_each_chosen_expert_is_one_product(layer):
    machine = vm.VirtualMachine(
        vm.compile(relayvm.frontend.from_pytorch(Wrapped(layer), [normal(9, DEPTH)]))
    )
    for x in (normal(40, DEPTH), normal(2, DEPTH), normal(1, DEPTH)):
        torch.testing.assert_close(torch.from_dlpack(machine.run(x)), layer(x))
        products = [k for k in machine.profile(x).kernels if "packed_matmul" in k.name]
        chosen = (x @ ROUTER).argmax(1).unique()
        assert sum(kernel.calls for kernel in products) == 1 + len(chosen)
        wanted = 2 * len(x) * DEPTH * (EXPERTS + WIDTH)
        assert wanted <= sum(kernel.flops for kernel in products) < 1.3 * wanted


@pytest.mark.full
def test_nan_reaches_what_a_dense_product_gives_it_to():
    x, spoiled = normal(6, DEPTH), WEIGHTS.clone()
    x[2, 3] = spoiled[1, 2, 3] = torch.nan
    gates = torch.tensor([[0], [1], [0], [3], [4], [0]])

    def layer(x, gates):
        scaled = x * x.new_zeros(x.shape[0], EXPERTS).scatter(1, gates, 0.5).T[..., None]
        return scaled @ WEIGHTS, scaled @ spoiled

    check(layer, [x, gates], [x[:0], gates[:0]])


@pytest.mark.full
def test_pytorchs_own_operator():
    """It takes only bfloat16 while tracing. Small integers keep the sums exact."""

    def layer(rows, ends):
        return torch._grouped_mm(rows.bfloat16(), (WEIGHTS * 8).round().bfloat16(), ends).float()

    bad = [[normal(5, DEPTH), ENDS], [normal(6, DEPTH), ENDS.flip(0)]]
    check(layer, [normal(6, DEPTH).round(), ENDS], refused=bad)


@pytest.mark.full
def test_llama4_multiplies_one_token_by_one_expert():
    llama4 = pytest.importorskip("transformers.models.llama4.modeling_llama4")
    config = llama4.Llama4TextConfig(hidden_size=64, intermediate_size=96, num_local_experts=16)
    layer = llama4.Llama4TextMoe(config).eval().requires_grad_(False)
    for weight in layer.parameters():
        weight.copy_(normal(*weight.shape) / 8)
    fast, x = relayvm.torch.compile(layer, [normal(1, 5, 64)]), normal(1, 1, 64)
    torch.testing.assert_close(fast(x), layer(x))
    kernels = vm.VirtualMachine(fast.executable).profile(x).kernels
    one_expert = 2 * 3 * 64 * 96  # There is also a shared one.
    assert 2 * one_expert <= sum(kernel.flops for kernel in kernels) < 3 * one_expert


@pytest.mark.full
def test_experts_are_stored_in_fewer_bits():
    module, x = (
        relayvm.frontend.from_pytorch(Wrapped(grouped), [normal(9, DEPTH)]),
        normal(30, DEPTH),
    )
    whole, small = vm.compile(module), vm.compile(module, weight_bits=8)
    assert len(pickle.dumps(whole)) - len(pickle.dumps(small)) > WEIGHTS.nbytes / 2
    got = torch.from_dlpack(vm.VirtualMachine(small).run(x))
    assert (got - grouped(x)).norm() < 0.01 * grouped(x).norm()
