"""Each operator that the manual lists is tested."""

import importlib
from pathlib import Path

from relayvm.frontend.torch.registry import all_converters


def test_every_converter_has_a_case():
    covered = set()
    for path in Path(__file__).parent.glob("test_*.py"):
        module = vars(importlib.import_module(f"tests.frontend.torch.{path.stem}"))
        covered.update(operator for case in module.get("CASES", ()) for operator in case.operators)
        covered.update(module.get("TESTED_APART", ()))
    assert all_converters().keys() - covered == set()
