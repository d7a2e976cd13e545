import numpy as np
import pytest

import relayvm as relay
from relayvm import dataflow_pattern as dp
from relayvm.dataflow_pattern import is_constant, is_op, is_var, wildcard
from relayvm.ir.interpreter import interpret

x, y = relay.var("x", shape=(2, 3)), relay.var("y", shape=(2, 3))
one, any_ = relay.const(1.0), wildcard()
exp, neg = is_op("exp"), is_op("negative")
condition, z = relay.sum(x) > 0, relay.var("z")


def run(expr):
    data = np.linspace(-1, 1, 6, dtype="float32").reshape(2, 3)
    return interpret(relay.IRModule.from_expr(relay.Function([x, y], expr)), data, 2 * data)


@pytest.mark.parametrize(
    ("pattern", "fits", "misses"),
    [
        (exp(is_var(name="x")), relay.exp(x), relay.exp(y)),
        (any_ + any_, x + x, x + y),
        (is_constant() * is_var(), x * one, x * y),
        (is_constant() - is_var(), one - x, x - one),
        ((exp | neg)(wildcard()), -x, relay.abs(x)),
        (is_op("add")(None), x + y, x / y),
        (wildcard()(wildcard()), -x, x + y),
        (wildcard() / dp.is_expr(relay.const(1.0)), x / one, x / 2),
        (dp.is_tuple([is_var(), is_constant()]), relay.Tuple([x, one]), relay.Tuple([x])),
        (dp.is_tuple_get_item(wildcard(), 1), relay.split(x, 2)[1], relay.split(x, 2)[0]),
        (dp.is_if(wildcard(), any_, any_), relay.If(condition, x, x), relay.If(condition, x, y)),
        (dp.is_let(any_, wildcard(), any_), relay.Let(z, x, z), relay.Let(z, x, y)),
        (wildcard().has_attr({"axis": [1]}), relay.sum(x, [1]), relay.sum(x, [0])),
        (dp.has_dtype("float32"), relay.Let(z, x, z), condition),
        (dp.has_shape([2, 3]), x, one),
        (dp.has_type(one.checked_type), relay.sum(x), x),
        (exp(is_var()).optional(neg), -relay.exp(x), -x),
        (dp.has_attr({"TOpPattern": 0})(None), relay.nn.relu(x), x + y),
        (dp.has_attr({"TOpPattern": 3})(None), relay.sum(x), relay.transpose(x)),
        (dp.FunctionPattern([any_], neg(any_)), relay.Function([z], -z), relay.Function([z], -x)),
        (dp.CallPattern(exp, None), relay.exp(x), -x),
        (is_var("x") * is_var("y") / is_constant(), x / one * y, x / y * one),
        (is_var("x") / is_constant() * is_var("y"), y * x / one, x * one / y),
        # The first order of the operands fits the first half, so this needs backtracking.
        ((any_ + wildcard()) - any_, (x + y) - y, (x + y) - one),
    ],
)
def test_matching(pattern, fits, misses):
    assert pattern.match(fits)
    assert not pattern.match(misses)


def test_dominators():
    diamond = dp.dominates(exp(wildcard()), neg(wildcard()), wildcard() + wildcard())
    top = relay.exp(x)
    assert diamond.match(relay.negative(-top) + -top)
    assert not diamond.match(relay.abs(top) + -top)
    assert not diamond.match(-relay.exp(y) + -top)
    assert not diamond.match(-x + -y)
    assert not diamond.match(-x + -top)
    parted = diamond.partition(relay.negative(-top) + top)
    assert parted.args == (x,)
    np.testing.assert_array_equal(run(parted), run(top + top))


def test_partition():
    pattern = exp(wildcard() * is_constant())
    expr = relay.exp(relay.exp((x + y) * 0.5) * 0.25)
    parted = pattern.partition(expr, {"Composite": "scaled"})
    assert dict(parted.op.attrs) == {
        "PartitionedFromPattern": "multiply_exp_",
        "Composite": "scaled",
    }
    assert parted.args[0].args == (expr.args[0].args[0].args[0].args[0],)
    np.testing.assert_array_equal(run(parted), run(expr))
    assert pattern.partition(parted) is parted
    assert pattern.partition(expr, check=lambda root: False) is expr


def test_parameters_come_in_the_order_of_the_pattern():
    assert (wildcard() * exp(wildcard())).partition(relay.exp(x) * y).args == (y, x)


def test_a_pattern_can_repeat():
    chain = wildcard()
    chain.redirect_to(neg(chain) | is_var())
    parted = exp(chain).partition(relay.exp(relay.negative(-x)))
    assert parted.op.attrs.PartitionedFromPattern == "negative_negative_exp_"
    assert not exp(chain).match(relay.exp(-relay.abs(x)))


def test_a_value_may_leave_a_match_if_it_comes_back():
    inner = -x
    expr = inner * relay.exp(inner)
    parted = (neg(wildcard()) * wildcard()).partition(expr)
    assert parted.op.attrs.PartitionedFromPattern == "negative_multiply_"
    np.testing.assert_array_equal(run(parted), run(expr))


def test_a_match_whose_inside_is_used_elsewhere_is_left():
    inner = -x
    expr = relay.exp(inner) + inner
    assert exp(neg(wildcard())).partition(expr) is expr


def test_partition_keeps_blocks_whole():
    expr = relay.Let(z, x + y, z * z)
    parted = dp.is_let(wildcard(), wildcard(), wildcard()).partition(expr)
    np.testing.assert_array_equal(run(parted), run(expr))


class Cancel(dp.DFPatternCallback):
    def __init__(self, **options):
        super().__init__(**options)
        self.operand = wildcard()
        self.pattern = neg(neg(self.operand))

    def callback(self, pre, post, node_map):
        return node_map[self.operand][0]


class Wrap(dp.DFPatternCallback):
    pattern = is_var("x")

    def callback(self, pre, post, node_map):
        return relay.abs(post)


def test_rewrite():
    expr = x
    for _ in range(2001):
        expr = -expr
    relay.assert_structural_equal(dp.rewrite(Cancel(), expr), -x)
    relay.assert_structural_equal(
        dp.rewrite([Wrap(rewrite_once=True), Cancel()], expr), -relay.abs(x)
    )
    with pytest.raises(relay.InputError, match="rewrite_once"):
        Wrap().rewrite(x)


def test_require_type():
    class Typed(Cancel):
        def callback(self, pre, post, node_map):
            return relay.zeros(pre.checked_type.shape, "int8")

    result = dp.rewrite(Typed(require_type=True), relay.Let(z, x, relay.negative(-z)))
    assert result.checked_type == relay.TensorType((2, 3), "int8")
