"""Control flow and memory in compiled programs."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.errors import ExecutionError
from tests.compiler.witnesses import Witnesses, call, module_of, tensor, whole_numbers

ROW, ROWS = "Tensor[(n), float32]", "Tensor[(?, n), float32]"
MIB = 1 << 20


def limited(module, memory_limit, opt_level=3):
    module = relayvm.parse(module) if isinstance(module, str) else module
    executable = vm.compile(module, opt_level=opt_level)
    return vm.VirtualMachine(executable, threads=1, memory_limit=memory_limit)


def test_a_chain_of_kernels_takes_turns_in_two_slots():
    value = x = tensor("x", "n")
    for _ in range(20):
        value = value + 1.0
    machine = limited(module_of([x], value), 4 * MIB, opt_level=0)
    assert (machine.run(np.zeros(MIB // 4, np.float32)).numpy() == 20).all()
    with pytest.raises(ExecutionError, match="memory"):
        machine.run(np.zeros(MIB // 2, np.float32))


def test_a_slot_is_not_reused_while_a_view_of_it_is_needed():
    x = tensor("x", "n", 4)
    view = call("reshape", x + 1.0, [-1])
    later = call("reshape", ((x * 2.0) - 3.0) * x, [-1])
    Witnesses(module_of([x], view * later, call("reshape", view, [-1, 2]))).agree_at(n=5)


@pytest.mark.parametrize("opt_level", [0, 3])
@pytest.mark.parametrize("callee", ["@count", "@relay"])
def test_a_loop_runs_in_constant_memory(callee, opt_level):
    text = f"""
        def @relay(%i: int32, %x: {ROW}) -> {ROW} {{ @count(%i, %x) }}
        def @count(%i: int32, %x: {ROW}) -> {ROW} {{
          if (%i > 0) {{ {callee}(%i - 1, reverse(%x + 2f, axis=0) - 1f) }} else {{ %x }}
        }}
        def @main(%i: int32, %x: {ROW}) {{ @count(%i, %x) }}
    """
    result = limited(text, MIB // 4, opt_level).run(50_000, np.zeros(64, np.float32))
    assert (result.numpy() == 50_000).all()


@pytest.mark.parametrize("order", ["%b, %c, %a", "%b, %a, %c", "%c, %c, %a", "%a, %a + %b, %b"])
def test_a_loops_values_change_all_at_once(order):
    tensors = ", ".join(f"%{name}: Tensor[(?), float32]" for name in "abc")
    witnesses = Witnesses(f"""
        def @main(%i: int32, {tensors}) -> Tensor[(?), float32] {{
          if (%i > 0) {{ @main(%i - 1, {order}) }} else {{ concatenate((%a, %b, %c)) }}
        }}
    """)
    for trips in range(4):
        witnesses.agree(np.int32(trips), *(whole_numbers([n]) for n in (1, 3, 3)))


@pytest.mark.parametrize("opt_level", [0, 3])
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("@main(%i - 1, %a + %b, %a * 2)", [11, 10]),
        ("let %c = %a + 1; let %d = %a * %b; @main(%i - 1, %c, %d)", [4, 12]),
        ("let %c = %a + %b; @main(%i - 1, %c, %c)", [12, 12]),
        ("let %c = %a + %b; @main(%i - 1, %c, %a)", [7, 4]),
        ("let %c = %a + 1; if (%i > 1) { @main(%i - 1, %c, %b) } else { (%a, %c) }", [3, 4]),
    ],
)
def test_a_loops_scalars_are_not_overwritten_while_they_are_needed(step, expected, opt_level):
    text = f"""
        def @main(%i: int32, %a: int32, %b: int32) -> (int32, int32) {{
          if (%i > 0) {{ {step} }} else {{ (%a, %b) }}
        }}
    """
    results = limited(text, MIB, opt_level).run(3, 1, 2)
    assert [int(result.numpy()) for result in results] == expected


def test_a_loops_next_values_are_written_where_they_belong():
    text = "def @main(%i: int32, %a: float32) -> float32 {"
    text += "if (%i > 0) { @main(%i - 1, %a * 2f) } else { %a } }"
    assert " move " not in vm.compile(relayvm.parse(text)).bytecode


def test_a_size_that_a_loop_changes_is_checked_on_every_trip():
    witnesses = Witnesses(f"""
        def @grow(%i: int32, %fixed: {ROW}, %x: Tensor[(?), float32]) -> float32 {{
          let %same: {ROW} = %x;
          if (%i > 0) {{ @grow(%i - 1, %fixed, concatenate((%x, %x))) }} else {{ sum(%same) }}
        }}
        def @main(%i: int32, %x: {ROW}) {{ @grow(%i, %x, %x) }}
    """)
    witnesses.agree(np.int32(0), whole_numbers([3]))
    witnesses.refuse(np.int32(1), whole_numbers([3]))


def test_closures_keep_their_values_and_sizes():
    Witnesses(f"""
        def @twice(%f: fn (float32) -> float32, %y: float32) {{ %f(%f(%y)) }}
        def @main(%x: {ROW}) {{
          let %total = ref(0f);
          let %size = fn () {{ cast(from_sizes(values=[n]), dtype="float32") }};
          let %step = fn (%y: float32) {{
            ref_write(%total, ref_read(%total) + %y);
            sum(%x) + %y * %size()
          }};
          let %result = @twice(%step, 2f);
          (%result, ref_read(%total))
        }}
    """).agree(whole_numbers([5]))


def test_a_loop_hands_on_a_stack_that_it_made_and_appended_to():
    witnesses = Witnesses(f"""
        def @main(%i: int32, %stack: {ROWS}, %row: {ROW}) -> {ROWS} {{
          if (%i > 0) {{ @main(%i - 1, vm.append(negative(%stack), %row), %row) }} else {{ %stack }}
        }}
    """)
    witnesses.agree(np.int32(3), whole_numbers([2, 3]), whole_numbers([3]))


FILL = f"""
    def @fill(%i: int32, %stack: {ROWS}, %row: {ROW}) -> {ROWS} {{
      if (%i > 0) {{ @fill(%i - 1, vm.append(%stack, %row), %row + 1f) }} else {{ %stack }}
    }}
"""


@pytest.mark.parametrize(
    "use",
    [
        "(vm.append(%s, %row), vm.append(%s, negative(%row)))",
        "(vm.append(%s, %row), %s)",
        "let %view = reshape(%s, newshape=[-1]); (vm.append(%s, %row), %view)",
        "let %pair = (%s, %s); (@fill(2, %pair.0, %row), @fill(1, %pair.1, %row * 2f))",
        "let %r = ref(%s); let %t = vm.append(%s, %row); (%t, vm.append(ref_read(%r), %row * 2f))",
        "let %t = vm.append(%s, %row); (%t, sum(%s), vm.append(%given, %row * 2f))",
        "if (%i > 2) { vm.append(vm.append(%s, %row), sum(%s, axis=[0])) } else { %s }",
    ],
)
def test_appending_changes_no_stack_that_is_still_needed(use):
    witnesses = Witnesses(f"""{FILL}
        def @main(%i: int32, %given: {ROWS}, %row: {ROW}) {{
          let %s = @fill(%i, %given, %row); {use}
        }}
    """)
    for trips in (0, 1, 3, 6):
        witnesses.agree(np.int32(trips), whole_numbers([trips % 2, 3]), whole_numbers([3]))


def test_products_of_successive_rows_are_right_once_batched():
    witnesses = Witnesses("""
        def @main(%x: Tensor[(n, 2, 3), float32], %w: Tensor[(5, 3), float32]) {
          let %loop = fn (%i: Tensor[(), int64, [i]], %h: Tensor[(2, 5), float32])
              -> Tensor[(2, 5), float32] {
            if (%i < take(shape_of(%x, dtype="int64"), 0)) {
              %loop(%i + 1i64, nn.dense(take(%x, %i, axis=0), %w) - %h)
            } else { %h }
          };
          %loop(0i64, zeros(shape=[2, 5], dtype="float32"))
        }
    """)
    for n in (0, 1, 7):
        witnesses.agree_at(n=n)
