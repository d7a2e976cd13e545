"""Real models, imported and exported again, give their recorded answers in ONNX Runtime."""

import numpy as np
import pytest

import relayvm
from benchmarks.corpus import folder_of
from tests.export.runtime import runner

MODELS = sorted(folder_of("").glob("*/model.onnx"))


@pytest.mark.full
@pytest.mark.parametrize("source", MODELS, ids=lambda path: path.parent.name)
def test_round_trip(source, tmp_path):
    path = tmp_path / "model.onnx"
    names = [x.name for x in relayvm.to_onnx(relayvm.import_model(source), path=path).graph.input]
    run = runner(path, rewrites=False)  # As when the answers were recorded.
    cases = list(map(np.load, source.parent.glob("case*.npz")))
    path.unlink()
    assert cases
    for case in cases:
        found = run(*(case[f"in/{name}"] for name in names))
        assert len(found) == sum(name.startswith("out/") for name in case)
        for number, got in enumerate(found):
            want = case[f"out/{number}"]
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            tolerance = 1e-4 if want.dtype.kind == "f" else 0
            assert np.linalg.norm(got.astype(float) - want) <= tolerance * np.linalg.norm(want)
