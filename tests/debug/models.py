"""Small models with known insides."""

import numpy as np

import relayvm
from tests.end_to_end.models import model_of

WEIGHT = np.random.default_rng(0).standard_normal((4, 6), np.float32)
X = np.random.default_rng(1).standard_normal((3, 4), np.float32)

HOSTILE = 'a"b\\N\\ <script>alert(1)</script> &amp; \x1b[2J\n}'


def named(model):
    """Each node is named after its operator and its first output."""
    graphs = [model.graph]
    for graph in graphs:
        for node in graph.node:
            node.name = f"/{node.output[0]}/{node.op_type}"
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return model


def layer_proto():
    return named(
        model_of(
            """layer (float[batch, 4] x) => (float[batch, 6] y) {
                product = MatMul(x, weight)
                squashed = Tanh(product)
                grown = Exp(product)
                gap = Sub(squashed, grown)
                y = Softmax(gap)
            }""",
            weight=WEIGHT,
        )
    )


def layer():
    return relayvm.import_model(layer_proto())


def hostile():
    proto = layer_proto()
    proto.graph.node[1].name = HOSTILE
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "\x1b[31m<b>"
    return relayvm.import_model(proto)


def countdown():
    """Takes 1 from a vector in each iteration, and adds up the square roots."""
    model = model_of(
        """countdown (int64 trips, float[n] start) => (float[n] left, float[n] total) {
            left, total = Loop(trips, "", start, start) <
                body = trip (int64 i, bool go, float[n] before, float[n] sum)
                    => (bool again, float[n] after, float[n] more) {
                    after = Sub(before, one)
                    root = Sqrt(after)
                    more = Add(sum, root)
                    again = Identity(go)
                }
            >
        }""",
        one=np.float32(1),
    )
    return relayvm.import_model(named(model))


TREE = """type Tree { Leaf(Tensor[(2), float32]), Fork(Tree, Tree) }
def @main(%tree: Tree, %scale: float32) {
  let %weight = @weigh(%tree);
  %weight * %scale
}
def @weigh(%tree: Tree) -> Tensor[(2), float32] {
  match (%tree) {
    Leaf(%x) => { let %bent = tanh(%x); %bent },
    Fork(%a, %b) => { let %both = @weigh(%a) - @weigh(%b); %both },
  }
}"""
LEAVES = np.float32([[1, 2], [3, -1], [0.5, 0.25]])


def tree():
    """A module, and inputs for it."""
    a, b, c = (relayvm.vm.ADT("Leaf", [leaf]) for leaf in LEAVES)
    fork = relayvm.vm.ADT("Fork", [a, relayvm.vm.ADT("Fork", [b, c])])
    return relayvm.parse(TREE, "tree.rly"), [fork, 2.0]
