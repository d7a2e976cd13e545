from tests.frontend.torch.oracle import case, each, normal


def diagonals(x):
    return x.diagonal(), x.diagonal(1, -1, 1), x.diagonal(-2, 1, 2), x.diagonal(9)


def settings(x, values):
    written = x.diagonal_scatter(values, 1, 2, 0), x.diagonal_scatter(values[:, :0], 9, 0, 2)
    return written, values.diag_embed(), values.diag_embed(-1, 2, 0)


CASES = [
    case("tril triu", lambda x: (x.tril(), x.triu(1), (x > 0).tril(-x.shape[0])), normal(2, 4, 3)),
    case("diagonal", diagonals, normal(2, 4, 3)),
    case("diagonal_scatter diag_embed", settings, normal(3, 4, 5), normal(4, 2)),
]


@each(CASES)
def test_diagonals(case):
    case.check()
