"""A host with many threads. ThreadSanitizer holds it to the memory model of C, not of x86."""

import os
import subprocess
from pathlib import Path

import pytest

import relayvm
from relayvm import vm
from tests.vm.native import run

pytestmark = pytest.mark.full

HOST = Path(__file__).with_name("threaded_host.c")
TEXT = """
def @main(%table: Tensor[(n, m), float32], %rows: Tensor[(k), int64]) {
  take(%table, %rows, axis=0, mode="fast") * 2f
}
def @pairs(%x: Tensor[(n, 1), float32]) { sum(abs(%x - transpose(%x))) }

type Counter { Counter(Tensor[(3), int64]) }
def @initial_state() { Counter(zeros(shape=[3], dtype="int64")) }
def @step(%counter: Counter) {
  match (%counter) { Counter(%last) => { let %next = %last + 1i64; (Counter(%next), %next) } }
}"""
RELAXED = {
    "load_atomic": "(place) __atomic_load_n(place, __ATOMIC_RELAXED)",
    "store_atomic": "(place, value) __atomic_store_n(place, value, __ATOMIC_RELAXED)",
    "add_atomic": "(place, amount) __atomic_add_fetch(place, amount, __ATOMIC_RELAXED)",
    "replace_atomic": "(place, old, value) __atomic_compare_exchange_n("
    "place, &(int64_t){old}, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.rvm"
    vm.compile(relayvm.parse(TEXT), ["llvm", "llvm -mtriple=aarch64-linux-gnu"]).save(path)
    return path


@pytest.mark.parametrize("kind", [None, "thread", "address", "aarch64"])
def test_threads_share_all_that_they_may(builder, model, kind):
    status, lines = run(*builder.program(HOST, kind), model)
    assert status == 0, lines
    steps, count = map(int, lines)
    assert count == steps > 50


@pytest.mark.parametrize("macro", RELAXED)
def test_an_atomic_that_orders_nothing_is_found(builder, model, macro):
    planted = f"#undef {macro}\n#define {macro}{RELAXED[macro]}"
    command = [*builder.program(HOST, "thread", planted=planted), model]
    environment = os.environ | {"TSAN_OPTIONS": "halt_on_error=1"}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert "ThreadSanitizer: data race" in finished.stderr
