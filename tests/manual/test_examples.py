"""Every example in the README and under docs/ runs as it is printed."""

import shutil
import socket
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from relayvm import vm
from tests.end_to_end import models
from tests.manual.reader import PAGES, ROOT, Reader, blocks_of

# The blocks that following a page leaves out, by their first words, with what stands in for that.
NOT_FOLLOWED = {
    "README.md": {"make demo": "tests/end_to_end/test_packaging.py installs and runs the demo"},
    "architecture.md": {"ONNX, TensorFlow": "a diagram"},
    "benchmarks.md": {"": "they time for minutes; test_pages.py checks the commands"},
    "performance.md": {"python -m benchmarks": "the same"},
    "tutorial.md": {"pip install": "tests/end_to_end/test_packaging.py installs the package"},
    "contributing.md": {"make lint": "these run the tests"},
    "cuda.md": {"make gpu": "it needs a GPU"},
    "format.md": {"typedef struct": "a calling convention, which every kernel's test relies on"},
    "testing.md": {
        "python -m tests.random_programs": "test_programs.py runs the command on fewer seeds",
        "seed 815": "a report",
    },
    "text-format.md": {"module   :=": "the grammar"},
}
PROGRAMS = {"c-and-rust.md": ["cc", "cargo"], "debugging.md": ["dot"]}
PROGRAMS |= {page: ["curl"] for page in ("serving.md", "serving-text.md", "tutorial.md")}


def examples_of(page):
    left_out = tuple(NOT_FOLLOWED.get(page, ()))
    return [block for block in blocks_of(page) if not block.text.startswith(left_out)]


def supply_the_readers_files():
    """Those that the pages assume a reader has."""
    weight = np.zeros((32, 32), np.float32)
    weight[0] = 1
    model = models.model_of(
        """embed (int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask)
            => (float[batch, sequence, 32] hidden) {
            kept = Mul(input_ids, attention_mask)
            vectors = Gather(table, kept)
            hidden = MatMul(vectors, weight)
        }""",
        table=np.ones((8000, 32), np.float32),
        weight=weight,
    )
    onnx.save(model, "model.onnx")
    np.savez("inputs.npz", input_ids=[[5, 7]], attention_mask=[[1, 1]])
    Path("model.rly").write_text("def @main(%x: Tensor[(n), float32]) { exp(%x) }")


def with_a_checkout_to_change(request, monkeypatch):
    for name in ("relayvm", "tests", "docs", "tools"):
        shutil.copytree(ROOT / name, name)
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, name)


def with_a_checkout_next_door(request, monkeypatch):
    Path("../relayvm").symlink_to(ROOT)


def with_the_stand_in_gpu(request, monkeypatch):
    driver, original = request.getfixturevalue("emulated").driver, vm.compile

    def compile_and_prepare(module, target):
        driver.prepare(exe := original(module, target))
        return exe

    monkeypatch.setitem(vars(vm), "compile", compile_and_prepare)


def with_no_cluster(request, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    if request.config.getoption("full"):  # tests/serve/test_ray.py runs one, shut in.
        monkeypatch.setattr("ray.serve.run", lambda application: None)


SETTINGS = {
    "c-and-rust.md": with_a_checkout_next_door,
    "contributing.md": with_a_checkout_to_change,
    "cuda.md": with_the_stand_in_gpu,
    "serving.md": with_no_cluster,
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize("page", PAGES)
def test_no_block_goes_unrun(page):
    examples = examples_of(page)
    assert [block.place for block in examples if not Reader.can_follow(block)] == []
    assert not (examples and examples[-1].file), "nothing uses the last file"
    for start in NOT_FOLLOWED.get(page, ()):
        assert any(block.text.startswith(start) for block in blocks_of(page)), start


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)])
def test_the_examples(page, request, tmp_path, monkeypatch, capsys):
    if missing := [name for name in PROGRAMS.get(page, ()) if not shutil.which(name)]:
        pytest.skip(f"the page needs {', '.join(missing)}")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    supply_the_readers_files()
    if page in SETTINGS:
        SETTINGS[page](request, monkeypatch)
    port = str(free_port())
    with Reader(capsys) as reader:
        for block in examples_of(page):
            if "full" not in block.tags or request.config.getoption("full"):
                reader.follow(replace(block, text=block.text.replace("8000", port)))


def test_the_picture_of_the_walk_through():
    texts = ElementTree.parse(ROOT / "docs/debugging.svg").findall(".//{*}text")
    assert {"@entropy", "then", "else", "fused", "logs", "terms"} <= {text.text for text in texts}
