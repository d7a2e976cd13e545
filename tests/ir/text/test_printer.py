"""The printed form is a stored format, so these tests spell it out."""

import numpy as np

from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Function, If, Span, Var, const
from relayvm.ir.module import IRModule
from relayvm.ir.op import get_op
from relayvm.ir.text.parser import parse
from relayvm.ir.types import FuncType, RefType, TensorType, TupleType, TypeVar
from relayvm.sizes import Symbol


def test_a_block_shows_annotations_sizes_and_source_names():
    x, shape = Var("past.0", TensorType(["n", "a b"])), Var("shape", TensorType([1], "int64"))
    block = BlockBuilder()
    (rows,) = block.read_sizes(shape, "rows")
    block.span = Span("layer*/1")
    result = block.finish(get_op("zeros")([rows, x.shape[1] // 2], "int8"))
    assert str(IRModule({"main": Function([x, shape], result)})) == (
        'def @main(%"past.0": Tensor[(n, "a b"), float32], %shape: Tensor[(1), int64])'
        ' -> Tensor[(?, floordiv("a b", 2)), int8] {\n'
        "  let %rows: Tensor[(1), int64, [~rows]] = %shape;\n"
        '  let %v: Tensor[(~rows, floordiv("a b", 2)), int8] ='
        ' zeros(shape=[~rows, floordiv(size("a b"), 2)], dtype="int8")'
        ' /* span="layer\\u002a/1" */;\n'
        "  %v\n"
        "}\n"
    )


def test_a_shared_node_is_written_above_the_arms_that_use_it():
    x = Var("x", TensorType([]))
    shared = get_op("exp")(x)
    assert str(If(const(True), shared + 0.1, shared)) == (
        "free_var %x: float32;\n"
        "%0 = exp(%x) /* ty=float32 */;\n"
        "if (True) {\n"
        "  add(%0, 0.1f) /* ty=float32 */\n"
        "} else {\n"
        "  %0\n"
        "}"
    )


def test_data_types_and_matches():
    text = """\
#[version = "0.0.5"]

type Chain[A] {
  Link(A, Chain[A]),
  End,
}

extern type Handle

def @rest[A](%xs: Chain[A]) -> Chain[A] {
  match? (%xs) {
    Link(_, %tail: Chain[A]) => {
      %tail
    },
    End => {
      End[A]
    },
  }
}
"""
    assert parse(text).astext() == text


def test_types():
    a, other = TypeVar("A"), TypeVar("A")
    assert str(FuncType([a, other], RefType(TupleType([a])), [a, other])) == (
        "fn [A, A1](A, A1) -> ref((A,))"
    )
    shape = [Symbol("n"), Symbol("n"), "n", None, 2 * Symbol.named("n") - 1]
    assert str(TensorType(shape, "bool")) == "Tensor[($n, $n1, n, ?, 2 * n - 1), bool]"


def test_only_astext_holds_the_weights():
    module = IRModule.from_expr(const(np.ones(3, np.float32)))
    assert "meta[relay.Constant][0] /* ty=Tensor[(3), float32] */" in str(module)
    assert "#[" not in str(module)
    assert "#[metadata]" in module.astext()
    assert module.astext(show_meta_data=False) == f'#[version = "0.0.5"]\n\n{module}'
