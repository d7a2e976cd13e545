"""One file for several targets."""

import pickle
import platform

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.cli import main
from relayvm.compiler.target import host_features, parse_target
from relayvm.errors import FormatError, InputError, UnsupportedError
from tests.vm.assembly import read

V3 = "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v3"
V4 = "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v4"
ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu=generic"
BEST_FIRST = (f"{V4}+zen", f"{V4}+vnni", V4, f"{V3}+vnni", V3, f"{ARM}+dotprod", ARM)

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((1000, 16), np.float32)
WEIGHT = RANDOM.standard_normal((16, 40), np.float32)
TEXT = """
def @main(%ids: Tensor[(n), int64], %table: Tensor[(1000, 16), float32],
          %twin: Tensor[(1000, 16), float32], %weight: Tensor[(16, 40), float32]) {
  let %rows = take(%table, %ids, axis=0) + take(%twin, %ids, axis=0);
  let %halve = fn (%y: Tensor[(n, 40), float32], %k: int32) -> Tensor[(n, 40), float32] {
    if (%k == 0) { %y } else { %halve(%y * 0.5f, %k - 1) }
  };
  %halve(nn.matmul(%rows, %weight), 3)
}
def @twice(%x: int32) { %x + %x }"""
PARAMS = {"table": TABLE, "twin": TABLE.copy(), "weight": WEIGHT}


@pytest.fixture(scope="module")
def exe():
    return vm.compile(relayvm.parse(TEXT), [V3, *reversed(BEST_FIRST)], PARAMS)


def test_the_best_code_is_picked_whatever_the_order(exe):
    assert exe.stats["targets"] == BEST_FIRST
    assert exe.stats["target"] == vm.compile(relayvm.const(1)).stats["target"]
    machine, ids = vm.VirtualMachine(exe), np.array([5, 999, 0])
    expected = 2 * TABLE[ids].astype(np.float64) @ WEIGHT / 8
    np.testing.assert_allclose(machine.run(ids).numpy(), expected, atol=1e-5)
    assert machine.invoke("twice", 21).numpy() == 42


@pytest.mark.parametrize("skipped", range(1, 5))
def test_a_file_without_the_best_code_uses_the_next_that_runs(skipped):
    targets = BEST_FIRST[skipped:]
    usable = [t for t in targets if host_features().issuperset(parse_target(t).processor.features)]
    image = vm.compile(relayvm.const(1), targets[::-1]).save()
    assert vm.load(image).stats["target"] == usable[0]


def test_equal_weights_are_stored_once(exe):
    assert exe.save().count(TABLE.tobytes()) == 1
    assert exe.stats["constant_bytes"] < 1.25 * TABLE.nbytes


def test_each_variant_is_what_its_target_alone_gives(exe):
    together = read(exe.save())
    for variant in together.variants:
        alone = read(vm.compile(relayvm.parse(TEXT), variant.target, PARAMS).save())
        assert variant.machine_code == alone.variants[0].machine_code
        assert loaded_constants(together, variant) == loaded_constants(alone, alone.variants[0])


def test_code_for_another_processor_is_saved_but_not_run(tmp_path):
    target, cause = (
        (ARM, "is for aarch64") if platform.machine() == "x86_64" else (V3, "is for x86")
    )
    foreign = vm.compile(relayvm.parse(TEXT), target, PARAMS)
    foreign.save(tmp_path / "model.rvm")
    image = (tmp_path / "model.rvm").read_bytes()
    assert image == vm.compile(relayvm.parse(TEXT), target, PARAMS).save()
    assert (foreign.stats["target"], foreign.outputs[0].shape) == (target, ("n", 40))
    assert "invoke_kernel" in foreign.bytecode
    copy = pickle.loads(pickle.dumps(foreign))
    assert copy.save() == image
    for attempt, source in [
        (vm.VirtualMachine, foreign),
        (vm.VirtualMachine, copy),
        (vm.load, image),
        (vm.load, tmp_path / "model.rvm"),
    ]:
        with pytest.raises(FormatError, match=f"no code for this processor: .*{cause}"):
            attempt(source)


def loaded_constants(program, variant):
    code = (instruction for function in variant.functions for instruction in function.code)
    numbers = [each.operands[1] for each in code if each.opcode.name == "load_const"]
    return [(program.constants[n].shape, program.constants[n].tobytes()) for n in numbers]


@pytest.mark.parametrize(
    ("target", "error"),
    [([], InputError), (None, InputError), ([V3, 3], InputError), ([V3, "z80"], UnsupportedError)],
)
def test_a_wrong_list_is_refused(target, error):
    with pytest.raises(error, match="target"):
        vm.compile(relayvm.const(1), target)


def test_the_command_line_repeats_the_option(tmp_path, capsys):
    model, file = tmp_path / "model.rly", tmp_path / "model.rvm"
    model.write_text("def @main(%x: float32) { %x + %x }")
    assert main(["compile", str(model), "-o", str(file), "--target", ARM, "--target", V3]) == 0
    assert main(["inspect", str(file)]) == 0
    used, other = (V3, ARM) if platform.machine() == "x86_64" else (ARM, V3)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {f"target {used}", f"other target {other}"} <= set(lines)
