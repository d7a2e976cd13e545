"""Compiling a `torch.nn.Module` into another. This needs the extra "torch"."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {"integrations.torch.compile": "compile", "integrations.torch.module": "CompiledModule"},
)
