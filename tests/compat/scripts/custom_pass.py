"""A pass that folds a constant factor into the dense layer before it, and one that marks layers."""

import numpy as np
import tvm
from tvm import relay
from tvm.relay.dataflow_pattern import DFPatternCallback, is_constant, is_op, rewrite, wildcard


class FoldFactor(DFPatternCallback):
    def __init__(self):
        super().__init__(require_type=True)
        self.data, self.weight, self.factor = wildcard(), is_constant(), is_constant()
        self.pattern = is_op("nn.dense")(self.data, self.weight) * self.factor.has_shape([])

    def callback(self, pre, post, node_map):
        weight, factor = (node_map[each][0].data.numpy() for each in (self.weight, self.factor))
        return relay.nn.dense(node_map[self.data][0], relay.const(weight * factor))


@relay.transform.function_pass(opt_level=1)
class FoldFactors:
    def transform_function(self, func, mod, ctx):
        return rewrite(FoldFactor(), func)


class Operators(relay.ExprVisitor):
    def __init__(self):
        super().__init__()
        self.names = []

    def visit_call(self, call):
        super().visit_call(call)
        is_operator = isinstance(call.op, tvm.ir.Op)
        self.names.append(call.op.name if is_operator else call.op.attrs["Composite"])


x = relay.var("x", shape=(2, 4))
matrix = np.arange(12, dtype="float32").reshape(3, 4) - 5
y = relay.nn.relu(relay.const(0.5) * relay.nn.dense(x, relay.const(matrix)))
mod = tvm.IRModule.from_expr(y)

activation = wildcard().has_attr({"TOpPattern": 0})
layer = activation(is_op("nn.dense")(wildcard(), is_constant()))
passes = [FoldFactors(), relay.transform.MergeComposite([("layer", layer)])]
mod = tvm.transform.Sequential(passes)(mod)

found = Operators()
found.visit(mod["main"])
print(*found.names)

data = np.linspace(-1, 1, 8).reshape(2, 4)
result = relay.create_executor("graph", mod, tvm.cpu(0), "llvm").evaluate()(data)
tvm.testing.assert_allclose(result.numpy(), np.maximum(data @ matrix.T / 2, 0), 1e-5, 1e-5)
