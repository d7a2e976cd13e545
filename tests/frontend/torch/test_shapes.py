import pytest

import relayvm
from tests.frontend.torch.oracle import Wrapped, case, check, each, normal, torch

aten = torch.ops.aten
F = torch.nn.functional


def copies(x):
    fresh = aten.lift_fresh_copy(x)
    copied = aten.copy(x, x[:1].long())
    return aten.alias(x), x.clone(), x.t().contiguous(), x.detach(), fresh, copied


def dropouts(x):
    kinds = (F.dropout, F.dropout2d, F.alpha_dropout, F.feature_alpha_dropout)
    return [drop(x, 0.5, training=False) for drop in kinds], aten.native_dropout(x, 0.5, False)


def views(x, y):
    single = x[:1, :1, :1].view(())
    plain = x.view(x.shape[0], -1), x.reshape(-1, 2), aten._unsafe_view(x, [-1])
    flattened = x.flatten(1), x.flatten(-3, 1), single.flatten(), x.unflatten(-1, (2, -1))
    return plain, single, flattened, x.view_as(y), x.reshape_as(y), x[:0].reshape(0, 5)


def unit_axes(x):
    single = x[0, 0, 0]
    squeezed = x.squeeze(), x.squeeze(-2), x.squeeze(0), x.squeeze((0, 1)), single.squeeze(0)
    return x.unsqueeze(-1), single.unsqueeze(0), squeezed


def expansions(x, y):
    wide = x.expand(2, -1, y.shape[1]), x.expand(-1, 0)
    return wide, x.expand_as(y), x.broadcast_to(y.shape)


CASES = [
    case("alias clone contiguous detach lift_fresh_copy copy", copies, normal(2, 3)),
    case(
        "dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout",
        *(dropouts, normal(2, 3, 2, 2)),
    ),
    case(
        "view reshape _unsafe_view flatten.using_ints unflatten.int view_as reshape_as",
        *(views, normal(2, 3, 4), normal(6, 4)),
    ),
    case("unsqueeze squeeze squeeze.dim squeeze.dims", unit_axes, normal(2, 1, 3)),
    case("expand expand_as broadcast_to", expansions, normal(3, 1), normal(3, 4)),
]


@each(CASES)
def test_shapes(case):
    case.check()


def test_squeeze_fails_where_its_rank_would_change():
    check(lambda x: x.squeeze(), [normal(2, 1)], [normal(5, 1)], refused=[[normal(1, 1)]])


def test_dropout_in_training_is_refused():
    with pytest.raises(relayvm.Error, match="eval mode"):
        relayvm.frontend.from_pytorch(Wrapped(F.dropout), [normal(3)])


def test_a_write_through_a_view_reaches_its_base():
    def write(x):
        y = x.clone()
        y.flatten()[1::2] = 5
        y.t()[0].mul_(2)
        return y

    check(write, [normal(3, 2)])
