"""Models that come as bytes, as a Hugging Face folder or by a hub name."""

import fnmatch
import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest
import torch
import transformers

import relayvm
from relayvm import vm
from relayvm.frontend import pretrained
from tests.end_to_end import models

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 8}
TEXT, IMAGE = SMALL | {"vocab_size": 20}, SMALL | {"image_size": 8, "patch_size": 4}
IDS = np.arange(2, 20).reshape(3, 6)
WORDS = {"input_ids": IDS, "attention_mask": (IDS % 6 != 1).astype(np.int64)}


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


# The class, its configuration, and inputs of other sizes than those it is exported on.
FAMILIES = {
    "BertForSequenceClassification": (TEXT, WORDS | {"token_type_ids": IDS % 2}),
    "LlamaForCausalLM": (TEXT, WORDS),
    "ViTForImageClassification": (IMAGE, {"pixel_values": noise(3, 3, 8, 8)}),
    "T5ForConditionalGeneration": (
        {"vocab_size": 20, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2},
        WORDS | {"decoder_input_ids": IDS[:, :1]},
    ),
    "CLIPModel": (
        {"text_config": TEXT, "vision_config": IMAGE},
        WORDS | {"pixel_values": noise(1, 3, 8, 8)},
    ),
    "Wav2Vec2ForCTC": (
        TEXT | {"conv_dim": [4] * 7, "num_conv_pos_embedding_groups": 2},
        {"input_values": noise(1, 3000)},
    ),
    "WhisperForConditionalGeneration": (
        {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 9},
        {"input_features": noise(3, 80, 18), "decoder_input_ids": IDS},
    ),
}


def saved(family, folder):
    torch.manual_seed(0)
    kind = getattr(transformers, family)
    model = kind(kind.config_class(**FAMILIES[family][0])).eval()
    model.save_pretrained(folder)
    return model


def assert_as_transformers(module, model, inputs):
    exe = vm.compile(module, opt_level=1)
    assert {port.name for port in exe.inputs} == set(inputs)
    got = vm.VirtualMachine(exe).run(**inputs)
    want = model(**{name: torch.from_numpy(x) for name, x in inputs.items()})
    first = np.asarray(got[0] if isinstance(got, tuple) else got)
    np.testing.assert_allclose(first, want[exe.outputs[0].name].detach(), rtol=1e-4, atol=1e-5)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """A stand-in, whose repositories are folders under `hub`. Tests run in an empty folder."""

    def snapshot_download(name, allow_patterns):
        source, target = tmp_path / "hub" / name, tmp_path / "downloads" / name
        asked.append(name)
        if not source.is_dir():
            raise OSError("404 Not Found")
        for file in source.rglob("*.*"):
            if any(fnmatch.fnmatch(file.relative_to(source), each) for each in allow_patterns):
                (copy := target / file.relative_to(source)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copy(file, copy)
        return str(target)

    asked = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return asked


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_bytes_and_chosen_outputs(kind):
    content, feed = kind(models.encoder().SerializeToString()), models.encoder_inputs()
    models.assert_encoded(vm.VirtualMachine(models.compiled(content)).run(**feed)[0], feed)
    machine = vm.VirtualMachine(vm.compile(relayvm.import_model(content, outputs="vectors")))
    np.testing.assert_array_equal(machine.run(ids=feed["ids"]), models.TABLE[feed["ids"]])


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_a_transformers_folder(family):
    model = saved(family, "folder")
    assert_as_transformers(relayvm.import_model("folder"), model, FAMILIES[family][1])


def test_a_hub_name_fetches_no_code(tmp_path):
    model = saved(family := "ViTForImageClassification", tmp_path / "hub/owner/vit-v1.5")
    (tmp_path / "hub/owner/vit-v1.5/modeling.py").write_text("raise AssertionError")
    module = relayvm.import_model("owner/vit-v1.5", {"pixel_values": ("n", 3, 8, 8)})
    assert "Tensor[(n, 3, 8, 8), float32]" in str(module["main"].checked_type)
    assert_as_transformers(module, model, FAMILIES[family][1])
    assert not list(tmp_path.glob("downloads/**/*.py"))


def test_a_repository_of_onnx_files(tmp_path):
    (folder := tmp_path / "hub/owner/name/onnx").mkdir(parents=True)
    external = {"location": "model.onnx_data", "size_threshold": 100}
    onnx.save(models.encoder(), folder / "model.onnx", save_as_external_data=True, **external)
    onnx.save(models.counter(), folder / "model_quantized.onnx")
    feed = models.encoder_inputs()
    for source in ("owner/name", folder, folder.parent):
        models.assert_encoded(vm.VirtualMachine(models.compiled(source)).run(**feed)[0], feed)
    (folder / "model.onnx").rename(folder / "encoder.onnx")
    with pytest.raises(relayvm.InputError, match=r"several models \(onnx/encoder"):
        relayvm.import_model(folder.parent)


def test_weights_that_a_folder_lacks_are_not_made_up():
    config = transformers.BertConfig(**TEXT)
    transformers.BertModel(config, add_pooling_layer=False).save_pretrained("folder")
    assert pretrained.load("folder", lambda _: transformers.BertModel).pooler is None
    config.architectures = ["BertForTokenClassification"]
    config.save_pretrained("folder")
    with pytest.raises(relayvm.InputError, match=r"lacks weights .* classifier\.bias"):
        relayvm.import_model("folder")


@pytest.mark.parametrize("read", [relayvm.import_model, relayvm.import_generator])
def test_a_folders_own_code_is_not_run(read):
    saved("LlamaForCausalLM", "folder")
    Path("folder/custom.py").write_text("open('ran', 'w')")
    code = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    Path("folder/config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    with pytest.raises(relayvm.InputError, match="needs custom code from its repository"):
        read("folder")
    assert not Path("ran").exists()


@pytest.mark.parametrize("read", [relayvm.import_model, relayvm.import_generator])
@pytest.mark.parametrize(
    "name", ["modle.onnx", "modles/a.onnx", "models/bret", "./a/b", "a/b/c", "/a/b", "a/b.gguf"]
)
def test_a_slip_in_a_path_never_reaches_the_hub(read, name, hub):
    Path("models").mkdir()
    with pytest.raises(FileNotFoundError, match=f"No such file or directory: '{name}'"):
        read(name)
    assert hub == []


def test_a_name_that_could_be_either():
    with pytest.raises(FileNotFoundError, match=r"modles/bert is no file or folder here, .* hub"):
        relayvm.import_model("modles/bert")
    for local in (Path("modles/bert"), "bert"):
        with pytest.raises(FileNotFoundError, match="No such file"):
            relayvm.import_model(local)
