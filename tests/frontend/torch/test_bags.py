from tests.frontend.torch.oracle import case, check, each, normal, torch

aten = torch.ops.aten
F = torch.nn.functional


def bags(table, indices, offsets, weights):
    modes = [F.embedding_bag(indices, table, offsets, mode=mode) for mode in ("sum", "mean", "max")]
    return [
        *modes,
        F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights),
        F.embedding_bag(indices, table, offsets, include_last_offset=True),
        F.embedding_bag(indices.view(2, -1), table, mode="max", padding_idx=1),
        torch.embedding_bag(table, indices, offsets, False, 1, False, None, False, -1)[0],
        aten.embedding_bag(table, indices, offsets)[0],
        aten._embedding_bag(table, indices, offsets, False, 1)[0],
        aten._embedding_bag_forward_only(table, indices, offsets, padding_idx=3)[0],
    ]


CASES = [
    case(
        "embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only",
        *(bags, normal(4, 3), torch.tensor([1, 3, 0, 1, 1, 1]), torch.tensor([0, 2, 2, 5, 6])),
        normal(6),
    ),
]


@each(CASES)
def test_bags(case):
    case.check()


def test_wrong_indices_and_offsets_fail():
    def feed(indices, offsets):
        return torch.tensor(indices), normal(3, 2), torch.tensor(offsets)

    refused = [feed([0, -1], [0, 1]), feed([0, 3], [0, 1]), feed([0, 1], [1, 1])]
    check(F.embedding_bag, feed([2, 1], [0, 1]), refused=[*refused, feed([0, 1], [0, 3])])


def test_a_mean_refuses_indices_past_the_last_offset():
    def means(indices, table, offsets):
        return F.embedding_bag(indices, table, offsets, include_last_offset=True)

    whole, short = ((torch.tensor([2, 1, 0]), normal(3, 2), torch.tensor([0, x])) for x in (3, 2))
    check(means, whole, refused=[short])
