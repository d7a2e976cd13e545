"""What the export assumed of the inputs' sizes, as when Python branched on one.

PyTorch keeps these as Python source, such as `L['x'].size()[0] % 2 == 0`. It is read, never run.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch.utils import _pytree as pytree

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.torch.exporting import Arm
from relayvm.frontend.torch.registry import all_converters
from relayvm.frontend.torch.signature import require
from relayvm.sizes import Size

_OPERATORS = {
    **{"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "Pow": "pow"},
    **{"FloorDiv": "floordiv", "Mod": "mod", "USub": "neg", "Not": "not_"},
    **{"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"},
    **{"And": "and_", "Or": "or_", "BitAnd": "and_", "BitOr": "or_"},
}
_NOT_ONE = re.compile(r".* != 1|\(1 % .*\) != 0")
_FUNCTIONS = {"min": "sym_min", "max": "sym_max", "float": "sym_float", "int": "sym_int"}


def check_guards(block: Builder, arm: Arm, inputs: Sequence[Any]) -> None:
    """`inputs` are the leaves of the program's arguments."""
    reader = _Reader(block, _by_path(arm.program, inputs))
    for guard in arm.program._guards_code:
        if ".stride()" in guard or ".storage_offset()" in guard:
            continue  # Our tensors are dense, whatever the caller's are.
        is_about_one = _NOT_ONE.fullmatch(guard) and " or " not in guard and " and " not in guard
        # If the module itself asked, that is among the paths. Else it only chose among strides.
        if not (is_about_one and arm.paths):
            require(block, reader.holds(guard), guard)


def takes_path(block: Builder, arm: Arm, inputs: Sequence[Any]) -> Size:
    """Whether the module's Python would go one of the ways that gave this program."""
    reader = _Reader(block, _by_path(arm.program, inputs))
    taken = [sizes.product(map(reader.holds, path)) for path in arm.paths]
    return reduce(sizes.maximum, taken) if taken else 1


def path_text(path: Sequence[Any], separator: str) -> str:
    return separator.join(pytree.keystr([key]).strip(".[]'") for key in path)


def _by_path(program: Any, inputs: Sequence[Any]) -> dict[str, Any]:
    args, kwargs = pytree.tree_unflatten(torch.arange(len(inputs)), program.call_spec.in_spec)
    names = program.module_call_graph[0].signature.forward_arg_names or ()
    leaves = pytree.tree_leaves_with_path(dict(zip(names, args, strict=False)) | kwargs)
    found = {path_text(path, "_"): inputs[int(position)] for path, position in leaves}
    return found | {f"flat_args_{position}": value for position, value in enumerate(inputs)}


class _Reader:
    def __init__(self, block: Builder, inputs: dict[str, Any]) -> None:
        self._block, self._inputs = block, inputs

    def holds(self, guard: str) -> Any:
        try:
            return self.value(ast.parse(guard, mode="eval").body)
        except (KeyError, SyntaxError) as error:
            message = f"the export assumes {guard}, which cannot be checked"
            raise UnsupportedError(message) from error

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(axis)):
                return self.value(tensor).shape[axis]
            case ast.Subscript() | ast.Attribute():
                _, *path = _path(node)
                # What came through **kwargs has that name in front.
                is_own = "_".join(path) in self._inputs
                return self._inputs["_".join(path if is_own else path[1:])]
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return self._apply(_OPERATORS[type(op).__name__], a, b)
            case ast.UnaryOp(op, a):
                return self._apply(_OPERATORS[type(op).__name__], a)
            case ast.BoolOp(op, [*others, last]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(op, others)
                return self._apply(_OPERATORS[type(op).__name__], rest, last)
            case ast.IfExp(test, then, otherwise):
                return self._apply("sym_ite", test, then, otherwise)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [first, second, *others]):
                pair = ast.Call(node.func, [second, *others], []) if others else second
                return self._apply(_FUNCTIONS.get(name, name), first, pair)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [only]):
                return self._apply(_FUNCTIONS.get(name, name), only)
        raise KeyError(node)

    def _apply(self, name: str, *operands: ast.expr) -> Any:
        converter = all_converters()[f"python::{name}"]
        return converter.apply(self._block, None, list(map(self.value, operands)), {})


def _path(node: ast.expr) -> list[str]:
    match node:
        case ast.Subscript(whole, ast.Constant(key)) | ast.Attribute(whole, key):
            return [*_path(whole), str(key)]
        case ast.Name("L"):
            return ["L"]
    raise KeyError(node)
