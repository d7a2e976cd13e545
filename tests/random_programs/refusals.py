"""When a compiled program may run, though the interpreter stopped at an index or a divisor.

Dead code is dropped and fusion computes only what is read, so a check may never be reached. The run
is therefore repeated with several fillers in place of the elements that failed. If its result
changes with the filler, those elements reach it, and every machine must refuse.
"""

import re

import numpy as np

from relayvm import dtypes
from relayvm.errors import ExecutionError, InputError
from relayvm.ir.types import TensorType, substitute_sizes
from tests.random_programs.oracle import Oracle, are_equal, is_of_data, leaves
from tests.random_programs.rounding.step import UndecidedError

_FILLERS = (0, 101, -101)
_READS_A_PART = "slice|take|gather|split|pad|where|narrow|pool|conv"


def result_without_failures(oracle, inputs, is_optimised):
    """What a machine may give instead of refusing, or None if it has to refuse."""
    oracles = [_Filling(oracle.module, oracle.promise, filler) for filler in _FILLERS]
    try:
        first, *others = (each.expect(inputs) for each in oracles)
    except (ExecutionError, InputError):
        return None
    if not is_optimised and oracles[0].has_filled:
        return None  # Every step runs. Only one with an empty result may leave its data unchecked.
    if any(each.may_skip_the_failure for each in oracles):
        raise UndecidedError  # Even results that agree may rest on filler in place of sound values.
    if all(are_equal(a.value, b.value) for run in others for a, b in zip(first, run, strict=True)):
        return first
    return None


class _Filling(Oracle):
    def __init__(self, module, promise, filler):
        super().__init__(module, promise)
        self._filler = filler
        self._filled_whole_at = None
        self.has_filled = False

    @property
    def may_skip_the_failure(self):
        """Whether a result was filled whole, of which perhaps only a sound part is read."""
        later = [] if self._filled_whole_at is None else self.steps[self._filled_whole_at :]
        return any(re.search(_READS_A_PART, step.name) for step in later)

    def _apply(self, node, operands, known):
        try:
            return super()._apply(node, operands, known)
        except ExecutionError as error:
            if not is_of_data(error):
                raise
        made = self._filled(node, operands, known)
        self.has_filled |= any(part.size for part in leaves(made))
        return made

    def _filled(self, node, operands, known):
        op, attrs = node.op, node.op.attrs_at(node, known, operands)
        if op.name in ("take", "gather"):
            return self._looked_up(op, attrs, *operands)
        if op.name == "sparse_reshape":  # The new shape does not depend on the indices.
            _, shape = op.evaluate([operands[0][:0], *operands[1:]], attrs)
            return self._full((len(operands[0]), len(shape)), shape.dtype.name), shape
        if re.fullmatch("(floor_|trunc_)?(divide|mod)", op.name):
            is_bad = operands[1] == 0
            quotient = op.evaluate([operands[0], np.asarray(operands[1] + is_bad)], attrs)
            return np.where(is_bad, self._full((), quotient.dtype.name), quotient)
        if self._filled_whole_at is None:
            self._filled_whole_at = len(self.steps)
        return self._whole(substitute_sizes(node.checked_type, known))

    def _looked_up(self, op, attrs, data, indices):
        """The axis gets one more slice, of filler, to which the bad indices point."""
        data, axis = (data.ravel(), 0) if attrs.axis is None else (data, attrs.axis)
        shape, length = list(data.shape), data.shape[axis]
        shape[axis] = 1
        longer = np.concatenate([data, self._full(shape, data.dtype.name)], axis)
        is_bad = (indices < -length) | (indices >= length)
        places = np.where(is_bad, length, indices.astype("int64") % max(length, 1))
        return op.evaluate([longer, places], attrs)

    def _whole(self, type_):
        """A size that the failing step would have decided changes with the filler too."""
        if not isinstance(type_, TensorType):
            return tuple(map(self._whole, type_.parts()))
        shape = [dim if isinstance(dim, int) else 1 + bool(self._filler) for dim in type_.shape]
        return self._full(shape, type_.dtype)

    def _full(self, shape, dtype):
        return np.full(shape, self._filler).astype(dtypes.to_numpy(dtype))
