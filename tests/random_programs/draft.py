"""A program under construction: its inputs, the values in scope, and the sizes that it will see."""

import random
from contextlib import contextmanager

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder, flatten
from relayvm.ir.expr import Call, Constant, TupleGetItem, Var, const
from relayvm.ir.op import get_op
from relayvm.ir.types import TensorType, TupleType, walk_type
from relayvm.ops.vm.checks import requirements_of
from relayvm.sizes import Symbol
from tests.random_programs import data
from tests.random_programs.rounding import rules

N, M, K, B, C, D, E, F, G = NAMED = tuple(map(Symbol.named, "nmkbcdefg"))
OR_ONE = {N: B, M: C}  # Only a run can tell whether `b` is `n` or 1.
# Only a run can tell that `d` is `n`, or that `g` is some fixed size, so operators must check it.
TWINS = {N: D, M: E, K: F}

# Around the widths of a vector and a panel, the heights of tiles, and a block of attention.
SMALL = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9)
EDGES = (11, 12, 13, 15, 16, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65)
LONG = (95, 97, 127, 128, 129, 255, 257, 767, 769, 1025)

_RUNS = 4
_MAX_ELEMENTS = 40_000
_DTYPES = {"float32": 44, "float64": 5, "float16": 4, "bfloat16": 2, "int32": 6, "int64": 4}
_DTYPES |= {"int8": 2, "uint8": 2, "int16": 1, "uint16": 1, "uint32": 1, "uint64": 1}


class UnfitError(Exception):
    """This step does not suit its operand, and another will be tried."""


def need(condition):
    if not condition:
        raise UnfitError


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def one(self, *options):
        return self.choice(options)

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]


class Draft:
    """`steps` gives a weight to each function from a draft and a tensor to a new tensor."""

    def __init__(self, seed, steps):
        self.dice, self.rng, self._steps = Dice(seed), np.random.default_rng(seed), steps
        self.block = BlockBuilder()
        self.values = []
        self.inputs = {}  # With the range of each one's elements, if it has one.
        self.styles = {}  # For the inputs that need special data.
        self.functions, self.data_types = {}, {}
        self.runs = [self._sizes_of_run(number) for number in range(_RUNS)]
        self.calls = self.depth = 0
        self.is_closed = False  # A global function sees no inputs.
        self._rounded = set()
        self._most_elements = _MAX_ELEMENTS
        self._symbolic_share = self.dice.one(0, 0.3, 0.6, 0.6)
        self._twin_share = self.dice.one(0, 0.2, 0.8)

    def _sizes_of_run(self, number):
        dice = self.dice
        few = (0, 0, 1, 1, 1) * (number > 0)
        n = dice.choice(LONG if dice.chance(0.04) else few * 2 + SMALL + EDGES)
        m, k = dice.choice(few + SMALL + EDGES[:7]), dice.choice(few + SMALL)
        return {N: n, M: m, K: k, B: dice.one(n, 1), C: dice.one(m, 1), D: n, E: m, F: k}

    def resize(self, lengths, size=N):
        """Gives `n` or `m` one of these lengths in each run. No input may have that size yet."""
        pairs, tied = zip(self.runs, lengths, strict=True), (size, OR_ONE[size], TWINS[size])
        self.runs = [run | dict.fromkeys(tied, length) for run, length in pairs]

    @contextmanager
    def room_for(self, elements):
        self._most_elements = elements
        try:
            yield
        finally:
            self._most_elements = _MAX_ELEMENTS

    def size(self):
        if not self.is_closed and self.dice.chance(self._symbolic_share):
            return self.dice.one(N, M, M, K, K)
        return self.fixed_size()

    def fixed_size(self):
        return self.dice.choice(self.dice.weighted({SMALL: 70, EDGES: 27, LONG: 2, (0,): 1}))

    def dtype(self):
        return self.dice.weighted(_DTYPES)

    def axis(self, x):
        need(x.rank)
        return self.dice.one(-1, self.dice.randrange(-x.rank, x.rank))

    def recent(self):
        need(self.values)
        return self.dice.choice(self.values[-2:] * 4 + self.values)

    def constant(self, shape, dtype, within=None, style="whole"):
        need(all(isinstance(dim, int) for dim in shape))
        need(sizes.product(shape) <= self._most_elements and not sizes.symbols(*_sizes_in(within)))
        return Constant(data.draw(self.rng, shape, dtype, style, within))

    def input(self, shape, dtype, within=None, styles=()):
        """An input, spread along any axis whose size the caller cannot know."""
        if self.inputs and not self.is_closed and self.dice.chance(self._twin_share):
            shape = [self.twin_of(dim) if self.dice.chance(0.7) else dim for dim in shape]
        bound = set() if self.is_closed else self._bound_by_inputs() | {*shape} & {*NAMED}
        need(sizes.symbols(*_sizes_in(within)) <= bound)
        own = [dim if sizes.symbols(dim) <= bound else 1 for dim in shape]
        if self.is_closed:
            made = self.constant(own, dtype, within)
        else:
            made = Var(f"x{len(self.inputs)}", TensorType(own, dtype))
            self._require_small(made)
            self.inputs[made], self.styles[made] = within, styles
        return made if own == list(shape) else self.call("broadcast_to", made, shape)

    def twin_of(self, dim):
        """A size that equals `dim` in every ordinary run, by another name if there is one."""
        if isinstance(dim, int) and dim > 1 and G not in self.runs[0]:
            self.runs = [run | {G: dim} for run in self.runs]
        if dim == self.runs[0].get(G):
            return G
        return TWINS.get(dim, dim) if dim in self._bound_by_inputs() else dim

    def weight(self, shape, dtype, within=None):
        """Mostly a constant, where the shape allows."""
        is_fixed = not sizes.symbols(*shape, *_sizes_in(within)) and self.dice.chance(0.75)
        return (self.constant if is_fixed else self.input)(shape, dtype, within)

    def in_scope(self, size):
        """`size`, which an attribute may now name."""
        if size in NAMED and size not in self._bound_by_inputs():
            self.input([size], "bool")
        return size

    def _bound_by_inputs(self):
        return {dim for var in self.inputs for dim in var.shape if dim in NAMED}

    def number(self, value, dtype):
        return const(np.array(value).astype(dtype) if "int" in dtype else value, dtype)

    def call(self, name, /, *args, **attrs):
        """Adds an operator's call, and gives its tensor or a list of them."""
        return self.emit(get_op(name)(*args, **attrs))

    def emit(self, value):
        self._require_small(value)
        operands = flatten(value.children())
        is_rounded = not self._rounded.isdisjoint(operands)
        if isinstance(value, Call) and hasattr(value.op, "reference"):
            self._require_likely_to_run(value)
            need(not is_rounded or rules.takes_inexact(value.op.name))
            is_rounded |= rules.always_rounds(value)
        made, self.calls = self.block.emit(value), self.calls + 1
        if isinstance(made.checked_type, TupleType):
            count = len(made.checked_type.fields)
            made = [self.block.emit(TupleGetItem(made, index)) for index in range(count)]
        if is_rounded:
            self._rounded.update(made if isinstance(made, list) else [made])
        return made

    def mark_rounded(self, *values):
        self._rounded.update(values)

    def inherit_rounding(self, made, *sources):
        if not self._rounded.isdisjoint(sources):
            self._rounded.add(made)
        return made

    def _require_small(self, value):
        for type_ in walk_type(value.checked_type):
            if isinstance(type_, TensorType):
                need(type_.rank <= 6)
                count = sizes.product(dim for dim in type_.shape if dim is not None)
                guesses = dict.fromkeys(sizes.symbols(count), 9)
                most = max(sizes.substitute(count, guesses | run) for run in self.runs)
                need(most <= self._most_elements)

    def _require_likely_to_run(self, call):
        """A failed run tests little, though a few must fail."""
        for requirement in requirements_of(call):
            holds = [sizes.substitute(requirement.condition, run) != 0 for run in self.runs]
            need(all(holds) or self.dice.chance(0.3 if holds[0] else 0.01))

    def grow(self, count, start=None):
        """Adds so many steps, the first on `start`, and returns the last value."""
        made = start or self.recent()
        for _ in range(count):
            while not (latest := self.attempt(self.dice.weighted(self._steps), start)):
                pass
            made, start = latest, None
        return made

    def attempt(self, step, x=None):
        counts = len(self.block.bindings), len(self.values), self.calls
        tables = dict(self.inputs), dict(self.functions), dict(self.data_types)
        try:
            made = step(self, x or (self.recent() if self.values else None))
        except (UnfitError, TypeCheckError):
            del self.block.bindings[counts[0] :], self.values[counts[1] :]
            self.calls, (self.inputs, self.functions, self.data_types) = counts[2], tables
            return None
        self.values += made if isinstance(made, list) else [made]
        return self.values[-1]

    @contextmanager
    def scope(self, *values, closed=False):
        """A block of its own, which must be finished within."""
        need(self.depth < 2)
        outer = self.block, self.values, self.depth, self.is_closed
        self.block, self.depth = BlockBuilder(self.block), self.depth + 1
        self.values = [*([] if closed else self.values), *values]
        self.is_closed |= closed
        try:
            yield self.block
        finally:
            self.block, self.values, self.depth, self.is_closed = outer


def _sizes_in(within):
    return [bound for bound in within or () if not isinstance(bound, float)]
