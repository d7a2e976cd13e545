"""Rules for sums and products, which hold for any order of their terms."""

import math
import re

import numpy as np

from tests.random_programs.rounding.reduced import is_product, product_error
from tests.random_programs.rounding.step import (
    LIBRARY_ULPS,
    NOT_ZERO,
    UndecidedError,
    gap,
    grain_of,
    is_float,
    magnitude,
    straddles_zero,
)

_WINOGRAD_ERROR = 2e-5  # Of an output's own terms, however few of them padding leaves.
_PAIRED_ERROR = 1e-5  # Likewise.
_MIN_PAIRED_WEIGHTS = 64 * 64
_FOLDED_FACTOR = 16  # Level 3 moves the small factors after a convolution into its terms.


def _on_floats(step, change):
    pairs = zip(step.wide, step.errors, strict=True)
    return step.run(*(change(x, error) if is_float(x) else x for x, error in pairs))[0]


def sum_of_products(step):
    """Any order of n terms errs by under n ulps of their magnitudes, or not at all if they fit."""
    floats = [at for at, x in enumerate(step.operands) if is_float(x)]
    step.require_exact(set(range(len(step.operands))) - set(floats))
    if step.name.endswith("_transpose") and not np.isfinite(step.wide[1]).all():
        raise UndecidedError  # As its description says.
    if len(floats) > 2 and any(np.isinf(step.wide[at]).any() for at in floats):
        raise UndecidedError  # A factor may meet each term, or only their sum.
    bulk = _on_floats(step, lambda x, _: magnitude(x))
    most = bulk if step.is_exact else _on_floats(step, lambda x, error: magnitude(x) + error)
    if is_mean := re.search("mean|avg", step.name):
        window = np.broadcast_to(step.attrs.get("pool_size", 1), max(bulk.ndim - 2, 1)).prod()
        terms, fits = window + 8 * step.wide[0].size // max(bulk.size, 1), False
    else:
        grain = math.prod(grain_of(step.wide[at]) for at in floats)
        room = grain / step.ulp / (_FOLDED_FACTOR if "conv" in step.name else 1)
        fits = (most == bulk) & (bulk <= room) & (grain >= step.format.smallest_normal)
        terms = 0 if fits.all() else _on_floats(step, lambda x, _: np.ones(x.shape))
    share = 2 * step.ulp + (0 if step.has_wide_total else step.summing_error(terms))
    own = np.where(fits, 0, np.maximum(share, _error_of_method(step)) * most)
    _check_the_interpreter(step, terms, own)
    reduced = product_error(step) if step.promise.is_reduced else 0
    total = most * terms if is_mean else most + reduced  # It may overflow before it is divided.
    error = step.settled(np.where(np.isnan(bulk), 0, most - bulk + own + reduced), total)
    if len(floats) > 1 and any(straddles_zero(step, at).any() for at in floats):
        # Infinity times what may be 0 is open, but NaN times it is not.
        nans = _on_floats(step, lambda x, error: np.where(np.isnan(x) & (error == 0), np.nan, 0))
        error = np.where(np.isfinite(step.result), error, np.where(np.isnan(nans), 0, np.inf))
    return [error]


def _check_the_interpreter(step, terms, error):
    """A long total that drifted in the interpreter would excuse the same drift in a kernel."""
    if np.max(terms, initial=0) > step.promise.plain_terms:
        (ideal,) = step.run(*step.wide)
        is_off = gap(step.result, ideal) > step.settled(error, magnitude(ideal))
        assert not is_off.any(), f"{step.name} drifts from its value in float64"


def _error_of_method(step):
    may_pair = is_product(step) and step.operands[1].size >= _MIN_PAIRED_WEIGHTS
    return _WINOGRAD_ERROR if _may_use_winograd(step) else _PAIRED_ERROR * may_pair


def _may_use_winograd(step):
    if step.name != "nn.conv2d" or step.results[0].dtype != "float32":
        return False
    filters = dict(zip(step.attrs["kernel_layout"], step.operands[1].shape, strict=True))
    return (filters["H"], filters["W"]) == (3, 3) and min(filters["I"], filters["O"]) >= 32


def product(step):
    """Its factors may meet in any order, so those above 1 must not overflow by themselves."""
    step.require_exact()
    large = _on_floats(step, lambda x, _: np.maximum(magnitude(x), 1))
    small = _on_floats(
        step, lambda x, _: np.where(magnitude(x) == 0, 1, np.minimum(magnitude(x), 1))
    )
    fits = (grain_of(step.wide[0]) == 1) & (large <= 1 / step.ulp)
    terms = max(step.operands[0].shape, default=1) + step.operands[0].size // max(large.size, 1)
    ulps = 2 if step.has_wide_total else terms
    error = np.where(fits, 0, ulps * step.ulp * magnitude(step.result))
    may_underflow = small < float(step.format.smallest_normal)
    return [np.where(may_underflow, np.inf, step.settled(error, large))]


def softmax(step):
    (x,), axis = step.wide, step.attrs["axis"]
    reach = 2 * step.errors[0].max(axis, keepdims=True, initial=0)
    below = magnitude(x - x.max(axis, keepdims=True, initial=-np.inf))
    own = (LIBRARY_ULPS + below) * step.ulp + step.summing_error(x.shape[axis])
    if step.name == "nn.log_softmax":
        error = reach + own + LIBRARY_ULPS * step.ulp * magnitude(step.result)
    else:
        (logarithm,) = np.log(step.run(x))
        error = np.exp(logarithm + reach + np.minimum(own, below + 1)) - np.exp(logarithm)
        error = np.where(np.isnan(step.result), 0, error + NOT_ZERO)
    return [step.settled(np.where(reach > 9, np.inf, error), below)]
