"""Each operator's shape rule agrees with its NumPy reference."""

import pytest

from relayvm.errors import ExecutionError, TypeCheckError
from relayvm.ir.op import all_ops
from relayvm.ir.types import TensorType, substitute_sizes, walk_type
from relayvm.sizes import Symbol
from tests.ops.samples import sample_calls


def test_every_operator_has_samples():
    assert [name for name, op in all_ops().items() if op.is_pure and not op.samples] == []


@pytest.mark.parametrize("call", sample_calls(), ids=lambda call: call.id)
def test_inferred_type_describes_the_reference_result(call):
    symbolic = call.function({}).body.checked_type
    for values in call.assignments():
        try:
            static = call.function(values).body.checked_type
            result = call.expected(call.draw(values), values)
        except (TypeCheckError, ExecutionError):
            continue
        instantiated = substitute_sizes(symbolic, {Symbol.named(n): v for n, v in values.items()})
        for type_ in (static, instantiated):
            tensors = [part for part in walk_type(type_) if isinstance(part, TensorType)]
            for tensor, array in zip(
                tensors, result if isinstance(result, tuple) else [result], strict=True
            ):
                assert all(d in (None, n) for d, n in zip(tensor.shape, array.shape, strict=True))
                assert tensor.values is None or list(tensor.values) == array.ravel().tolist()
