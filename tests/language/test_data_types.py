import itertools
import random

import numpy as np
import pytest

import relayvm
from relayvm.vm import ADT

TERMS = """
type Term { Lit(int32), Neg(Term[]), Add(Term[], Term[]), Mul(Term[], Term[]) }

def @value(%t: Term[]) {
  match (%t) {
    Lit(%n) => %n,
    Neg(%a) => negative(@value(%a)),
    Add(%a, %b) => @value(%a) + @value(%b),
    Mul(%a, %b) => @value(%a) * @value(%b),
  }
}

def @tidy(%t: Term[]) {
  match (%t) {
    Neg(Neg(%a)) => @tidy(%a),
    Add(Lit(%a), Lit(%b)) => Lit(%a + %b),
    Mul(Neg(%a), Neg(%b)) => Mul(@tidy(%a), @tidy(%b)),
    Add(%a, %b) => Add(@tidy(%a), @tidy(%b)),
    %other => %other,
  }
}

def @only_literal(%t: Term[]) { match? (%t) { Lit(%n) => %n } }
"""


def random_term(rng, depth):
    kind = rng.choice(["Lit", "Neg", "Neg", "Add", "Mul"]) if depth else "Lit"
    if kind == "Lit":
        return (kind, rng.randint(-3, 3))
    return (kind, *(random_term(rng, depth - 1) for _ in range(1 if kind == "Neg" else 2)))


def as_adt(term):
    return ADT(term[0], map(as_adt, term[1:])) if isinstance(term, tuple) else term


def value(term):
    match term:
        case ("Lit", n):
            return n
        case ("Neg", a):
            return -value(a)
        case (kind, a, b):
            return value(a) + value(b) if kind == "Add" else value(a) * value(b)


def tidy(term):
    match term:
        case ("Neg", ("Neg", a)):
            return tidy(a)
        case ("Add", ("Lit", a), ("Lit", b)):
            return ("Lit", a + b)
        case ("Mul", ("Neg", a), ("Neg", b)) | ("Add", a, b):
            return (term[0], tidy(a), tidy(b))
    return term


def test_nested_patterns_take_the_first_clause_that_fits(load):
    program, rng = load(TERMS), random.Random(0)
    for term in (random_term(rng, 4) for _ in range(40)):
        assert program.value(as_adt(term)) == value(term)
        assert program.tidy(as_adt(term)) == tidy(term)


def test_a_partial_match_fails_the_run_and_nothing_else(load):
    program = load(TERMS)
    with pytest.raises(relayvm.ExecutionError, match="match"):
        program.only_literal(as_adt(("Neg", ("Lit", 1))))
    assert program.only_literal(as_adt(("Lit", 4))) == 4


@pytest.mark.parametrize(
    "given", [ADT("Sub", []), ADT("Lit", []), ADT("Lit", [1.5]), ADT("Neg", [3]), ADT(9, []), 3]
)
def test_a_value_of_another_type_is_refused(load, given):
    with pytest.raises(relayvm.InputError, match='"t"'):
        load(TERMS).value(given)


def test_constructors_can_be_given_by_tag(load):
    assert load(TERMS).value(ADT(1, [ADT(0, [5])])) == -5


def test_tuple_patterns_over_several_values(load):
    program = load("""
        type Hand { Rock, Paper, Scissors }
        def @score(%a: Hand[], %b: Hand[], %stake: int32) {
          match (((%a, %b), %stake)) {
            ((Rock, Scissors), %s) => %s,
            ((Paper, Rock), %s) => %s,
            ((Scissors, Paper), %s) => %s,
            ((Rock, Rock), _) => 0,
            ((Paper, Paper), _) => 0,
            ((Scissors, Scissors), _) => 0,
            (_, %s) => negative(%s),
          }
        }""")
    for a, b in itertools.product(range(3), repeat=2):
        assert program.score(ADT(a), ADT(b), 7) == [0, 7, -7][(a - b) % 3]


def test_fields_hold_tensors_of_differing_sizes(load):
    program = load("""
        type Rope[T] { Strand(T), Knot(Rope[T], Rope[T]) }
        def @join(%r: Rope[Tensor[(?, 2), float32]]) {
          match (%r) {
            Strand(%rows) => %rows * 2f,
            Knot(%a, %b) => concatenate((@join(%a), @join(%b))),
          }
        }""")
    parts = [np.arange(2 * n, dtype="float32").reshape(n, 2) for n in (3, 0, 1)]
    a, b, c = (ADT("Strand", [part]) for part in parts)
    assert program.join(ADT("Knot", [a, ADT("Knot", [b, c])])) == (2 * np.vstack(parts)).tolist()


def test_mutually_recursive_types_with_several_parameters(load):
    program = load("""
        type Even[A, B] { Stop, First(A, Odd[A, B]) }
        type Odd[A, B] { Second(B, Even[A, B]) }
        def @swap[A, B](%e: Even[A, B]) -> Even[B, A] {
          match (%e) {
            First(%a, Second(%b, %rest)) => First(%b, Second(%a, @swap(%rest))),
            Stop => Stop,
          }
        }
        def @main(%n: int32, %x: float32) {
          @swap(First(%n, Second(%x, First(%n + 1, Second(%x + 1f, Stop)))))
        }""")
    rest = ("First", 1.5, ("Second", 4, ("Stop",)))
    assert program.main(3, 0.5) == ("First", 0.5, ("Second", 3, rest))
