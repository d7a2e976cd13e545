import numpy as np
import pytest

import relayvm
from tests.frontend.tensorflow.oracle import (
    assert_same,
    case,
    each,
    interpreted,
    normal,
    runners,
    tf,
    traced,
)

SCALE, OFFSET, MEAN, VARIANCE = np.abs(normal(4, 3))
NOTHING = np.zeros(0, "float32")


def fused(x, version="V3", mean=MEAN, variance=VARIANCE, is_training=False, **attrs):
    operator = getattr(tf.raw_ops, f"FusedBatchNorm{version}")
    statistics = {"mean": mean, "variance": variance, "is_training": is_training}
    return operator(x=x, scale=SCALE, offset=OFFSET, epsilon=0.01, **statistics, **attrs)[:3]


def from_the_batch(x):
    return fused(x, mean=NOTHING, variance=NOTHING, is_training=True)


CASES = [
    case(
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        lambda x: [fused(x, ""), fused(x, "V2"), fused(x, data_format="NCHW")],
        normal(2, 3, 4, 3),
    ),
    case("FusedBatchNormV3", lambda x: fused(x, data_format="NDHWC"), normal(2, 1, 4, 2, 3)),
    case(
        "FusedBatchNormV3",
        lambda x: [from_the_batch(x), fused(x, is_training=True, exponential_avg_factor=0.25)],
        normal(2, 5, 4, 3),
    ),
    case("LRN", lambda x: tf.nn.lrn(x, 2, 1.5, 0.3, 0.75), normal(2, 3, 2, 9)),
]


@each(CASES)
def test_normalization(case):
    case.check()


def test_empty_statistics_are_taken_from_the_batch():
    def given(x, mean, variance):
        return fused(x, mean=mean, variance=variance)[0]

    x = normal(2, 5, 4, 3)
    for run in runners(traced(given, [x, MEAN, VARIANCE], dynamic=True)):
        assert_same(run(x, NOTHING, NOTHING), [from_the_batch(x)[0].numpy()])
        assert_same(run(x, MEAN, VARIANCE), [fused(x)[0].numpy()])


@pytest.mark.parametrize("version", ["", "V2", "V3"])
def test_float32_batch_norm_gets_no_cast(version):
    concrete = traced(lambda x: fused(x, version)[0], [normal(2, 4, 4, 3)], dynamic=True)
    text = str(relayvm.import_model(concrete))
    assert "nn.batch_norm(" in text
    assert "cast(" not in text


@pytest.mark.parametrize("version", ["V2", "V3"])
def test_half_precision_batch_norm_is_cast_there_and_back(version):
    x = normal(2, 4, 4, 3, dtype="float16")
    concrete = traced(lambda x: fused(x, version)[0], [x], dynamic=True)
    assert str(relayvm.import_model(concrete)).count("cast(") == 2
    (got,) = interpreted(concrete)(x)
    np.testing.assert_array_max_ulp(got, concrete(x).numpy(), 1)
    assert got.dtype == "float16"
