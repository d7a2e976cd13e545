"""Rules for quantising and dequantising."""

import numpy as np

from tests.random_programs.rounding.step import NOT_ZERO, magnitude

_NEAR_A_TIE = 2**-12  # As a share of the value, and far more than float32 loses on the way.


def dequantised(step):
    """A difference and a product, which are exact if float32 holds the result."""
    step.require_exact([1, 2])
    (ideal,) = step.run(*step.wide)
    is_exact = ~np.isfinite(ideal) | ((ideal == step.result) & (ideal == ideal.astype("float32")))
    error = np.where(is_exact, 0, 2 * step.ulp * magnitude(ideal) + NOT_ZERO)
    return [np.where(step.errors[0] != 0, np.inf, step.settled(error, magnitude(ideal) + error))]


def quantised(step):
    """Undecided where rounding could reach another code.

    The division may join the scales of a sum's terms, which rounds each unless it is by a power
    of two.
    """
    step.require_exact([1, 2])
    (x, scale, zero), reach = step.wide, step.errors[0]
    if step.sources[0] and (np.frexp(scale)[0] != 0.5).any():
        reach = reach + 4 * step.ulp * _terms_of(step, 0)
    ends = (step.run(x + side * reach, scale, zero)[0] for side in (-1, 1))
    may_flip = np.any([end != step.result for end in ends], axis=0)
    return [np.where(np.isinf(reach) | (may_flip & (reach != 0)), np.inf, 0)]


def requantised(step):
    """A function between two grids. Undecided where its real value is close to a tie."""
    step.require_exact()
    *given, scale, zero = step.operands
    ends = (step.run(*given, scale * np.float32(1 + side * _NEAR_A_TIE), zero) for side in (-1, 1))
    return [np.where(np.any([end != step.result for (end,) in ends], axis=0), np.inf, 0)]


def _terms_of(step, at):
    """For each element of an operand, the magnitudes of the terms that it is a sum of."""
    source = step.sources[at]
    if source and source.name in ("add", "nn.bias_add", "concatenate"):
        return source.run(*(_terms_of(source, n) for n in range(len(source.operands))))[0]
    if source and source.name in ("nn.relu", "clip", "copy"):
        return _terms_of(source, 0)
    return magnitude(step.wide[at])
