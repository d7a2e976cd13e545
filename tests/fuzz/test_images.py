"""Wrong words in what version 2 added to a file are refused, or do no harm to what reads them."""

import json
import random
import struct
from collections import Counter

import numpy as np
import pytest

import relayvm
from relayvm import debug, vm
from relayvm.cli import main
from relayvm.errors import FormatError, InputError
from relayvm.ir.traversal import bind_params_by_name
from relayvm.serialize import opcodes
from relayvm.serialize.layout import Section
from tests.fuzz.damage import SEEDS, WORDS
from tests.vm.images import find_section, patched

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(2, 128)).astype("float32")
LAYERS = """
def @main(%x: Tensor[(2, 128), float32], %a: Tensor[(64, 128), float32],
          %b: Tensor[(128, 64), float32]) {
  nn.dense(nn.relu(nn.dense(%x, %a)), %b)
}"""
STATE = """
def @grow(%i: int32, %x: Tensor[(?, 2), int32]) -> Tensor[(?, 2), int32] {
  if (%i < 3) { @grow(%i + 1, concatenate((%x, ones(shape=[1, 2], dtype="int32")))) } else { %x }
}
def @write(%i: int32, %x: Tensor[(4), int32]) -> Tensor[(4), int32] {
  if (%i < 3) {
    @write(%i + 1, scatter_nd(%x, reshape(%i, newshape=[1, 1]), reshape(%i, newshape=[1])))
  } else { %x }
}
def @main(%x: Tensor[(n, 2), int32], %y: Tensor[(4), int32]) {
  (@grow(0, abs(%x)), @write(0, abs(%y)))
}
"""
RECORDS = Section.ACCURACY, Section.LAYERS, Section.LAUNCH_FORMATS
NEW_OPCODES = opcodes.EXTEND, opcodes.OWN, opcodes.INVOKE_MOVING, opcodes.UNWATCHED
FLOAT_BITS = np.array([np.nan, np.inf, -np.inf, -0.0, 5e-324, 1e308]).view("int64").tolist()


def damaged(rng, image, offsets):
    def odd_word(offset):
        (word,) = struct.unpack_from("<q", image, offset)
        near = [word ^ 1, word ^ 8, word // 2, rng.randrange(40)]
        return rng.choice(rng.choice([near, near, WORDS, FLOAT_BITS]))

    return patched(image, {at: odd_word(at) for at in rng.sample(offsets, rng.choice([1, 1, 2]))})


@pytest.fixture(scope="module", params=["bits", "budget"])
def layers(request):
    params = {"a": RNG.normal(size=(64, 128)), "b": RNG.normal(size=(128, 64))}
    params = {name: x.astype("float32") for name, x in params.items()}
    budget = {"tolerance": 0.05, "samples": [{"x": ROWS}]}
    options = budget if request.param == "budget" else {"precision": 8, "weight_bits": 4}
    bound = bind_params_by_name(relayvm.parse(LAYERS)["main"], params)
    module = relayvm.IRModule.from_expr(bound)
    return module, vm.compile(module, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_wrong_record_of_accuracy_changes_no_answer(seed, layers, tmp_path, capsys):
    (module, sound), rng, outcomes = layers, random.Random(seed), Counter()
    image, want, offsets = sound.save(), vm.VirtualMachine(sound).run(ROWS).numpy(), []
    for entry, row in (find_section(image, kind) for kind in RECORDS):
        assert row.size
        offsets += [*range(entry + 8, entry + 40, 8), *range(row.offset, row.offset + row.size, 8)]
    for _ in range(80):
        (path := tmp_path / "model.rvm").write_bytes(damaged(rng, image, offsets))
        try:
            exe = vm.load(path)
        except FormatError:
            outcomes["refused"] += 1
            continue
        outcomes["loaded"] += 1
        np.testing.assert_array_equal((machine := vm.VirtualMachine(exe)).run(ROWS).numpy(), want)
        profile = machine.profile(ROWS)
        assert profile.table() and profile.csv() and json.loads(profile.json())["kernels"]
        for each in (exe.stats, *exe.stats.get("layers", ())):
            assert each["precision"] in (8, 16, 32) and each["weight_bits"] in (None, 4, 8)
        assert main(["inspect", str(path)]) == 0 and capsys.readouterr().out
        if outcomes["loaded"] % 4 == 0:
            try:
                assert debug.plan(module, like=exe)
            except InputError as error:
                assert len(str(error)) < 300
    assert len(outcomes) == 2


@pytest.fixture(scope="module")
def state():
    """The image, and where its new instructions' words are."""
    exe = vm.compile(relayvm.parse(STATE))
    code = [each for function in exe._program.variants[0].functions for each in function.code]
    assert {each.opcode.name for each in code} >= {each.name for each in NEW_OPCODES}
    at, offsets = find_section(image := exe.save(), Section.CODE)[1].offset, []
    for each in code:
        length = 8 * (1 + sum(1 + len(x) if isinstance(x, tuple) else 1 for x in each.operands))
        offsets += range(at, at + length, 8) if each.opcode in NEW_OPCODES else []
        at += length
    return image, offsets


@pytest.mark.parametrize("seed", SEEDS)
def test_an_instruction_that_loads_names_only_its_own_registers(seed, state):
    """It is not run, since a kernel trusts the sizes that its code gives it."""
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(300):
        try:
            exe = vm.load(damaged(rng, *state))
        except FormatError:
            outcomes["refused"] += 1
            continue
        outcomes["loaded"] += 1
        assert exe.bytecode
        for function in exe._program.variants[0].functions:
            for each in function.code:
                pairs = zip(each.opcode.operands, each.operands, strict=True)
                named = [np.ravel(x) for operand, x in pairs if operand.kind.value in "rw"]
                assert all(0 <= x < function.registers for some in named for x in some)
    assert len(outcomes) == 2
