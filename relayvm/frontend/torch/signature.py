"""The parameters of a graph, whose sizes PyTorch states with SymPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from relayvm import sizes
from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.torch.values import dtype_of
from relayvm.ir.blocks import with_symbols
from relayvm.ir.expr import Expr, Var
from relayvm.ir.types import Dim, TensorType
from relayvm.sizes import Size, Symbol


class Signature:
    """Collects parameters. Sizes that are equal in PyTorch share a symbol."""

    def __init__(self) -> None:
        self.params: list[Var] = []
        self._sizes: dict[Any, Size] = {}  # For each SymPy expression that an input's size has.
        self._aliases: list[tuple[Any, Size]] = []

    def tensor(
        self,
        name: str,
        example: Any,
        given: Sequence[Dim] | None = None,
        order: Sequence[int] | None = None,
    ) -> Var:
        """`given` may fix or name a size that the program leaves free. `order` permutes axes."""
        if given is not None and len(given) != example.dim():
            raise InputError(f'shape= gives "{name}" rank {len(given)}, not {example.dim()}')
        wanted = [None] * example.dim() if given is None else given
        shape = [self._dim(name, *pair) for pair in zip(example.shape, wanted, strict=True)]
        shape += [2] * example.is_complex()
        shape = [shape[axis] for axis in order] if order else shape
        self.params.append(Var(name, with_symbols(TensorType(shape, dtype_of(example.dtype)))))
        return self.params[-1]

    def _dim(self, name: str, stated: Any, given: Dim) -> Size:
        expression = _expression(stated)
        if isinstance(expression, int):
            if isinstance(given, int) and given != expression:
                raise InputError(
                    f'shape= gives "{name}" the size {given} where the program was exported for '
                    f"{expression} only; export it again with dynamic_shapes"
                )
            return expression
        default = Symbol.named(str(expression)) if expression.is_Symbol else Symbol("n")
        size = self._sizes.setdefault(expression, default if given is None else given)
        if given is not None and given != size:
            self._aliases.append((expression, given))
            return given
        return size

    def known(self, example: Any) -> Size | None:
        """The value of a symbolic integer, if the tensors so far determine it."""
        return self._translated(_expression(example)) if isinstance(example, torch.SymInt) else None

    def number(self, name: str, example: Any) -> Var:
        dtypes = {torch.SymInt: "int64", torch.SymBool: "bool", torch.SymFloat: "float64"}
        if type(example) not in dtypes:
            raise UnsupportedError(f'the input "{name}" is a {type(example).__name__}')
        self.params.append(Var(name, TensorType((), dtypes[type(example)])))
        return self.params[-1]

    def check(self, block: Builder, ranges: Any) -> None:
        """The program is right only for the sizes that it was exported for."""
        for expression, size in [*self._sizes.items(), *self._aliases]:
            stated = self._translated(expression, is_whole_known=expression.is_Symbol)
            if stated is not None and stated != size:
                require(block, sizes.equal(size, stated), f"a size must be {expression}")
            if (limits := ranges.get(expression)) is None:
                continue
            # PyTorch traces as if sizes were at least 2, and still runs those of 0 and 1.
            if limits.lower > 2:
                require(block, size >= int(limits.lower), f"{size} must be at least {limits.lower}")
            if limits.upper.is_Integer and limits.upper < 2**62:
                require(block, size <= int(limits.upper), f"{size} must be at most {limits.upper}")

    def _translated(self, expression: Any, is_whole_known: bool = True) -> Size | None:
        if isinstance(expression, int) or expression.is_Integer:
            return int(expression)
        if is_whole_known and expression in self._sizes:
            return self._sizes[expression]
        parts = [part for arg in expression.args if (part := self._translated(arg)) is not None]
        if len(parts) < len(expression.args) or not (expression.is_Add or expression.is_Mul):
            return None
        return sum(parts) if expression.is_Add else sizes.product(parts)


def _expression(size: Any) -> Any:
    expression = size if isinstance(size, int) else size.node.expr
    return int(expression) if isinstance(expression, int) or expression.is_Integer else expression


def require(block: Builder, condition: Size, message: str) -> None:
    block.require(condition, f"the program was exported for other sizes: {message}")


def as_value(block: Builder, param: Var) -> Expr | Size:
    """What a parameter that is a number stands for in the graph."""
    return param if param.dtype == "float64" else block.read_size(param, param.name_hint)
