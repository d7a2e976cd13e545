import numpy as np

from tests.frontend.tensorflow.oracle import case, each, normal, tf

quantization = tf.quantization
RANGES = [(-6, 6), (-0.1, 2.3), (0, 1), (0.5, 2), (-3, -1)]
WIDTHS = [{}, {"num_bits": 3}, {"num_bits": 4, "narrow_range": True}]
# Every value is on a step or half-way between two, for a range of 0 to 255.
TIES = np.arange(-4, 520, dtype=np.float32) / 2


def fixed(x):
    rounded = quantization.fake_quant_with_min_max_args
    return [rounded(x, *ends, **width) for ends in RANGES for width in WIDTHS]


def learnt(x, lows, highs):
    rounded = quantization.fake_quant_with_min_max_vars
    return [rounded(x, lows[n], highs[n], **width) for n in range(6) for width in WIDTHS]


def per_channel(x, lows, highs):
    rounded = quantization.fake_quant_with_min_max_vars_per_channel
    return [rounded(x, lows, highs, **width) for width in WIDTHS]


ENDS = np.float32([*RANGES, (0, 0)]).T
CASES = [
    case("FakeQuantWithMinMaxArgs", fixed, normal(5, 7) * 3),
    case(
        "FakeQuantWithMinMaxArgs",
        lambda x: quantization.fake_quant_with_min_max_args(x, 0, 255),
        TIES,
    ),
    case("FakeQuantWithMinMaxVars", learnt, normal(5, 7) * 3, *ENDS),
    case("FakeQuantWithMinMaxVarsPerChannel", per_channel, normal(2, 9, 6) * 3, *ENDS),
]


@each(CASES)
def test_quantization(case):
    case.check()
