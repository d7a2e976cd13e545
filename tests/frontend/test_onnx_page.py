from pathlib import Path

from relayvm.frontend.onnx.reference import refresh


def test_the_table_of_operators_is_current():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    assert refresh(page) == page, "run: python -m relayvm.frontend.onnx.reference docs/onnx.md"
