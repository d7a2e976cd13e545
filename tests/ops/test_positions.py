"""A position or a size that its dtype cannot hold fails the run, and never wraps."""

import numpy as np
import pytest

from tests.compiler.witnesses import Witnesses


@pytest.mark.parametrize(
    ("body", "most"),
    [
        ('argmax(%x, dtype="int8")', 128),
        ('argmin(%x, dtype="uint8")', 256),
        ('argsort(%x, dtype="int8")', 128),
        ('topk(%x, k=1, ret_type="indices", dtype="int8")', 128),
        ('argwhere(%x, dtype="int8")', 128),
        ('searchsorted(%x, %x, right=True, dtype="int8")', 127),
        ('shape_of(%x, dtype="int8")', 127),
        ('ndarray_size(%x, dtype="int8")', 127),
    ],
)
def test_the_longest_axis_runs_and_the_next_is_refused(body, most):
    witnesses = Witnesses(f"def @main(%x: Tensor[(n), float32]) {{ {body} }}")
    assert np.min(witnesses.agree(np.arange(most, dtype="float32"))) >= 0
    witnesses.refuse(np.arange(most + 1, dtype="float32"), match="int8")
