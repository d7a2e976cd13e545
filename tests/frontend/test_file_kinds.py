"""A file that is no model of ours is called what it is, whatever its name."""

import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import onnx
import pytest

import relayvm
from tests.end_to_end import models


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def safetensors():
    from safetensors.numpy import save

    return save({"w": np.ones(3, np.float32)})


def ort_format(folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "made.ort")
    onnxruntime.InferenceSession(models.encoder().SerializeToString(), options)
    return (folder / "made.ort").read_bytes()


def checkpoint():
    import torch

    return written(lambda file: torch.save({"w": torch.ones(3)}, file))


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model.onnx", b"")


def tarred(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))


KINDS = {
    "TensorFlow Lite": lambda _: b"\x1c\0\0\0TFL3\x14\0 \0\x1c\0\x18\0",
    "GGUF": lambda _: b"GGUF\x03\0\0\0" + bytes(16),
    "safetensors": lambda _: safetensors(),
    "ONNX Runtime's own format": ort_format,
    "HDF5": lambda _: b"\x89HDF\r\n\x1a\n" + bytes(16),
    "already compiled": lambda _: models.compiled(models.encoder()).save(),
    "NumPy": lambda _: written(lambda file: np.savez(file, x=[1])),
    "pickle": lambda _: pickle.dumps({"w": 1}),
    "PyTorch checkpoint": lambda _: checkpoint(),
    "zip archive": lambda _: written(zipped),
    "an archive": lambda _: gzip.compress(b"model"),
    "unpack it": lambda _: written(tarred),
    "web page": lambda _: b"\n\n<!DOCTYPE html>\n<html>",
    "OpenVINO": lambda _: b'<?xml version="1.0"?>\r\n<net name="m" version="11">',
    "XGBoost": lambda _: b'{"learner":{"attributes":{}}}',
    "LightGBM": lambda _: b"tree\nversion=v4\n",
    "JSON": lambda _: '{\r\n  "model_type": "bert"}'.encode("utf-8-sig"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_known_by_its_content(kind, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content := KINDS[kind](tmp_path))
    for read in (relayvm.import_model, relayvm.InferenceSession):
        for source in (path, content):
            with pytest.raises(relayvm.ParseError, match=kind) as error:
                read(source)
            assert "damaged" not in str(error.value)


@pytest.mark.parametrize("name", ["model.pb", "model.pt", "model.keras", "model.rly", "model"])
def test_no_importer_takes_it_for_its_own(name, tmp_path):
    (tmp_path / name).write_bytes(KINDS["GGUF"](tmp_path))
    for read in (relayvm.import_model, relayvm.import_generator):
        with pytest.raises(relayvm.ParseError, match="GGUF"):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "kind"), [("a.MLMODEL", "Core ML"), ("a.onnx_data", "weights"), ("a.engine", "Tensor")]
)
def test_a_file_with_no_mark_is_known_by_its_name(name, kind, tmp_path):
    (tmp_path / name).write_bytes(b"\xff" * 9)
    with pytest.raises(relayvm.ParseError, match=kind):
        relayvm.import_model(tmp_path / name)


def test_an_onnx_model_is_never_taken_for_another_kind(tmp_path):
    model = models.encoder()
    for model.producer_name in ("ORTModule", "TFL3", "ET12"):
        onnx.save(model, tmp_path / "model.tflite", "protobuf")
        assert "main" in relayvm.import_model(tmp_path / "model.tflite")
