"""The Relay language: types, expressions, modules, and the tools that read and rewrite them."""

from relayvm._faces import hand_on as _hand_on

# What scripts take from `tvm.ir`.
__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "ir.module": "IRModule",
        "ir.op": "Op",
        "ir.equality": "assert_structural_equal structural_equal structural_hash",
    },
)
