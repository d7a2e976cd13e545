"""The instruction table. Encoder, verifier, disassembler and reference page derive from it.

An instruction is stored as 64-bit words: its opcode's number, then its operands in order. A list
operand is a count followed by that many words.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class Kind(Enum):
    """What an operand's word means. The letters spell an opcode's layout for the verifier."""

    READS = "r"  # a register
    WRITES = "w"  # a register, whose earlier value is released
    INTEGER = "i"  # any 64 bits
    INDEX = "n"  # not negative
    DTYPE = "t"  # a position in dtypes.ALL
    DEVICE = "d"  # 0 is the host, and 1 the GPU
    LABEL = "l"  # an instruction of the same function
    FUNCTION = "f"
    KERNEL = "k"
    CONSTANT = "c"
    CONSTRUCTOR = "a"
    FAULT = "e"


@dataclass(frozen=True)
class Operand:
    name: str
    kind: Kind
    is_list: bool


@dataclass(frozen=True)
class Opcode:
    number: int
    name: str
    effect: str
    operands: tuple[Operand, ...]
    falls_through: bool
    updates: bool  # Whether it also reads the register that it writes.


OPCODES: dict[int, Opcode] = {}


def _opcode(
    number: int,
    name: str,
    effect: str,
    *,
    ends: bool = False,
    updates: bool = False,
    **operands: Kind | list[Kind],
) -> Opcode:
    assert number not in OPCODES, f"{OPCODES[number].name} has the number {number}"
    layout = tuple(
        Operand(key, kind[0], True) if isinstance(kind, list) else Operand(key, kind, False)
        for key, kind in operands.items()
    )
    OPCODES[number] = Opcode(number, name, effect, layout, falls_through=not ends, updates=updates)
    return OPCODES[number]


_R, _W = Kind.READS, Kind.WRITES

# Registers
MOVE = _opcode(0, "move", "dst = src", dst=_W, src=_R)
KILL = _opcode(1, "kill", "release the registers' values", registers=[_W])
LOAD_CONST = _opcode(2, "load_const", "dst = constant", dst=_W, constant=Kind.CONSTANT)
LOAD_SCALAR = _opcode(
    3,
    "load_scalar",
    "dst = the scalar with these bits",
    dst=_W,
    dtype=Kind.DTYPE,
    bits=Kind.INTEGER,
)

# Control
GOTO = _opcode(4, "goto", "continue at target", ends=True, target=Kind.LABEL)
GOTO_UNLESS = _opcode(
    5, "goto_unless", "continue at target if test is 0", test=_R, target=Kind.LABEL
)
RET = _opcode(6, "ret", "return src", ends=True, src=_R)
INVOKE = _opcode(7, "invoke", "dst = function(args)", dst=_W, function=Kind.FUNCTION, args=[_R])
INVOKE_CLOSURE = _opcode(
    8,
    "invoke_closure",
    "dst = closure's function(its captures, args)",
    dst=_W,
    closure=_R,
    args=[_R],
)
TAIL_INVOKE = _opcode(
    9, "tail_invoke", "invoke in place of this frame", ends=True, function=Kind.FUNCTION, args=[_R]
)
TAIL_INVOKE_CLOSURE = _opcode(
    10,
    "tail_invoke_closure",
    "invoke_closure in place of this frame",
    ends=True,
    closure=_R,
    args=[_R],
)
CHECK = _opcode(
    11,
    "check",
    "fail with fault, quoting details, if test is 0",
    test=_R,
    fault=Kind.FAULT,
    details=[_R],
)
FATAL = _opcode(12, "fatal", "fail with fault", ends=True, fault=Kind.FAULT)

# Tensors
INVOKE_KERNEL = _opcode(
    13,
    "invoke_kernel",
    "run tasks 0 to tasks - 1, each about cost cycles and with scratch bytes per thread; "
    "results = the kernel's scalars; status n fails with faults[n - 1]",
    kernel=Kind.KERNEL,
    tasks=_R,
    cost=_R,
    scratch=_R,
    args=[_R],
    results=[_W],
    faults=[Kind.FAULT],
)
ALLOC_STORAGE = _opcode(
    14,
    "alloc_storage",
    "dst = an arena; slots[i] = the address in it of sizes[i] bytes, 64-byte aligned",
    dst=_W,
    device=Kind.DEVICE,
    sizes=[_R],
    slots=[_W],
)
ALLOC_TENSOR = _opcode(
    15,
    "alloc_tensor",
    "dst = a new tensor",
    dst=_W,
    device=Kind.DEVICE,
    dtype=Kind.DTYPE,
    shape=[_R],
)
RESHAPE_TENSOR = _opcode(
    16, "reshape_tensor", "dst = a view of tensor's first elements", dst=_W, tensor=_R, shape=[_R]
)
APPEND = _opcode(
    17,
    "append",
    "add the row at data to stack, in place if nothing else holds it; row_shape is the row's",
    updates=True,
    stack=_W,
    data=_R,
    row_shape=[_R],
)
GET_DIM = _opcode(18, "get_dim", "dst = tensor.shape[axis]", dst=_W, tensor=_R, axis=Kind.INDEX)
GET_ELEMENT = _opcode(
    19, "get_element", "dst = the scalar tensor.flat[index]", dst=_W, tensor=_R, index=Kind.INDEX
)

# Tuples, data types, closures and references
ALLOC_TUPLE = _opcode(20, "alloc_tuple", "dst = (fields)", dst=_W, fields=[_R])
ALLOC_ADT = _opcode(
    21, "alloc_adt", "dst = constructor(fields)", dst=_W, constructor=Kind.CONSTRUCTOR, fields=[_R]
)
GET_FIELD = _opcode(
    22, "get_field", "dst = object.fields[index]", dst=_W, object=_R, index=Kind.INDEX
)
GET_TAG = _opcode(23, "get_tag", "dst = the tag of object's constructor", dst=_W, object=_R)
ALLOC_CLOSURE = _opcode(
    24,
    "alloc_closure",
    "dst = function, with captures",
    dst=_W,
    function=Kind.FUNCTION,
    captures=[_R],
)
ALLOC_REF = _opcode(25, "alloc_ref", "dst = a new cell holding value", dst=_W, value=_R)
READ_REF = _opcode(26, "read_ref", "dst = what ref holds", dst=_W, ref=_R)
WRITE_REF = _opcode(27, "write_ref", "make ref hold value", ref=_R, value=_R)

# Sizes, counters and conditions. Comparisons give a bool and the rest an int64. Overflow fails.
ADD = _opcode(28, "add", "dst = a + b", dst=_W, a=_R, b=_R)
SUBTRACT = _opcode(29, "subtract", "dst = a - b", dst=_W, a=_R, b=_R)
MULTIPLY = _opcode(30, "multiply", "dst = a * b", dst=_W, a=_R, b=_R)
FLOOR_DIVIDE = _opcode(31, "floor_divide", "dst = a // b, or 0 if b is 0", dst=_W, a=_R, b=_R)
MINIMUM = _opcode(32, "minimum", "dst = min(a, b)", dst=_W, a=_R, b=_R)
MAXIMUM = _opcode(33, "maximum", "dst = max(a, b)", dst=_W, a=_R, b=_R)
LESS = _opcode(34, "less", "dst = a < b", dst=_W, a=_R, b=_R)
EQUAL = _opcode(35, "equal", "dst = a == b", dst=_W, a=_R, b=_R)
SELECT = _opcode(36, "select", "dst = b if test is 0, else a", dst=_W, test=_R, a=_R, b=_R)

# Randomness
ENTROPY = _opcode(37, "entropy", "dst = an int64 of new random bits", dst=_W)

# Devices
DEVICE_COPY = _opcode(
    38,
    "device_copy",
    "dst = src, copied to device if it is a tensor that is elsewhere",
    dst=_W,
    src=_R,
    device=Kind.DEVICE,
)

# Changing tensors in place
EXTEND = _opcode(
    39,
    "extend",
    "keep start rows of stack and fill it to shape from data, in place if nothing else holds it",
    updates=True,
    stack=_W,
    data=_R,
    start=_R,
    shape=[_R],
)
OWN = _opcode(
    40,
    "own",
    "give tensor this shape, and copy it if anything else holds it, so that a kernel may write it",
    updates=True,
    tensor=_W,
    shape=[_R],
)
INVOKE_MOVING = _opcode(
    41,
    "invoke_moving",
    "invoke, and release the moved registers before the function starts",
    dst=_W,
    function=Kind.FUNCTION,
    args=[_R],
    moved=[_W],
)

# Native loops
UNWATCHED = _opcode(
    42, "unwatched", "dst = src, or 0 if the run is stepped or profiled", dst=_W, src=_R
)
