"""Writes an inference response: a JSON object, and then any binary tensors."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache

from starlette.responses import Response

from relayvm.errors import InputError
from relayvm.serve.limits import MAX_JSON_RESULTS
from relayvm.serve.models import VERSION, Model
from relayvm.serve.requests import JSON_SIZE_HEADER, InferenceRequest
from relayvm.serve.tensors import DATATYPES, Array, to_binary, to_json

_MAX_REMEMBERED = 1024


def write_response(
    model: Model, request: InferenceRequest, results: Mapping[str, Array]
) -> Response:
    as_text = sum(results[name].size for name, binary in request.outputs.items() if not binary)
    if as_text > MAX_JSON_RESULTS:
        raise InputError(
            f"the outputs have {as_text} values, and the limit in JSON is {MAX_JSON_RESULTS}; "
            f'set the parameter "binary_data_output"'
        )
    text = b"".join(_json_pieces(model, request, results))
    tensors = [to_binary(results[name]) for name, binary in request.outputs.items() if binary]
    if not tensors:
        return Response(text, media_type="application/json")
    return Response(
        b"".join([text, *tensors]),
        headers={JSON_SIZE_HEADER: str(len(text))},
        media_type="application/octet-stream",
    )


def _json_pieces(
    model: Model, request: InferenceRequest, results: Mapping[str, Array]
) -> Iterator[bytes]:
    yield _opening(model.name)
    if request.id is not None:
        yield b', "id": ' + json.dumps(request.id).encode()
    yield b', "outputs": ['
    for index, (name, is_binary) in enumerate(request.outputs.items()):
        array = results[name]
        if index:
            yield b", "
        yield _description(name, model.outputs[name].dtype, array.shape)
        if is_binary:
            yield b', "parameters": {"binary_data_size": %d}' % array.nbytes
        else:
            yield b', "data": '
            yield from to_json(array)
        yield b"}"
    yield b"]}"


@lru_cache(maxsize=_MAX_REMEMBERED)
def _opening(model: str) -> bytes:
    return _unclosed({"model_name": model, "model_version": VERSION})


@lru_cache(maxsize=_MAX_REMEMBERED)
def _description(name: str, dtype: str, shape: tuple[int, ...]) -> bytes:
    return _unclosed({"name": name, "datatype": DATATYPES[dtype], "shape": shape})


def _unclosed(members: Mapping[str, object]) -> bytes:
    return json.dumps(members).removesuffix("}").encode()
