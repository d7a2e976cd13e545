"""The weights that ONNX Runtime's options carry, in place of a model's own.

Those objects have no way to read them back. So ONNX Runtime is given the options with a *probe*: a
model without nodes, which returns an empty weight of each name unless the options replace it.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from relayvm.errors import CancelledError, InputError, UnsupportedError
from relayvm.session import fingerprints
from relayvm.session.cache import cached
from relayvm.session.description import Description, NodeArg
from relayvm.session.options import FILE_OPTIONS

Weights: TypeAlias = Mapping[str, np.ndarray[Any, Any]]


def added_initializers(options: Any, description: Description) -> Weights:
    """What `SessionOptions.add_initializer` was given for this model."""
    if not (hasattr(options, "add_initializer") and description.weights):
        return {}
    with _writing_no_files(options):
        if description.data_files and _has_files_in_memory(options):
            raise UnsupportedError(
                "add_external_initializers_from_files_in_memory is not supported; "
                "keep the data files beside the model, and give its path"
            )
        try:
            probe = _probe(dict.fromkeys(description.weights, "tensor(float)"), options)
            return _replaced(probe, None)
        except Exception as error:  # Its errors share no base.
            raise UnsupportedError(
                "cannot read the weights in these options; if they come from "
                f"add_external_initializers, give them to add_initializer instead: {error}"
            ) from error


class Adapters:
    """Reads the LoRA adapters of a run's options, which feed inputs that have defaults."""

    def __init__(self, inputs: Sequence[NodeArg]) -> None:
        self._types = {arg.name: arg.type for arg in inputs}

    def active_in(self, run_options: Any) -> Weights:
        if not (self._types and hasattr(run_options, "add_active_adapter")):
            return {}
        try:
            return _replaced(self._probe, run_options)
        except Exception as error:
            if run_options.terminate:
                raise CancelledError("the run was cancelled") from None
            raise InputError(f"the active adapters do not fit the model: {error}") from error

    @cached_property
    def _probe(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3  # It would warn of each weight that is an input too.
        return _probe(self._types, options, are_inputs=True)


def _has_files_in_memory(options: Any) -> bool:
    """No probe can load a file that is nowhere, but the error tells where it was sought."""
    try:
        _probe({"weight": "tensor(float)"}, options, data_file="no such file")
    except Exception as error:
        return "not found from the table" in str(error)
    return False


def _probe(types: Mapping[str, str], options: Any, **form: Any) -> Any:
    # `replace_onnxruntime` leaves this one in place.
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    def build() -> list[bytes]:
        from relayvm.session.building import probe_model

        return [zlib.compress(probe_model(types, **form))]

    content = cached((fingerprints.of_relayvm(), types, form), build, zlib.decompress)
    return InferenceSession(content, options, enable_fallback=0)


def _replaced(probe: Any, run_options: Any) -> Weights:
    found = zip(probe.get_outputs(), probe.run(None, {}, run_options), strict=True)
    return {output.name: value for output, value in found if value.size}


@contextmanager
def _writing_no_files(options: Any) -> Iterator[None]:
    """Or else the probe would be saved over the user's optimised model."""
    chosen = {name: value for name in FILE_OPTIONS if (value := getattr(options, name))}
    try:
        for name in chosen:
            setattr(options, name, FILE_OPTIONS[name])
        yield
    finally:
        for name, value in chosen.items():
            setattr(options, name, value)
