"""Programs assembled by hand, with small kernels compiled by LLVM."""

import platform
from functools import cache

import llvmlite.binding as llvm

from relayvm import dtypes, vm
from relayvm.serialize.opcodes import OPCODES
from relayvm.serialize.program import (
    Constructor,
    Entry,
    Fault,
    Function,
    Instruction,
    Kernel,
    Program,
    ValueType,
    Variant,
)
from relayvm.serialize.reader import Reader
from relayvm.serialize.writer import write

ARCHITECTURE = {"arm64": "aarch64"}.get(platform.machine(), platform.machine())
BY_NAME = {opcode.name: opcode for opcode in OPCODES.values()}


def tensor(dtype, *shape):
    return ValueType("tensor", dtype, shape=shape)


def tuple_of(*fields):
    return ValueType("tuple", parts=fields)


def data(name, *arguments):
    return ValueType("data", name, arguments)


def function_of(*parts):
    return ValueType("function", parts=parts)


INT = tensor("int64")
VECTOR = tensor("float32", None)
ANY = ValueType("parameter", "A")
T = ValueType("parameter", "T", position=0)

CONS, NIL, SOME, NONE, LEAF, NODE = range(6)
CONSTRUCTORS = (
    Constructor("Cons", "List", 0, (T, data("List", T))),
    Constructor("Nil", "List", 1, ()),
    Constructor("Some", "Option", 0, (T,)),
    Constructor("None", "Option", 1, ()),
    Constructor("Leaf", "Tree", 0, (T,)),
    Constructor("Node", "Tree", 1, (data("Tree", T), data("Tree", T))),
)
FAULTS = (Fault("node {} one", "index {} is past {}"), Fault("", "no case fits"))


def op(name, *operands, source=""):
    operands = tuple(tuple(value) if isinstance(value, list) else value for value in operands)
    return Instruction(BY_NAME[name], operands, source)


def integer(register, value):
    return op("load_scalar", register, dtypes.ALL.index("int64"), value)


def new_tensor(register, dtype, shape, source=""):
    return op("alloc_tensor", register, 0, dtypes.ALL.index(dtype), shape, source=source)


def function(name, parameters, code, registers=16):
    return Function(name, parameters, registers, tuple(code))


def program(inputs, result, code, *, functions=(), kernels=(), constants=(), registers=16):
    """`main` is function 0. Each kernel is a key of KERNELS."""
    machine_code = b""
    rows = []
    for name in kernels:
        arguments, results, body = KERNELS[name]
        rows.append(Kernel(name, len(machine_code), arguments, results))
        machine_code += _compile(body)
    main = function("main", len(inputs), code, registers)
    variant = Variant(
        "test", ARCHITECTURE, (), (main, *functions), tuple(rows), FAULTS, machine_code
    )
    outputs = len(result.parts) if result.kind == "tuple" else 1
    entry = Entry("main", 0, tuple(inputs.items()), result, tuple(f"y{i}" for i in range(outputs)))
    return Program((entry,), CONSTRUCTORS, tuple(constants), (variant,))


def read(image):
    return Reader(memoryview(image)).program()


def machine(program, **options):
    return vm.VirtualMachine(vm.load(write(program)), **options)


def identity(type_, name="x"):
    return machine(program({name: type_}, type_, [op("ret", 0)]))


def doubling(cost=1):
    """y = x + x, with one task for each element."""
    code = [
        op("get_dim", 1, 0, 0),
        integer(2, cost),
        integer(3, 0),
        new_tensor(4, "float32", [1]),
        op("invoke_kernel", 0, 1, 2, 3, [0, 0, 4], [], [], source="double"),
        op("ret", 4),
    ]
    type_ = tensor("float32", "n")
    return program({"x": type_}, type_, code, kernels=["add"])


def _for_each_task(arguments, body):
    """`body` sees the arguments as %w0... and as pointers %p0..., and the task as %i."""
    loads = "".join(
        f"%at{n} = getelementptr i64, ptr %words, i64 {n}\n"
        f"%w{n} = load i64, ptr %at{n}\n"
        f"%p{n} = inttoptr i64 %w{n} to ptr\n"
        for n in range(arguments)
    )
    return f"""
        {loads}
        br label %task
      task:
        %i = phi i64 [%first, %entry], [%following, %next]
        {body}
      next:
        %following = add i64 %i, 1
        %more = icmp slt i64 %following, %end
        br i1 %more, label %task, label %done
      done:
        ret i32 0"""


def _kernel(arguments, body, results=()):
    return arguments, results, _for_each_task(arguments, body)


MANY = 200

KERNELS = {
    # p2[i] = p0[i] + p1[i]
    "add": _kernel(
        3,
        """%pa = getelementptr float, ptr %p0, i64 %i
        %pb = getelementptr float, ptr %p1, i64 %i
        %pc = getelementptr float, ptr %p2, i64 %i
        %a = load float, ptr %pa
        %b = load float, ptr %pb
        %c = fadd float %a, %b
        store float %c, ptr %pc
        br label %next""",
    ),
    # Fails with the details (p0[i], w1) unless p0[i] < w1.
    "bound": _kernel(
        2,
        """%place = getelementptr i64, ptr %p0, i64 %i
        %index = load i64, ptr %place
        %fits = icmp slt i64 %index, %w1
        br i1 %fits, label %next, label %fault
      fault:
        %detail0 = getelementptr i64, ptr %worker, i64 2
        %detail1 = getelementptr i64, ptr %worker, i64 3
        store i64 %index, ptr %detail0
        store i64 %w1, ptr %detail1
        ret i32 1""",
    ),
    # p0[i] = the address of the thread's scratch, and p1[i] += 1, after w2 idle iterations.
    "visit": _kernel(
        3,
        """%scratch = load ptr, ptr %worker
        br label %wait
      wait:
        %iteration = phi i64 [0, %task], [%iterations, %wait]
        store volatile i64 %iteration, ptr %scratch
        %iterations = add i64 %iteration, 1
        %again = icmp slt i64 %iterations, %w2
        br i1 %again, label %wait, label %note
      note:
        %where = getelementptr ptr, ptr %p0, i64 %i
        store ptr %scratch, ptr %where
        %visits = getelementptr i64, ptr %p1, i64 %i
        store i64 0, ptr %scratch
        atomicrmw add ptr %visits, i64 1 monotonic
        br label %next""",
    ),
    # p0[i] = 0
    "clear": _kernel(
        1,
        """%place = getelementptr i64, ptr %p0, i64 %i
        store volatile i64 0, ptr %place
        br label %next""",
    ),
    # The result is math[w0](w1, w2), on doubles.
    "math": _kernel(
        3,
        """%table_at = getelementptr ptr, ptr %worker, i64 1
        %table = load ptr, ptr %table_at
        %slot = getelementptr ptr, ptr %table, i64 %w0
        %f = load ptr, ptr %slot
        %a = bitcast i64 %w1 to double
        %b = bitcast i64 %w2 to double
        %y = call double %f(double %a, double %b)
        %result = getelementptr i64, ptr %words, i64 3
        store double %y, ptr %result
        br label %next""",
        results=("float64",),
    ),
    # The results are the last argument and the first.
    "ends": _kernel(
        MANY,
        f"""%result0 = getelementptr i64, ptr %words, i64 {MANY}
        %result1 = getelementptr i64, ptr %words, i64 {MANY + 1}
        store i64 %w{MANY - 1}, ptr %result0
        store i64 %w0, ptr %result1
        br label %next""",
        results=("int64", "int64"),
    ),
}


@cache
def _compile(body):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        reloc="pic", codemodel="small"
    )
    module = llvm.parse_assembly(
        "define i32 @kernel(ptr %words, ptr %worker, i64 %first, i64 %end) nounwind {\n"
        f"entry:\n{body}\n}}"
    )
    module.verify()
    sections = llvm.ObjectFileRef.from_data(target.emit_object(module)).sections()
    code = b"".join(section.data() for section in sections if section.is_text())
    return code + bytes(-len(code) % 64)
