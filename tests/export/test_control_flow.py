"""Branches, loops, functions and data types, against the interpreter."""

import numpy as np
import pytest

import relayvm
from relayvm.compat.builders import while_loop
from relayvm.errors import ExecutionError, UnsupportedError
from relayvm.ir.expr import Function, TupleGetItem, Var, const
from relayvm.ir.interpreter import interpret
from relayvm.ir.module import IRModule
from relayvm.ir.types import TensorType, scalar_type
from tests.export.runtime import check, flat, nodes, runner
from tests.frontend.oracle import model_of, normal, reference
from tests.ops.samples import assert_agree

COUNTS = [(np.int32(n),) for n in (0, 1, 2, 7)]
COUNTS_AND_ROWS = [(n, normal(width)) for (n,) in COUNTS for width in (0, 3)]


def scan_outputs(model):
    return [len(loop.output) - len(loop.input) + 2 for loop in nodes(model.graph, "Loop")]


def test_arms_may_differ_in_size_and_give_outer_values():
    text = """
    def @main(%n: int32, %x: Tensor[(k), float32]) {
      let %pair = if (%n > 1) { (concatenate((%x, %x)), %n) } else { (%x, 5) };
      (shape_of(%pair.0), exp(%pair.0), %pair.1)
    }"""
    assert len(nodes(check(text, *COUNTS_AND_ROWS).graph, "If")) == 1


LOOPS = {
    "global": """
        def @sum(%i: int32, %t: int32) -> int32 {
          if (%i > 0) { @sum(%i - 1, %t + %i) } else { %t }
        }
        def @main(%n: int32) { @sum(%n, 0) }""",
    "exit first, with work after": """
        def @main(%n: int32) {
          let %go = fn (%i: int32, %a: int32, %b: int32) -> int32 {
            if (%i == %n) { %a * 10 } else { %go(%i + 1, %b, %a + %b) }
          };
          %go(0, 0, 1) + %go(0, 2, 1)
        }""",
    "main itself": """
        def @main(%n: int32) -> int32 { if (%n < 20) { @main(%n * 2 + 1) } else { %n } }""",
    "test last": """
        def @f(%i: int32) -> int32 { let %j = %i * 3 + 1; if (%j < 50) { @f(%j) } else { %j } }
        def @main(%n: int32) { @f(%n) }""",
    "several calls and exits": """
        def @collatz(%n: int32, %steps: int32) -> (int32, bool) {
          if (%n == 0) { (-1, False) } else {
            if (%n == 1) { (%steps, True) } else {
              if (mod(%n, 2) == 0) { @collatz(%n / 2, %steps + 1) }
              else { @collatz(%n * 3 + 1, %steps + 1) }
            }
          }
        }
        def @main(%n: int32) { @collatz(%n, 0) }""",
    "mutual": """
        def @even(%n: int32) -> bool { if (%n == 0) { True } else { @odd(%n - 1) } }
        def @odd(%n: int32) -> bool { if (%n == 0) { False } else { @even(%n - 1) } }
        def @main(%n: int32) { (@even(%n), @odd(%n)) }""",
    "an inner loop that continues the outer": """
        def @rows(%i: int32, %t: int32) -> int32 { if (%i == 0) { %t } else { @row(%i, %i, %t) } }
        def @row(%i: int32, %j: int32, %t: int32) -> int32 {
          if (%j == 0) { @rows(%i - 1, %t) } else { @row(%i, %j - 1, %t + %i * %j) }
        }
        def @main(%n: int32) { @rows(%n, 0) }""",
    "nested through a function argument": """
        def @times[A](%f: fn (A) -> A, %n: int32, %x: A) -> A {
          if (%n == 0) { %x } else { @times(%f, %n - 1, %f(%x)) }
        }
        def @main(%n: int32) {
          @times(fn (%x: int32) { @times(fn (%y: int32) { %y + %n }, %n, %x) }, 3, 1)
        }""",
    "a data type as state": """
        type Best { Nothing, Found(int32, float32) }
        def @search(%i: int32, %best: Best) -> Best {
          if (%i == 0) { %best } else {
            @search(%i - 1, if (mod(%i, 3) == 2) { Found(%i, 0.5f) } else { %best })
          }
        }
        def @main(%n: int32) {
          match (@search(%n, Nothing)) { Nothing => (-1, 0f), Found(%i, %x) => (%i, %x) }
        }""",
}


@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
def test_tail_recursion_is_a_loop(text):
    assert nodes(check(text, *COUNTS).graph, "Loop")


def test_state_may_grow():
    text = """
    def @grow(%n: int32, %x: Tensor[(?), float32]) -> Tensor[(?), float32] {
      if (%n > 0) { @grow(%n - 1, concatenate((%x, %x + 1f))) } else { %x }
    }
    def @main(%n: int32, %x: Tensor[(k), float32]) { @grow(%n, %x) }"""
    assert scan_outputs(check(text, *COUNTS_AND_ROWS)) == [0]


@pytest.mark.parametrize(("row", "scans"), [("%x * 2f", 1), ("%x + sum(%rows, axis=0)", 0)])
def test_a_stack_is_a_scan_output_unless_a_trip_reads_it(row, scans):
    text = """
    def @f(%n: int32, %x: Tensor[(k), float32], %rows: Tensor[(?, k), float32])
        -> Tensor[(?, k), float32] {
      if (%n > 0) {
        @f(%n - 1, %x + 1f, concatenate((%rows, expand_dims(ROW, axis=0))))
      } else { %rows }
    }
    def @main(%n: int32, %x: Tensor[(k), float32]) { @f(%n, %x, expand_dims(%x, axis=0)) }"""
    assert scan_outputs(check(text.replace("ROW", row), *COUNTS_AND_ROWS)) == [scans]


def test_while_loop():
    n, x = Var("n", scalar_type("int32")), Var("x", TensorType(["k"]))
    loop = while_loop(lambda i, _: i < n, [n, x], lambda i, y: [i + const(1), y * x])
    main = Function([n, x], TupleGetItem(loop(const(0), x), 1))
    assert scan_outputs(check(IRModule.from_expr(main), *COUNTS_AND_ROWS)) == [0]


@pytest.mark.parametrize("again", ["Identity(go)", "Less(i, two)"])
def test_an_imported_loop_comes_back_with_its_scan_output(again):
    source = model_of(
        """g (int64 n, float[k] x) => (float[k] last, float[?, k] rows) {
          last, rows = Loop(n, yes, x) <body = b (int64 i, bool go, float[k] s)
              => (bool again, float[k] t, float[k] row) {
            again = AGAIN
            t = Add(s, x)
            row = Neg(s)
          }>
        }""".replace("AGAIN", again),
        yes=True,
        two=np.int64(2),
    )
    module = relayvm.import_model(source)
    model = check(module, *[(np.int64(n), x) for n, x in COUNTS_AND_ROWS])
    assert scan_outputs(model) == [1]
    feed = {"n": np.array(5), "x": normal(3)}
    assert_agree(runner(model)(*feed.values()), flat(tuple(reference(source, feed))))


def test_each_call_has_its_own_sizes():
    text = """
    def @count(%x: Tensor[(k), float32]) { shape_of(%x) }
    def @main(%n: int32, %x: Tensor[(k), float32]) {
      let %scale = fn (%y: Tensor[(?), int32]) { %y * %n + shape_of(%x) };
      (@count(%x), %scale(@count(concatenate((%x, %x)))))
    }"""
    check(text, *COUNTS_AND_ROWS)


def test_nested_patterns():
    text = """
    type Maybe[A] { No, Yes(A) }
    def @wrap[A](%keep: bool, %x: A) -> Maybe[A] { if (%keep) { Yes(%x) } else { No } }
    def @main(%n: int32) {
      match (@wrap(%n > 0, (%n, @wrap(%n > 1, %n * 2)))) {
        Yes((_, Yes(%double))) => %double,
        Yes((%single, _)) => %single + 100,
        _ => -1,
      }
    }"""
    check(text, *COUNTS)


def test_long_chains_of_steps_and_calls():
    calls = [f"def @f{i}(%n: int32) -> int32 {{ @f{i + 1}(%n + 1) + 1 }}" for i in range(1100)]
    text = "def @f1100(%n: int32) -> int32 { %n } def @main(%n: int32) { @f0(%n) }"
    assert len(relayvm.to_onnx(relayvm.parse(text + "\n".join(calls))).graph.node) == 2200


def ladder(depth):
    arms = "".join(f"if (%n == {i}) {{ %n + {i} }} else {{ " for i in range(depth))
    return f"def @main(%n: int32) {{ {arms} %n {'}' * depth} }}"


def test_the_deepest_nesting_can_be_read_back():
    check(ladder(30), *COUNTS)


REFUSED = {
    "recursive data type Chain": """
        type Chain { End, Link(int32, Chain) }
        def @main(%n: int32) { match (Link(%n, End)) { Link(%x, _) => %x, End => 0 } }""",
    "no references": "def @main(%n: int32) { let %r = ref(%n); ref_read(%r) }",
    "@fact calls itself and then does more": """
        def @fact(%n: int32) -> int32 { if (%n == 0) { 1 } else { %n * @fact(%n - 1) } }
        def @main(%n: int32) { @fact(%n) }""",
    "cannot choose a function": """
        def @main(%n: int32) {
          let %f = if (%n > 0) { fn (%x: int32) { %x } } else { fn (%x: int32) { %x + 1 } };
          %f(%n)
        }""",
    "@spin never returns": """
        def @spin(%n: int32) -> int32 { @spin(%n + 1) }
        def @main(%n: int32) { @spin(%n) }""",
    'but "f" is fn': "def @main(%f: fn (int32) -> int32) { %f(1) }",
    "make its result an input": "def @main() { random.fractions(random.entropy(), shape=[3]) }",
    "needs an output": "def @main(%n: int32) { () }",
    "more than 30 deep": ladder(31),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_onnx_cannot_say(message):
    with pytest.raises(UnsupportedError, match=message):
        relayvm.to_onnx(relayvm.parse(REFUSED[message]))


# Each program runs with 1, and fails with 0.
FAILING = {
    "an arm": 'if (%n > 0) { %n } else { fatal[int32]("too small") }',
    "a check that nothing reads": """
        let %u = if (%n < 5) { if (%n > 0) { () } else { fatal[()]("too small") } } else { () };
        %n""",
    "an iteration": "@down(%n)",
    "every iteration": "@never(%n)",
    "a divisor": "7 / %n",
    "an index": "non_negative(%n - 1)",
    "an index in a sum": """
        nn.nll_loss(ones(shape=[1, 2], dtype="float32"), reshape(2 - %n, newshape=[1]),
                    ones(shape=[2], dtype="float32"))""",
    "a nest": """
        vision.roi_pool(ones(shape=[1, 1, 2, 2], dtype="float32"),
                        full(cast(1 - %n, dtype="float32"), shape=[1, 5]),
                        pooled_size=[1, 1], spatial_scale=1.0)""",
}
LOOPS = """
    def @down(%n: int32) -> int32 {
      if (%n == 1) { %n } else { @down(if (%n > -3) { %n - 1 } else { fatal[int32]("too small") }) }
    }
    def @never(%n: int32) -> int32 {
      if (%n == 1) { %n } else { let %m = fatal[int32]("too small"); @never(%m) }
    }"""


@pytest.mark.parametrize("place", FAILING)
def test_what_fails_in_relayvm_fails_in_the_export(place):
    run = runner(check(f"{LOOPS} def @main(%n: int32) {{ {FAILING[place]} }}", (np.int32(1),)))
    with pytest.raises(Exception, match=r"too small|bad index or value"):
        run(np.int32(0))


# Each takes a vector of 4 elements, and refuses one of 6.
SIZE_CHECKS = {
    "a check that stands alone": """
        let %u = vm.check(condition=is_zero(n - 4), operator="a", message="needs 4", details=[]);
        %x""",
    "a reshape": "reshape(%x, newshape=[2, floordiv(n, 4) + 1])",
    "a stated shape": "nn.checked_shape(%x, shape=[floordiv(n, 4) + 3])",
    "a result with no elements": "narrow(%x, axis=0, start=2 * n - 4, length=0)",
    "a broadcast that would shrink": "broadcast_to(%x, shape=[select(is_zero(n - 4), 4, 1)])",
    "more rows than a stack has": "vm.extend(%x, %x, start=2 * n - 4)",
    "a variable's type": "let %y: Tensor[(4), float32] = exp(%x); %y + %y",
    "the last variable's type": "let %y: Tensor[(4), float32] = %x; %y",
    "a branch's type": """
        let %y: Tensor[(4), float32] = if (sum(%x) > 0f) { %x } else { exp(%x) }; %y""",
    "a pattern's type": "match (Any(%x)) { Any(%y: Tensor[(4), float32]) => %y }",
    "a field": "match (Four(%x)) { Four(%y) => %y }",
    "a parameter": "@takes_four(%x)",
    "two parameters of one size": '@alike(%x, zeros(shape=[4], dtype="float32"))',
    "a size that a closure holds": """
        let %f = fn (%y: Tensor[(n), float32]) { %y }; %f(zeros(shape=[4], dtype="float32"))""",
    "a result": "@gives_four(%x)",
    "a part of a result": "@gives_pair(%x).1",
    "a function that stands for another": "@apply(@first_four, %x)",
    "a loop's result": "@shorten(%x)",
    "a later iteration's parameter": "@swap(2, %x, %x)",
    "a negative size from data": """
        let %count: Tensor[(), int32, [$c]] = cast(5f - sum(%x * 0f + 1f), dtype="int32"); %x""",
}
STATING_SIZES = """
    type Any { Any(Tensor[(?), float32]) }
    type Four { Four(Tensor[(4), float32]) }
    def @takes_four(%x: Tensor[(4), float32]) { %x }
    def @alike(%x: Tensor[(n), float32], %y: Tensor[(n), float32]) { %x }
    def @gives_four(%x: Tensor[(n), float32]) -> Tensor[(4), float32] { %x }
    def @gives_pair(%x: Tensor[(n), float32]) -> (int32, Tensor[(4), float32]) { (1, %x) }
    def @first_four(%x: Tensor[(?), float32]) { strided_slice(%x, begin=[0], end=[4]) }
    def @apply(%f: fn (Tensor[(k), float32]) -> Tensor[(k), float32], %x: Tensor[(n), float32])
        -> Tensor[(n), float32] { %f(%x) }
    def @shorten(%x: Tensor[(n), float32]) -> Tensor[(n), float32] {
      if (ndarray_size(%x) > 4) { @shorten(strided_slice(%x, begin=[1], end=[n])) } else { %x }
    }
    def @swap(%i: int32, %x: Tensor[(n), float32], %y: Tensor[(n), float32]) -> int32 {
      if (%i > 0) { @swap(%i - 1, %x, @first_four(%y)) } else { %i }
    }"""


@pytest.mark.parametrize("place", SIZE_CHECKS)
def test_sizes_that_relayvm_refuses_fail_in_the_export(place):
    main = f"def @main(%x: Tensor[(n), float32]) {{ {SIZE_CHECKS[place]} }}"
    module = relayvm.parse(STATING_SIZES + main)
    run = runner(check(module, (normal(4),)))
    with pytest.raises(ExecutionError):
        interpret(module, normal(6))
    with pytest.raises(Exception, match="Gather"):
        run(normal(6))


def test_inputs_must_agree_in_a_named_size():
    text = "def @main(%x: Tensor[(n), float32], %y: Tensor[(n), float32]) { %x + %y }"
    run = runner(check(text, (normal(4), normal(4))))
    with pytest.raises(Exception, match="an argument of @main must be"):
        run(normal(4), normal(1))


def test_proven_sizes_are_not_checked():
    text = """
    def @double(%x: Tensor[(k, 3), float32]) -> Tensor[(2 * k, 3), float32] {
      concatenate((%x, %x))
    }
    def @main(%x: Tensor[(n, 3), float32]) -> Tensor[(4 * n, 3), float32] {
      @double(@double(%x))
    }"""
    model = check(text, (normal(2, 3),))
    assert [node.op_type for node in model.graph.node] == ["Concat", "Concat"]
