import numpy as np
import pytest

import relayvm

PROGRAM = """
def @pair(%a: Tensor[(n), int32], %b: Tensor[(n), int32]) { %a + %b }
def @unrelated(%x: Tensor[(n), int32], %y: Tensor[(m), int32]) { (@pair(%y, %y), @pair(%x, %x)) }
def @related(%x: Tensor[(?), int32], %y: Tensor[(?), int32]) { @pair(%x, %y) }
def @found(%x: Tensor[(?), int32]) {
  let %where: Tensor[(k, 1), int32] = argwhere(%x);
  ones(shape=[k + 1], dtype="int32")
}
def @checked(%x: Tensor[(n), int32], %y: Tensor[(?), int32]) {
  let %z: Tensor[(2 * n), int32] = %y;
  %z
}
def @doubling(%x: Tensor[(?), int32], %i: int32) -> Tensor[(?), int32] {
  if (%i == 0) { %x } else { @doubled(concatenate((%x, %x)), %i - 1) }
}
def @doubled(%x: Tensor[(?), int32], %i: int32) -> Tensor[(4), int32] { @doubling(%x, %i) }
def @doubled_later(%x: Tensor[(?), int32], %i: int32) { @doubled(%x, %i) }
def @doubled_unchecked() -> Tensor[(2), int32] { ones(shape=[2], dtype="int32") }
def @promised(%x: Tensor[(?), int32]) -> Tensor[(2), int32] { %x }
def @passed_on(%x: Tensor[(?), int32]) -> Tensor[(1), int32] { @related(%x, %x) }
def @per_arm(%first: bool, %x: Tensor[(?), int32], %y: Tensor[(?), int32]) {
  let %chosen = if (%first) {
    let %a: Tensor[(k), int32] = %x; zeros(shape=[k], dtype="int32")
  } else {
    let %b: Tensor[(k), int32] = %y; ones(shape=[k], dtype="int32")
  };
  let %c: Tensor[(k), int32] = concatenate((%x, %y));
  (%chosen, ones(shape=[k], dtype="int32"))
}
def @captured(%x: Tensor[(n), int32], %y: Tensor[(?), int32]) {
  let %f = fn (%z: Tensor[(n), int32]) { %z };
  %f(%y)
}

type Holder { Any(Tensor[(?), int32]), Two(Tensor[(2), int32]) }
def @narrowed(%x: Tensor[(?), int32]) { Two(%x) }
def @matched(%x: Tensor[(?), int32]) {
  match? (Any(%x)) { Any(%y: Tensor[(k), int32]) => ones(shape=[2, k], dtype="int32") }
}
def @matched_again(%x: Tensor[(n), int32], %y: Tensor[(?), int32]) {
  match? (Any(%y)) { Any(%z: Tensor[(n), int32]) => %z }
}
def @written(%x: Tensor[(2), int32], %y: Tensor[(?), int32]) {
  let %r = ref(%x);
  ref_write(%r, %y);
  ref_read(%r)
}
"""


def test_each_call_binds_its_own_sizes(load):
    assert load(PROGRAM).unrelated([1], [2, 3]) == ([4, 6], [2])


def test_let_and_patterns_bind_sizes(load):
    program = load(PROGRAM)
    for x in ([], [0, 0], [3, 0, 1]):
        assert program.found(x) == [1] * (np.count_nonzero(x) + 1)
        assert program.matched(x) == [[1] * len(x)] * 2


def test_a_name_can_be_bound_again_once_out_of_scope(load):
    assert load(PROGRAM).per_arm(True, [7], [8, 9]) == ([0], [1, 1, 1])
    assert load(PROGRAM).per_arm(False, [7], [8, 9]) == ([1, 1], [1, 1, 1])


@pytest.mark.parametrize(
    ("name", "good", "result", "bad"),
    [
        ("related", ([1, 2], [3, 4]), [4, 6], ([1, 2], [3])),
        ("checked", ([1], [2, 3]), [2, 3], ([1], [2, 3, 4])),
        ("promised", ([1, 2],), [1, 2], ([1],)),
        ("doubled", ([1], 2), [1] * 4, ([1], 1)),
        ("doubled_later", ([1], 2), [1] * 4, ([1], 3)),
        ("passed_on", ([1],), [2], ([1, 2],)),
        ("captured", ([1], [2]), [2], ([1], [2, 3])),
        ("narrowed", ([1, 2],), ("Two", [1, 2]), ([1],)),
        ("matched_again", ([1], [2]), [2], ([1], [2, 3])),
        ("written", ([1, 2], [3, 4]), [3, 4], ([1, 2], [3])),
    ],
)
def test_a_stated_size_is_checked(load, name, good, result, bad):
    function = getattr(load(PROGRAM), name)
    with pytest.raises(relayvm.ExecutionError):
        function(*bad)
    assert function(*good) == result


@pytest.mark.parametrize(
    ("args", "inputs"),
    [
        (([1], [2, 3]), {}),
        (([1],), {}),
        (([1], [2], [3]), {}),
        (([1], [2]), {"c": 3}),
        (([1], [[2]]), {}),
        (([1], np.array([2], "int64")), {}),
        (([1], [0.5]), {}),
        (([1], [2**40]), {}),
        (([1], "text"), {}),
    ],
)
def test_inputs_that_do_not_fit_are_refused(load, args, inputs):
    with pytest.raises(relayvm.InputError):
        load(PROGRAM).pair(*args, **inputs)
