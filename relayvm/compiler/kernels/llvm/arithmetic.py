"""The kernel language's operations as LLVM instructions.

In registers a bool is one bit and half precision is float32, which is rounded only when it is
stored or cast.
"""

from __future__ import annotations

import struct

from relayvm import dtypes
from relayvm.compiler.kernels.elementary import IN_LIBRARY
from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer, type_of
from relayvm.kernel.scalar import Literal
from relayvm.serialize.program import MATH_FUNCTIONS

# Instructions for floats, signed integers and unsigned integers.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "remainder": ("", "srem", "urem"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
}
_FLOAT_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")}
_FLOAT_INTRINSICS |= {"abs": "fabs", "round_even": "roundeven", "multiply_add": "fmuladd"}


def register_type(dtype: str) -> str:
    if dtype in dtypes.FLOATS:
        return "double" if dtype == "float64" else "float"
    return "i1" if dtype == "bool" else bits_type(dtype)


def memory_type(dtype: str) -> str:
    return register_type(dtype) if dtype in ("float32", "float64") else bits_type(dtype)


def bits_type(dtype: str) -> str:
    return f"i{8 * dtypes.itemsize(dtype)}"


def literal(node: Literal) -> Value:
    if node.dtype in dtypes.FLOATS:
        return Value(f"0x{struct.pack('>d', node.value).hex()}", register_type(node.dtype))
    return integer(int.from_bytes(node.bits, "little", signed=True), register_type(node.dtype))


def operate(f: FunctionWriter, operation: str, dtype: str, *args: Value) -> Value:
    """`operation` on operands of `dtype`."""
    if dtype in dtypes.FLOATS:
        return _on_floats(f, operation, *args)
    a, b = args[0], args[-1]
    is_signed = dtype in dtypes.SIGNED
    zero = integer(0, a.element)
    match operation:
        case "not":
            return f.binary("xor", a, integer(-1, a.element))
        case "negative":
            return f.binary("sub", zero, a)
        case "abs":
            return f.intrinsic("smax", a, f.binary("sub", zero, a)) if is_signed else a
        case "minimum" | "maximum":
            return f.intrinsic(("s" if is_signed else "u") + operation[:3], a, b)
        case "multiply_add":
            return f.binary("add", f.binary("mul", a, args[1]), b)
    instruction = _INSTRUCTIONS[operation][1 if is_signed else 2]
    if operation in ("divide", "remainder"):
        return _divide(f, instruction, a, b)
    if operation in ("shift_left", "shift_right"):
        return _shift(f, instruction, a, b)
    return f.binary(instruction, a, b)


def _on_floats(f: FunctionWriter, operation: str, *args: Value) -> Value:
    a, b = args[0], args[-1]
    if operation in _FLOAT_INTRINSICS:
        return f.intrinsic(_FLOAT_INTRINSICS[operation], *args)
    if operation == "negative":
        return f.pure(f"fneg {a}", a.element, a.lanes, a)
    if operation in ("minimum", "maximum"):
        # One instruction passes a NaN in `b` on. Only a NaN in `a` needs the second test.
        a, b = (b, a) if b.is_constant else (a, b)
        wins = f.binary("fcmp olt" if operation == "minimum" else "fcmp ogt", a, b)
        return f.select(f.binary("fcmp uno", a, a), a, f.select(wins, a, b))
    name = "fmod" if operation == "remainder" else operation.removeprefix(IN_LIBRARY)
    if name in MATH_FUNCTIONS:
        return _call_library(f, name, *args)
    return f.binary(_INSTRUCTIONS[operation][0], a, b)


def _divide(f: FunctionWriter, instruction: str, a: Value, b: Value) -> Value:
    """The processor traps on 0, which an inactive lane may hold, and on the least integer by -1."""
    zero, one = integer(0, a.element), integer(1, a.element)
    if b.is_constant and b.lanes == 1 and b.text not in ("0", "-1"):
        return f.binary(instruction, a, b)
    divisor = f.select(f.binary("icmp eq", b, zero), one, b)
    if max(a.lanes, b.lanes) > 1 and a.element != "i64":
        return _divide_as_floats(f, instruction, a, divisor)
    if instruction.startswith("u"):
        return f.binary(instruction, a, divisor)
    is_minus_one = f.binary("icmp eq", b, integer(-1, a.element))
    result = f.binary(instruction, a, f.select(is_minus_one, one, divisor))
    return f.select(is_minus_one, f.binary("sub", zero, result), result)


def _divide_as_floats(f: FunctionWriter, instruction: str, a: Value, b: Value) -> Value:
    """No vector instruction divides integers, but a float64 quotient of 32 bits never misleads."""
    reals = (f.convert(f"{instruction[0]}itofp", x, "double") for x in (a, b))
    quotient = f.convert("trunc", f.convert("fptosi", f.binary("fdiv", *reals), "i64"), a.element)
    return quotient if "div" in instruction else f.binary("sub", a, f.binary("mul", quotient, b))


def _shift(f: FunctionWriter, instruction: str, a: Value, b: Value) -> Value:
    last_bit = integer(int(a.element[1:]) - 1, a.element)
    if b.is_constant and b.lanes == 1 and 0 <= int(b.text) <= int(last_bit.text):
        return f.binary(instruction, a, b)
    shifted = f.binary(instruction, a, f.intrinsic("umin", b, last_bit))
    if instruction == "ashr":
        return shifted
    return f.select(f.binary("icmp ugt", b, last_bit), integer(0, a.element), shifted)


def _call_library(f: FunctionWriter, name: str, *args: Value) -> Value:
    """The C library's function of doubles, through the table that the VM hands to each kernel."""
    table = f.pure("load ptr, ptr %math", "ptr", 1)
    entry = f.pure(f"getelementptr ptr, {table}, i64 {MATH_FUNCTIONS.index(name)}", "ptr", 1)
    function = f.pure(f"load ptr, {entry}", "ptr", 1)
    wide = [f.convert("fpext", arg, "double") for arg in f.align(*args)]
    results = []
    for lane in range(wide[0].lanes):
        operands = ", ".join(str(f.lane(arg, integer(lane))) for arg in wide)
        results.append(f.emit(f"call double {function.text}({operands})", "double"))
    return f.convert("fptrunc", f.pack(results), args[0].element)


def cast(f: FunctionWriter, value: Value, source: str, target: str) -> Value:
    """A cast to anything but bool and half precision, which the caller expands."""
    element, sign = register_type(target), "s" if source in dtypes.SIGNED else "u"
    widens = dtypes.itemsize(target) >= dtypes.itemsize(source)
    if target in dtypes.FLOATS:
        between_floats = "fpext" if widens else "fptrunc"
        return f.convert(
            between_floats if source in dtypes.FLOATS else f"{sign}itofp", value, element
        )
    if source not in dtypes.FLOATS:
        return f.convert(("sext" if sign == "s" else "zext") if widens else "trunc", value, element)
    if value.lanes > 1 and dtypes.itemsize(target) <= 2:
        return _saturate_narrow(f, value, target)
    if value.lanes > 1 and target in dtypes.SIGNED:
        return _saturate_signed(f, value, target)
    result = Value("", element, value.lanes)
    name = f"fpto{'s' if target in dtypes.SIGNED else 'u'}i.sat.{result.suffix}.{value.suffix}"
    return f.pure(f.call(name, type_of(element, value.lanes), value), element, value.lanes, value)


def _saturate_narrow(f: FunctionWriter, value: Value, target: str) -> Value:
    """LLVM's saturating cast works lane by lane, which is too slow for quantising."""
    low, high, zero = (
        Value(f"{float(bound):.1f}", value.element) for bound in (*dtypes.limits(target), 0)
    )
    held = _on_floats(f, "minimum", _on_floats(f, "maximum", value, low), high)
    whole = f.convert("fptosi", f.select(f.binary("fcmp uno", held, held), zero, held), "i32")
    return f.convert("trunc", whole, register_type(target))


def _saturate_signed(f: FunctionWriter, value: Value, target: str) -> Value:
    """The greatest integer is no float, so what reaches the next one is chosen afterwards."""
    (least, greatest), element = dtypes.limits(target), register_type(target)
    low, high, zero = (
        Value(f"0x{struct.pack('>d', x).hex()}", value.element) for x in (least, -least, 0)
    )
    held = f.select(f.binary("fcmp olt", value, high), value, zero)
    whole = f.convert("fptosi", f.select(f.binary("fcmp ogt", held, low), held, low), element)
    return f.select(f.binary("fcmp oge", value, high), integer(int(greatest), element), whole)


def from_bits(f: FunctionWriter, bits: Value, dtype: str) -> Value:
    """A value as registers hold it, from the value as memory holds it."""
    if dtype == "bool":
        return f.binary("icmp ne", bits, integer(0, "i8"))
    if dtype == "float16":
        return f.convert("fpext", f.convert("bitcast", bits, "half"), "float")
    if dtype == "bfloat16":
        bits = f.binary("shl", f.convert("zext", bits, "i32"), integer(16, "i32"))
    return f.convert("bitcast", bits, register_type(dtype))
