"""Placing the decoding of narrow weights beside each use, where fusion can take it in."""

from __future__ import annotations

from collections.abc import Mapping

from relayvm import dtypes
from relayvm.compiler.analysis.access import continues_decoding
from relayvm.compiler.passes.cleanup import Folder
from relayvm.compiler.passes.ties import tied_tables
from relayvm.ir.expr import Call, Constant, Expr, Function, Tuple
from relayvm.ir.folding import decodes, is_large
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order
from relayvm.ops.vm.words import in_words, unpack_words

_MAX_WASTE = 1.05


@compiler_pass("DecodeAtUse", opt_level=1)
def decode_at_use(module: IRModule) -> IRModule:
    """Pack codes that are shorter than a byte into words, and decode in each block that reads.

    A table that is tied to a product's weights is read from those.
    """

    def change(function: Function) -> Function:
        tied = tied_tables(function)
        is_needed = tied or any(continues_decoding(node, ()) for node in post_order(function))
        return _Placer(tied).function(function) if is_needed else function

    return module.map_functions(change)


class _Placer(Rewriter):
    def __init__(self, tied: Mapping[Expr, Expr]) -> None:
        super().__init__()
        self._tied = tied
        self._decoders: dict[Expr, Expr] = {}  # Each one's nest of calls, down to the constants.
        self._unpacked: dict[Expr, Expr] = {}

    def rewrite(self, value: Expr) -> Expr:
        if not isinstance(value, Call):
            return value
        whole = value.with_children([self._nest(x, decodes(value)) for x in value.children()])
        if not continues_decoding(value, self._decoders):
            return whole
        self._decoders[atom := self.block.emit(whole)] = whole
        return atom

    def _nest(self, operand: Expr, is_decoded: bool) -> Expr:
        if isinstance(operand, Tuple):
            return Tuple([self._nest(x, is_decoded) for x in operand.fields])
        if operand in self._tied or isinstance(operand, Call):
            step = self._tied.get(operand, operand)
            return step.with_children([self._nest(x, True) for x in step.children()])
        is_large_constant = isinstance(operand, Constant) and is_large(operand)
        if is_decoded and is_large_constant and dtypes.bits(operand.dtype) in (2, 4):
            if operand not in self._unpacked:
                self._unpacked[operand] = _from_words(operand)
            return self._unpacked[operand]
        return self._decoders.get(operand, operand)


def _from_words(codes: Expr) -> Expr:
    """Vectors lie along the last axis, so words lie along an earlier one that is long enough."""
    count = 32 // dtypes.bits(codes.dtype)

    def waste(axis: int) -> float:
        length = codes.tensor_type.concrete_shape[axis]
        return max(-(-length // count) * count / length, _MAX_WASTE)

    axis = min([*reversed(range(codes.rank - 1)), codes.rank - 1], key=waste)
    with (folder := Folder()).scope():
        words = folder.block.emit(in_words(codes, axis, count))
    return unpack_words(words, axis, codes.shape[axis], codes.dtype)
