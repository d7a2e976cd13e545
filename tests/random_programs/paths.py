"""Which of the compiler's special ways a program reaches."""

from contextlib import ExitStack
from unittest.mock import patch

from relayvm import dtypes, vm
from relayvm.compiler.kernels import elementary
from relayvm.compiler.kernels.cpu import attention, few_queries, few_rows, loops, tasks
from relayvm.compiler.layout import formats, packing
from relayvm.compiler.passes import caches
from relayvm.ir.expr import Call, Constant
from relayvm.ir.folding import is_large
from relayvm.ir.passes import PassContext, PassInstrument
from relayvm.ir.traversal import post_order

_OPERATORS = ("vm.block_matmul", "vm.packed_depthwise", "vm.winograd_filters")
_OPERATORS += ("vm.unbundle", "vm.unpack_panels", "vm.look_up")
_OPERATORS += ("vm.paired_panels", "vm.rounded_panels", "vm.roundable", "tree_ensemble")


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


_FORMATS = {
    value: name for name, value in vars(formats).items() if name.endswith(("PAIRS", "FOURS"))
}
_FORMATS |= {formats.PLAIN_WEIGHTS: "PLAIN_WEIGHTS"}

# A function of the compiler, and the path that a call of it shows, from its result and arguments.
_CALLS = [
    (few_rows.FewRows, "_by_dots", lambda *_: "few rows by dots"),
    (few_rows.FewRows, "_by_bands", lambda *_: "few rows by bands"),
    (few_queries.FewQueries, "score", lambda *_: "few queries"),
    (attention, "find_window", lambda *_: "skipped keys"),
    (tasks.Tasks, "in_parts", lambda cut, *_: cut.counts[-1] != 1 and "tasks in parts"),
    (loops, "side_by_side", lambda *_: "a stencil"),
    (loops, "turned_blocks", lambda *_: "a register transpose"),
    (loops, "interleaved_rows", lambda *_: "interleaved rows"),
    (loops, "parts_of", lambda parts, *_: parts and "a row in parts"),
    (elementary, "formula", lambda made, node: made is not None and f"{node.dtype} polynomials"),
    (packing, "choose_format", lambda chosen, *_: _FORMATS[chosen.weights]),
    (caches, "_halved", lambda *_: "a halved cache"),
]
_OPCODES = {"unwatched": "a native loop", "extend": "a store", "own": "an update in place"}


class _Passes(PassInstrument):
    def __init__(self, reached):
        self._reached = reached

    def run_after_pass(self, mod, info):
        if path_of := _PATHS_AFTER.get(info.name):
            self._reached.update(filter(None, map(path_of, _calls(mod))))


def _noting(function, path_of, reached):
    def call(*args):
        result = function(*args)
        reached.update(filter(None, [path_of(result, *args)]))
        return result

    return call


def compile_with_paths(module, **options):
    """The executable, and the paths that it has code for."""
    reached = set()
    with ExitStack() as stack:
        stack.enter_context(PassContext(instruments=[_Passes(reached)]))
        for owner, name, path_of in _CALLS:
            noting = _noting(getattr(owner, name), path_of, reached)
            stack.enter_context(patch.object(owner, name, noting))
        exe = vm.compile(module, **options)
    used = {x.opcode.name for f in exe._program.variants[0].functions for x in f.code}
    return exe, reached | {path for opcode, path in _OPCODES.items() if opcode in used}
