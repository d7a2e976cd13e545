"""Spares a request with binary tensors the reading of JSON that an earlier one had too.

A run flushes the caches, so each line of Python around it costs several times what it seems to.
"""

from __future__ import annotations

from dataclasses import dataclass

from relayvm.serve.models import Model
from relayvm.serve.requests import InferenceRequest, read_request
from relayvm.serve.tensors import from_binary

_MOST_REMEMBERED = 1024
_LONGEST_REMEMBERED = 4096  # Bytes of JSON.


@dataclass(frozen=True)
class _Outline:
    id: str | None
    inputs: list[tuple[str, slice, list[int]]]  # Each one's name, part of the body and shape.
    outputs: dict[str, bool]
    size: int


class RequestReader:
    """`read_request` for one model. Threads may share it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._outlines: dict[bytes, _Outline] = {}

    def read(self, body: bytes | bytearray, json_size: int | None) -> InferenceRequest:
        if json_size is None or json_size > min(len(body), _LONGEST_REMEMBERED):
            return read_request(self._model, body, json_size)
        text = bytes(body[:json_size])
        known = self._outlines.get(text)
        if known is None or known.size != len(body):
            request = read_request(self._model, body, json_size)
            self._remember(text, request, len(body))
            return request
        whole, ports = memoryview(body), self._model.inputs
        inputs = {
            name: from_binary(whole[part], shape, ports[name].dtype, f'input "{name}"')
            for name, part, shape in known.inputs
        }
        return InferenceRequest(known.id, inputs, known.outputs)

    def _remember(self, text: bytes, request: InferenceRequest, size: int) -> None:
        inputs, end = [], len(text)
        for name, array in request.inputs.items():
            inputs.append((name, slice(end, end + array.nbytes), list(array.shape)))
            end += array.nbytes
        if end != size:  # Some of the data was in the JSON.
            return
        if len(self._outlines) >= _MOST_REMEMBERED:
            self._outlines.clear()
        self._outlines[text] = _Outline(request.id, inputs, request.outputs, size)
