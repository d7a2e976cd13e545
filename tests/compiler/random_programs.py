"""Seeded random graphs of tensor operators, with shared values and several results."""

import random
from contextlib import suppress

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Constant, const
from relayvm.sizes import Symbol
from tests.compiler.witnesses import call, module_of, tensor, weight, whole_numbers

# `b` is either `n` or 1, and `c` is either `m` or 1, which only a run can tell.
_N, _M, _B, _C = map(Symbol.named, "nmbc")
_DIMS = (_N, _N, _M, _M, 1, 2, 3, 4, 6, 16, 17)
_MOST_ELEMENTS = 100_000


class RandomProgram:
    """Values are whole numbers, NaN or infinite, so that the order of a sum does not matter.

    Rounding operators come only at the end, where no comparison can magnify their error.
    """

    def __init__(self, seed):
        self._random = pick = random.Random(seed)
        self._dtype = pick.choice(["float32", "float32", "float32", "float64", "int32"])
        self._dims = [pick.choice([0, 5, 9, 33]), pick.choice([1, 8, 19])] * 2 + list(_DIMS[4:])
        if pick.random() < 0.7:
            self._dims = _DIMS
        self._params = []
        self._values = [self._input(pick.choices(self._dims, k=pick.randint(1, 4)))]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("_step_")]
        wanted = pick.randint(3, 12)
        while len(self._values) < wanted:
            with suppress(TypeCheckError):
                made = pick.choice(steps)(self._recent())
                if made is not None and made.rank <= 5 and _count(made) <= _MOST_ELEMENTS:
                    self._values.append(made)
        results = [self._values[-1], *pick.sample(self._values, pick.randint(0, 2))]
        self.module = module_of(self._params, *map(self._finish, results))

    def draw(self):
        pick = self._random
        n, m = (pick.choice([0, 1, 1, 2, 3, 7, 8, 16, 17, 19]) for _ in "nm")
        values = {_N: n, _M: m, _B: pick.choice([n, 1]), _C: pick.choice([m, 1])}
        arrays = []
        for param in self._params:
            shape = [values.get(dim, dim) for dim in param.shape]
            array = whole_numbers(shape, param.dtype, pick.getrandbits(16), most=2)
            if array.size and array.dtype.kind == "f" and pick.random() < 0.2:
                array.flat[pick.randrange(array.size)] = pick.choice([np.nan, np.inf, -np.inf])
            arrays.append(array)
        return arrays

    def _input(self, shape, dtype=None):
        self._params.append(tensor(f"x{len(self._params)}", *shape, dtype=dtype or self._dtype))
        return self._params[-1]

    def _recent(self):
        return self._random.choice(self._values[-2:] * 3 + self._values)

    def _axis(self, x):
        return self._random.randrange(-x.rank, x.rank) if x.rank else 0

    def _partner(self, x):
        """Something that may broadcast with `x`."""
        pick = self._random
        if pick.random() < 0.5:
            return self._recent()
        options = {_N: [_N, _B], _M: [_M, _C]}
        shape = [
            pick.choice([1, *options.get(dim, [dim, dim] if isinstance(dim, int) else [])])
            for dim in x.shape[pick.randint(0, x.rank) // 2 :]
        ]
        is_fixed = all(isinstance(dim, int) for dim in shape) and pick.random() < 0.5
        return weight(*shape, dtype=self._dtype) if is_fixed else self._input(shape)

    def _finish(self, x):
        if self._dtype == "int32" or not x.rank or self._random.random() < 0.6:
            return x
        name = self._random.choice(["nn.softmax", "nn.log_softmax", "tanh", "sigmoid"])
        return call(name, x, **({"axis": self._axis(x)} if "." in name else {}))

    def _step_unary(self, x):
        return call(self._random.choice(["negative", "abs", "nn.relu", "sign", "copy"]), x)

    def _step_binary(self, x):
        name = self._random.choice(["add", "subtract", "maximum", "minimum"])
        return call(name, *self._random.sample([x, self._partner(x)], 2))

    def _step_multiply(self, x):
        return call("multiply", x, call("sign", self._partner(x)))

    def _step_where(self, x):
        return call("where", call("less", x, self._partner(x)), self._partner(x), x)

    def _step_transpose(self, x):
        return call("transpose", x, self._random.sample(range(x.rank), x.rank))

    def _step_merge_axes(self, x):
        return call("reshape", x, [*[0] * self._random.randint(0, max(x.rank - 2, 0)), -3, -2])

    def _step_regroup(self, x):
        pick = self._random
        factors = [
            f for d in x.shape for f in ((2, d // 2) if d in (4, 6, 8, 16) else (d,)) if f != 1
        ]
        if pick.random() < 0.3:
            pick.shuffle(factors)
        factors.insert(pick.randint(0, len(factors)), 1)
        return call("reshape", x, factors, allowzero=True)

    def _step_slice(self, x):
        pick = self._random
        step = pick.choice([1, 1, 1, 2, -1, -3])
        bounds = [pick.choice([0, 0, 1, 2, -3]), pick.choice([2**63 - 1, 2**63 - 1, -1, 3])]
        begin, end = bounds if step > 0 else bounds[::-1]
        return call("strided_slice", x, [begin], [end], [step], [self._axis(x)])

    def _step_concatenate(self, x):
        parts = self._random.choices([x, call("negative", x), self._recent()], k=3)
        return call("concatenate", parts[self._random.randrange(2) :], self._axis(x))

    def _step_pad(self, x):
        pick = self._random
        widths = [pick.choice([(0, 0), (0, 0), (1, 0), (1, 2), (0, 9)]) for _ in x.shape]
        mode = pick.choice(["constant", "constant", "edge", "reflect", "wrap"])
        return call("nn.pad", x, const(pick.randint(0, 1), self._dtype), widths, mode)

    def _step_take(self, x):
        pick = self._random
        axis = self._axis(x)
        if not x.rank or not sizes.prove(x.shape[axis] > 0):
            return None
        indices = self._input(pick.choices(self._dims, k=pick.randint(0, 1)), "int64")
        can_check = sizes.prove(x.shape[axis] > 2)
        return call(
            "take", x, indices, axis, 0, pick.choice(["clip", "raise" if can_check else "wrap"])
        )

    def _step_reduce(self, x):
        pick = self._random
        axes = pick.sample(range(x.rank), min(x.rank, pick.choice([1, 1, 2])))
        name = pick.choice(["sum", "max", "min"])
        # The extremes of nothing are too large for sums to stay exact.
        reduced = call("clip", call(name, x, axes, pick.random() < 0.6), -99, 99)
        return call("subtract", x, reduced) if pick.random() < 0.4 else reduced

    def _step_argmax(self, x):
        return call("cast", call("argmax", x, self._axis(x), True), self._dtype)

    def _step_matmul(self, x):
        pick = self._random
        if x.rank < 2:
            return None
        depth, units = x.shape[-1], pick.choice([1, 3, 16, 20, 70])
        if isinstance(depth, int) and pick.random() < 0.6:
            product = call("nn.dense", x, weight(units, depth, dtype=self._dtype))
        else:
            other = call("transpose", x, [*range(x.rank - 2), -1, -2])
            product = call("nn.broadcast_matmul", x, pick.choice([other, self._recent()]))
        return call("clip", product, -9, 9)

    def _step_window(self, x):
        pick = self._random
        if x.rank not in (3, 4) or not isinstance(x.shape[1], int) or not x.shape[1]:
            return None
        window = pick.choices([1, 2, 3], k=x.rank - 2)
        attrs = {"strides": pick.choice([1, 2]), "padding": pick.randrange(min(window))}
        if pick.random() < 0.3:
            return call(f"nn.max_pool{len(window)}d", x, window, **attrs)
        groups = pick.choice([1, 1, x.shape[1]])
        shape = (groups * pick.choice([1, 2, 17]), x.shape[1] // groups, *window)
        filters = weight(*shape, dtype=self._dtype)
        return call(
            "clip", call(f"nn.conv{len(window)}d", x, filters, groups=groups, **attrs), -9, 9
        )

    def _step_repeat(self, x):
        if self._random.random() < 0.5:
            return call("repeat", x, 2, self._axis(x))
        return call("broadcast_to", x, [self._random.choice([2, 17]), *x.shape])

    def _step_sizes(self, x):
        """Only the size of `x` is used, and yet its operator's checks must be kept."""
        size = call("cast", call("ndarray_size", x), self._dtype)
        return call(
            "add", self._recent(), call("minimum", size, Constant(np.array(9, self._dtype)))
        )


def _count(value):
    return sizes.substitute(sizes.product(value.shape), dict.fromkeys((_N, _M, _B, _C), 19))
