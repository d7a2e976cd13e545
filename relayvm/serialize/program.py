"""What an image holds, as plain data. The compiler fills it in, and the writer lays it out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike, NDArray

from relayvm import dtypes
from relayvm.serialize.opcodes import Opcode

# The C library's functions of doubles that kernels may call, in the order of the table that they
# are handed. The order is part of the format.
MATH_FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "erf", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("pow", "fmod", "atan2"),
)

HOST, GPU = 0, 1  # The devices that bytecode names. Which GPU that is, a machine decides.
THREADS_PER_BLOCK = 256


@dataclass(frozen=True)
class Work:
    """What one `invoke_kernel` computes. Only the profiler reads it."""

    name: str = ""  # Its operators. Equal kernels are stored once, under the first one's name.
    sources: tuple[str, ...] = ()  # The user's names for all the nodes that were fused.
    flops: tuple[tuple[int, ...], ...] = ()  # A sum of terms: a coefficient times some registers.
    format: str = ""  # Its arithmetic, such as "int16". Files of version 1 do not say.


@dataclass(frozen=True)
class Instruction:
    """A label operand is a position in its function's `code`; other operands index the tables."""

    opcode: Opcode
    operands: tuple[int | tuple[int, ...], ...]
    source: str = ""  # The user's name for the node that this came from.
    work: Work = Work()


@dataclass(frozen=True)
class Function:
    """Arguments arrive in the first registers."""

    name: str
    parameters: int
    registers: int
    code: tuple[Instruction, ...]


@dataclass(frozen=True)
class Kernel:
    """`int32 kernel(int64 *words, Worker *worker, int64 first_task, int64 end_task)`.

    `words` holds the arguments (a tensor's address, or a scalar's bits) and then room for the
    scalar results. `Worker` is `{void *scratch; void **math; int64 details[4];}`. The status is 0,
    or the number of a fault, with the values that its message quotes left in `details`.

    On the GPU it is `void k<offset>(int64 *report, int64 launch, arguments...)`, and a task is a
    block. The first thread to fail leaves its status, `launch` and four details in `report`, and
    the scalar results follow those.
    """

    name: str
    offset: int  # Into the variant's machine code.
    arguments: int
    results: tuple[str, ...] = ()  # The scalar results' dtypes.
    device: int = 0


@dataclass(frozen=True)
class Fault:
    """A failure that compiled code can report. Each `{}` in `message` quotes the next detail."""

    source: str
    message: str


@dataclass(frozen=True)
class DeviceCode:
    """All of the GPU's kernels as a cubin, or as PTX for its architecture and any later one."""

    architecture: int  # As in sm_90.
    is_ptx: bool
    driver: int  # The minimum version, as `cuDriverGetVersion` counts.
    content: bytes


@dataclass(frozen=True)
class Layer:
    """A product or convolution of floats, and the bits that it was given. 0 is unchanged."""

    source: str
    weight_bytes: int  # As given. 0 unless the weights are constant.
    precision: int
    weight_bits: int


@dataclass(frozen=True)
class Accuracy:
    """What the user traded for speed."""

    precision: int = 32
    weight_bits: int = 0
    layers: tuple[Layer, ...] = ()
    tolerance: float = -1.0  # Negative without an error budget.
    error: float = 0.0  # As measured on the budget's samples.


@dataclass(frozen=True)
class Variant:
    """The program as compiled for one kind of processor."""

    target: str
    architecture: str
    features: tuple[str, ...]
    functions: tuple[Function, ...]
    kernels: tuple[Kernel, ...]
    faults: tuple[Fault, ...]
    machine_code: bytes  # Needs no relocation, given a base aligned to 4096 bytes.
    device_source: str = ""
    device_code: tuple[DeviceCode, ...] = ()  # The first that a GPU can run is loaded.
    accuracy: Accuracy = Accuracy()


class LooseName(str):
    """The name of a size that need not agree with others of that name. Each is its own symbol."""


@dataclass(frozen=True)
class ValueType:
    """The type of a value that crosses into or out of the VM.

    | kind      | name          | parts                         |
    |-----------|---------------|-------------------------------|
    | tensor    | the dtype     |                               |
    | tuple     |               | the fields                    |
    | data      | the data type | its type arguments            |
    | parameter | its name      |                               |
    | function  |               | the arguments, then the result|
    | reference |               | what it holds                 |
    """

    kind: Literal["tensor", "tuple", "data", "parameter", "function", "reference"]
    name: str = ""
    parts: tuple[ValueType, ...] = ()
    shape: tuple[int | str | None, ...] = ()  # Sizes with one name must agree; None is any size.
    position: int = -1  # A parameter's place among its data type's. At -1 it admits any value.


@dataclass(frozen=True)
class Constructor:
    name: str
    data_type: str
    tag: int  # Its position in its data type.
    fields: tuple[ValueType, ...]


@dataclass(frozen=True)
class Entry:
    """A function that a host may call."""

    name: str
    function: int  # The same index in every variant.
    inputs: tuple[tuple[str, ValueType], ...]
    result: ValueType
    output_names: tuple[str, ...]  # One for each field of a tuple result, or else just one.

    @property
    def outputs(self) -> tuple[tuple[str, ValueType], ...]:
        types = self.result.parts if self.result.kind == "tuple" else (self.result,)
        return tuple(zip(self.output_names, types, strict=True))


@dataclass(frozen=True)
class Program:
    entries: tuple[Entry, ...]
    constructors: tuple[Constructor, ...]
    constants: tuple[ArrayLike, ...]  # The writer makes each an array only when it gets there.
    variants: tuple[Variant, ...]


def register_bits(scalar: NDArray[Any]) -> int:
    """What a register holds for a scalar: its bits, extended as its sign asks, as an int64."""
    is_signed = scalar.dtype.name in dtypes.SIGNED or scalar.itemsize == 8
    return int.from_bytes(scalar.tobytes(), "little", signed=is_signed)
