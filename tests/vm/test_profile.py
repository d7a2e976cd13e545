"""The profiler counts what ran, under the user's names."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.serialize import writer
from relayvm.vm.profile import MAX_EVENTS
from tests.vm.assembly import read

LAYERS = """
def @main(%x: Tensor[(n, 48), float32], %w: Tensor[(48, 48), float32]) {
  %0 = nn.dense(%x, %w);
  %1 = nn.relu(%0);
  %2 = nn.dense(%1, %w);
  %3 = nn.relu(%2);
  argsort(%3)
}
"""

LOOP = """
def @main(%x: Tensor[(n), float32], %iterations: int64) -> Tensor[(n), float32] {
  if (less(0i64, %iterations)) { @main(add(%x, %x), subtract(%iterations, 1i64)) } else { %x }
}
"""


def machine_for(program, **options):
    module = relayvm.parse(program) if isinstance(program, str) else program
    return vm.VirtualMachine(vm.compile(module), **options)


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def by_name(profile):
    return {kernel.name: kernel for kernel in profile.kernels}


def flops(profile):
    return sum(kernel.flops for kernel in profile.kernels)


@pytest.mark.parametrize("rows", [1, 7, 100])
def test_a_loaded_file_reports_each_kernel(tmp_path, rows):
    vm.compile(relayvm.parse(LAYERS)).save(tmp_path / "layers.rvm")
    machine = vm.VirtualMachine(vm.load(tmp_path / "layers.rvm"), threads=1)
    x, w = floats(rows, 48), floats(48, 48)
    profile = machine.profile(x, w=w)

    np.testing.assert_array_equal(profile.result.numpy(), machine.run(x, w).numpy())
    layers, sort = by_name(profile)["dense_relu"], by_name(profile)["argsort"]
    assert (layers.calls, layers.threads) == (2, 1)
    assert layers.flops == 2 * (2 * rows * 48 * 48 + rows * 48)
    assert [source.split(":")[-2] for source in layers.sources] == ["3", "4", "5", "6"]
    assert (sort.calls, sort.flops) == (1, 0)
    assert 0 < profile.overhead_seconds < profile.seconds
    seconds = [kernel.seconds for kernel in profile.kernels]
    assert seconds == sorted(seconds, reverse=True)


@pytest.mark.parametrize("opt_level", [0, 3])
def test_flops_follow_the_definition_whatever_the_schedule(opt_level):
    x = relayvm.Var("x", relayvm.TensorType(["n", 8, "h", "w"], "float32"))
    convolution = relayvm.nn.conv2d(x, floats(20, 8, 3, 3), strides=(2, 2), padding=(1, 1))
    exe = vm.compile(relayvm.Function([x], convolution), opt_level=opt_level)
    profile = vm.VirtualMachine(exe).profile(floats(2, 8, 9, 14))
    assert flops(profile) == 2 * (2 * 20 * 5 * 7) * (8 * 3 * 3)


def test_broadcast_sizes_are_those_of_the_run():
    machine = machine_for(
        "def @main(%a: Tensor[(m), float32], %b: Tensor[(n), float32]) { %a * %b }"
    )
    assert flops(machine.profile(floats(1), floats(9))) == 9
    assert machine.profile(floats(0), floats(1)).kernels == ()


def test_totals_cover_a_loop_that_outruns_the_trace():
    iterations = MAX_EVENTS + 5
    profile = machine_for(LOOP).profile(np.zeros(3, "float32"), iterations)
    assert flops(profile) == 3 * iterations
    whole, *launches = json.loads(profile.chrome_trace())["traceEvents"]
    assert len(launches) == MAX_EVENTS
    calls = sum(kernel.calls for kernel in profile.kernels)
    assert whole["args"]["omitted_launches"] == calls - MAX_EVENTS


def test_the_trace_has_the_launches_in_order_within_the_call():
    profile = machine_for(LAYERS).profile(floats(5, 48), floats(48, 48))
    whole, *launches = json.loads(profile.chrome_trace())["traceEvents"]
    assert [launch["name"] for launch in launches] == ["dense_relu", "dense_relu", "argsort"]
    assert launches[0]["args"]["sources"] != launches[1]["args"]["sources"]
    times = [time for span in launches for time in (span["ts"], span["ts"] + span["dur"])]
    assert [0, *times, whole["dur"]] == sorted([0, *times, whole["dur"]])


def test_a_large_kernel_reports_its_threads():
    profile = machine_for(LAYERS, threads=2).profile(floats(2000, 48), floats(48, 48))
    assert by_name(profile)["dense_relu"].threads == 2


@pytest.mark.parametrize("threads", [1, 2])
def test_usable_threads_follow_from_the_tasks_on_any_machine(threads):
    machine = machine_for(LAYERS, threads=threads)
    small, large = (machine.profile(floats(n, 48), floats(48, 48)) for n in (1, 20_000))
    assert small.usable_threads == pytest.approx(1)
    assert 1 < large.usable_threads < max(kernel.usable_threads for kernel in large.kernels)
    assert by_name(large)["dense_relu"].usable_threads > 64


def test_names_stay_text():
    name = '=a,"b"\n\x1b[2J</script>'
    x = relayvm.Var("x", relayvm.TensorType([4], "float32"))
    call = relayvm.Call(relayvm.exp(x).op, [x], span=relayvm.Span(name))
    profile = machine_for(relayvm.Function([x], call)).profile(floats(4))

    assert json.loads(profile.json())["kernels"][0]["sources"] == [name]
    assert json.loads(profile.chrome_trace())["traceEvents"][1]["args"]["sources"] == [name]
    [row] = csv.DictReader(io.StringIO(profile.csv()))
    assert (row["name"], row["flops"], json.loads(row["sources"])) == ("exp", "4", [name])
    lines = str(profile).split("\n")
    assert [line.split()[0] for line in lines] == ["kernel", "exp", "VM", "total"]
    assert all(line.isprintable() for line in lines)


def test_bad_inputs_fail_as_in_a_run():
    with pytest.raises(relayvm.InputError, match='missing input "w"'):
        machine_for(LAYERS).profile(floats(5, 48))


@pytest.mark.parametrize("terms", [((1, 10**6),), ((1, -1),), ((),)])
def test_malformed_terms_count_nothing(terms):
    program = read(vm.compile(relayvm.parse(LAYERS)).save())
    [variant] = program.variants
    [main] = variant.functions
    code = tuple(replace(step, work=replace(step.work, flops=terms)) for step in main.code)
    variant = replace(variant, functions=(replace(main, code=code),))
    machine = vm.VirtualMachine(vm.load(writer.write(replace(program, variants=(variant,)))))
    assert flops(machine.profile(floats(5, 48), floats(48, 48))) == 0
