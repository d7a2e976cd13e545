"""The page's example works, and each operator that it lists is tested."""

import importlib
import runpy
from pathlib import Path

from relayvm.frontend.torch.registry import all_converters
from tools import converter_lists


def test_every_converter_has_a_case():
    covered = set()
    for path in Path(__file__).parent.glob("test_*.py"):
        module = vars(importlib.import_module(f"tests.frontend.torch.{path.stem}"))
        covered.update(operator for case in module.get("CASES", ()) for operator in case.operators)
        covered.update(module.get("TESTED_APART", ()))
    assert all_converters().keys() - covered == set()


def test_the_page(tmp_path, monkeypatch):
    page = converter_lists.page_of("torch").read_text()
    assert page == converter_lists.refreshed("torch"), "run python -m tools.converter_lists"
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(page.split("```python")[1].split("```")[0])
    runpy.run_path("example.py")
    assert list(tmp_path.glob("*.rvm"))
