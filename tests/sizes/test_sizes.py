import itertools
import operator
import random

import pytest

from relayvm import sizes
from relayvm.sizes import Symbol, prove

n, m = Symbol.named("n"), Symbol.named("m")


def test_equal_polynomials_have_one_form():
    assert (n + 1) * (n - 1) == n * n - 1
    assert n + m - m is n
    assert n - n == 0


def test_a_remainder_cancels_against_its_quotient():
    assert n // m * m + n % m is n


def test_indices_below_their_extents_divide_out():
    row, column = Symbol("row", extent=m), Symbol("column", extent=n + 1)
    flat = row * (n + 1) + column
    assert (flat // (n + 1), flat % (n + 1)) == (row, column)


@pytest.mark.parametrize("extent", [n // 8, 8 * (n // 8), 4 * (n // 8) + 2, (n // 2) * (m // 2)])
def test_an_index_is_below_its_extent(extent):
    index = Symbol("index", extent=extent)
    assert prove(index < extent) is True
    assert prove(index < extent - 1) is None


def test_chained_strides_stay_one_division():
    assert ((n + 1) // 2 + 1) // 2 == (n + 3) // 4


def test_a_size_may_be_zero():
    assert prove(n >= 0) is True
    assert prove(n >= 1) is None
    assert prove(sizes.equal(n, -1)) is False
    assert prove(sizes.minimum(n, 512) <= n) is True


def test_broadcast_is_not_the_maximum():
    assert sizes.substitute(sizes.broadcast(n, m), {n: 0, m: 1}) == 0
    assert sizes.broadcast(n, sizes.minimum(n, 512)) is n
    assert sizes.broadcast(n, 5) == 5


def test_an_undecided_condition_has_no_truth_value():
    with pytest.raises(TypeError, match="run time"):
        bool(n < 3)


OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.floor_divide, operator.floordiv),
    (lambda a, b: a - sizes.floor_divide(a, b) * b, operator.mod),
    (sizes.minimum, min),
    (sizes.maximum, max),
    (sizes.less, operator.lt),
    (sizes.equal, operator.eq),
    (lambda a, b: sizes.select(sizes.less(a, 2), a, b), lambda a, b: a if a < 2 else b),
]


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_agrees_with_python_integers(seed):
    rng = random.Random(seed)
    index, signed = Symbol("i", extent=n), Symbol("s", signed=True)
    variables = [n, m, index, signed]

    def build(depth):
        if depth == 0 or rng.random() < 0.15:
            leaf = rng.choice([*variables, rng.randint(-3, 8), rng.choice([2, 4, 6])])
            return leaf, lambda values: values.get(leaf, leaf)
        symbolic, plain = rng.choice(OPERATIONS)
        (a, left), (b, right) = build(depth - 1), build(depth - 1)
        return symbolic(a, b), lambda values: plain(left(values), right(values))

    points = [p for p in itertools.product([1, 2, 7], [0, 1, 5], [0, 1, 6], [-4, 3]) if p[2] < p[0]]
    compared = 0
    for _ in range(150):
        size, evaluate = build(4)
        for point in points:
            values = dict(zip(variables, point, strict=True))
            try:
                expected = evaluate(values)
            except ZeroDivisionError:
                continue
            assert sizes.substitute(size, values) == expected, (size, values)
            assert sizes.bounds(size)[0] <= expected <= sizes.bounds(size)[1], (size, values)
            compared += 1
    assert compared > 1000
