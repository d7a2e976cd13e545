"""Each mistake gets the fitting error, in Python and on the command line, and costs nothing."""

import re
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest

import relayvm
from relayvm import ExecutionError, FormatError, InputError, ParseError, vm
from relayvm.cli import main
from tests.end_to_end import models

GOOD = models.encoder_inputs(batch=2, tokens=3)

# The inputs, the error, and the words that its message must hold.
BAD_INPUTS = {
    "dtype": (GOOD | {"ids": np.int32(GOOD["ids"])}, InputError, '"ids" int64 int32'),
    "narrowing": (GOOD | {"mask": np.ones((2, 3))}, InputError, '"mask" float32 float64'),
    "rank": (GOOD | {"ids": GOOD["ids"][0]}, InputError, '"ids" batch tokens'),
    "size": (GOOD | {"bias": np.ones(5, np.float32)}, InputError, '"bias" 4 5'),
    "missing": ({"ids": GOOD["ids"], "bias": GOOD["bias"]}, InputError, 'missing "mask"'),
    "unknown": (GOOD | {"maks": GOOD["mask"]}, InputError, 'unknown "maks"'),
    "disagreement": (
        GOOD | {"mask": np.ones((2, 7), np.float32)},
        InputError,
        '"ids" "mask" tokens 3 7',
    ),
    "token": (GOOD | {"ids": np.full((2, 3), 31_337)}, ExecutionError, "word_embeddings 31337"),
}

NOT_MODELS = {
    "empty": b"",
    "web page": b"<!DOCTYPE html><html><body>Not found</body></html>",
    "cut short": models.encoder().SerializeToString()[:1000],
    "pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
}


def flipped(image, position):
    return image[:position] + bytes([image[position] ^ 4]) + image[position + 1 :]


DAMAGE = {
    "half": (lambda image: image[: len(image) // 2], "truncated"),
    "last byte gone": (lambda image: image[:-1], "truncated"),
    "altered name": (lambda image: flipped(image, image.index(b"pooled")), "damaged"),
    "altered weight": (
        lambda image: flipped(image, image.index(models.TABLE[50].tobytes())),
        "damaged",
    ),
    "an ONNX file": (lambda image: models.encoder().SerializeToString(), "not a"),
}


@pytest.fixture(scope="module")
def exe():
    return models.compiled(models.encoder())


def assert_command_reports(error, capsys, *arguments):
    assert main([str(argument) for argument in arguments]) == 1
    assert str(error) in capsys.readouterr().err


@pytest.mark.parametrize(("inputs", "kind", "words"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_bad_inputs(exe, inputs, kind, words, tmp_path, capsys):
    machine = vm.VirtualMachine(exe)
    with pytest.raises(kind) as caught:
        machine.run(**inputs)
    for word in words.split():
        assert word in str(caught.value)
    models.assert_encoded(machine.run(**GOOD)[0], GOOD)

    exe.save(tmp_path / "model.rvm")
    np.savez(tmp_path / "in.npz", **inputs)
    assert_command_reports(caught.value, capsys, "run", tmp_path / "model.rvm", tmp_path / "in.npz")


@pytest.mark.parametrize("content", NOT_MODELS.values(), ids=NOT_MODELS)
def test_a_file_that_is_not_a_model(content, tmp_path, capsys):
    source, output = tmp_path / "model.onnx", tmp_path / "model.rvm"
    source.write_bytes(content)
    output.write_bytes(b"earlier")
    with pytest.raises(ParseError, match=re.escape(str(source))) as caught:
        relayvm.import_model(source)
    assert_command_reports(caught.value, capsys, "compile", source, "-o", output)
    assert output.read_bytes() == b"earlier"


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_executable(exe, damage, cause, tmp_path, capsys):
    path = tmp_path / "model.rvm"
    path.write_bytes(damage(exe.save()))
    with pytest.raises(FormatError, match=cause) as caught:
        vm.load(path)
    for command in ("run", "inspect", "bench"):
        assert_command_reports(caught.value, capsys, command, path)


def test_a_save_that_runs_out_of_room_leaves_the_earlier_file_whole(tmp_path):
    onnx.save(models.encoder(), tmp_path / "model.onnx")
    earlier = models.compiled(models.counter()).save(tmp_path / "model.rvm")
    finished = subprocess.run(
        [sys.executable, "-B", "-m", "relayvm", "compile", "model.onnx", "-o", "model.rvm"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert finished.returncode == 1
    assert finished.stderr == "relayvm: error: model.rvm: File too large\n"
    assert (tmp_path / "model.rvm").read_bytes() == earlier
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "model.rvm"}
