from tests.frontend.torch.oracle import case, check, each, normal, torch

aten = torch.ops.aten
F = torch.nn.functional


def transposes(x):
    single = x[0, 0, 0]
    swapped = x.transpose(-1, 0), x.swapaxes(0, 1), x.swapdims(1, 1), single.transpose(0, -1)
    return x.permute(1, -1, 0), swapped, x[0].t(), single.t(), x[0].T, x.mT, x.movedim(0, -1)


def reorders(x):
    rolled = x.roll(4), x.roll((-1, 7), (0, -1)), x.roll(x.shape[0], 1), x[:0].roll(1, 0)
    return x.repeat(2, 1, 3), x.repeat(0, 1), x.tile(2), x.flip(0, -1), x[0, 0].flip(0), rolled


def windows(x):
    return x.unfold(0, 2, 2), x.unfold(-1, 3, 1), x[0, 0].unfold(0, 1, 1)


def shuffles(x):
    return F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[None, None, :1], 2)


def pads(x):
    modes = [F.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")]
    crops = [F.pad(x, (-3, 2), mode) for mode in ("reflect", "replicate", "constant")]
    return modes, crops, F.pad(x, (-1, 2), "circular"), aten.constant_pad_nd(x, (1, -1, 2, 0), 2.5)


def edges(x):
    return [
        getattr(aten, f"{kind}_pad{rank}d")(x[(0,) * (3 - rank)], (1, 2, 0, 1, 1, 0)[: 2 * rank])
        for kind in ("reflection", "replication")
        for rank in (1, 2, 3)
    ]


CASES = [
    case(
        "permute transpose.int swapaxes swapdims t numpy_T mT movedim.int",
        *(transposes, normal(2, 3, 4)),
    ),
    case("repeat tile flip roll", reorders, normal(3, 5)),
    case("unfold", windows, normal(5, 4)),
    case("pixel_shuffle pixel_unshuffle", shuffles, normal(8, 2, 4)),
    case("pad constant_pad_nd", pads, normal(2, 4, 5)),
    case(
        " ".join(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)),
        *(edges, normal(2, 2, 3, 4)),
    ),
]


@each(CASES)
def test_arranging(case):
    case.check()


def test_a_reflection_must_fit():
    check(lambda x: F.pad(x, (1, 0), "reflect"), [normal(2, 4)], refused=[[normal(2, 1)]])
