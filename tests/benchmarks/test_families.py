"""Real models, compiled, saved and loaded, give ONNX Runtime's answers at every shape."""

import pytest

from benchmarks import cases, corpus, engines


@pytest.mark.full
@pytest.mark.parametrize("name", corpus.FAMILIES)
def test_a_built_model_gives_the_right_answers(name, tmp_path):
    folder = corpus.folder_of(name)
    if not folder.is_dir():
        pytest.skip("build it with python -m benchmarks.corpus --families")
    image = tmp_path / "model.rvm"
    engines.compile_relayvm(folder / "model.onnx", image)
    call = engines.load_relayvm(image, threads=2)
    image.unlink()  # pytest keeps its folders, and these files are large.
    for number in range(cases.COUNT):
        case = cases.Case.load(folder, number)
        case.check(call(case.inputs), corpus.FAMILIES[name].tolerance)
