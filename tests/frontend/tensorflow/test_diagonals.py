import numpy as np

from tests.frontend.tensorflow.oracle import case, each, normal, tf

raw = tf.raw_ops
BANDS = [
    ((-1, 2), "RIGHT_LEFT"),
    ((-2, 1), "LEFT_RIGHT"),
    ((1, 3), "RIGHT_RIGHT"),
    (-1, "LEFT_LEFT"),
]


def parts(x):
    bands = [tf.linalg.diag_part(x, k=k, padding_value=7, align=align) for k, align in BANDS]
    older = raw.MatrixDiagPartV2(input=x, k=(-2, 2), padding_value=0.0)
    return bands, older, raw.MatrixDiagPart(input=x)


def settings(x, values):
    bands = [tf.linalg.set_diag(x, values, k=(-1, 0), align=align) for _, align in BANDS[:2]]
    older = raw.MatrixSetDiagV2(input=x, diagonal=values, k=(1, 2))
    return bands, older, raw.MatrixSetDiag(input=x, diagonal=values[:, 0])


def matrices(values, rows):
    square = tf.linalg.diag(values, k=(1, 2)), tf.linalg.diag(values, k=-2)
    tall = tf.linalg.diag(values, k=(-1, 0), num_rows=rows, padding_value=9, align="LEFT_RIGHT")
    older = raw.MatrixDiagV2(diagonal=values, k=1, num_rows=-1, num_cols=6, padding_value=1.0)
    return square, tall, older, raw.MatrixDiag(diagonal=values)


def bands(x, lower):
    return [tf.linalg.band_part(x, *pair) for pair in [(lower, 0), (-1, 0), (0, -1), (1, 2)]]


CASES = [
    case("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", parts, normal(2, 3, 4)),
    case(
        "MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3",
        settings,
        normal(2, 3, 4),
        normal(2, 2, 3),
        fixed=[0, 1],
    ),
    case(
        "MatrixDiag MatrixDiagV2 MatrixDiagV3",
        matrices,
        normal(3, 2, 4),
        np.int32(6),
        fixed=[(0, 1)],
    ),
    case(
        "Diag DiagPart",
        lambda x: (raw.Diag(diagonal=x[0, 0]), raw.DiagPart(input=x)),
        normal(2, 3, 2, 3),
    ),
    case("MatrixBandPart", bands, normal(2, 4, 5), np.int32(2)),
]


@each(CASES)
def test_diagonals(case):
    case.check()
