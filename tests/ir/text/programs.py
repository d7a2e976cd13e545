"""Seeded random modules that use every kind of node, and the most awkward names and numbers."""

import random
import re

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.adt import (
    Clause,
    Constructor,
    Match,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    TypeData,
)
from relayvm.ir.expr import (
    Call,
    Constant,
    Fatal,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Span,
    Tuple,
    TupleGetItem,
    Var,
    const,
)
from relayvm.ir.module import IRModule
from relayvm.ir.op import get_op
from relayvm.ir.types import GlobalTypeVar, TensorType, TypeVar
from relayvm.sizes import Symbol

NAMES = [
    *("x", "x1", "x_1", "v", "", "0", "7up", "t", "t.0", "input:0", "a-b", "/conv/out", "a b"),
    *("let", "fn", "None", "True", "_", "float32", "Tensor", "meta", "nanf", "inff", "add", "min"),
    *('"', "\\", "*/", "/*", "/*/", "//", "\n", "\t", "\0", "#[metadata]", 'span="x" */', "{0}"),
    *("größe", "长度", "\U0001f600", "\u2028", "\ufeff", "\ud800", "size", "fatal", "%x", "$n"),
]


def random_bits(rng, dtype, shape=()):
    """Any bit pattern, often with the exponent that makes an infinity or a NaN."""
    count = int(np.prod(shape))
    if dtype == "bool":
        return np.array([rng.random() < 0.5 for _ in range(count)], bool).reshape(shape)
    width = dtypes.itemsize(dtype)
    data = np.frombuffer(rng.randbytes(count * width), f"u{width}")
    if width == 1:  # A narrow type leaves its byte's high bits clear.
        data = data >> (8 - int(re.search(r"\d+", dtype)[0]))
    if dtype in dtypes.FLOATS and rng.random() < 0.3:
        data = data | np.array(np.inf, dtypes.to_numpy(dtype)).view(data.dtype)
    return data.view(dtypes.to_numpy(dtype)).reshape(shape)


def random_size(rng, symbols, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*symbols, *symbols, rng.randint(-3, 9)])
    a, b = (random_size(rng, symbols, depth - 1) for _ in range(2))
    return rng.choice(
        [
            lambda: a + b,
            lambda: a - b,
            lambda: a * b,
            lambda: sizes.floor_divide(a, rng.randint(2, 5)),
            lambda: sizes.floor_divide(a, rng.choice(symbols)),
            lambda: sizes.minimum(a, b),
            lambda: sizes.maximum(a, b),
            lambda: sizes.broadcast(a, b),
            lambda: sizes.select(sizes.less(a, b), a, 2),
            lambda: sizes.equal(a, b),
        ]
    )()


def random_module(seed):
    return _Generator(seed).module()


class _Generator:
    """Every value that it passes around is a vector of one type, so any two fit together."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.length = Symbol.named(self.name())
        self.vector = TensorType([self.length])
        element, self.header = TypeVar(self.name()), GlobalTypeVar(self.name())
        cons, nil = rng.sample(NAMES, 2)
        self.cons = Constructor(cons, [element, self.header(element)], self.header)
        self.nil = Constructor(nil, [], self.header)
        self.data = TypeData(self.header, [element], [self.cons, self.nil])
        held = TypeVar(self.name())
        param = Var(self.name(), held)
        self.identity = Function([param], param, held, [held], {self.name(): self.name()})
        self.global_ = GlobalVar(self.name(), self.identity.checked_type)

    def name(self):
        return self.rng.choice(NAMES)

    def span(self):
        return self.rng.choice([None, Span(self.name())])

    def module(self):
        x, y = (Var(name, self.vector) for name in self.rng.sample(NAMES, 2))
        main = Function([x, y], Tuple([self.value([x, y], 5), self.constants()]))
        functions = {"main": main, self.global_.name_hint: self.identity}
        return IRModule(functions, {self.header: self.data}, {self.name(): (1, 0.1, None)})

    def constants(self):
        shapes = [self.rng.choice([(), (), (0,), (2, 3)]) for _ in range(4)]
        return Tuple(
            [Constant(random_bits(self.rng, self.rng.choice(dtypes.ALL), s)) for s in shapes]
        )

    def value(self, known, depth):
        """A vector. It joins `known`, so that later nodes share it."""
        if depth == 0:
            return self.rng.choice(known)
        kinds = [self.call, self.call, self.let, self.branch, self.field, self.closure, self.match]
        kinds += [self.reference, self.sized, self.polymorphic]
        known.append(self.rng.choice(kinds)(known, depth - 1))
        return known[-1]

    def call(self, known, depth):
        args = [self.value(known, depth), self.value(known, self.rng.randint(0, depth))]
        if self.rng.random() < 0.3:
            bounds = {"a_min": -self.rng.expovariate(1), "a_max": self.rng.choice([1e300, np.inf])}
            return Call(get_op("clip"), args[:1], bounds, span=self.span())
        return Call(get_op(self.rng.choice(["add", "subtract"])), args, span=self.span())

    def let(self, known, depth):
        var = Var(self.name(), self.vector)
        return Let(var, self.value(known, depth), self.value([*known, var], depth))

    def branch(self, known, depth):
        arms = [self.value(known, depth), self.value(known, depth)]
        if self.rng.random() < 0.3:
            arms[1] = Fatal(self.name(), self.vector, self.span())
        return If(const(True), *arms, self.span())

    def field(self, known, depth):
        whole = Var(self.name(), Tuple([known[0]]).checked_type)
        return Let(whole, Tuple([self.value(known, depth)]), TupleGetItem(whole, 0))

    def closure(self, known, depth):
        param = Var(self.name(), self.vector)
        function = Function([param], self.value([*known, param], depth), attrs={"Inline": 1})
        return Call(function, [self.value(known, depth)])

    def polymorphic(self, known, depth):
        return Call(self.global_, [self.value(known, depth)], type_args=[self.vector])

    def match(self, known, depth):
        empty = Call(self.nil, [], type_args=[self.vector])
        data = Tuple([Call(self.cons, [self.value(known, depth), empty]), Tuple([])])
        head = Var(self.name(), self.vector)
        first = PatternConstructor(self.cons, [PatternVar(head), PatternConstructor(self.nil)])
        clauses = [
            Clause(PatternTuple([first, PatternTuple()]), self.value([*known, head], depth)),
            Clause(PatternWildcard(), self.value(known, depth)),
        ]
        return Match(data, clauses, self.rng.random() < 0.5, self.span())

    def reference(self, known, depth):
        created = RefCreate(self.value(known, depth))
        cell = Var(self.name(), created.checked_type)
        write = RefWrite(cell, self.value(known, depth))
        return Let(cell, created, Let(Var("", write.checked_type), write, RefRead(cell)))

    def sized(self, known, depth):
        """Reads two sizes from a tensor, and uses an expression of them in an attribute."""
        read = [Symbol(self.name(), signed=signed) for signed in (False, True)]
        source = Var(self.name(), TensorType([2], "int64", read))
        size = random_size(self.rng, [self.length, *read])
        made = get_op("from_sizes")(values=[size])
        rest = Let(Var(self.name(), made.checked_type), made, self.value(known, depth))
        return Let(source, const([3, -2], "int64"), rest)
