import pytest

import relayvm as relay
from relayvm import analysis
from relayvm.ir.interpreter import interpret
from relayvm.ir.matching import describe
from relayvm.prelude import Prelude

EVERY_KIND = """
def @main(%x: int32) {
  let %r = ref(%x + 1);
  let %f = fn (%n: int32) -> int32 { if (%n > 9) { %n } else { %f(%n + 4) } };
  %0 = %f(ref_read(%r));
  ref_write(%r, (%0, %0).1);
  match (Some(@id(ref_read(%r)))) { Some(%y) => %y + 100, None => 0 }
}
"""


@pytest.fixture
def module():
    return relay.parse(EVERY_KIND, init_module=Prelude().mod)


def names(items):
    return [item.name_hint for item in items]


def test_variables():
    expr = relay.parse_expr("free_var %a; fn (%b, %unused) { let %c = %a; %b + %c }")
    assert names(analysis.free_vars(expr)) == ["a"]
    assert names(analysis.bound_vars(expr)) == ["b", "unused", "c"]
    assert names(analysis.all_vars(expr)) == ["b", "unused", "c", "a"]
    assert analysis.well_formed(expr)
    assert not analysis.well_formed(relay.Tuple([expr, expr.params[0]]))
    assert not analysis.well_formed(relay.Function(expr.params, expr))


def test_type_variables():
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    x = relay.Var("x", relay.TupleType([b, a]))
    function = relay.Function([x], x, type_params=[a])
    for each in (function, function.checked_type):
        assert (analysis.bound_type_vars(each), analysis.free_type_vars(each)) == ([a], [b])
        assert analysis.all_type_vars(each) == [a, b]


def test_small_questions(module):
    one = relay.const(1)
    assert analysis.check_constant(relay.Tuple([one, relay.Tuple([one])]))
    assert not analysis.check_constant(one + one)
    assert analysis.all_dtypes(module["main"]) == {"int32", "bool"}
    assert analysis.list_op_freqs(module) == {"add": 3, "greater": 1}
    assert analysis.detect_feature(module["main"]) == {*analysis.Feature} - {
        analysis.Feature.fFatal
    }
    assert analysis.detect_feature(one) == {analysis.Feature.fConstant}
    with pytest.raises(relay.TypeCheckError, match="takes 1 type arguments"):
        analysis.check_kind(module.get_global_type_var("List")(), module)


def test_unmatched_cases(module):
    text = "free_var %x; match (%x) { (Some(_), Nil) => 0, (None, _) => 1 }"
    missing = analysis.unmatched_cases(relay.parse_expr(text, module), module)
    assert list(map(describe, missing)) == ["(Some(_), Cons(_, _))"]


def test_multiply_adds():
    data = relay.var("data", shape=(2, 4, 8, 8))
    maps = relay.nn.conv2d(data, relay.var("w"), channels=6, kernel_size=3, groups=2)
    scores = relay.nn.dense(relay.nn.batch_flatten(maps), relay.var("v"), units=5)
    assert analysis.get_total_mac_number(scores) == 2 * 6 * 6 * 6 * (2 * 3 * 3 + 5)


def test_a_visitor_sees_what_post_order_visit_does(module):
    visitor, seen = relay.ExprVisitor(), []
    visitor.visit(module["main"])
    analysis.post_order_visit(module["main"], seen.append)
    assert list(visitor.memo_map) == seen
    assert relay.op.get("greater") in seen


def test_a_mutator_rebuilds_every_kind_of_node(module):
    class Doubler(relay.ExprMutator):
        def visit_constant(self, constant):
            return relay.const(constant.data * 2)

        def visit_var(self, var):
            return relay.Var(var.name_hint)

    assert relay.ExprMutator().visit(module["main"]) is module["main"]
    doubled = Doubler().visit(module["main"])
    module["main"] = relay.Function([], doubled(relay.const(0)))
    assert interpret(module) == 2 + 8 + 8 + 8 + 200


def test_hooks_may_recurse_through_a_deep_graph():
    class Depth(relay.ExprFunctor):
        def visit_call(self, call):
            return 1 + self.visit(call.args[0])

        def visit_var(self, var):
            return 0

    deep, failing = relay.var("x"), relay.var("x")
    failing = relay.Tuple([failing])
    for _ in range(2000):
        deep, failing = relay.exp(deep), relay.exp(failing)
    assert Depth().visit(deep) == 2000
    with pytest.raises(NotImplementedError, match="visit_tuple"):
        Depth().visit(failing)
