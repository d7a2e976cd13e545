"""Converters: functions whose signature is the schema of the ATen operator that they stand for.

    @converts("add.Tensor", "add.Scalar")
    def add(node: Node, /, a: Number, b: Number, alpha: Number = 1) -> Expr: ...

A name is that of an overload in `torch.ops.aten`, in which `.default` may be left out, or else has
its namespace in front, as in `higher_order::cond`.

Before the `/` a converter may ask for the `block` that is being built and for its `node`. The
schema's arguments follow, with their defaults filled in: by position, and by name where the schema
makes them keyword-only. Those that say only where and how a result is stored are left out. A dtype
arrives as its name, and `values.py` says how the rest do.

The result is a value, or a sequence of them for several outputs, of which only those that the graph
uses are emitted. An operator with one output takes the first of a list. Each tensor is then cast to
the dtype that PyTorch gives it. To use a size that depends on data, `block.emit` it first.

A call that takes or gives a complex tensor needs a converter from `converts_complex`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch.utils import _pytree as pytree

from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import BaseConverter, import_all
from relayvm.frontend.recipes.complex_numbers import Complex
from relayvm.frontend.torch.values import dtype_of, is_complex

_Function = TypeVar("_Function", bound=Callable[..., Any])
# PyTorch has rules for these too, but does not apply them by default.
_ALSO_DECOMPOSED = (
    "dist",
    "narrow_copy",
    "permute_copy",
    "tril_indices",
    "triu_indices",
    "view_copy",
)
_STORAGE = ("device", "layout", "memory_format", "non_blocking", "pin_memory")


@dataclass(frozen=True)
class Node:
    """What PyTorch has worked out about a call."""

    fx: Any

    @property
    def dtype(self) -> str:
        """The dtype of the result, or of the first of several."""
        example = self.fx.meta["val"]
        return dtype_of((example[0] if isinstance(example, Sequence) else example).dtype)

    @property
    def common_dtype(self) -> str:
        """The dtype that its first two arguments are promoted to, as for a comparison."""
        examples = [x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in self.fx.args[:2]]
        stand_ins = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        return dtype_of(torch.result_type(*(stand_ins.get(type(x), x) for x in examples)))


class Converter(BaseConverter[Any]):
    prefix = ""  # Of the names that it is registered under.

    def __call__(
        self, block: Builder, fx: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if isinstance(fx.target, torch._ops.OpOverload):
            args, kwargs = self._by_schema(fx.target._schema, args, kwargs)
        return self.apply(block, fx, args, kwargs)

    def apply(self, block: Builder, fx: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.function(*self.context(block, Node(fx)), *args, **kwargs)

    def _by_schema(
        self, schema: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | {**kwargs}
        positional, named = [], {}
        for each in schema.arguments:
            value = given.get(each.name, each.default_value)
            value = dtype_of(value) if isinstance(value, torch.dtype) else value
            if each.name in _STORAGE:
                continue
            if not each.kwarg_only:
                positional.append(value)
            elif each.name in self.signature.parameters:
                named[each.name] = value
            elif value != each.default_value:
                raise UnsupportedError(f"the argument {each.name}={value!r} is not supported")
        return positional, named


class ComplexConverter(Converter):
    """Gets each complex tensor as a `Complex`, and may give such results."""

    prefix = "complex::"

    def __call__(
        self, block: Builder, fx: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        def opened(source: Any, value: Any) -> Any:
            if isinstance(source, list | tuple):
                return list(map(opened, source, value))
            is_pairs = isinstance(source, torch.fx.Node) and is_complex(source.meta.get("val"))
            return Complex.of_pairs(block, value) if is_pairs else value

        def joined(result: Any) -> Any:
            if isinstance(result, list):
                return list(map(joined, result))
            return result.pairs(block) if isinstance(result, Complex) else result

        named = {name: opened(fx.kwargs[name], value) for name, value in kwargs.items()}
        return joined(self.convert(block, fx, opened(fx.args, args), named))

    convert = Converter.__call__


_CONVERTERS: dict[str, Converter] = {}


def converts(*names: str, kind: type[Converter] = Converter) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        full = [kind.prefix + full_name(name) for name in names]
        if taken := _CONVERTERS.keys() & full:
            raise ValueError(f"{min(taken)} already has a converter")
        _CONVERTERS.update(dict.fromkeys(full, kind(function)))
        return function

    return register


converts_complex = partial(converts, kind=ComplexConverter)


def full_name(name: str) -> str:
    return (name if "::" in name else f"aten::{name}").removesuffix(".default")


def converter_name(node: Any) -> str:
    """Python's functions and the higher-order operators only pass complex tensors on."""
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    examples = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    has_complex = is_operator and any(map(is_complex, pytree.tree_leaves(examples)))
    return ComplexConverter.prefix * has_complex + name_of(node.target)


def name_of(target: Any) -> str:
    """The name that a node's target is registered under."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    return f"python::{getattr(target, '__name__', target)}"


@cache
def all_converters() -> Mapping[str, Converter]:
    import_all("relayvm.frontend.torch.converters")
    return _CONVERTERS


def decompositions() -> dict[Any, Any]:
    """PyTorch's rewrites for operators with no converter. Attention and norms must stay whole."""
    table = torch.export.default_decompositions().materialize()
    packets = [getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED]
    table |= torch._decomp.get_decompositions(packets)
    ours = {name.removeprefix(ComplexConverter.prefix) for name in all_converters()}
    return {op: rule for op, rule in table.items() if name_of(op) not in ours}
