"""Putting our session under libraries that make ONNX Runtime's by themselves."""

from __future__ import annotations

import sys
from types import ModuleType

from relayvm.session.binding import IOBinding
from relayvm.session.inference import InferenceSession


def replace_onnxruntime() -> None:
    """From now on, this process gets relayvm's sessions wherever it asks for ONNX Runtime's.

    That includes the modules that have already imported the class. The originals stay in
    `onnxruntime.capi`.
    """
    from onnxruntime.capi import onnxruntime_inference_collection as originals

    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType) and module is not originals:
            names = object.__getattribute__(module, "__dict__")  # A lazy module must not wake.
            for ours in (InferenceSession, IOBinding):
                if names.get(ours.__name__) is getattr(originals, ours.__name__):
                    names[ours.__name__] = ours
