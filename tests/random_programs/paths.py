"""Which of the compiler's ways with quantised values and large products a program reaches."""

from relayvm import dtypes
from relayvm.ir.expr import Call, Constant
from relayvm.ir.folding import is_large
from relayvm.ir.passes import PassInstrument
from relayvm.ir.traversal import post_order

_OPERATORS = ("vm.block_matmul", "vm.packed_depthwise", "vm.winograd_filters")
_OPERATORS += ("vm.unbundle", "vm.unpack_panels", "vm.look_up")
_OPERATORS += ("vm.paired_panels", "vm.rounded_panels", "vm.roundable")


def _calls(module):
    nodes = (node for function in module.definitions.values() for node in post_order(function))
    return [node for node in nodes if isinstance(node, Call) and hasattr(node.op, "name")]


def _in_integers(call):
    name = call.op.name
    if name == "nn.matmul" or name.startswith("nn.conv"):
        return call.dtype == "int32" and f"integer {'product' if 'mat' in name else 'convolution'}"
    is_move = name in ("nn.pad", "concatenate", "transpose", "take") or "max_pool" in name
    return is_move and call.dtype in ("int8", "uint8") and "moved bytes"


def _at_use(call):
    name = call.op.name
    if name in _OPERATORS:
        return name
    if name in ("cast", "implicit_cast", "qnn.dequantize") and is_large(call):
        codes = call.args[0]
        kind = "half" if codes.dtype in dtypes.HALVES else "quantised"
        return isinstance(codes, Constant) and f"{kind} weights"
    return None


_PATHS_AFTER = {"FakeQuantizationToInteger": _in_integers, "DecodeAtUse": _at_use}


class Paths(PassInstrument):
    def __init__(self):
        self.reached = set()

    def run_after_pass(self, mod, info):
        if path_of := _PATHS_AFTER.get(info.name):
            self.reached.update(filter(None, map(path_of, _calls(mod))))
