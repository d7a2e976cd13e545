"""Constants, variables that are only read, assertions, and operators that pass values on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import Opaque
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.elementwise import isfinite
from relayvm.ops.reduction import all_


@converts("Const")
def const(*, value: np.ndarray[Any, Any] | Opaque | None, dtype: str) -> Expr:
    if isinstance(value, Opaque):
        return value
    return Constant(value) if value is not None and dtype in dtypes.ALL else Opaque(dtype, value)


@converts("Identity", "Snapshot", "DeepCopy", "StopGradient", "PreventGradient", "GuaranteeConst")
@converts("PlaceholderWithDefault", "ReadVariableOp")
def identity(x: Expr, *, message: str = "", shape: Any = None, dtype: str = "") -> Expr:
    """A variable's handle stands for its value."""
    return x


@converts("IdentityN")
def identity_n(values: Sequence[Expr]) -> Sequence[Expr]:
    return values


@converts("NoOp")
def no_op() -> list[Expr]:
    return []


@converts("EnsureShape")
def ensure_shape(block: Builder, /, x: Expr, *, shape: Sequence[int | None] | None) -> Expr:
    if shape is None:
        return x
    if len(shape) != x.rank:
        raise TypeCheckError(f"expected rank {len(shape)}, but got {x.checked_type}")
    pairs = zip(shape, x.shape, strict=True)
    return block.expect(x, [own if stated is None else stated for stated, own in pairs])


@converts("Assert")
def assert_(block: Builder, /, holds: Expr, data: Sequence[Expr], *, summarize: int) -> list[Expr]:
    texts = [x.content for x in data if isinstance(x, Opaque) and x.content is not None]
    words = [word.decode(errors="replace") for x in texts if x.dtype == object for word in x.flat]
    # The failing arm of a guard asserts a constant, so this must fail only when it is reached.
    block.failing_unless(holds, as_scalar(holds), " ".join(["assertion failed:", *words]))
    return []


@converts("CheckNumerics", "CheckNumericsV2")
def check_numerics(block: Builder, /, x: Expr, *, message: str) -> Expr:
    return block.checked(x, all_(isfinite(x)), f"{message}: a value is NaN or infinite")


@converts("StringFormat")
def string_format(
    values: Sequence[Expr], *, template: str, placeholder: str, summarize: int
) -> Expr:
    return Opaque("string", np.array(template.encode(), object))


@converts("PrintV2")
def print_(text: Expr, *, output_stream: str, end: str) -> list[Expr]:
    """A compiled program prints nothing."""
    return []
