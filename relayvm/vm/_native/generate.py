"""Writes the parts of the core that follow from tables. The build runs this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from relayvm import dtypes
from relayvm.serialize import layout
from relayvm.serialize.layout import Section
from relayvm.serialize.opcodes import OPCODES, Kind, Opcode
from relayvm.serialize.program import MATH_FUNCTIONS, THREADS_PER_BLOCK

_CONSTANTS = (
    *("VERSION", "CHECKED_FROM", "CONSTANT_ALIGNMENT", "POOL_ALIGNMENT"),
    *("SHARED", "ANY_SIZE", "FIRST_SYMBOL", "FIRST_OPTIONAL"),
)

# The CUDA driver's functions that the core calls, and their parameters. Each returns a CUresult.
_DRIVER_FUNCTIONS = {
    "cuDriverGetVersion": "int*",
    "cuInit": "unsigned",
    "cuGetErrorString": "int, const char**",
    "cuDeviceGetCount": "int*",
    "cuDeviceGet": "int*, int",
    "cuDeviceGetAttribute": "int*, int, int",
    "cuDevicePrimaryCtxRetain": "void**, int",
    "cuCtxPushCurrent_v2": "void*",
    "cuCtxPopCurrent_v2": "void**",
    "cuCtxSynchronize": "",
    "cuStreamCreate": "void**, unsigned",
    "cuStreamSynchronize": "void*",
    "cuMemPoolCreate": "void**, void*",
    "cuMemPoolSetAttribute": "void*, int, void*",
    "cuMemPoolTrimTo": "void*, size_t",
    "cuMemAllocFromPoolAsync": "char**, size_t, void*, void*",
    "cuMemFreeAsync": "char*, void*",
    "cuMemcpyHtoDAsync_v2": "char*, const char*, size_t, void*",
    "cuMemcpyDtoHAsync_v2": "char*, const char*, size_t, void*",
    "cuMemcpyDtoDAsync_v2": "char*, const char*, size_t, void*",
    "cuModuleLoadData": "void**, const void*",
    "cuModuleUnload": "void*",
    "cuModuleGetFunction": "void**, void*, const char*",
    "cuFuncSetAttribute": "void*, int, int",
    "cuLaunchKernel": f"void*, {'unsigned, ' * 7}void*, void**, void**",
}
# Those that only a machine with graphs needs.
_GRAPH_FUNCTIONS = {
    "cuGraphCreate": "void**, unsigned",
    "cuGraphAddKernelNode_v2": "void**, void*, void**, size_t, void*",
    "cuGraphInstantiateWithFlags": "void**, void*, unsigned long long",
    "cuGraphExecKernelNodeSetParams_v2": "void*, void*, void*",
    "cuGraphLaunch": "void*, void*",
    "cuGraphExecDestroy": "void*",
    "cuGraphDestroy": "void*",
}


def generate(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tables = [*_format(), *_sections(), *_opcodes(), *_dtypes(), *_math()]
    tables += _driver("Driver", "fill_driver", _DRIVER_FUNCTIONS)
    tables += _driver("GraphDriver", "fill_graph_driver", _GRAPH_FUNCTIONS)
    (folder / "tables.pxi").write_text("\n".join(tables) + "\n")
    (folder / "dispatch.pxi").write_text("\n".join(_dispatch()) + "\n")


def _format() -> Iterator[str]:
    yield f"cdef const int64_t MAGIC = {layout.MAGIC}"
    yield from _enum({name: getattr(layout, name) for name in _CONSTANTS})
    yield from _enum({"THREADS_PER_BLOCK": THREADS_PER_BLOCK})
    yield from _numbered("TYPE", layout.TYPE_KINDS)
    head = [(row.__name__, row._fields) for row in (layout.Header, layout.SectionRow)]
    for name, columns in (*head, *layout.ROWS.values()):
        yield f"cdef struct {name}:"
        yield from (f"    int64_t {column}" for column in columns)


def _sections() -> Iterator[str]:
    items = {
        **dict.fromkeys(Section, "char"),
        **dict.fromkeys(layout.WORD_SECTIONS, "int64_t"),
        **{kind: row.name for kind, row in layout.ROWS.items()},
    }
    yield from _numbered("SECTION", [kind.name for kind in Section])
    yield "cdef struct Tables:"
    yield from (f"    {items[kind]}* {kind.name.lower()}" for kind in Section)
    yield from _lookup("const char*", "section_name", {k: f'"{k.name.lower()}"' for k in Section})
    yield from _lookup("int64_t", "item_bytes", {k: f"sizeof({items[k]})" for k in Section})
    letters = {kind: "".join(row.columns.values()) for kind, row in layout.ROWS.items()}
    yield from _lookup("const char*", "column_letters", {k: f'"{v}"' for k, v in letters.items()})


def _opcodes() -> Iterator[str]:
    def letters(opcode: Opcode) -> str:
        return "".join(o.kind.value.upper() if o.is_list else o.kind.value for o in opcode.operands)

    table = OPCODES.items()
    yield from _enum({f"OP_{opcode.name.upper()}": number for number, opcode in table})
    yield from _lookup("const char*", "opcode_name", {n: f'"{o.name}"' for n, o in table})
    yield from _lookup("const char*", "operand_letters", {n: f'"{letters(o)}"' for n, o in table})
    # An instruction's length without the items of its lists.
    yield from _lookup("int64_t", "fixed_words", {n: str(1 + len(o.operands)) for n, o in table})
    yield from _lookup("bint", "falls_through", {n: str(o.falls_through) for n, o in table})


def _dtypes() -> Iterator[str]:
    yield from _numbered("DTYPE", dtypes.ALL)
    yield from _lookup("const char*", "dtype_name", dict(enumerate(f'"{d}"' for d in dtypes.ALL)))
    sizes = "".join(f"\\x{dtypes.itemsize(dtype):02x}" for dtype in dtypes.ALL)
    yield "cdef inline int64_t dtype_bytes(int64_t dtype) noexcept nogil:"
    yield f'    return (<const char*>b"{sizes}")[dtype]'


def _math() -> Iterator[str]:
    yield "cimport libc.math"
    yield from _enum({"MATH_COUNT": len(MATH_FUNCTIONS)})
    yield "cdef void list_math_functions(void** table) noexcept nogil:"
    yield from (f"    table[{i}] = <void*>libc.math.{f}" for i, f in enumerate(MATH_FUNCTIONS))


def _driver(struct: str, filler: str, functions: Mapping[str, str]) -> Iterator[str]:
    """A struct of the driver's functions, named without their versions, and what fills it."""
    fields = {symbol: symbol.removesuffix("_v2") for symbol in functions}
    yield f"cdef struct {struct}:"
    for symbol, field in fields.items():
        yield f"    int (*{field})({functions[symbol]}) noexcept nogil"
    yield f"cdef bint {filler}({struct}* found, void* library) noexcept nogil:"
    for symbol, field in fields.items():
        yield f'    (<void**>&found.{field})[0] = dlfcn.dlsym(library, "{symbol}")'
    yield "    return " + " and ".join(f"found.{field} != NULL" for field in fields.values())


def _dispatch() -> Iterator[str]:
    """The interpreter's loop. It decodes operands and calls the handler named after the opcode."""
    start = [
        "    cdef int64_t* pc = run.pc",
        "    cdef Value* registers = run.registers",
        "    cdef Step step = FAILED",
    ]
    yield from ["cdef Step dispatch(Run* run) noexcept nogil:", *start]
    yield "    while True:"
    yield from (f"        {line}" for line in _cases())
    yield "        if step != NEXT:"
    yield "            if step != JUMPED:"
    yield "                return step"
    yield "            pc = run.pc"
    yield "            registers = run.registers"

    # One iteration of that loop, for the stepper. Being apart, it adds no test to a normal run.
    yield from ["cdef Step dispatch_one(Run* run) noexcept nogil:", *start]
    yield from (f"    {line}" for line in _cases())
    yield "    return step"


def _cases() -> Iterator[str]:
    yield "opcode = pc[0]"
    for index, opcode in enumerate(OPCODES.values()):
        yield f"{'elif' if index else 'if'} opcode == {opcode.number}:"
        yield from (f"    {line}" for line in _case(opcode))


def _case(opcode: Opcode) -> Iterator[str]:
    arguments = ["run"]
    yield "pc += 1"
    for index, operand in enumerate(opcode.operands):
        if operand.is_list:
            arguments.append(f"list_{index}")
            yield f"list_{index} = list_at(pc)"
            yield "pc += 1 + pc[0]"
        else:
            is_register = operand.kind in (Kind.READS, Kind.WRITES)
            arguments.append(f"registers + word_{index}" if is_register else f"word_{index}")
            yield f"word_{index} = pc[0]"
            yield "pc += 1"
    yield "run.pc = pc"
    yield f"step = op_{opcode.name}({', '.join(arguments)})"


def _enum(members: Mapping[str, int]) -> Iterator[str]:
    yield "cdef enum:"
    yield from (f"    {name} = {value:d}" for name, value in members.items())


def _numbered(prefix: str, names: Iterable[str]) -> Iterator[str]:
    return _enum({f"{prefix}_{name.upper()}": i for i, name in enumerate([*names, "count"])})


def _lookup(result: str, name: str, table: Mapping[int, str]) -> Iterator[str]:
    """A function for a table: the library for C hosts has no start-up code to fill an array."""
    yield f"cdef {result} {name}(int64_t key) noexcept nogil:"
    for key, value in table.items():
        yield f"    if key == {key:d}: return {value}"
    yield f"    return {'NULL' if result.endswith('*') else 0}"
