"""Saved models on an emulated aarch64, against NumPy, the interpreter and Transformers."""

import math
from collections import Counter

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.errors import ExecutionError, FormatError
from relayvm.ir.interpreter import interpret
from tests.aarch64 import random_programs
from tests.aarch64.machine import BASELINE, DOT_PRODUCTS, EmulatedMachine
from tests.compiler.test_targets import PROGRAMS, SIZES
from tests.compiler.witnesses import inputs_for
from tests.end_to_end import models
from tests.ops.samples import assert_agree
from tests.vm import test_state

pytestmark = pytest.mark.full

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((256, 200), np.float32) / 16
PRODUCT = "def @main(%x: Tensor[(n, 256), float32], %w: Tensor[(256, 200), float32]) {{ {} }}"
every_target = pytest.mark.parametrize("target", [BASELINE, DOT_PRODUCTS], ids=["neon", "dotprod"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_products_convolutions_and_attention(emulate, name):
    module = PROGRAMS[name]()
    machine = emulate(vm.compile(module, BASELINE), threads=2, guards="end")
    for n, m in SIZES:
        inputs = inputs_for(module, b=1, n=n, m=m)
        assert_agree(machine.run(*inputs), interpret(module, *inputs))


@pytest.mark.parametrize("page", [4096, 16384, 65536])
@pytest.mark.parametrize("mapped", [False, True])
def test_an_onnx_model_with_each_size_of_page(emulate, mapped, page):
    exe = vm.compile(relayvm.import_model(models.encoder()), BASELINE)
    machine = emulate(exe, mapped=mapped, options=["-p", str(page)])
    inputs = models.encoder_inputs(5, 7)
    pooled, _ = machine.run(*(inputs[port.name] for port in exe.inputs))
    models.assert_encoded(pooled.numpy(), inputs)


@every_target
def test_integer_products_are_exact(emulate, target):
    text = """def @main(%x: Tensor[(n, 256), uint8], %w: Tensor[(200, 256), int8]) {
      qnn.dense(%x, %w, 7, 0, 1f, 1f, units=200) }"""
    w = RANDOM.integers(-128, 128, (200, 256), np.int8)
    machine = emulate(vm.compile(relayvm.parse(text), target, {"w": w}), threads=3)
    for rows in (1, 5, 70):
        x = RANDOM.integers(0, 256, (rows, 256), np.uint8)
        np.testing.assert_array_equal(machine.run(x).numpy(), (x.astype(int) - 7) @ w.T)


@every_target
@pytest.mark.parametrize(
    ("bits", "least", "most"),
    [
        ({}, 0, 1e-6),
        ({"precision": 16}, 1e-6, 1e-3),
        ({"precision": 8}, 1e-3, 2e-2),
        ({"precision": 8, "weight_bits": 4}, 2e-2, 0.15),
    ],
    ids=str,
)
def test_each_precision_gives_one_answer_on_any_threads(emulate, target, bits, least, most):
    module = relayvm.parse(PRODUCT.format("nn.matmul(%x, %w)"))
    exe = vm.compile(module, target, {"w": WEIGHT}, **bits)
    x = np.random.default_rng(1).standard_normal((70, 256), np.float32)
    one, many = (emulate(exe, threads=threads).run(x).numpy() for threads in (1, 4))
    expected = x.astype(float) @ WEIGHT
    assert least < np.linalg.norm(one - expected) / np.linalg.norm(expected) < most
    assert one.tobytes() == many.tobytes()


def test_a_native_loop(emulate):
    text = """
    def @repeat(%h: Tensor[(1, 8), float32], %w: Tensor[(8, 8), float32], %left: int64)
        -> Tensor[(1, 8), float32] {
      if (%left == 0i64) { %h } else { @repeat(tanh(nn.matmul(%h, %w)) + 1f, %w, %left - 1i64) }
    }
    def @main(%h: Tensor[(1, 8), float32], %w: Tensor[(8, 8), float32], %trips: int64) {
      @repeat(%h, %w, %trips)
    }"""
    exe = vm.compile(relayvm.parse(text), BASELINE)
    assert "unwatched" in exe.bytecode
    machine, w, h = emulate(exe), WEIGHT[:8, :8], np.ones((1, 8))
    for trips in range(3000):
        if trips in (0, 1, 2, 3, 2999):
            found = machine.run(np.ones((1, 8)), w, trips).numpy()
            np.testing.assert_allclose(found, h, rtol=1e-6)
        h = np.tanh(h @ w) + 1


def test_data_types_closures_and_the_c_library(emulate):
    text = """
    type Chain { Link(float64, Chain), End }
    def @chain(%left: float64) -> Chain {
      if (%left == 0f64) { End } else { Link(%left, @chain(%left - 1f64)) }
    }
    def @each(%chain: Chain, %f: fn (float64) -> ()) -> () {
      match (%chain) { End => (), Link(%x, %rest) => { let %_ = %f(%x); @each(%rest, %f) } }
    }
    def @main(%count: float64) {
      let %total = ref(0f64);
      let %_ = @each(@chain(%count), fn (%x: float64) {
        ref_write(%total, ref_read(%total) + power(%x, 0.3f64))
      });
      ref_read(%total)
    }"""
    found = emulate(vm.compile(relayvm.parse(text), BASELINE)).run(1000).numpy()
    assert math.isclose(found, math.fsum(x**0.3 for x in range(1001)), rel_tol=1e-13)


def test_states_grow_apart_and_a_fault_loses_one(emulate):
    machine = emulate(vm.compile(relayvm.parse(test_state.TEXT), BASELINE))
    row = test_state.ROW
    first, second = (machine.new_state(row * n, [0, 0]) for n in (1, 10))
    for step in range(1, 200):
        assert [x.numpy() for x in first.invoke("main", row, [[0]])] == [4 + 4 * step, step]
    with pytest.raises(ExecutionError, match="index 2 is out of range"):
        first.invoke("main", row, [[2]])
    assert [x.numpy() for x in second.invoke("main", row, [[1]])] == [44, 0]


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_generation(emulate, family, monkeypatch):
    from tests.generation import models  # It imports PyTorch, which takes seconds.

    monkeypatch.setattr("relayvm.generation.generator.VirtualMachine", EmulatedMachine)
    exe = vm.compile(models.module_of(family), DOT_PRODUCTS)
    generator, prompt = relayvm.Generator(emulate(exe, threads=2)), models.prompt(21)
    tokens = list(generator.stream(prompt, max_new_tokens=12, stop=()))
    assert len(tokens) == 12
    models.assert_greedy(models.model_of(family), prompt, tokens)
    batch = generator.generate([models.prompt(3), prompt], max_new_tokens=12, stop=())
    assert batch[1] == tokens


def test_the_loader_knows_the_processor(emulate):
    module = PROGRAMS["uint8"]()
    with pytest.raises(FormatError, match="needs the missing features dotprod"):
        emulate(vm.compile(module, DOT_PRODUCTS), cpu="cortex-a72")
    with pytest.raises(FormatError, match="is for x86_64, not aarch64"):
        emulate(vm.compile(module, "llvm -mtriple=x86_64-linux-gnu"))
    exe = vm.compile(module, ["llvm -mtriple=x86_64-linux-gnu", DOT_PRODUCTS, BASELINE])
    inputs = inputs_for(module, n=9)
    for cpu in ("cortex-a53", "neoverse-n1"):
        assert_agree(emulate(exe, cpu=cpu).run(*inputs), interpret(module, *inputs))


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs(host, first):
    counts = Counter()
    for seed in range(first, first + 10):
        random_programs.check(host, seed, counts)
    assert counts["compared runs"] >= 30 and counts["runs with fewer bits"] >= 4
