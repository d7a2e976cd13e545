import pytest

import relayvm
from relayvm import dtypes, vm
from relayvm.serve import create_app
from tests.end_to_end import models
from tests.serve.harness import serving


@pytest.fixture(scope="session")
def executables():
    def from_text(text):
        return vm.compile(relayvm.parse(text))

    return {
        "encoder": models.compiled(models.encoder()),
        "counter": models.compiled(models.counter()),
        "zeros": from_text(
            'def @main(%n: Tensor[(1), int64]) { dyn.zeros(%n, dtype="int8") }',
        ),
        **{
            dtype: from_text(f"def @main(%x: Tensor[(?, ?), {dtype}]) {{ transpose(%x) }}")
            for dtype in ("bool", *dtypes.NUMBERS)
        },
    }


@pytest.fixture(scope="session")
def server(executables):
    """Each dtype names a model that transposes a matrix of it."""
    with serving(create_app(executables, max_body_size=1 << 20)) as endpoint:
        yield endpoint
