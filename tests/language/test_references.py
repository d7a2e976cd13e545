import itertools

import numpy as np

PROGRAM = """
def @ordered(%x: int32) {
  let %r = ref(%x);
  let %before = ref_read(%r);
  ref_write(%r, %before * 2);
  let %between = ref_read(%r);
  ref_write(%r, %between + 1);
  (%before, %between, ref_read(%r))
}
def @separate(%x: int32) {
  let %a = ref(%x);
  let %b = ref(%x);
  let %alias = %a;
  ref_write(%alias, %x + 1);
  (ref_read(%a), ref_read(%b))
}
def @counter(%start: int32) {
  let %count = ref(%start);
  fn (%step: int32) { ref_write(%count, ref_read(%count) + %step); ref_read(%count) }
}
def @called_for_effect(%n: int32) {
  let %next = @counter(0);
  %next(%n);
  %next(%n);
  if (%n > 2) { %next(100); () } else { () };
  %next(0)
}
def @shared_node(%x: int32) {
  %0 = ref(%x);
  let %bump = fn () { ref_write(%0, ref_read(%0) + 1) };
  %bump();
  %bump();
  ref_read(%0)
}
def @knot(%n: int32) {
  let %self = ref(fn (%i: int32) { 0 });
  ref_write(%self, fn (%i: int32) { if (%i == 0) { 0 } else { %i + ref_read(%self)(%i - 1) } });
  ref_read(%self)(%n)
}
def @snapshot(%x: Tensor[(?), float32], %n: int32) {
  let %r = ref(%x);
  let %old = ref_read(%r);
  let %loop = fn (%i: int32) {
    if (%i < %n) {
      ref_write(%r, concatenate((ref_read(%r) + 1f, %x)));
      %loop(%i + 1)
    } else { () }
  };
  %loop(0);
  (%old, ref_read(%r))
}
def @new_cell(%x: int32) { ref(%x) }
def @exchange(%r: ref(int32), %x: int32) { let %old = ref_read(%r); ref_write(%r, %x); %old }
"""


def test_let_orders_reads_and_writes(load):
    assert load(PROGRAM).ordered(5) == (5, 10, 11)


def test_equal_cells_stay_separate_and_aliases_do_not(load):
    assert load(PROGRAM).separate(5) == (6, 5)


def test_calls_are_kept_for_their_effects(load):
    assert [load(PROGRAM).called_for_effect(n) for n in (2, 3)] == [4, 106]


def test_a_node_shared_with_a_closure_is_one_cell(load):
    assert load(PROGRAM).shared_node(5) == 7


def test_recursion_through_a_cell(load):
    assert load(PROGRAM).knot(10) == sum(range(11))


def test_a_value_that_was_read_does_not_change(load):
    assert load(PROGRAM).snapshot([1.0, 2.0], 2) == ([1, 2], [3, 4, 2, 3, 1, 2])


def test_state_lasts_between_calls_from_python(load):
    program = load(PROGRAM)
    counter, other = program.counter(10), program.counter(0)
    assert [np.asarray(counter(n)) for n in (1, 2, 3)] == [*itertools.accumulate([11, 2, 3])]
    assert np.asarray(other(1)) == 1
    cell = program.new_cell(1)
    assert [program.exchange(cell, x) for x in (2, 3)] == [1, 2]
