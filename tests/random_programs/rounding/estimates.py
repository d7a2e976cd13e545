"""The rule for operators that have no bound of their own."""

import math
import re

import numpy as np

from tests.random_programs.rounding.step import (
    UndecidedError,
    gap,
    grain_of,
    is_float,
    magnitude,
    peak_of,
)

_MARGIN = 8


def is_normalisation(name):
    return name.endswith(("standardize", "_norm"))


def _averages_pairs(step):
    """Whether it standardises two elements at a time."""
    shape, attrs = step.operands[0].shape, step.attrs
    if step.name in ("nn.layer_norm", "nn.standardize"):
        return math.prod(shape[at] for at in attrs.get("axes", [attrs.get("axis")])) == 2
    if step.name in ("nn.instance_norm", "nn.group_norm"):
        return math.prod(shape[1:]) == 2 * (attrs.get("num_groups") or shape[attrs["axis"]])
    return False


def estimated(step):
    """Measures the conditioning, by nudging each operand as far as it may be off."""
    if not is_normalisation(step.name):
        step.require_exact()
        if not all(np.isfinite(x).all() for x in step.wide if is_float(x)):
            raise UndecidedError  # Infinity times a weight of 0 depends on the method.
    if step.name == "nn.batch_norm" and np.isinf(step.wide[1]).any():
        raise UndecidedError  # As its description says.
    if _averages_pairs(step) and peak_of(step.wide[0]) * step.ulp > grain_of(step.wide[0]) / 4:
        raise UndecidedError  # Any pair gives 1 and -1, so no nudge shows what its mean loses.
    step.require_exact([at for at, e in enumerate(step.errors) if np.isinf(e).any()])
    # These operands decide the result's shape.
    stays = [at > 0 and step.name.startswith("dyn.") for at in range(len(step.wide))]
    if step.format.bits > 16 and max(map(peak_of, step.wide)) > math.sqrt(step.format.max) / 32:
        raise UndecidedError  # Its squares may overflow.
    rng, middles = np.random.default_rng(0), step.run(*step.wide)
    errors = [4 * step.ulp * peak_of(middle) for middle in middles]
    if step.name in ("dft", "fft"):  # Its results are the two parts of the same numbers.
        errors = [max(errors)] * 2
    has_long_sum = is_normalisation(step.name) or re.search("loss|cross_entropy", step.name)
    if step.is_foreign and has_long_sum:  # ONNX Runtime adds term by term.
        errors = [error * math.sqrt(max(step.operands[0].size, 64) / 64) for error in errors]
    for low in (0.5, -1, -1):
        nudges = [
            0 if is_kept else rng.uniform(low, 1, x.shape) * (error + step.ulp * peak_of(x))
            for x, error, is_kept in zip(step.wide, step.errors, stays, strict=True)
        ]
        for sign in (1, -1):
            pairs = zip(step.wide, nudges, strict=True)
            nudged = step.run(*(x + sign * nudge if is_float(x) else x for x, nudge in pairs))
            gaps = (gap(*pair).max(initial=0) for pair in zip(nudged, middles, strict=True))
            errors = [np.maximum(*pair) for pair in zip(errors, gaps, strict=True)]
    errors = [_MARGIN * error + float(step.format.smallest_normal) for error in errors]
    most = float(step.format.max)
    return [
        np.where(magnitude(middle) + error > most, np.inf, error * np.isfinite(middle))
        for middle, error in zip(middles, errors, strict=True)
    ]
