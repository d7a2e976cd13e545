"""Converters register themselves as their modules are imported."""

from __future__ import annotations

import importlib
import pkgutil


def import_all(package: str) -> None:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
