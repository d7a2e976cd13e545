import pytest

import relayvm
from tests.compiler.witnesses import launches
from tests.frontend.torch.oracle import Wrapped, case, each, normal, torch

attend = torch.nn.functional.scaled_dot_product_attention
flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
QUERY, (KEY, VALUE), SHARED = normal(2, 4, 5, 8), normal(2, 2, 4, 7, 8), normal(2, 2, 2, 7, 8)
ALLOWED = (normal(2, 1, 5, 7) > -0.5).index_fill(2, torch.tensor(3), False)  # One row sees no key.
BIAS = normal(2, 4, 5, 7).masked_fill(~ALLOWED, -torch.inf)


def masks(q, k, v, allowed, bias):
    return (
        attend(q, k, v),
        attend(q, k, v, is_causal=True, scale=0.3),
        attend(q, k, v, allowed),
        attend(q, k, v, bias),
    )


def grouped(q, k, v, bias):
    return attend(q, k, v, bias, enable_gqa=True), flash(q, k, v, 0.0, True, attn_mask=bias)[0]


NAME = "scaled_dot_product_attention"
CASES = [
    case(NAME, masks, QUERY, KEY, VALUE, ALLOWED, BIAS),
    case(f"{NAME} _scaled_dot_product_flash_attention_for_cpu", grouped, QUERY, *SHARED, BIAS),
    case(NAME, attend, normal(5, 8), normal(7, 8), normal(7, 3)),
    case(NAME, attend, normal(2, 3, 2, 5, 8), normal(3, 1, 7, 8), normal(1, 7, 3), BIAS[0, 0]),
    case(NAME, lambda *qkv: attend(*qkv, enable_gqa=True), QUERY[0], *SHARED[:, 0]),
]


@pytest.mark.sample(3)
@each(CASES)
def test_attention(case):
    case.check()


def test_dropout_is_refused():
    with pytest.raises(relayvm.Error, match="eval mode"):
        relayvm.frontend.from_pytorch(Wrapped(lambda x: attend(x, x, x, None, 0.1)), [QUERY])


@pytest.mark.parametrize("shared", [(KEY, VALUE), SHARED], ids=["plain", "grouped"])
def test_attention_is_one_kernel(shared):
    batch, length = torch.export.Dim("batch"), torch.export.Dim("length")
    sizes = {"inputs": ({0: batch}, {0: batch, 2: length}, {0: batch, 2: length})}
    layer = Wrapped(lambda q, k, v: attend(q, k, v, enable_gqa=k.shape[1] < 4))
    module = relayvm.frontend.from_pytorch(layer, [QUERY, *(x.clone() for x in shared)], sizes)
    assert launches(relayvm.vm.compile(module)) == 1
