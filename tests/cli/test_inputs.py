"""The ways in which people save and type inputs all mean the same."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.end_to_end import models

INPUTS = models.encoder_inputs()
LISTS = {name: array.tolist() for name, array in INPUTS.items()}


def assert_read(shell, arguments):
    shell.output(f"run encoder.rvm {arguments} -o outputs.npz")
    models.assert_encoded(np.load("outputs.npz")["pooled"], INPUTS)


@pytest.mark.parametrize(
    "arguments",
    [
        "named.npz",
        "packed.NPZ",
        "ordered.npz",
        "rezipped.npz",
        "~/named.npz",
        "lr=0.1.npz",
        "bias.npy ids.npy mask.npy",
        "0.npy 1.npy 2.npy",
        "1.npy --threads 1 bias=2.npy ids.npy",
        "ids=named.npz mask=rows.json 'bias=[1, 2, 3, 4]'",
        "ids.npy rows.json bias=~/2.npy",
    ],
)
def test_files_and_names(shell, arguments, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    np.savez("named.npz", **dict(reversed(INPUTS.items())))
    np.savez("lr=0.1.npz", **INPUTS)
    np.savez("ordered.npz", *INPUTS.values())
    np.savez("rezipped.npz", **dict(reversed(dict(np.load("ordered.npz")).items())))
    with open("packed.NPZ", "wb") as file:
        np.savez_compressed(file, **INPUTS)
    for position, (name, array) in enumerate(INPUTS.items()):
        np.save(name, array)
        np.save(str(position), np.asfortranarray(array, array.dtype.newbyteorder(">")))
    Path("rows.json").write_text(json.dumps(LISTS["mask"]))
    assert_read(shell, arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ids", [LISTS["ids"], INPUTS["ids"].astype(float).tolist()])
def test_json(shell, encoding, ids):
    Path("in.json").write_text(json.dumps(LISTS | {"ids": ids}, indent=2), encoding, newline="\r\n")
    assert_read(shell, "in.json")


def test_json_keeps_each_numbers_meaning(shell):
    shell.compile_text("def @main(%x: Tensor[(?), float64], %n: int64) { (%x, %n) }")
    shell.output("run text.rvm x=[-0.0,NaN,-Infinity,1e300,0.1] n=9007199254740993 -o out.npz")
    x, n = np.load("out.npz").values()
    assert str(x.tolist()) == "[-0.0, nan, -inf, 1e+300, 0.1]"
    assert n.item() == 2**53 + 1


def test_bfloat16_as_numpy_saves_it(shell):
    shell.compile_text("def @main(%x: Tensor[(?), bfloat16]) { add(%x, %x) }")
    np.save("x.npy", np.array([1.5, -3], ml_dtypes.bfloat16))
    assert "bfloat16[2]\n  [ 3. -6.]" in shell.output("run text.rvm x.npy")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "in.json is empty"),
        ('{"trips": 1,\n "start": [1,]}', "in.json is not valid JSON at line 2"),
        ("{'trips': 1}", "double quotes"),
        ('{"trips": 1, "trips": 2}', 'in.json gives "trips" twice'),
        ('{"trips": 1e999}', "1e999 is too large"),
        ('{"trips": 1.5, "start": [1]}', '"trips" must have dtype int64'),
        ('{"trips": 1, "start": [1, null]}', '"start" must hold numbers, but holds None at [1]'),
        ('{"trips": 1, "start": [[1, 2], ["n/a", 4]]}', "but holds 'n/a' at [1, 0]"),
        ('{"trips": 1, "start": [[1], [1, 2]]}', '"start" has rows of different lengths'),
        ('{"inputs": {"trips": 1}}', 'unknown input "inputs": main takes "trips", "start"'),
        pytest.param("[" * 100_000, "in.json cannot be read as JSON", id="deep"),
    ],
)
def test_bad_json(shell, content, message):
    Path("in.json").write_text(content)
    assert message in shell.error("run counter.rvm in.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", 'missing inputs "trips", "start"'),
        ("trips=1 trips=2", '"trips" twice'),
        ("trips=three", 'the value of "trips" is not valid JSON'),
        ("trips=gone.npy", "gone.npy: No such file"),
        ("table.csv", "table.csv is not a .npz, .npy or .json file"),
        ("three.npz", "too many inputs (3)"),
        ("trips=three.npz", 'three.npz holds 3 values, and none is called "trips"'),
        ("dict.npy", "dict.npy holds Python objects"),
    ],
)
def test_bad_arguments(shell, arguments, message):
    np.savez("three.npz", 1, 2, 3)
    np.save("dict.npy", {"trips": 1})
    assert message in shell.error(f"run counter.rvm {arguments}")


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_numpy_file_cut_or_altered_anywhere_gets_no_traceback(shell, save):
    with open("in.npz", "wb") as file:
        save(file, np.arange(2))
    whole = Path("in.npz").read_bytes()
    for at in range(0, len(whole), 3):
        Path("in.npz").write_bytes(whole[:at])
        assert "in.npz is not a NumPy file" in shell.error("run counter.rvm trips=1 in.npz")
        Path("in.npz").write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        assert shell.run("run counter.rvm trips=1 in.npz")[0] in (0, 1)
