"""The plan and each of its passes, as Relay text in and the plan's text out."""

from textwrap import dedent

import pytest

import relayvm
from relayvm import debug
from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.plan import assign_arenas, assign_owners, build_plan, place_kernels
from relayvm.compiler.plan.text import format_plan
from relayvm.compiler.target import parse_target
from relayvm.ir.passes import run_passes
from relayvm.serialize.program import GPU, HOST

ROW = "Tensor[(n), float32]"


def plan_of(text, opt_level=1):
    return build_plan(run_passes(relayvm.parse(text), pipeline(parse_target("llvm")), opt_level))


def assert_text(plan, expected):
    assert format_plan(plan) == dedent(expected).strip()


def test_a_region_ends_where_data_decides_a_size():
    plan = plan_of(f"""def @main(%x: {ROW}, %y: Tensor[(3), float32]) {{
      let %joined = concatenate((%x, %y));
      let %hits = argwhere(%joined, dtype="int64");
      let %best = argmax(reshape(%hits, newshape=[-1]), axis=[0], dtype="int64");
      let %row = reshape(%hits, newshape=[1, -1]);
      (%best, %row) }}""")
    assert_text(
        plan,
        """
        @main(%x, %y):
          region:
            %joined = launch concatenate(%x, %y) on cpu
            %hits = launch argwhere(%joined) on cpu
          region:
            check is_negative(-n)
            %best = launch reshape_argmax(%hits) on cpu
            %row = view %hits as (1, n)
          %t = Tuple(%best, %row)
          return %t
        """,
    )


def test_a_branch_passes_what_it_owns_to_its_arms():
    plan = plan_of(f"""def @main(%c: bool, %x: {ROW}, %y: {ROW}, %rows: Tensor[(?, n), float32]) {{
      let %z = if (%c) {{ exp(%x) }} else {{ %y }};
      let %copy = vm.append(%rows, %z);
      (%copy, %rows) }}""")
    assert_text(
        assign_owners(plan),
        """
        @main(%c, %x, %y, %rows):
          %z = branch on %c
          then:
            release %c, %y
            region:
              %t = launch exp(%x) on cpu; release %x
            give %t; release %t
          else:
            release %c, %x
            give %y; release %y
          %copy = append(%rows, %z); release %z
          %t1 = Tuple(%copy, %rows); release %copy, %rows
          return %t1
        """,
    )


def test_a_loop_keeps_its_invariants_and_grows_its_stack_in_place():
    rows = "Tensor[(?, n), float32]"
    plan = plan_of(f"""def @main(%go: bool, %w: {ROW}, %rows: {rows}, %x: {ROW}) -> {rows} {{
      if (%go) {{ let %y = %x * %w; @main(False, %w, vm.append(%rows, %y), %y) }} else {{ %rows }}
    }}""")
    assert_text(
        assign_owners(plan),
        """
        @main(%go, %w, %rows, %x), a loop over %go, %rows, %x:
          branch on %go
          then:
            release %go
            region:
              %y = launch multiply(%x, %w) on cpu; release %x
            %t = append(%rows, %y) in place
            iterate(False, %w, %t, %y); release %t, %y
          else:
            release %go, %x
            return %rows
        """,
    )


def test_tensors_take_turns_in_an_arena():
    text = f"""def @main(%x: {ROW}) {{
      let %a = exp(%x); let %b = log(%a); let %c = tanh(%b); let %d = %c + %b; sin(%d) }}"""
    assert_text(
        assign_arenas(assign_owners(plan_of(text, opt_level=0))),
        """
        @main(%x):
          region, with slots of 4 * n, 4 * n, 4 * n bytes on cpu:
            %a in slot 0 = launch exp(%x) on cpu; release %x
            %b in slot 1 = launch log(%a) on cpu
            %c in slot 0 = launch tanh(%b) on cpu
            %d in slot 2 = launch add(%c, %b) on cpu
            %t = launch sin(%d) on cpu
          return %t
        """,
    )


MARKED = """def @main(%x: Tensor[(n, 5, 5), float32]) {
  let %a = exp(%x); let %b = on_device(%a, virtual_device="cpu");
  let %c = tanh(%b); let %d = det(%c); log(%d) }"""


def test_marked_and_serial_kernels_stay_on_the_host():
    assert_text(
        place_kernels(plan_of(MARKED)),
        """
        @main(%x):
          region:
            %a = launch exp(%x) on cpu; copy %x
          %b = on_device(%a) on cpu
          region:
            %c = launch tanh(%b) on cuda; copy %b
            %d = launch det(%c) on cpu; copy %c
            %t = launch log(%d) on cuda; copy %d
          return %t
        """,
    )


@pytest.mark.parametrize(("axes", "device"), [(1, GPU), (4, HOST)])
def test_a_kernels_sizes_count_among_the_arguments_that_a_gpu_limits(axes, device):
    shapes = [", ".join(f"n{part}_{axis}" for axis in range(axes)) for part in range(41)]
    params = ", ".join(f"%x{n}: Tensor[({shape}), int8]" for n, shape in enumerate(shapes))
    parts = ", ".join(f"%x{n}" for n in range(len(shapes)))
    plan = place_kernels(plan_of(f"def @main({params}) {{ stack(({parts})) }}"))
    assert [launch.device for launch in plan.launches()] == [device]


def test_the_debugger_reads_the_plan():
    module = relayvm.parse(MARKED)
    kernels = debug.kernels(module, "cuda")
    assert [kernel.device for kernel in kernels] == ["cpu", "cuda", "cpu", "cuda"]
    assert "define i32" in str(kernels[0].llvm)
    assert "launch exp(%x) on cpu" in str(debug.plan(module, "cuda"))


def test_groups_that_differ_only_in_their_names_are_equal():
    plan = plan_of(f"""def @main(%x: {ROW}, %y: Tensor[(m), float32], %z: Tensor[(m), float64]) {{
      (exp(%x), exp(%y), exp(%z)) }}""")
    first, second, third = (launch.instance for launch in plan.launches())
    assert first.group == second.group != third.group
    assert first.sizes != second.sizes
