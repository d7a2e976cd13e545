import numpy as np
import pytest

import relayvm as relay
from relayvm.build_module import bind_params_by_name
from relayvm.ir.interpreter import interpret
from relayvm.loops import while_loop
from relayvm.prelude import Prelude


def run(expr, *args):
    return interpret(relay.IRModule.from_expr(expr), *args)


def test_var():
    assert relay.var("x", "int8").checked_type == relay.scalar_type("int8")
    dynamic = relay.var("x", shape=(relay.Any(), 3)).checked_type
    assert str(dynamic) == "Tensor[(?, 3), float32]"
    assert relay.ty.is_dynamic(relay.TupleType([dynamic]))
    assert not relay.ty.is_dynamic(relay.TensorType((2,)))
    for wrong in ({"type_annotation": "int8", "shape": ()}, {"type_annotation": (2, 3)}):
        with pytest.raises(relay.TypeCheckError):
            relay.var("x", **wrong)


def test_scope_builder_with_a_recursive_global():
    module, total = relay.IRModule(), relay.GlobalVar("total")
    n, builder = relay.var("n", "int32"), relay.ScopeBuilder()
    with builder.if_scope(relay.equal(n, 0)):
        builder.ret(n)
    with builder.else_scope():
        rest = total(n - 1)
        builder.ret(builder.let(("rest", builder.type_of(rest)), rest) + builder.let("own", n))
    module[total] = relay.Function([n], builder.get())
    module["main"] = relay.Function([], total(relay.const(10)))
    assert interpret(module) == sum(range(11))


def test_scope_builder_refuses_a_wrong_order():
    one, builder = relay.const(1), relay.ScopeBuilder()
    with pytest.raises(relay.InputError, match="must follow if_scope"), builder.else_scope():
        pass
    with builder.if_scope(relay.const(True)):
        builder.ret(one)
    for step in (builder.get, lambda: builder.ret(one)):
        with pytest.raises(relay.InputError, match="else_scope"):
            step()


@pytest.mark.parametrize("n", [0, 1, 4])
def test_while_loop(n):
    i, rows = relay.var("i", "int32"), relay.var("rows", shape=(relay.Any(),), dtype="int32")
    limit = relay.var("limit", "int32")
    loop = while_loop(
        lambda i, rows: i < limit,
        [i, rows],
        lambda i, rows: [i + 1, relay.concatenate([rows, relay.reshape(i * i, 1)], 0)],
    )
    count, squares = run(loop(relay.const(0), relay.zeros(0, "int32")), n)
    assert (count, squares.tolist()) == (n, [i * i for i in range(n)])


def test_bind_params_by_name():
    function = relay.parse("""
        def @main(%x: float32, %w: Tensor[(n), float32]) -> Tensor[(n), float32] {
          %x * %w + ones(shape=[n], dtype="float32")
        }""")["main"]
    bound = bind_params_by_name(function, {"w": relay.nd.array(np.float32([1, 2]))})
    assert run(bound, 3.0).tolist() == [4, 7]
    executable = relay.vm.compile(function, params={"w": np.float32([1, 2])})
    assert relay.vm.VirtualMachine(executable).run(3.0).numpy().tolist() == [4, 7]
    for wrong in ({"v": np.float32(1)}, {"x": np.int32(1)}):
        with pytest.raises(relay.InputError):
            bind_params_by_name(function, wrong)


def test_a_data_type_built_in_python():
    module, pair, a = relay.IRModule(), relay.GlobalTypeVar("Pair"), relay.TypeVar("A")
    both = relay.Constructor("Both", [a, a], pair)
    module[pair] = relay.TypeData(pair, [a], [both])
    x = relay.var("x")
    pattern = relay.PatternConstructor(both, [relay.PatternWildcard(), relay.PatternVar(x)])
    body = relay.Match(both(relay.const(1), relay.const(2)), [relay.Clause(pattern, x)])
    module["main"] = relay.Function([], body)
    assert interpret(module) == 2
    assert module.get_type("Pair") == (pair, both)
    assert module.get_constructor(0) is module.get_constructor("Both") is both


def test_a_module_is_a_mapping():
    name, function = relay.GlobalVar("f"), relay.Function([], relay.const(1))
    module = relay.IRModule({name: function})
    assert module.functions == {name: function}
    assert relay.transform.InferType()(module).get_global_var("f") is name
    module.update({"g": function})
    del module[name]
    assert ("f" in module, "g" in module) == (False, True)
    assert (module.with_attr("k", 1).attrs.k, len(module.attrs)) == (1, 0)
    with pytest.raises(relay.InputError, match="no function named f; it has g"):
        module["f"]
    with pytest.raises(relay.TypeCheckError, match="free variables %x"):
        module["h"] = relay.Function([], relay.var("x"))
    with pytest.raises(relay.InputError, match="class Function"):
        module["h"] = 1


def test_the_prelude_from_python():
    prelude = Prelude()
    _, cons, nil = prelude.mod.get_type("List")
    x, items = relay.var("x"), cons(relay.const(1), cons(relay.const(2), nil()))
    prelude.mod["main"] = relay.Function([], prelude.map(relay.Function([x], x * 3), items))
    assert interpret(prelude.mod) == [3, 6]
    assert "map" in Prelude(relay.parse(prelude.mod.astext())).mod
    assert "main" not in Prelude().mod


def test_the_prelude_replaces_nothing():
    with pytest.raises(relay.InputError, match="defines sum"):
        Prelude(relay.parse("def @sum() { 1 }"))


def test_a_dtype_beside_a_type_must_agree():
    type_ = relay.TensorType((2,), "int8")
    assert relay.var("x", type_, dtype="int8").checked_type == type_
    with pytest.raises(relay.TypeCheckError, match="not both"):
        relay.var("x", type_, dtype="int32")


def test_a_module_wraps_an_expression():
    module = relay.IRModule()
    module["main"] = relay.const(1) + relay.const(2)
    assert interpret(module) == 3


def test_the_text_of_an_expression_has_its_weights():
    function = relay.Function([], relay.exp(relay.const([1.5, 2.5])))
    relay.assert_structural_equal(relay.parse_expr(function.astext()), function)
    assert relay.parse_expr(str(relay.op.get("nn.relu"))) is relay.ir.Op.get("nn.relu")


def test_a_constant_is_read_by_copy():
    constant = relay.const([1, 2], "int64")
    constant.data.numpy()[0] = 5
    assert constant.data.numpy().tolist() == [1, 2]
    assert (type(constant.data + 1), type(constant.data.sum())) == (np.ndarray, np.int64)
    assert relay.const(constant.data).dtype == "int64"


def test_a_tuple_has_items_and_is_true_without_any():
    x = relay.var("x")
    assert list(relay.Tuple([x, x])) == [x, x]
    assert relay.Tuple([])


def test_generic_types_are_equal_up_to_their_parameters():
    a, b, c = map(relay.TypeVar, "abc")
    first = relay.FuncType([a, b], a, [a, b])
    assert {first: 1}[relay.FuncType([b, c], b, [b, c])] == 1
    assert first != relay.FuncType([b, c], c, [b, c])
    assert relay.FuncType([a], a, [a]) != relay.FuncType([b], a, [b])


def test_a_generic_function_is_returned_at_the_declared_type():
    a, scalar = relay.TypeVar("a"), relay.scalar_type("int32")
    x = relay.Var("x", a)
    maker = relay.Function([], relay.Function([x], x, a, [a]), relay.FuncType([scalar], scalar))
    call = maker()(relay.const(4))
    assert relay.transform.InferTypeLocal(call) == call.checked_type == scalar
    assert run(call) == 4


def test_a_device_describes_itself():
    assert (relay.cpu().device_type, relay.cuda(3).device_type, relay.cuda(3).device_id) == (
        1,
        2,
        3,
    )
    assert relay.cpu().exist
    assert not relay.cuda(999).exist
