"""`relayvm run` on a damaged input file gives results, or an error of a few lines."""

import io
import json
import random
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.cli import main
from tests.fuzz.damage import ODD_JSON, SEEDS, damage_bytes, damage_json

MODEL = """
type List[A] { Cons(A, List[A]), Nil }
type Option[A] { Some(A), None }
def @main(%x: Tensor[(n, 2), float32], %flags: Tensor[(?), bool], %pair: (uint8, float16)) {
  (%x + %x, logical_not(%flags), %pair.0, %pair.1)
}
def @nested(%rows: List[Tensor[(?), int64]], %extra: Option[bfloat16]) { (%rows, %extra) }
"""
VALUES = {
    "main": {"x": [[1, 2.5], [3, 4]], "flags": [True, False], "pair": [7, 0.5]},
    "nested": {"rows": [[1, 2], []], "extra": None},
}
DESCRIPTIONS = ["<f4", ">f4", "<f8", "|b1", "<U1", "|V4", "|O", "<M8[s]", "<c8", "|S0", "2<f2"]
SHAPES = [(), (2, 2), (0, 2), (4,), (-1, 2), (2**40, 2), (2**62, 0), (2**64,), (1,) * 70]


def json_file(rng):
    function = rng.choice(list(VALUES))
    content = json.dumps(damage_json(rng, VALUES[function])).encode()
    if rng.random() < 0.2:
        content = damage_bytes(rng, content)
    return "in.json", content, ["--function", function]


def npy_file(rng):
    header = {"descr": "<f4", "fortran_order": rng.random() < 0.5, "shape": (2, 2)}
    key = rng.choice(list(header))
    odd = {"descr": [*DESCRIPTIONS, [("a", "<f4")]], "shape": SHAPES}.get(key, ODD_JSON)
    text = ascii(header | {key: rng.choice(odd)} if rng.random() < 0.7 else header).encode() + b"\n"
    content = b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + bytes(16)
    if rng.random() < 0.3:
        content = damage_bytes(rng, content)
    return "x.npy", content, ["flags=[true]", "pair=[1, 2]"]


def npz_file(rng):
    _, member, others = npy_file(rng)
    names = ["x.npy", "x.npy", "x", "arr_0.npy", "arr_\u0663.npy", f"arr_{'9' * 5000}", "x/", "\n"]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in {rng.choice(names): None for _ in range(rng.choice([0, 1, 1, 1, 2]))}:
            method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            archive.writestr(zipfile.ZipInfo(name), member, method)
    whole = content.getvalue()
    return "in.npz", damage_bytes(rng, whole) if rng.random() < 0.3 else whole, others


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "model.rvm"
    vm.compile(relayvm.parse(MODEL)).save(path)
    return str(path)


@pytest.mark.parametrize("make", [json_file, npy_file, npz_file])
@pytest.mark.parametrize("seed", SEEDS)
def test_damage_gives_only_our_errors(make, seed, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng, statuses = random.Random(seed), Counter()
    for _ in range(100):
        name, content, others = make(rng)
        Path(name).write_bytes(content)
        statuses[main(["run", model, name, *others])] += 1
        errors = capsys.readouterr().err
        assert len(errors) < 1000 and "out of memory" not in errors, content
    assert set(statuses) == {0, 1}


def test_a_header_that_claims_more_than_the_file_holds(model, tmp_path, capsys):
    with open(tmp_path / "x.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**50, 2)}
        np.lib.format.write_array_header_1_0(file, header)
    assert main(["run", model, file.name]) == 1
    assert "x.npy" in capsys.readouterr().err
