import math

import numpy as np

RECURSION = """
def @factorial(%n: int64) { if (%n == 0i64) { 1i64 } else { %n * @factorial(%n - 1i64) } }
def @is_even(%n: int32) { if (%n == 0) { True } else { @is_odd(%n - 1) } }
def @is_odd(%n) { if (%n == 0) { False } else { @is_even(%n - 1) } }
def @ackermann(%m: int32, %n: int32) {
  if (%m == 0) { %n + 1 } else {
    if (%n == 0) { @ackermann(%m - 1, 1) } else { @ackermann(%m - 1, @ackermann(%m, %n - 1)) }
  }
}
def @gcd(%a: int32, %b: int32) { if (%b == 0) { %a } else { @gcd(%b, mod(%a, %b)) } }
def @rotate(%n: int32, %a: int32, %b: int32, %c: int32) {
  if (%n == 0) { (%a, %b, %c) } else { @rotate(%n - 1, %b, %c, %a) }
}
def @depth(%n: int32) { if (%n == 0) { 0 } else { 1 + @depth(%n - 1) } }
def @pairs_below(%n: int32) {
  let %rows = fn (%i, %total) {
    let %columns = fn (%j, %sum) {
      if (%j < %i) { %columns(%j + 1, %sum + %i * %j) } else { %rows(%i + 1, %sum) }
    };
    if (%i < %n) { %columns(0, %total) } else { %total }
  };
  %rows(0, 0)
}
def @doubled(%x: Tensor[(2), float32], %n: int32) {
  let %grow = fn (%rows, %left) {
    if (%left == 0) { %rows } else { %grow(concatenate((%rows, %rows + 1f)), %left - 1) }
  };
  %grow(%x, %n)
}
"""


def test_recursion_without_return_types(load):
    program = load(RECURSION)
    assert [program.factorial(n) for n in (0, 1, 20)] == [1, 1, math.factorial(20)]
    assert [program.is_even(n) for n in range(5)] == [n % 2 == 0 for n in range(5)]
    assert [program.ackermann(2, n) for n in range(3)] == [2 * n + 3 for n in range(3)]


def test_a_tail_call_updates_its_arguments_together(load):
    program = load(RECURSION)
    assert program.gcd(a=1071, b=462) == math.gcd(1071, 462)
    for n in range(4):
        assert list(program.rotate(n, 5, 6, 7)) == np.roll([5, 6, 7], -n).tolist()


def test_recursion_goes_deeper_than_python(load):
    assert load(RECURSION).depth(2000) == 2000


def test_an_inner_loop_calls_the_outer_one(load):
    for n in (0, 1, 6):
        assert load(RECURSION).pairs_below(n) == sum(i * j for i in range(n) for j in range(i))


def test_a_carried_tensor_grows(load):
    rows = [1.0, 5.0]
    for n in range(4):
        assert load(RECURSION).doubled([1.0, 5.0], n) == rows
        rows += [x + 1 for x in rows]


CLOSURES = """
def @adder(%n: int32) { fn (%x: int32) { %x + %n } }
def @twice[A](%f: fn (A) -> A) -> fn (A) -> A { fn (%x: A) { %f(%f(%x)) } }
def @apply(%f: fn (int32) -> int32, %x: int32) { %f(%x) }
def @square(%x: int32) { %x * %x }
def @curried(%a: int32, %b: int32, %c: int32) {
  fn (%x) { fn (%y) { fn (%z) { %x * 100 + %y * 10 + %z } } }(%a)(%b)(%c)
}
def @chosen(%first: bool, %x: int32) {
  let %f = if (%first) { @adder(1) } else { @square };
  @twice(%f)(%x)
}
def @chained(%n: int32) {
  let %build = fn (%f, %i) {
    if (%i > %n) { %f } else { %build(fn (%x) { %f(%x) * 2 + %i }, %i + 1) }
  };
  %build(fn (%x: int32) { %x }, 1)(0)
}
def @sizer(%x: Tensor[(n, 2), float32]) { fn () { zeros(shape=[2 * n], dtype="int32") } }
def @countdown(%step: int32) {
  let %down = fn (%n: int32) -> int32 { if (%n < %step) { %n } else { %down(%n - %step) } };
  %down
}
def @paired(%x: int32) {
  let %both = (@adder(%x), fn (%y: float32) { %y * 0.5f });
  (%both.0(1), %both.1(3f))
}
"""


def test_closures_capture_values(load):
    program = load(CLOSURES)
    assert program.curried(1, 2, 3) == 123
    assert (program.chosen(True, 3), program.chosen(False, 3)) == (5, 81)
    assert program.chained(5) == sum(i * 2 ** (5 - i) for i in range(1, 6))
    assert program.paired(4) == (5, 1.5)


def test_python_calls_a_closure_and_passes_it_back(load):
    program = load(CLOSURES)
    add_two, add_five = program.adder(2), program.adder(5)
    assert (np.asarray(add_two(1)), np.asarray(add_five(1))) == (3, 6)
    assert program.apply(add_five, 10) == 15
    assert np.asarray(program.countdown(7)(45)) == 45 % 7


def test_a_closure_captures_sizes(load):
    program = load(CLOSURES)
    closures = [program.sizer(np.zeros((n, 2), "float32")) for n in (3, 0)]
    assert [closure().shape for closure in closures] == [(6,), (0,)]


def test_one_polymorphic_function_serves_several_types(load):
    program = load("""
        type Box[A] { Boxed(A) }
        def @swap[A, B](%pair: (A, B)) { (%pair.1, %pair.0) }
        def @pass[A, B](%f: fn (A) -> B, %x: A) { %f(%x) }
        def @nest[A](%x: A, %n: int32) -> int32 {
          if (%n == 0) { 0 } else { 1 + @nest((%x, %x), %n - 1) }
        }
        def @main(%n: int32, %x: Tensor[(?), float32]) {
          let %pick = fn [T](%c: bool, %a: T, %b: T) { if (%c) { %a } else { %b } };
          (
            @swap((%n, %x)),
            @pass(@swap, (%n > 0, (%n, ()))),
            @pass(Boxed, %x),
            %pick(%n > 0, %n, 7) + 1,
            %pick(%n < 0, %x, %x * 2f),
            @nest(%x, %n),
          )
        }""")
    assert program.main(3, [1.5]) == (([1.5], 3), ((3, ()), True), ("Boxed", [1.5]), 4, [3.0], 3)


def test_only_the_chosen_branch_runs(load):
    program = load("""
        def @forever(%n: int32) -> int32 { @forever(%n) }
        def @main(%n: int32) {
          if (%n > 0) { 12 / %n } else { if (%n == 0) { 0 } else { @forever(%n) } }
        }
    """)
    assert (program.main(4), program.main(0)) == (3, 0)
