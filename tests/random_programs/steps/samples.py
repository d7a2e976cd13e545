"""A step for every operator, from the sample calls in its definition."""

from relayvm import dtypes, sizes
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Call, Constant, Tuple
from relayvm.ir.op import all_ops
from relayvm.sizes import Symbol
from tests.ops.samples import Description
from tests.random_programs.draft import need
from tests.random_programs.steps.elements import as_dtype

# The compiler makes the `vm.` operators, and does so for these programs too.
OPERATORS = [op for name, op in sorted(all_ops().items()) if op.samples and name[:3] != "vm."]


class _Operands:
    """Fits `x` to the first description that takes any data, and makes inputs for the others."""

    def __init__(self, draft, x, op, sample):
        self._is_quantised = op.name.startswith("qnn.")
        self._draft, self._x, self.sizes = draft, x, {}
        self._float = draft.dtype() if draft.dice.chance(0.3) else "float32"
        if x is not None and x.dtype in dtypes.NUMBERS and draft.dice.chance(0.5):
            self._float = x.dtype
        self.made = [self._operand(item) for item in sample.inputs]

    def size(self, dim):
        if isinstance(dim, str) and dim not in self.sizes:
            self.sizes[dim] = self._draft.size()
        return self.sizes.get(dim, dim)

    def _operand(self, item):
        if isinstance(item, list):
            return Tuple([self._operand(part) for part in item])
        if not isinstance(item, str):
            return Constant(item)
        draft, described = self._draft, Description.parse(item)
        dtype = self._float if described.dtype == "float32" else described.dtype
        is_free = described.low is None or (dtype in dtypes.FLOATS and len(described.shape) > 1)
        if self._x is not None and described.shape and is_free and draft.dice.chance(0.8):
            x, self._x = self._x, None
            if described.low is None or draft.dice.chance(0.3):
                return as_dtype(draft, self._fitted(x, described.shape), dtype)
        shape = list(map(self.size, described.shape))
        bounds = described.low and (described.low, described.high)
        within = bounds and tuple(eval(bound, dict(self.sizes)) for bound in bounds)
        if self._is_quantised and described.dtype == "int32":
            within = within or (0, 100)  # A zero point is a value of the quantised dtype.
        need(dtype in dtypes.FLOATS or not any(isinstance(b, float) for b in within or ()))
        return (draft.weight if draft.dice.chance(0.3) else draft.input)(shape, dtype, within)

    def _fitted(self, x, dims):
        """`x`, reshaped to the rank and then padded or cut to the sizes that are already fixed."""
        draft, extra = self._draft, x.rank - len(dims)
        if extra:
            shape = [sizes.product(x.shape[: extra + 1]), *x.shape[extra + 1 :]]
            shape = shape if extra > 0 else [*[1] * -extra, *x.shape]
            x = draft.call("reshape", x, shape, allowzero=True)
        pairs = list(zip(dims, x.shape, strict=True))
        wanted = [self.sizes.setdefault(d, own) if isinstance(d, str) else d for d, own in pairs]
        if wanted == list(x.shape):
            return x
        widths = [(0, size - own) for size, own in zip(wanted, x.shape, strict=True)]
        return draft.call("nn.pad", x, draft.number(1, x.dtype), widths)


def sample_call(draft, x):
    op = draft.dice.choice(OPERATORS)
    sample = draft.dice.choice(op.samples)
    operands, attrs = _Operands(draft, x, op, sample), Attrs(sample.attrs)
    names = sorted(symbol.name for symbol in attrs.symbols)
    values = {Symbol.named(name): draft.in_scope(operands.size(name)) for name in names}
    return draft.emit(Call(op, operands.made, {**op.python_defaults, **attrs.substitute(values)}))


STEPS = {sample_call: 16}
