"""A loop that one kernel repeats gives what its bytecode would, and stops where that would."""

import numpy as np
import pytest

import relayvm
from relayvm import debug, vm
from relayvm.compiler.kernels import native_loops
from relayvm.errors import ExecutionError
from tests.compiler.witnesses import Witnesses, whole_numbers

ROW = "Tensor[(w), float32]"
INT64_MAX = 2**63 - 1


@pytest.fixture(params=["long", "short"], autouse=True)
def slices(request, monkeypatch):
    """With short slices, the kernel and the bytecode take turns all through a small test."""
    if request.param == "short":
        monkeypatch.setattr(native_loops, "_SLICE", 100)


def native(text):
    witnesses = Witnesses(text)
    assert "a native loop" in str(debug.plan(witnesses.module))
    return witnesses


def counting(params, body, result, start):
    """`body` gives the next values of `params`, which start as `start`, %n times."""
    return f"""
        def @loop(%i: int64, %n: int64, {params}) {{
          if (%i < %n) {{ {body} }} else {{ {result} }}
        }}
        def @main(%n: int64, {params}) {{ @loop(0i64, %n, {start}) }}"""


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64", "float16", "float64"])
def test_scalars_keep_their_dtypes(dtype):
    body = f'@loop(%i + 1i64, %n, %b, %a - %b + cast(%i, dtype="{dtype}"), logical_not(%c))'
    params = f"%a: {dtype}, %b: {dtype}, %c: bool"
    loop = native(counting(params, body, "(%a, %b, %c)", "%a, %b, %c"))
    for count in (0, 1, 2, 13):
        loop.agree(np.int64(count), np.array(3, dtype), np.array(1, dtype), True)


@pytest.mark.parametrize("width", [0, 1, 5, 16, 37, 5000])
def test_tensors_change_places_all_at_once_and_the_inputs_stay(width):
    body = "@loop(%i + 1i64, %n, %b, %c, clip(%a + %b - %c, a_min=-9, a_max=9))"
    params = f"%a: {ROW}, %b: {ROW}, %c: {ROW}"
    loop = native(counting(params, body, "(%a, %b, %c)", "%a, %b, %a"))
    rows = [whole_numbers([width], seed=seed) for seed in range(3)]
    for count in (0, 1, 11):
        loop.agree(np.int64(count), *rows)
    loop.machines[-1].run(11, *rows)
    assert all((row == whole_numbers([width], seed=n)).all() for n, row in enumerate(rows))


def test_branches_give_values_and_leave_from_either_end():
    loop = native(f"""
        def @loop(%x: int64, %steps: int32, %row: {ROW}) -> (int32, {ROW}) {{
          let %next = if (floor_mod(%x, 2i64) == 0i64) {{ (%x / 2i64, %row) }}
                      else {{ (%x * 3i64 + 1i64, %row + 1f) }};
          if (%next.0 == 1i64) {{ (%steps, %next.1) }} else {{
            if (%steps > 90) {{ @loop(%next.0, %steps + 2, negative(%next.1)) }}
            else {{ @loop(%next.0, %steps + 1, %next.1) }}
          }}
        }}
        def @main(%x: int64, %row: {ROW}) {{ @loop(%x, 0, %row) }}""")
    for start in (2, 7, 27):
        loop.agree(np.int64(start), whole_numbers([3]))


def test_a_product_a_sort_and_a_scatter_run_inside():
    body = """let %mixed = sort(clip(nn.matmul(%x, %m), a_min=-2, a_max=2));
              let %at = reshape(floor_mod(%i, 8i64), newshape=[1, 1]);
              let %new = scatter_elements(%mixed, %at, full(1f, shape=[1, 1]), axis=1);
              @loop(%i + 1i64, %n, %new, %m)"""
    params = "%x: Tensor[(b, 8), float32], %m: Tensor[(8, 8), float32]"
    loop = native(counting(params, body, "%x", "%x, %m"))
    for batch in (1, 3, 20):
        loop.agree(np.int64(12), whole_numbers([batch, 8]), whole_numbers([8, 8], most=1))


@pytest.mark.parametrize("shape", ["", ", w"])
def test_only_the_iterations_that_append_add_rows(shape):
    row, stack = f"Tensor[({shape[2:]}), int16]", f"Tensor[(?{shape}), int16]"
    body = """if (floor_mod(%i, 3i64) == 0i64) { @loop(%i + 1i64, %n, %x + %x, %rows) } else {
              @loop(%i + 1i64, %n, %x + 1i16, vm.append(vm.append(%rows, %x), negative(%x))) }"""
    loop = native(counting(f"%x: {row}, %rows: {stack}", body, "%rows", "%x, %rows"))
    sizes = [5] if shape else []
    for count, given in ((0, 0), (1, 0), (9, 2), (3000, 0)):
        rows = whole_numbers([given, *sizes], "int16")
        if count < 100:
            loop.agree(np.int64(count), whole_numbers(sizes, "int16"), rows)
        else:
            plain, *_, fast = (m.run(count, np.ones(sizes, "int16"), rows) for m in loop.machines)
            np.testing.assert_array_equal(fast.numpy(), plain.numpy(), strict=True)


def test_a_failed_check_names_its_own_iteration():
    body = '@loop(%i + 1i64, %n, %x + take(%table, %i, mode="fast"), %table)'
    loop = native(counting(f"%x: float32, %table: {ROW}", body, "%x", "%x, %table"))
    loop.agree(np.int64(20), np.float32(0), whole_numbers([20]))
    loop.refuse(np.int64(30), np.float32(0), whole_numbers([20]), match="index 20 is out of range")


def test_a_counter_that_passes_int64_fails_as_it_would_in_bytecode():
    text = """
        def @loop(%i: Tensor[(), int64, [i]], %x: float32) -> float32 {
          if (%x < 50f) { @loop(%i + 1i64, %x + 1f) } else { %x + cast(%i, dtype="float32") }
        }
        def @main(%i: Tensor[(), int64, [i]]) { @loop(%i, 0f) }"""
    machine = native(text).machines[-1]
    assert machine.run(2**62 - 10).numpy() == np.float32(2**62)
    with pytest.raises(ExecutionError, match="overflows int64"):
        machine.run(INT64_MAX - 10)


def test_an_endless_loop_times_out_and_a_profile_sees_every_iteration():
    text = counting("%x: float32", "@loop(%i + 1i64, %n, sin(%x))", "%x", "%x")
    exe = native(text).optimised
    with pytest.raises(relayvm.Error, match="time"):
        vm.VirtualMachine(exe, timeout=0.02).run(INT64_MAX, 1.0)
    rows = vm.VirtualMachine(exe).profile(25, 1.0).kernels
    assert [row.calls for row in rows if "sin" in row.name] == [25]


@pytest.mark.parametrize(
    "step",
    [
        "concatenate((%x, %x))",
        'cast(reshape(argwhere(%x), newshape=[-1]), dtype="float32")',
        "@loop(0i64, 0i64, %x)",
    ],
)
def test_changing_sizes_and_calls_stay_in_bytecode(step):
    any_row = "Tensor[(?), float32]"
    text = counting(f"%x: {any_row}", f"@loop(%i + 1i64, %n, {step})", "%x", "%x")
    loop = Witnesses(text.replace(") {\n", f") -> {any_row} {{\n", 1))
    assert "native" not in str(debug.plan(loop.module))
    loop.agree(np.int64(3), whole_numbers([4]))
