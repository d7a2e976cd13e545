from pathlib import Path

from tests.end_to_end import models
from tests.export.runtime import runner


def test_the_exported_file_runs_in_onnx_runtime(shell):
    assert shell.output("export encoder.onnx -o new.onnx") == ""
    inputs = models.encoder_inputs()
    models.assert_encoded(runner("new.onnx")(*inputs.values())[0], inputs)


def test_what_onnx_cannot_say_writes_nothing(shell):
    Path("cell.rly").write_text("def @main(%n: int32) { ref_read(ref(%n)) }")
    assert "ONNX has no references" in shell.error("export cell.rly -o new.onnx")
    assert not Path("new.onnx").exists()


def test_the_model_is_not_overwritten(shell):
    assert "is also being read" in shell.error("export encoder.onnx -o encoder.onnx")
