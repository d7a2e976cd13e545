"""How far each element of an operator's result may lie from the interpreter's.

An error of 0 demands equality, and an infinite one leaves the element undecided. A rule gets the
errors of the operands, so rounding that reaches a comparison undoes only the elements that it can
flip. An operator with no rule for inexact operands leaves the whole run undecided.
"""

import re
from functools import cache

import numpy as np

from relayvm import dtypes
from relayvm.ir.types import TensorType, walk_type
from tests.random_programs.rounding.choices import arange, chosen, moved, shape_only, where
from tests.random_programs.rounding.elementwise import (
    arithmetic,
    function,
    pointwise,
    whole_quotient,
    with_poles,
)
from tests.random_programs.rounding.estimates import estimated, is_normalisation
from tests.random_programs.rounding.quantised import dequantised, quantised, requantised
from tests.random_programs.rounding.reduced import table_error
from tests.random_programs.rounding.step import (
    UndecidedError,
    is_float,
)
from tests.random_programs.rounding.sums import product, softmax, sum_of_products


def _scatter(step):
    how = step.attrs.get("reduction", step.attrs.get("mode"))
    return {"add": sum_of_products, "mean": estimated, "mul": estimated}.get(how, chosen)(step)


# A pattern must match a whole name. The first that does gives the rule.
_RULES = {
    "shape_of|ndarray_size|zeros_like|ones_like": shape_only,
    "(dyn.)?(reshape|broadcast_to|tile|expand_dims|squeeze|strided_slice)|transpose|concatenate"
    "|vm.(append|extend|write_slice)|running_max|running_min"
    "|split|set_slice|stack|layout_transform|repeat|reverse|take|gather|gather_nd|nn.pad|narrow|max|min"
    r"|nn.(\w*max_pool\dd|batch_flatten|batch_to_space_nd|depth_to_space|space_to_depth)": moved,
    "where": where,
    "arange": arange,
    "negative|abs|copy|nn.relu|clip|maximum|minimum|sign|floor|ceil|trunc|round|round_even|cast"
    "|less|less_equal|greater|greater_equal|equal|not_equal|isinf|isfinite": pointwise,
    "add|subtract|multiply|divide|nn.leaky_relu": arithmetic,
    "exp|expm1|log|log1p|log2|log10|r?sqrt|erfc?|sigmoid|a?(sin|cos)h?|a?tanh|atan": function,
    "tan|lgamma|power|atan2|floor_mod|nn.bias_add|nn.prelu": with_poles,
    "(floor|trunc)_divide": whole_quotient,
    r"sum|mean|cumsum|einsum|collapse_sum\w*|segment_sum|nn.(dense|\w*matmul|col2im)"
    r"|nn.conv\dd(_transpose)?|nn.\w*avg_pool\dd": sum_of_products,
    "prod|cumprod": product,
    "scatter_elements|scatter_nd": _scatter,
    r"nn.(log_|fast_)?softmax": softmax,
    r"image.*|dyn.image.*|.*upsampling.*|vision.roi_align|nn.deform.*|[df]ft|stft|det"
    r"|nn.(standardize|\w+_norm|l2_normalize|lrn|\w*loss\w*|cross_entropy\w*|sparse_(dense|add))"
    r"|nn.correlation|variance|logcumsumexp": estimated,
    "qnn.(erf|exp|log|r?sqrt|sigmoid|tanh|hardswish|softmax|avg_pool2d)": requantised,
    "qnn.dequantize": dequantised,
    "qnn.quantize": quantised,
}

# The operands whose sign counts even at 0 and NaN, where computing them leaves it open.
_SIGNED_ZEROS = {"divide": [1], "floor_divide": [1], "trunc_divide": [1], "rsqrt": [0]}
_SIGNED_ZEROS |= {"power": [0], "atan2": [0, 1], "copysign": [1], "reinterpret": [0]}


@cache
def _rule_for(name):
    return next((rule for names, rule in _RULES.items() if re.fullmatch(names, name)), chosen)


def takes_inexact(name):
    only_exact = (chosen, with_poles, whole_quotient, product, _scatter, estimated, requantised)
    return is_normalisation(name) or _rule_for(name) not in only_exact


def always_rounds(call):
    types = [t for t in walk_type(call.checked_type) if isinstance(t, TensorType)]
    rule, name = _rule_for(call.op.name), call.op.name
    is_rounding = rule in (function, with_poles, softmax, estimated, requantised)
    is_float = any(type_.dtype in dtypes.FLOATS for type_ in types)
    return is_float and (is_rounding or bool(re.search("mean|avg|^divide", name)))


def errors_of(step):
    """An array for each result."""
    rule = _rule_for(step.name)
    if step.name == "dyn.reshape" and -1 in step.operands[1] and not step.operands[0].size:
        raise UndecidedError  # Any size would fit, and the compiler may know which was meant.
    if step.promise.is_reduced and step.operands:
        step.errors[0] = step.errors[0] + table_error(step)
    has_floats = any(map(is_float, step.results))
    if rule is estimated and not has_floats and "nearest" not in step.attrs.get("method", ""):
        raise UndecidedError  # It rounds, and then cuts off the fraction.
    rounds_nothing = rule in (shape_only, moved, where, pointwise)
    if step.is_exact if rounds_nothing else not has_floats and rule not in (quantised, requantised):
        rule = chosen
    errors = rule(step)
    for at in _SIGNED_ZEROS.get(step.name, ()):
        if step.sources[at] and is_float(step.operands[at]):
            is_open = (step.wide[at] == 0) | np.isnan(step.wide[at])
            errors = [np.where(is_open, np.inf, errors[0])]
    return list(map(_for_result, errors, step.results))


def _for_result(error, result):
    """Only a float can be a little off."""
    is_undecided = np.isnan(error) if is_float(result) else error != 0
    return np.broadcast_to(np.where(is_undecided, np.inf, error), result.shape)
