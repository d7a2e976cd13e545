"""Models as people have them on disk, whole or not."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import relayvm
from relayvm.frontend import import_model
from relayvm.frontend.onnx import files, outline
from relayvm.ir.expr import Constant
from relayvm.ir.traversal import post_order
from tests.frontend.oracle import assert_same, model_of, normal, reference, runners

FEED = {"x": normal(2, 8)}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99\n"


def dense():
    text = "g (float[N, 8] x) => (float[N, 4] y) { y = Gemm(x, w, b) }"
    return model_of(text, w=normal(8, 4), b=normal(4))


def assert_runs(path):
    for run in runners(path):
        assert_same(run(FEED), reference(dense(), FEED))


@pytest.fixture
def saved(tmp_path):
    """The path of a model whose weights are in `weights.bin` beside it."""
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(dense(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def set_external(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


@pytest.mark.usefixtures("either_reading")
@pytest.mark.parametrize("name", ["model.onnx", "my modèle.ONNX", "model"])
def test_binary(tmp_path, name):
    (tmp_path / name).write_bytes(dense().SerializeToString())
    assert_runs(str(tmp_path / name))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_text(tmp_path, encoding, newline):
    path = tmp_path / "model.onnxtxt"
    path.write_text(onnx.printer.to_text(dense()), encoding, newline=newline)
    assert_runs(path)


def test_relay_text(tmp_path):
    path = tmp_path / "model.rly"
    path.write_text(import_model(dense()).astext())
    assert_runs(path)


def test_external_data(saved):
    assert_runs(saved)


def test_external_data_in_a_subfolder(saved):
    (saved.parent / "data").mkdir()
    (saved.parent / "weights.bin").rename(saved.parent / "data" / "weights.bin")
    set_external(saved, location="./data/weights.bin")
    assert_runs(saved)


def test_a_cache_of_symbolic_links(saved, tmp_path):
    (tmp_path / "blobs").mkdir()
    for index, file in enumerate(list(saved.parent.iterdir())):
        file.rename(tmp_path / "blobs" / str(index))
        file.symlink_to(f"../blobs/{index}")
    assert_runs(saved)


@pytest.mark.parametrize(
    "location", ["../weights.bin", "a/../../weights.bin", "..\\weights.bin", ""]
)
def test_data_outside_the_folder_is_refused(saved, tmp_path, location):
    outside = (saved.parent / "weights.bin").rename(tmp_path / "weights.bin")
    set_external(saved, location=location or outside)
    with pytest.raises(relayvm.ParseError, match="outside the model's folder"):
        import_model(saved)


@pytest.mark.parametrize("size", [0, 4096])
def test_writing_to_the_data_file_changes_no_module(saved, size):
    module = import_model(saved)
    (saved.parent / "weights.bin").write_bytes(bytes(size))
    result = relayvm.vm.VirtualMachine(relayvm.vm.compile(module)).run(**FEED)
    assert_same([result.numpy()], reference(dense(), FEED))


def test_an_offset_past_any_file(saved):
    set_external(saved, offset=10**30)
    with pytest.raises(relayvm.ParseError, match="cut short"):
        import_model(saved)


@pytest.mark.full
def test_weights_over_two_gigabytes_are_held_once(tmp_path):
    rows = 2**20 + 1
    with (tmp_path / "table.bin").open("wb") as file:  # A sparse file, which takes no space.
        file.seek((rows - 1) * 2048)
        file.write(normal(512).tobytes())
    model = model_of("g (int64[N] ids) => (float[N, 512] y) { y = Gather(table, ids) }")
    table = model.graph.initializer.add(name="table", dims=[rows, 512], data_type=TensorProto.FLOAT)
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    import_model(dense())  # Loads the converters, which the measurement should not count.
    tracemalloc.start()
    main = import_model(tmp_path / "model.onnx")["main"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (weight,) = [node for node in post_order(main) if isinstance(node, Constant)]
    assert_same(weight.data[-1], normal(512))
    assert peak < weight.data.nbytes + 2**22


def test_a_missing_data_file(saved):
    (saved.parent / "weights.bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"weights\.bin is missing") as caught:
        import_model(saved)
    assert isinstance(caught.value, relayvm.Error)


@pytest.mark.parametrize(
    ("content", "cause"), [(POINTER, "Git LFS pointer"), ("", "cut short"), ("x" * 9, "cut short")]
)
def test_a_damaged_data_file(saved, content, cause):
    (saved.parent / "weights.bin").write_text(content)
    with pytest.raises(relayvm.ParseError, match=cause):
        import_model(saved)


@pytest.mark.parametrize("entries", [{"offset": -4}, {"offset": "x"}, {"length": 3}])
def test_a_wrong_place_in_the_data_file(saved, entries):
    set_external(saved, **entries)
    with pytest.raises(relayvm.ParseError, match='"w" takes 128 bytes'):
        import_model(saved)


def test_a_model_loaded_without_its_data(saved):
    with pytest.raises(relayvm.ParseError, match="pass the model's path"):
        import_model(onnx.load(saved, load_external_data=False))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.onnx", POINTER.encode(), "Git LFS pointer"),
        ("model.onnx", b"", "is empty"),
        ("model.onnx", b"<!DOCTYPE html><html>Not found</html>", "not an ONNX model"),
        ("model.onnxtxt", b"g (float x) =>", "text syntax"),
        ("model.onnxtxt", "g".encode("utf-16"), "text syntax"),
    ],
)
def test_a_file_that_is_not_a_model(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(relayvm.ParseError, match=f"{name}.*{cause}"):
        import_model(tmp_path / name)


@pytest.fixture(params=["whole", "in outline"])
def either_reading(request, monkeypatch):
    if request.param == "in outline":
        monkeypatch.setattr(files, "_LARGE_FILE_BYTES", 0)
        monkeypatch.setattr(outline, "_MIN_BYTES", 1)


@pytest.mark.parametrize("name", ["model.onnx", "my modèle.ONNX", "a\\b.onnx", "c:d.onnx"])
def test_a_large_file_s_weights_are_read_where_they_lie(tmp_path, name):
    weights = {"w": normal(2048, 1024), "v": normal(1024, 64), "b": normal(64)}
    text = "g (float[N, 2048] x) => (float[N, 64] y) { h = MatMul(x, w)  y = Gemm(h, v, b) }"
    (path := tmp_path / name).write_bytes(model_of(text, **weights).SerializeToString())
    found = [x.data for x in post_order(import_model(path)["main"]) if isinstance(x, Constant)]
    path.write_bytes(b"")
    assert all(any(np.array_equal(x, each) for x in found) for each in weights.values())


@pytest.mark.usefixtures("either_reading")
def test_a_file_whose_weights_were_once_external(tmp_path):
    apart, whole = tmp_path / "apart.onnx", tmp_path / "whole.onnx"
    onnx.save(dense(), apart, save_as_external_data=True, location="data", size_threshold=0)
    model = onnx.load(apart)
    model.graph.initializer[0].external_data.add(key="location", value="gone")
    whole.write_bytes(model.SerializeToString())
    assert_runs(whole)


@pytest.mark.usefixtures("either_reading")
def test_external_data_counts_for_more_than_a_stale_copy(tmp_path):
    model, path = dense(), tmp_path / "model.onnx"
    weight = model.graph.initializer[0]
    (tmp_path / "data").write_bytes(weight.raw_data + bytes(1000))
    weight.raw_data, weight.data_location = bytes(len(weight.raw_data)), TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="data")
    path.write_bytes(model.SerializeToString())
    assert_runs(path)


@pytest.mark.usefixtures("either_reading")
def test_a_file_cut_short_anywhere(tmp_path):
    model = dense()
    del model.opset_import[1:]
    content, path = model.SerializeToString(), tmp_path / "model.onnx"
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(relayvm.ParseError):
            import_model(path)


@pytest.mark.usefixtures("either_reading")
def test_any_altered_byte_gives_a_module_or_an_error_of_ours(tmp_path):
    content, path = dense().SerializeToString(), tmp_path / "model.onnx"
    refused = 0
    for position in range(len(content)):
        for mask in (1, 8, 128):
            altered = bytearray(content)
            altered[position] ^= mask
            path.write_bytes(altered)
            try:
                import_model(path)
            except relayvm.Error:
                refused += 1
    assert refused > 100


def test_a_missing_model_stays_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        import_model(tmp_path / "model.onnx")


def test_an_object_that_is_not_a_model():
    with pytest.raises(relayvm.UnsupportedError, match="GraphProto"):
        import_model(dense().graph)


@pytest.mark.parametrize("indices", [[1, 30], [[0, 1], [7, 2]]])
def test_a_sparse_initializer(indices):
    model = dense()
    values = numpy_helper.from_array(np.float32([2, -3]), "w")
    positions = numpy_helper.from_array(np.array(indices, np.int64))
    del model.graph.initializer[0]
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, [8, 4]))
    for run in runners(model):
        assert_same(run(FEED), reference(model, FEED))
