"""How far each element of an operator's result may lie from the interpreter's.

An error of 0 demands equality, and an infinite one leaves the element undecided. A rule gets the
errors of the operands, so rounding that reaches a comparison undoes only the elements that it can
flip. An operator with no rule for inexact operands leaves the whole run undecided.
"""

import itertools
import math
import re
from dataclasses import dataclass
from functools import cache, cached_property, reduce

import ml_dtypes
import numpy as np

from relayvm import dtypes
from relayvm.ir.types import TensorType, walk_type

_LIBRARY_ULPS = 8  # For functions such as `exp`, and short formulas of them.
_WINOGRAD_ULPS = 64  # Its transforms scale a tile by up to 100 and back.
_ESTIMATE_MARGIN = 8


class UndecidedError(Exception):
    """Rounding could change the course of this run."""


def is_float(array):
    return array.dtype.name in dtypes.FLOATS


@dataclass
class Step:
    """A call that has run. Its operands and results have their tuples opened."""

    name: str
    attrs: dict
    operands: list
    errors: list  # An array for each operand.
    are_computed: list
    results: list
    run: object  # From other operands to their results, in float64.
    is_foreign: bool  # Whether the bounds are for ONNX Runtime.

    @cached_property
    def result(self):
        return self.results[0].astype(float)

    @cached_property
    def wide(self):
        return [x.astype(float) if is_float(x) else x for x in self.operands]

    @cached_property
    def is_exact(self):
        return not any(error.any() for error in self.errors)

    @cached_property
    def format(self):
        """That of the narrowest float involved."""
        found = [ml_dtypes.finfo(x.dtype) for x in (*self.operands, *self.results) if is_float(x)]
        return max(found, key=lambda info: float(info.eps))

    @property
    def ulp(self):
        return float(self.format.eps)

    @property
    def summing_ulp(self):
        """Half precision is summed in float32."""
        return min(self.ulp, 2.0**-23)

    def require_exact(self, positions=None):
        chosen = self.errors if positions is None else [self.errors[at] for at in positions]
        if any(error.any() for error in chosen):
            raise UndecidedError

    def settled(self, error, bulk):
        """`error`, with what underflow loses, and undecided where `bulk` may overflow."""
        error = np.where(error != 0, error + float(self.format.smallest_normal), 0)
        error = np.where(np.isfinite(self.result) | ~np.isfinite(error), error, 0)
        return np.where(bulk > float(self.format.max), np.inf, error)


def _finite(array):
    return np.where(np.isfinite(array), np.abs(array), 0)


def _peak(array):
    return _finite(array).max(initial=0)


def _gap(a, b):
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))


def _chosen(step):
    """Elements are only picked or compared."""
    step.require_exact()
    return [np.zeros(result.shape) for result in step.results]


def _moved(step):
    """Errors go where their elements go. The greatest of some is off by their greatest at most."""
    dtype = step.results[0].dtype
    is_data = [at == 0 or (is_float(x) and x.dtype == dtype) for at, x in enumerate(step.operands)]
    if step.name in ("concatenate", "stack", "vm.append", "nn.pad", "set_slice"):
        is_data = [True] * len(is_data)
    step.require_exact([at for at, found in enumerate(is_data) if not found])
    sign = -1 if step.name == "min" else 1
    triples = zip(step.operands, step.errors, is_data, strict=True)
    moved = step.run(*(sign * error if found else x for x, error, found in triples))
    return [np.maximum(sign * error, 0) for error in moved]


def _where(step):
    chosen = np.where(step.operands[0], *step.errors[1:])
    return [np.where(step.errors[0] != 0, np.inf, chosen)]


def _spread(step):
    """For a function that is monotone between the ends of each operand's interval."""
    if step.is_exact:
        return np.zeros(step.result.shape)
    ends = [
        (x - error, x + error) if is_float(x) and error.any() else (x,)
        for x, error in zip(step.wide, step.errors, strict=True)
    ]
    (middle,) = step.run(*step.wide)
    gaps = [_gap(step.run(*corner)[0], middle) for corner in itertools.product(*ends)]
    is_undecided = reduce(np.logical_or, map(np.isinf, step.errors))
    return np.where(is_undecided, np.inf, reduce(np.maximum, gaps))


def _straddles_zero(step, at):
    return (np.abs(step.wide[at]) <= step.errors[at]) & (step.errors[at] != 0)


def _pointwise(step):
    """It rounds nothing itself."""
    error = _spread(step)
    if step.name in ("equal", "not_equal"):
        reach = sum(step.errors)
        return [
            np.where(
                (np.abs(np.subtract(*step.wide, dtype=float)) <= reach) & (reach != 0),
                np.inf,
                error,
            )
        ]
    if step.results[0].dtype == bool and step.name == "cast":
        return [np.where(_straddles_zero(step, 0), np.inf, error)]
    if step.results[0].dtype.name in dtypes.NARROW:
        step.require_exact()
    return [error]


def _rounded(step, ulps, is_exact=False):
    spread, (ideal,) = _spread(step), step.run(*step.wide)
    is_sure = (spread == 0) & (is_exact | ~np.isfinite(ideal))
    error = np.where(is_sure, 0, spread + ulps * step.ulp * (_finite(ideal) + spread) + 1e-320)
    return step.settled(error, _finite(ideal) + error)


def _arithmetic(step):
    """Exact where nothing is rounded off. Elsewhere, a kernel may fuse it or keep more digits."""
    (ideal,) = step.run(*step.wide)
    is_exact = (ideal == step.result) & (ideal == ideal.astype("float32"))
    if step.name == "divide":  # It may become a product with the reciprocal.
        is_exact &= (np.abs(np.frexp(step.wide[1])[0]) == 0.5) | (step.wide[0] == 0)
    error = _rounded(step, 2, is_exact)
    return [np.where(_straddles_zero(step, 1), np.inf, error) if step.name == "divide" else error]


def _function(step):
    """Over a short interval, even one that turns there strays furthest at an end."""
    is_monotone = step.name not in ("sin", "cos", "cosh")
    error = _rounded(step, _LIBRARY_ULPS) + _cancelled(step)
    return [error if is_monotone else np.where(step.errors[0] > 0.1, np.inf, error)]


def _with_poles(step):
    step.require_exact()
    return [_rounded(step, _LIBRARY_ULPS) + _cancelled(step)]


def _cancelled(step):
    """What a formula loses that subtracts numbers larger than its result."""
    if step.name == "sigmoid" and step.is_foreign:  # ONNX Runtime's is a half plus a fraction.
        return 2 * step.ulp
    if step.name == "erfc":  # 1 - erf(x) up to 2.5, and then a multiple of exp(-x * x).
        x = step.wide[0]
        return 2.0**-52 * np.where(x < 2.5, 1, _finite(x * x * step.result))
    return 2.0**-52 * 64 * np.isfinite(step.result) if step.name == "lgamma" else 0


def _whole_quotient(step):
    """Undecided where the quotient is not whole but may round to be."""
    step.require_exact()
    quotient = np.divide(*step.wide)
    distance = np.abs(quotient - np.rint(quotient))
    is_close = (np.fmod(*step.wide) != 0) & (distance <= 2 * step.ulp * np.abs(quotient))
    is_tiny = (quotient != 0) & (np.abs(quotient) < float(step.format.smallest_normal))
    is_rounded = _gap(step.result, step.run(*step.wide)[0]) != 0
    return [np.where(is_close | is_tiny | is_rounded, np.inf, 0)]


def _grain(array):
    """The greatest power of two, up to 1, of which every finite element is a multiple."""
    fractions, exponents = np.frexp(_finite(array)[_finite(array) != 0])
    digits = (fractions * 2.0**53).astype(np.int64)
    return np.ldexp((digits & -digits).astype(float), exponents - 53).min(initial=1.0)


def _on_floats(step, change):
    pairs = zip(step.wide, step.errors, strict=True)
    return step.run(*(change(x, error) if is_float(x) else x for x, error in pairs))[0]


def _sum_of_products(step):
    """Any order of n terms errs by under n ulps of their magnitudes, or not at all if they fit."""
    floats = [at for at, x in enumerate(step.operands) if is_float(x)]
    step.require_exact(set(range(len(step.operands))) - set(floats))
    if step.name.endswith("_transpose") and not np.isfinite(step.wide[1]).all():
        raise UndecidedError  # As its description says.
    bulk = _on_floats(step, lambda x, _: _finite(x))
    most = bulk if step.is_exact else _on_floats(step, lambda x, error: _finite(x) + error)
    if re.search("mean|avg", step.name):
        window = np.broadcast_to(step.attrs.get("pool_size", 1), max(bulk.ndim - 2, 1)).prod()
        terms, fits = window + 8 * step.wide[0].size // max(bulk.size, 1), False
    else:
        grain = math.prod(_grain(step.wide[at]) for at in floats)
        fits = (most == bulk) & (bulk <= grain / step.ulp) & (grain >= step.format.smallest_normal)
        terms = 0 if fits.all() else _on_floats(step, lambda x, _: np.ones(x.shape))
    error = most - bulk + np.where(fits, 0, (terms * step.summing_ulp + 2 * step.ulp) * most)
    error = step.settled(np.where(np.isnan(bulk), 0, error), most)
    if len(floats) > 1 and any(_straddles_zero(step, at).any() for at in floats):
        error = np.where(np.isfinite(step.result), error, np.inf)  # Infinity times what may be 0.
    return [error + _winograd(step)]


def _winograd(step):
    """Level 3 may mix all of a tile's inputs, and with them their rounding and their NaNs."""
    if step.name != "nn.conv2d" or step.results[0].dtype != "float32":
        return 0
    filters = dict(zip(step.attrs["kernel_layout"], step.operands[1].shape, strict=True))
    if (filters["H"], filters["W"]) != (3, 3) or min(filters["I"], filters["O"]) < 32:
        return 0
    peak = (np.abs(step.wide[0]) + step.errors[0]).max(initial=0)
    return _WINOGRAD_ULPS * step.ulp * peak * np.abs(step.wide[1]).sum() / filters["O"]


def _product(step):
    """Its factors may meet in any order, so those above 1 must not overflow by themselves."""
    step.require_exact()
    large = _on_floats(step, lambda x, _: np.maximum(_finite(x), 1))
    small = _on_floats(step, lambda x, _: np.where(_finite(x) == 0, 1, np.minimum(_finite(x), 1)))
    fits = (_grain(step.wide[0]) == 1) & (large <= 1 / step.ulp)
    terms = max(step.operands[0].shape, default=1) + step.operands[0].size // max(large.size, 1)
    error = np.where(fits, 0, terms * step.ulp * _finite(step.result))
    return [
        np.where(small < float(step.format.smallest_normal), np.inf, step.settled(error, large))
    ]


def _scatter(step):
    how = step.attrs.get("reduction", step.attrs.get("mode"))
    return {"add": _sum_of_products, "mean": _estimated, "mul": _estimated}.get(how, _chosen)(step)


def _softmax(step):
    (x,), axis = step.wide, step.attrs["axis"]
    reach = 2 * step.errors[0].max(axis, keepdims=True, initial=0)
    below = _finite(x - x.max(axis, keepdims=True, initial=-np.inf))
    own = (_LIBRARY_ULPS + below) * step.ulp + x.shape[axis] * step.summing_ulp
    if step.name == "nn.log_softmax":
        error = reach + own + _LIBRARY_ULPS * step.ulp * _finite(step.result)
    else:
        (logarithm,) = np.log(step.run(x))
        error = np.exp(logarithm + reach + np.minimum(own, below + 1)) - np.exp(logarithm)
        error = np.where(np.isnan(step.result), 0, error + 1e-320)
    return [step.settled(np.where(reach > 9, np.inf, error), below)]


def _estimated(step):
    """With no bound of its own, an operator's conditioning is measured by nudging its operands."""
    if not re.search("standardize|_norm$", step.name):
        step.require_exact()
        if not all(np.isfinite(x).all() for x in step.wide if is_float(x)):
            raise UndecidedError  # Infinity times a weight of 0 depends on the method.
    step.require_exact([at for at, e in enumerate(step.errors) if np.isinf(e).any()])
    # These operands decide the result's shape.
    stays = [at > 0 and step.name.startswith("dyn.") for at in range(len(step.wide))]
    if step.format.bits > 16 and max(map(_peak, step.wide)) > math.sqrt(step.format.max) / 32:
        raise UndecidedError  # Its squares may overflow.
    rng, middles = np.random.default_rng(0), step.run(*step.wide)
    errors = [4 * step.ulp * _peak(middle) for middle in middles]
    for low in (0.5, -1, -1):
        nudges = [
            0 if is_kept else rng.uniform(low, 1, x.shape) * (error + step.ulp * _peak(x))
            for x, error, is_kept in zip(step.wide, step.errors, stays, strict=True)
        ]
        for sign in (1, -1):
            pairs = zip(step.wide, nudges, strict=True)
            nudged = step.run(*(x + sign * nudge if is_float(x) else x for x, nudge in pairs))
            gaps = (_gap(*pair).max(initial=0) for pair in zip(nudged, middles, strict=True))
            errors = [np.maximum(*pair) for pair in zip(errors, gaps, strict=True)]
    errors = [_ESTIMATE_MARGIN * error + float(step.format.smallest_normal) for error in errors]
    return [
        np.where(
            _finite(middle) + error > float(step.format.max), np.inf, error * np.isfinite(middle)
        )
        for middle, error in zip(middles, errors, strict=True)
    ]


def _arange(step):
    """Exact if its bounds and step have few digits."""
    step.require_exact()
    if max(map(_peak, step.wide)) * step.ulp > min(map(_grain, step.wide)) / 4:
        raise UndecidedError
    return [np.zeros(step.result.shape)]


def _shape_only(step):
    return [np.zeros(step.result.shape)]


# A pattern must match a whole name. The first that does gives the rule.
_RULES = {
    "shape_of|ndarray_size|zeros_like|ones_like": _shape_only,
    "(dyn.)?(reshape|broadcast_to|tile|expand_dims|squeeze|strided_slice)|transpose|concatenate"
    "|split|set_slice|vm.append|stack|repeat|reverse|take|gather|gather_nd|nn.pad|narrow|max|min"
    r"|nn.(\w*max_pool\dd|batch_flatten|batch_to_space_nd|depth_to_space|space_to_depth)": _moved,
    "where": _where,
    "arange": _arange,
    "negative|abs|copy|nn.relu|clip|maximum|minimum|sign|floor|ceil|trunc|round|round_even|cast"
    "|less|less_equal|greater|greater_equal|equal|not_equal": _pointwise,
    "add|subtract|multiply|divide|nn.leaky_relu": _arithmetic,
    "exp|expm1|log|log1p|log2|log10|r?sqrt|erfc?|sigmoid|a?(sin|cos)h?|a?tanh|atan": _function,
    "tan|lgamma|power|atan2|floor_mod|nn.bias_add|nn.prelu": _with_poles,
    "(floor|trunc)_divide": _whole_quotient,
    r"sum|mean|cumsum|einsum|collapse_sum\w*|segment_sum|nn.(dense|\w*matmul|col2im)"
    r"|nn.conv\dd(_transpose)?|nn.\w*avg_pool\dd": _sum_of_products,
    "prod|cumprod": _product,
    "scatter_elements|scatter_nd": _scatter,
    r"nn.(log_|fast_)?softmax": _softmax,
    r"image.*|dyn.image.*|.*upsampling.*|vision.roi_align|nn.deform.*|.*ft|det|variance|logcumsumexp"
    r"|nn.(standardize|\w+_norm|l2_normalize|lrn|\w*loss\w*|cross_entropy\w*|sparse_(dense|add))"
    "|qnn.dequantize": _estimated,
}

# The operands whose sign counts even at 0 and NaN, where computing them leaves it open.
_SIGNED_ZEROS = {"divide": [1], "floor_divide": [1], "trunc_divide": [1], "rsqrt": [0]}
_SIGNED_ZEROS |= {"power": [0], "atan2": [0, 1], "copysign": [1], "reinterpret": [0]}


@cache
def _rule_for(name):
    return next((rule for names, rule in _RULES.items() if re.fullmatch(names, name)), _chosen)


def takes_inexact(name):
    is_norm = bool(re.search("standardize|_norm$", name))
    return is_norm or _rule_for(name) not in (
        _chosen,
        _with_poles,
        _whole_quotient,
        _product,
        _scatter,
        _estimated,
    )


def always_rounds(call):
    types = [t for t in walk_type(call.checked_type) if isinstance(t, TensorType)]
    rule, name = _rule_for(call.op.name), call.op.name
    is_rounding = rule in (_function, _with_poles, _softmax, _estimated)
    is_float = any(type_.dtype in dtypes.FLOATS for type_ in types)
    return is_float and (is_rounding or bool(re.search("mean|avg|^divide", name)))


def errors_of(step):
    """An array for each result."""
    rule = _rule_for(step.name)
    if step.name == "dyn.reshape" and -1 in step.operands[1] and not step.operands[0].size:
        raise UndecidedError  # Any size would fit, and the compiler may know which was meant.
    has_floats = any(map(is_float, step.results))
    if rule is _estimated and not has_floats and "nearest" not in step.attrs.get("method", ""):
        raise UndecidedError  # It rounds, and then cuts off the fraction.
    rounds_nothing = rule in (_shape_only, _moved, _where, _pointwise)
    if step.is_exact if rounds_nothing else not has_floats:
        rule = _chosen
    errors = rule(step)
    for at in _SIGNED_ZEROS.get(step.name, ()):
        if step.are_computed[at] and is_float(step.operands[at]):
            is_open = (step.wide[at] == 0) | np.isnan(step.wide[at])
            errors = [np.where(is_open, np.inf, errors[0])]
    return [
        np.broadcast_to(
            np.where(np.isnan(error) | ((error != 0) & (not is_float(result))), np.inf, error),
            result.shape,
        )
        for error, result in zip(errors, step.results, strict=True)
    ]
