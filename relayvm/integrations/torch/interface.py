"""From a Python call to an executable's inputs, and from its outputs back to the result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from relayvm.errors import InputError
from relayvm.frontend.torch.caches import caches_in, kinds_for, register
from relayvm.integrations.torch.tensors import as_pairs


class Interface:
    """It pickles, as a part of the compiled module."""

    # For a program that depends on strides, each tensor's order of axes and its offset.
    _layouts: Sequence[tuple[tuple[int, ...], int]] = ()
    _cache_kinds: Sequence[type] = ()

    def __init__(
        self,
        module: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        program: Any,
        needs_strides: bool,
    ) -> None:
        signature = inspect.signature(module.forward)
        # Annotations need not pickle.
        parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        self.signature = inspect.Signature(parameters)
        # The program takes the leaves of its arguments in the order that the example gave them.
        given = self._named(args, {}) | self._named((), kwargs)
        nodes = program.graph.find_nodes(op="placeholder")
        pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
        examples = iter(n.meta["val"] for n, spec in pairs if spec.kind == InputKind.USER_INPUT)
        self._arguments = {}
        for name, value in given.items():
            leaves, structure = pytree.tree_flatten(value)
            fixed = [_expectation(next(examples), leaf) for leaf in leaves]
            self._arguments[name] = structure, fixed
        tensors = filter(torch.is_tensor, pytree.tree_leaves(list(given.values())))
        self._layouts = list(map(_layout_of, tensors)) if needs_strides else []
        self._result = program.call_spec.out_spec
        self._kinds = [_kind_of(x) for x in program.graph.output_node().args[0]]
        self._cache_kinds = kinds_for(program.call_spec.in_spec, self._result)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        for kind in self._cache_kinds:
            register(kind)

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            bound = self.signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(f"the compiled module's arguments do not fit: {error}") from None
        kinds = {name: self.signature.parameters[name].kind for name in bound}
        named = {k: v for k, v in bound.items() if kinds[k] is not inspect.Parameter.VAR_KEYWORD}
        return {name: value for name, value in named.items() if name not in kwargs} | {**kwargs}

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        given, inputs = self._named(args, kwargs), []
        for name in given.keys() - self._arguments.keys():
            if not _is_same(given[name], self._default(name)):
                raise InputError(f'the module was compiled without "{name}"; add it to the example')
        for name, (structure, fixed) in self._arguments.items():
            if (value := given.get(name, self._default(name))) is inspect.Parameter.empty:
                raise InputError(f'the argument "{name}" is missing')
            try:
                leaves = structure.flatten_up_to(value)
            except ValueError as error:
                raise InputError(f'"{name}" is not built like the example: {error}') from None
            for leaf, expected in zip(leaves, fixed, strict=True):
                if expected == _VARIES:
                    inputs.append(leaf)
                elif expected == _COMPLEX:
                    if not (torch.is_tensor(leaf) and leaf.is_complex()):
                        raise InputError(f'the module was compiled for complex tensors in "{name}"')
                    inputs.append(as_pairs(leaf))
                elif not _is_same(leaf, expected[0]):
                    raise InputError(
                        f'the module was compiled for "{name}" of {expected[0]!r} only'
                    )
        self._check_layouts(inputs)
        return inputs

    def _check_layouts(self, inputs: Sequence[Any]) -> None:
        for (order, start), x in zip(self._layouts, filter(torch.is_tensor, inputs), strict=False):
            if x.dim() != len(order):
                return  # The run says so.
            if not x.permute(order).is_contiguous() or x.storage_offset() != start:
                raise InputError(
                    "the module uses as_strided or the like, so its inputs must lie in memory "
                    "as the example's did, with no gaps"
                )

    def _default(self, name: str) -> Any:
        parameter = self.signature.parameters.get(name)
        return parameter.default if parameter else inspect.Parameter.empty

    def unflatten(
        self, outputs: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """The result of a call. The caches that it was given are brought up to date."""
        rest = iter(outputs)
        leaves = [None if kind == "none" else _RESULTS[kind](next(rest)) for kind in self._kinds]
        result = pytree.tree_unflatten(leaves, self._result)
        if self._cache_kinds:
            given = self._named(args, kwargs)
            caches = caches_in([given.get(name) for name in self._arguments])
            for old, new in zip(caches, caches_in(result), strict=False):
                vars(old).update(vars(new))
                new.__dict__ = vars(old)  # In PyTorch they are one object.
        return result


_RESULTS: dict[str, Callable[[Any], Any]] = {
    "tensor": lambda x: x,
    "complex": torch.view_as_complex,
    "number": torch.Tensor.item,
    "truth": bool,
}
_SYMBOLIC = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_VARIES: tuple[Any, ...] = ()  # In place of the one value that the export fixed an argument to.
_COMPLEX = "complex"  # It varies too, and crosses as pairs.


def _expectation(example: Any, leaf: Any) -> Any:
    if _kind_of(example) == "complex":
        return _COMPLEX
    return _VARIES if isinstance(example, _SYMBOLIC) else (leaf,)


def _layout_of(tensor: Any) -> tuple[tuple[int, ...], int]:
    return tensor.dim_order(), tensor.storage_offset()


def _is_same(given: Any, fixed: Any) -> bool:
    """2 is not 2.0, nor 1 True: they give results of different dtypes."""
    kinds = bool, float, torch.Tensor
    is_alike = all(isinstance(given, kind) == isinstance(fixed, kind) for kind in kinds)
    return given is fixed or (is_alike and not torch.is_tensor(given) and given == fixed)


def _kind_of(output: Any) -> str:
    example = output.meta.get("val") if isinstance(output, torch.fx.Node) else output
    if isinstance(example, bool | torch.SymBool):
        return "truth"
    if torch.is_tensor(example):
        return "complex" if example.is_complex() else "tensor"
    return "none" if example is None else "number"
