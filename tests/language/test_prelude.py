import re
from functools import reduce
from itertools import accumulate

import pytest

import relayvm
from relayvm.prelude import Prelude
from relayvm.vm import ADT

USES = """
def @use_functions(%x: int32) {
  let %inc = fn (%n: int32) { %n + 1 };
  let %double = fn (%n: int32) { %n * 2 };
  (
    @id(%x),
    @compose(%inc, %double)(%x),
    @compose(@id, @id)(%x),
    @flip(fn (%a, %b) { %a - %b })(%x, 100),
    @iterate(%double, 3)(%x),
    @iterate(%double, 0)(%x),
  )
}
def @use_whole(%xs: List[int32]) {
  (@length(%xs), @sum(%xs), @rev(%xs), @concat(%xs, Cons(99, %xs)), @foldr(Cons, Nil, %xs))
}
def @use_each(%xs: List[int32]) {
  (
    @map(fn (%x) { cast(%x, dtype="float32") * 0.5f }, %xs),
    @map(Some, %xs),
    @filter(fn (%x) { %x > 2 }, %xs),
    @zip(%xs, Cons(True, Cons(False, Nil))),
  )
}
def @use_folds(%xs: List[int32]) {
  (
    @foldl(fn (%acc, %x) { %acc * 2 - %x }, 1, %xs),
    @foldr(fn (%x, %acc) { %acc * 2 - %x }, 1, %xs),
    @map_accuml(fn (%acc, %x) { (%acc + %x, %acc) }, 0, %xs),
    @map_accumr(fn (%acc, %x) { (%acc + %x, %acc) }, 0, %xs),
  )
}
def @use_elements(%xs: List[int32], %n: int32) {
  (@hd(%xs), @tl(%xs), @nth(%xs, %n), @update(%xs, %n, 99), @foldr1(fn (%a, %b) { %a - %b }, %xs))
}
def @use_unfolds(%n: int32) {
  let %step = fn (%i) { if (%i < %n) { Some((%i + 1, %i * %i)) } else { None } };
  (@unfoldr(%step, 0), @unfoldl(%step, 0))
}
def @use_trees(%t: Tree[int32]) { (@size(%t), @tmap(fn (%x) { (%x, %x > 1) }, %t)) }
def @use_options(%x: Option[int32]) {
  match (%x) { Some(%n) => if (%n > 0) { Some(%n + 1) } else { None }, None => Some(0) }
}
def @use_tensors(%xs: List[Tensor[(?), int32]]) {
  @foldl(fn (%all, %x) { concatenate((%all, %x)) }, zeros(shape=[0], dtype="int32"), %xs)
}
def @use_nats(%xs: List[int32]) {
  let %one = succ(zero);
  let %count = fn (%n: nat[]) { @nat_iterate(fn (%i) { %i + 1 }, %n)(0) };
  (
    %count(@nat_add(%one, @nat_double(succ(%one)))),
    @nat_nth(%xs, %one),
    @nat_update(%xs, %one, 99),
  )
}
"""
LISTS = [[], [4], [3, 1, 4, 1, 5]]


@pytest.fixture
def program(load):
    return load(USES, "nat.rly")


def test_every_function_is_used_here():
    module = Prelude().mod
    module.import_from_std("nat.rly")
    assert set(module.definitions) <= set(re.findall(r"@(\w+)", USES))


def test_combinators(program):
    assert program.use_functions(5) == (5, 11, 5, 95, 40, 5)


@pytest.mark.parametrize("xs", LISTS)
def test_lists(program, xs):
    assert program.use_whole(xs) == (len(xs), sum(xs), xs[::-1], [*xs, 99, *xs], xs)
    assert program.use_each(xs) == (
        [x / 2 for x in xs],
        xs,
        [x for x in xs if x > 2],
        list(zip(xs, [True, False], strict=False)),
    )


@pytest.mark.parametrize("xs", LISTS)
def test_folds(program, xs):
    assert program.use_folds(xs) == (
        reduce(lambda acc, x: acc * 2 - x, xs, 1),
        reduce(lambda acc, x: acc * 2 - x, xs[::-1], 1),
        (sum(xs), list(accumulate(xs, initial=0))[:-1][::-1]),
        (sum(xs), [sum(xs[i + 1 :]) for i in range(len(xs))]),
    )


@pytest.mark.parametrize("xs", LISTS[1:])
def test_elements(program, xs):
    for n in range(len(xs)):
        folded = reduce(lambda b, a: a - b, xs[::-1])
        updated = [*xs[:n], 99, *xs[n + 1 :]]
        assert program.use_elements(xs, n) == (xs[0], xs[1:], xs[n], updated, folded)


@pytest.mark.parametrize(("xs", "n"), [([], 0), ([1, 2], 2), ([1, 2], -1)])
def test_a_missing_element_fails_the_run(program, xs, n):
    with pytest.raises(relayvm.ExecutionError):
        program.use_elements(xs, n)


@pytest.mark.parametrize("n", [0, 4])
def test_unfolds(program, n):
    squares = [i * i for i in range(n)]
    assert program.use_unfolds(n) == (squares, squares[::-1])


def test_trees(program):
    def rose(label, *children):
        return ADT("Rose", [label, list(children)])

    def mapped(label, *children):
        return ("Rose", (label, label > 1), list(children))

    expected = mapped(1, mapped(2, mapped(3)), mapped(0))
    assert program.use_trees(rose(1, rose(2, rose(3)), rose(0))) == (4, expected)


def test_options(program):
    assert [program.use_options(x) for x in (None, 0, 2)] == [0, None, 3]


def test_a_list_of_tensors_of_differing_sizes(program):
    assert program.use_tensors([[1, 2], [], [3]]) == [1, 2, 3]


def test_peano_numbers(program):
    assert program.use_nats([7, 8, 9]) == (5, 8, [7, 99, 9])


def test_polymorphic_functions_are_entries_too(program):
    assert program.rev([1, 2, 3]) == [3, 2, 1]
    assert program.length([(1, 2.5), (3, 4.5)]) == 2
