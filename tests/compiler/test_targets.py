"""Code for processors other than this one."""

import re
from dataclasses import replace
from types import SimpleNamespace

import llvmlite.binding as llvm
import pytest

from relayvm import debug
from relayvm.compiler import driver
from relayvm.compiler.target import host_features, parse_target
from relayvm.errors import UnsupportedError
from relayvm.ir.interpreter import interpret
from relayvm.target import PROCESSORS
from tests.compiler.emulator import EmulatedProgram
from tests.compiler.test_attention import attention
from tests.compiler.test_products import packed
from tests.compiler.witnesses import Witnesses, call, inputs_for, module_of, tensor, weight
from tests.ops.samples import assert_agree


def convolutions():
    x = tensor("x", 1, 3, "n", "m")
    wide = call("nn.relu", call("nn.conv2d", x, weight(35, 3, 3, 3), padding=1))
    return module_of([x], call("nn.conv2d", wide, weight(35, 1, 3, 3), padding=1, groups=35))


def unpacked():
    a, b = tensor("a", "n", 5), tensor("b", "m", 5)
    return module_of([a, b], call("nn.dense", a, b))


def functions():
    x = tensor("x", "n", "m")
    curves = [call(name, x) for name in ("exp", "log", "tanh", "erf", "round", "sqrt")]
    return module_of([x], *curves, call("nn.softmax", x), call("argmax", x, 1))


def casts():
    x, i = tensor("x", "n", "m", dtype="float64"), tensor("i", "m", dtype="int64")
    narrow = [call("cast", x, dtype) for dtype in ("float16", "bfloat16", "int8", "uint64")]
    return module_of([x, i], *narrow, call("take", x, i, 1), call("floor_mod", i, 3))


PROGRAMS = {
    "float32": lambda: packed("float32", "n", 7, 70),
    "float64": lambda: packed("float64", "n", 7, 70),
    "uint8": lambda: packed("uint8", "n", 7, 70),
    "unpacked": unpacked,
    "convolutions": convolutions,
    "attention": lambda: attention("repaired"),
    "functions": functions,
    "casts": casts,
}
SIZES = [(1, 1), (2, 33), (3, 8), (9, 31), (17, 65), (33, 4)]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("processor", PROCESSORS, ids=lambda processor: processor.name)
@pytest.mark.sample(8)
def test_each_processors_tiles_on_this_one(processor, name, monkeypatch):
    """With its own instructions, if this one has them."""
    host = parse_target("llvm")
    if not host_features().issuperset(processor.features):
        shapes = {key: getattr(processor, key) for key in ("vector_bytes", "vector_registers")}
        processor = replace(host.processor, **shapes)
    target = replace(host, processor=processor)
    monkeypatch.setattr(driver, "parse_target", lambda text: target)
    witnesses = Witnesses(PROGRAMS[name](), levels=[3])
    for n, m in [*SIZES, (193, 2)]:
        witnesses.agree_at(b=1, n=n, m=m)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("cpu", [p.name for p in PROCESSORS if p.architecture == "x86_64"])
@pytest.mark.sample(5)
def test_x86_code_needs_nothing_outside_the_image(cpu, name):
    [variant] = driver.compile_program(
        PROGRAMS[name](), f"llvm -mtriple=x86_64 -mcpu={cpu}"
    ).variants
    assert variant.machine_code
    assert ("avx512f" in variant.features) == ("v4" in cpu)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(
    "processor", [p for p in PROCESSORS if p.architecture == "aarch64"], ids=lambda p: p.name
)
@pytest.mark.sample(8)
def test_aarch64_code_under_emulation(processor, name):
    module = PROGRAMS[name]()
    program = EmulatedProgram(module, processor)
    for n, m in SIZES:
        inputs = inputs_for(module, b=1, n=n, m=m)
        assert_agree(program.run(*inputs), interpret(module, *inputs))


@pytest.mark.parametrize("name", ["unpacked", "casts"])
def test_neon_is_given_no_masks(name):
    """LLVM would branch on each lane. A gather of all lanes needs no branch."""

    def masked(triple):
        kernels = debug.kernels(PROGRAMS[name](), f"llvm -mtriple={triple}")
        calls = re.findall(r"call .*@llvm\.masked.*", "".join(str(x.llvm) for x in kernels))
        return [call for call in calls if "splat (i1 1)" not in call]

    assert masked("x86_64") and not masked("aarch64")


AVX2 = "avx avx2 bmi bmi2 f16c fma lzcnt movbe popcnt sse4.2"
AVX512 = f"{AVX2} avx512bw avx512cd avx512dq avx512f avx512vl"


@pytest.mark.parametrize(
    ("architecture", "reported", "capabilities", "best", "baseline"),
    [
        ("x86_64", AVX2, -1, "x86-64-v3", "x86-64-v3"),
        ("x86_64", f"{AVX2} avxvnni", -1, "x86-64-v3+vnni", "x86-64-v3"),
        ("x86_64", AVX512, -1, "x86-64-v4", "x86-64-v3"),
        ("x86_64", f"{AVX512} avx512vnni", -1, "x86-64-v4+vnni", "x86-64-v3"),
        ("x86_64", f"{AVX512} avx512vnni avxvnni", -1, "x86-64-v4+vnni", "x86-64-v3"),
        ("x86_64", f"{AVX512} avx512vnni sse4a", -1, "x86-64-v4+zen", "x86-64-v3"),
        ("x86_64", f"{AVX2} sse4a", -1, "x86-64-v3", "x86-64-v3"),
        # AT_HWCAP on QEMU's Cortex-A72 and Neoverse N1. LLVM reports dotprod on neither.
        ("aarch64", "neon crc", 0x8FB, "generic", "generic"),
        ("aarch64", "neon crc lse", 0x119FFB, "generic+dotprod", "generic"),
    ],
)
def test_llvm_is_the_hosts_best_and_a_triple_the_baseline(
    architecture, reported, capabilities, best, baseline, monkeypatch
):
    features = {"avxvnni": False, **dict.fromkeys(reported.split(), True)}
    library = SimpleNamespace(getauxval=lambda key: {16: capabilities}[key.value])
    monkeypatch.setattr(llvm, "get_process_triple", lambda: f"{architecture}-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
    monkeypatch.setattr("ctypes.CDLL", lambda name: library)
    assert parse_target("llvm").processor.name == best
    assert parse_target(f"llvm -mtriple={architecture}-linux-gnu").processor.name == baseline


@pytest.mark.parametrize(
    "target",
    ["", "vulkan", "llvm -mcpu=z80", "llvm -mtriple=mips", "llvm -mtriple=x86_64-win32", "llvm -O"],
)
def test_an_unknown_target_is_named(target):
    with pytest.raises(UnsupportedError, match=f'"{target}"'):
        parse_target(target)


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("llvm -mtriple=x86_64 -mcpu=core-avx2", "x86-64-v3"),
        ("llvm -mtriple=x86_64 -mcpu=skylake-avx512 -num-cores=4", "x86-64-v4"),
        ("llvm -mtriple=x86_64 -mcpu=cascadelake --host=llvm", "x86-64-v4+vnni"),
        ("llvm -mtriple=x86_64 -mcpu=cascadelake -mattr=-avx512f", "x86-64-v3"),
        ("llvm -device=arm_cpu -mtriple=aarch64-linux-gnu -mattr=+neon", "generic"),
        ("llvm -mtriple=aarch64 -mcpu=cortex-a72 -mattr=+v8.2a,+dotprod", "generic+dotprod"),
        ("cuda -arch=sm_80 --host='llvm -mtriple=aarch64 -mcpu=neoverse-v2'", "generic+dotprod"),
    ],
)
def test_the_names_that_people_write(text, family):
    assert parse_target(text).processor.name == family
