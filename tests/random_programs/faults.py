"""Faults to plant in the compiler, each of another kind, to show that random programs find them."""

from relayvm import sizes
from relayvm.compiler.emit import memory
from relayvm.compiler.llvm import render
from relayvm.compiler.llvm.memory import Memory
from relayvm.compiler.passes.simplify import RULES, Rule
from relayvm.compiler.schedule.cpu import loops
from relayvm.frontend.onnx.export import rules
from relayvm.ir.expr import Constant
from relayvm.ops.elementwise import multiply


def unsound_rewrite():
    """Takes a product with a constant for its operand if the first element is 1 or -1."""

    def drop_factor(call, block):
        if call.op is multiply and isinstance(factor := call.args[1], Constant):
            is_one = factor.data.size and abs(factor.data.flat[0]) == 1
            return call.args[0] if is_one and call.args[0].shape == call.shape else None

    RULES.append(Rule(drop_factor, ""))


def read_past_the_end():
    """The last vector of a row is loaded whole. No result changes, so only a guard page tells."""
    Memory._load_run = lambda self, start, lane: self._load_at(self.address(start), lane.width)


def slot_reused_too_early():
    """An arena's slot goes to a new tensor while its last one is still to be read."""
    take_slot = memory._take_slot
    memory._take_slot = lambda slots, free, needed: take_slot(
        slots, free or [0][: len(slots)], needed
    )


def tail_left_out():
    """A map does not store the last lane of a vector that is only partly full."""
    vector_steps = loops.vector_steps

    def one_short(nest, lane, start, length):
        return vector_steps(nest, lane, start, length - sizes.equal(length % lane.width, 7))

    loops.vector_steps = one_short


def wrong_export():
    """A transpose is exported with the inverse of its order."""
    transpose = rules.RULES["transpose"]

    def inverted(scope, result, data, *, axes):
        order = axes and [[a % len(axes) for a in axes].index(at) for at in range(len(axes))]
        return transpose(scope, result, data, axes=order)

    rules.RULES["transpose"] = inverted


def nan_dropped():
    """`maximum` gives its other operand for a NaN, as the processor's instruction does."""
    operate = render.operate

    def forgetful(f, operation, dtype, *args):
        if operation == "maximum" and dtype == "float32":
            return f.select(f.binary("fcmp ogt", *args), *args)
        return operate(f, operation, dtype, *args)

    render.operate = forgetful
