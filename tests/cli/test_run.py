from pathlib import Path

import numpy as np
import onnx
import pytest

from relayvm.cli.commands import run
from tests.end_to_end import models


def test_a_small_output_is_shown_whole(shell):
    assert shell.output("run counter.rvm trips=4 start=[1,2]") == "total: int64[2]\n  [7 8]\n"
    assert shell.output("run counter.rvm trips=4 start=[]") == "total: int64[0]\n"


def test_a_large_output_is_summarised(shell):
    shell.compile_text("def @main(%x: Tensor[(?), float32]) { negative(%x) }")
    np.save("x.npy", np.float32([*range(1, 500), np.nan, np.inf]))
    heading, elements = shell.output("run text.rvm x.npy").splitlines()
    assert heading.endswith("float32[501]  min -499.0, max -1.0, mean -250, 2 not finite")
    assert "..." in elements


def test_names_stay_text(shell):
    names = ["file", "allow_pickle", "[/red]a/b:0", "größe\x1b[2J"]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(
            [onnx.helper.make_node("Neg", ["past.0=key"], [name]) for name in names],
            "names",
            [onnx.helper.make_tensor_value_info("past.0=key", onnx.TensorProto.INT64, [])],
            [onnx.helper.make_empty_tensor_value_info(name) for name in names],
        )
    )
    models.compiled(model).save("names.rvm")
    shown = shell.output("run names.rvm past.0=key=5 -o out.npz")
    assert shown.splitlines()[2:] == ["[/red]a/b:0: int64[]  -5", r"größe\x1b[2J: int64[]  -5"]
    assert dict(np.load("out.npz")) == dict.fromkeys(names, -5)
    assert "[/red]a/b:0" in shell.output("inspect names.rvm")
    assert "\x1b" not in shell.output("inspect names.rvm --bytecode")


def test_a_sequence_is_saved_item_by_item(shell):
    graph = """pair (float[n] x) => (seq(float[n]) both) {
        y = Neg(x)
        both = SequenceConstruct(x, y)
    }"""
    models.compiled(models.model_of(graph)).save("pair.rvm")
    assert shell.output("run pair.rvm x=[2] -o out.npz").startswith("both: list of 2\n  both[0]:")
    assert dict(np.load("out.npz")) == {"both[0]": [2], "both[1]": [-2]}


def test_a_closure_is_shown_but_not_saved(shell):
    shell.compile_text("def @main(%x: int64) { fn (%y: int64) { add(%x, %y) } }")
    assert "<Closure fn (int64) -> int64>" in shell.output("run text.rvm x=1")
    assert "a .npz file cannot hold" in shell.error("run text.rvm x=1 -o out.npz")
    assert not Path("out.npz").exists()


def test_function(shell):
    shell.compile_text("def @twice(%n: int64) { add(%n, %n) } def @main(%x: int64) { %x }")
    assert shell.output("run text.rvm --function twice n=21").endswith("int64[]  42\n")
    assert 'no function "thrice"' in shell.error("run text.rvm --function thrice")


def test_timeout(shell):
    assert "timeout" in shell.error(f"run counter.rvm trips={2**62} start=[0] --timeout 0.01")


@pytest.mark.parametrize(
    ("output", "message"),
    [("in.npz", "also being read"), ("counter.rvm", "also being read"), ("out.json", ".npz")],
)
def test_the_output_replaces_no_input(shell, output, message):
    np.savez("in.npz", trips=1, start=[1])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in shell.error(f"run counter.rvm in.npz -o {output}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4"])
def test_a_dtype_that_numpy_lacks_is_saved_and_read_back(shell, dtype):
    shell.compile_text(f"""
        def @main(%x: Tensor[(2), float32]) {{ cast(%x, dtype="{dtype}") }}
        def @back(%y: Tensor[(2), {dtype}]) {{ cast(%y, dtype="float32") }}""")
    shell.output("run text.rvm x=[3,-2] -o narrow.npz")
    shell.output("run text.rvm y=narrow.npz --function back -o wide.npz")
    assert np.load("wide.npz")["output_0"].tolist() == [3, -2]


@pytest.mark.parametrize("option", ["", "--mapped"])
def test_a_file_is_mapped_only_on_request(shell, monkeypatch, option):
    maps, listing = [], Path("/proc/self/maps")
    monkeypatch.setattr(run, "print_outputs", lambda _: maps.append(listing.read_text()))
    shell.output(f"run counter.rvm trips=1 start=[1] {option}")
    assert (str(Path("counter.rvm").resolve()) in maps[0]) == bool(option)
