"""The kernel language's types and operations in CUDA C.

A half-precision value is a float, which is rounded only when it is stored or cast.
"""

from __future__ import annotations

import math
import struct

from relayvm import dtypes
from relayvm.kernel.scalar import Literal

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_INFIX |= {"equal": "==", "less": "<", "less_equal": "<=", "and": "&", "or": "|", "xor": "^"}
_HELPERS = ("minimum", "maximum", "shift_left", "shift_right", "shuffle")
_LIBRARY = {"abs": "fabs", "round_even": "rint", "remainder": "fmod", "multiply_add": "fma"}
_LIBRARY |= {"decay": "exp"}
_ON_INTEGERS = {
    "add": "(u64){0} + (u64){1}",
    "subtract": "(u64){0} - (u64){1}",
    "multiply": "(u64){0} * (u64){1}",
    "multiply_add": "(u64){0} * (u64){1} + (u64){2}",
    "negative": "0 - (u64){0}",
    "abs": "{0} >= 0 ? (u64){0} : 0 - (u64){0}",
    "divide": "divide({0}, {1})",
    "remainder": "remainder_of({0}, {1})",
    "not": "~{0}",
}


def value_type(dtype: str) -> str:
    if dtype in dtypes.FLOATS:
        return "double" if dtype == "float64" else "float"
    return "bool" if dtype == "bool" else memory_type(dtype)


def memory_type(dtype: str) -> str:
    if dtype in ("float32", "float64"):
        return value_type(dtype)
    return f"{'i' if dtype in dtypes.SIGNED else 'u'}{8 * dtypes.itemsize(dtype)}"


def bits_type(dtype: str) -> str:
    return f"u{8 * dtypes.itemsize(dtype)}"


def integer(value: int) -> str:
    """An int64. C has no literal for the least one."""
    wrapped = (value + 2**63) % 2**64 - 2**63
    if wrapped == -(2**63):
        return f"({wrapped + 1}LL - 1)"
    return f"{wrapped}LL" if wrapped >= 0 else f"({wrapped}LL)"


def literal(node: Literal) -> str:
    if node.dtype not in dtypes.FLOATS:
        number = int.from_bytes(node.bits, "little", signed=node.dtype in dtypes.SIGNED)
        return f"({value_type(node.dtype)}){integer(number)}"
    is_wide = node.dtype == "float64"
    if math.isfinite(node.value):
        return f"({node.value!r}{'' if is_wide else 'f'})"
    bits = struct.pack(">d" if is_wide else ">f", node.value).hex()
    return f"reinterpret<{value_type(node.dtype)}>(0x{bits}{'ULL' if is_wide else 'U'})"


def operate(operation: str, dtype: str, *args: str) -> str:
    """`operation` on operands of `dtype`. The caller converts the result to its type."""
    if operation in _HELPERS:
        return f"{operation}({', '.join(args)})"
    if dtype == "bool" and operation == "not":
        return f"!{args[0]}"
    if dtype not in dtypes.FLOATS and operation in _ON_INTEGERS:
        return _ON_INTEGERS[operation].format(*args)
    if operation in _INFIX:
        return f" {_INFIX[operation]} ".join(args)
    if operation == "negative":
        return f"-{args[0]}"
    suffix = "" if dtype == "float64" else "f"
    return f"{_LIBRARY.get(operation, operation)}{suffix}({', '.join(args)})"


def cast(value: str, source: str, target: str) -> str:
    """A cast to anything but bool and half precision, which the caller expands."""
    kind = value_type(target)
    if source in dtypes.FLOATS and target not in dtypes.FLOATS:
        low, high = (f"({kind}){integer(int(limit))}" for limit in dtypes.limits(target))
        return f"saturate({value}, {low}, {high})"
    return f"({kind}){value}"


def from_memory(bits: str, dtype: str) -> str:
    if dtype == "bfloat16":
        return f"reinterpret<float>((u32){bits} << 16)"
    return {"bool": f"{bits} != 0", "float16": f"from_half({bits})"}.get(dtype, bits)
