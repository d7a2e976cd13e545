"""The importers with TVM's signatures and results: a module in graph form, and its parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from relayvm import frontend
from relayvm._lazy import needing
from relayvm.compat.passes import ToGraphNormalForm
from relayvm.compat.tvm._arrays import NDArray, array
from relayvm.errors import InputError, UnsupportedError
from relayvm.ir.expr import Expr, Function, Tuple, TupleGetItem, Var
from relayvm.ir.layouts import transformed
from relayvm.ir.module import IRModule
from relayvm.ir.traversal import bind
from relayvm.ir.types import Dim, TensorType, TupleType

_Imported: TypeAlias = tuple[IRModule, dict[str, NDArray]]


def _as_graph(module: IRModule, params: Mapping[str, Any]) -> _Imported:
    """Patterns match nested calls, and not chains of `let`."""
    return ToGraphNormalForm()(module), {name: array(value) for name, value in params.items()}


def from_onnx(model: Any, *args: Any, **options: Any) -> _Imported:
    return _as_graph(*frontend.from_onnx(model, *args, **options))


def from_tensorflow(graph: Any, *args: Any, **options: Any) -> _Imported:
    return _as_graph(*frontend.from_tensorflow(graph, *args, **options))


def from_keras(
    model: Any, shape: Mapping[str, Sequence[Dim]] | None = None, layout: str = "NCHW"
) -> _Imported:
    """With "NCHW", images have their channels first in `shape`, the inputs and the outputs."""
    if layout not in ("NCHW", "NHWC", "NWC", "NDHWC"):
        raise InputError(f'layout is "NCHW", "NHWC", "NWC" or "NDHWC", not {layout!r}')
    if layout != "NCHW":
        return _as_graph(frontend.import_model(model, shape), {})
    last = {k: (s[0], *s[2:], s[1]) if len(s) == 4 else s for k, s in (shape or {}).items()}
    module, _ = _as_graph(frontend.import_model(model, last), {})
    main = module["main"]
    images = {
        param: Var(param.name_hint, _channels_first(Var("", param.checked_type)).checked_type)
        for param in main.params
        if param.rank == 4
    }
    body = bind(main.body, {old: transformed(new, "NCHW", "NHWC") for old, new in images.items()})
    params = [images.get(param, param) for param in main.params]
    module["main"] = Function(params, _channels_first(body), attrs=main.attrs)
    return module, {}


def _channels_first(value: Expr) -> Expr:
    match value.checked_type:
        case TensorType(rank=4):
            return transformed(value, "NHWC", "NCHW")
        case TupleType(fields=fields):
            return Tuple([_channels_first(TupleGetItem(value, i)) for i in range(len(fields))])
    return value


def from_pytorch(
    script_module: Any, input_infos: Sequence[tuple[str, Any]], default_dtype: str = "float32"
) -> _Imported:
    """`input_infos` has `(name, shape)` or `(name, (shape, dtype))` for each input."""
    with needing("torch"):
        import torch

    if isinstance(script_module, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise UnsupportedError(
            "relayvm reads no TorchScript; pass the nn.Module without tracing it"
        )
    examples = []
    for _, info in input_infos:
        shape, dtype = info if info and isinstance(info[-1], str) else (info, default_dtype)
        examples.append(torch.ones(tuple(shape), dtype=getattr(torch, dtype)))
    module, _ = _as_graph(
        frontend.from_pytorch(script_module, examples, [None] * len(examples)), {}
    )
    main = module["main"]
    pairs = zip(main.params, input_infos, strict=True)
    renamed = {param: Var(name, param.checked_type) for param, (name, _) in pairs}
    module["main"] = Function([*renamed.values()], bind(main.body, renamed), attrs=main.attrs)
    return module, {}
