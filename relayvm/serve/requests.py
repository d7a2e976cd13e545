"""Reads an inference request: a JSON object, and then any binary tensors."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from relayvm import dtypes
from relayvm.errors import InputError
from relayvm.serve.limits import MAX_EMPTY_ROWS, MAX_JSON_PARTS
from relayvm.serve.models import Model
from relayvm.serve.refusals import listed, shown
from relayvm.serve.tensors import DATATYPES, Array, as_integer, from_binary, from_json
from relayvm.vm.executable import Port

JSON_SIZE_HEADER = "Inference-Header-Content-Length"

_Object = dict[str, Any]
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "true or false"}
# To ignore one of these would give another answer than the client expects.
_REFUSED_PARAMETERS = ("classification", "shared_memory_region")


@dataclass(frozen=True)
class InferenceRequest:
    id: str | None
    inputs: dict[str, Array]
    outputs: dict[str, bool]  # In the order asked for, with whether each goes in binary.


def read_request(model: Model, body: bytes | bytearray, json_size: int | None) -> InferenceRequest:
    """`json_size` is the number in the header that says where binary data starts."""
    if json_size is None:
        json_size = len(body)
    elif json_size == 0:
        return _read_raw(model, memoryview(body))
    elif json_size > len(body):
        raise InputError(
            f"{JSON_SIZE_HEADER} is {json_size}, but must be the length of the JSON "
            f"at the start of the body, which has {len(body)} bytes"
        )
    request = parse_json(body[:json_size])
    if not isinstance(request, dict):
        raise InputError(f"the request must be a JSON object, but is {shown(request)}")
    return InferenceRequest(
        _optional(request, "id", str, "the request"),
        _read_inputs(model, request, memoryview(body)[json_size:]),
        _read_outputs(model, request),
    )


def _read_raw(model: Model, data: memoryview) -> InferenceRequest:
    """A body with no JSON is the model's only input, and its length gives the size that varies."""
    request = f"a request whose {JSON_SIZE_HEADER} is 0"
    if len(model.inputs) != 1:
        raise InputError(f"{request} holds one input, but the model has {listed(model.inputs)}")
    (port,) = model.inputs.values()
    shape = [size if isinstance(size, int) else -1 for size in port.shape or ()]
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1  # As in Triton, it is one item of a batch.
    if shape.count(-1) > 1:
        raise InputError(f'{request} cannot give the sizes of input "{port.name}", as several vary')
    if -1 in shape:
        row = -math.prod(shape) * dtypes.itemsize(port.dtype)
        shape[shape.index(-1)] = len(data) // row if row else 0
    array = from_binary(data, shape, port.dtype, f'input "{port.name}"')
    return InferenceRequest(None, {port.name: array}, dict.fromkeys(model.outputs, True))


def parse_json(text: bytes | bytearray) -> object:
    if sum(map(text.count, b"[{:")) > MAX_JSON_PARTS:
        raise InputError(
            f"the request's JSON has more than the limit of {MAX_JSON_PARTS} arrays, objects "
            f"and members; send the data flat or in binary"
        )
    try:
        # A bare NaN or Infinity becomes its string, so an infinite float means an overflow.
        return json.loads(text, parse_constant=str, object_pairs_hook=_unique_members)
    except RecursionError:
        raise InputError("the request's JSON is nested too deeply") from None
    except ValueError as error:
        message = f"the request is not valid JSON: {error}"
        if b'"binary_data_size"' in text:
            message += f"; with binary data, {JSON_SIZE_HEADER} must give the JSON's length"
        raise InputError(message if text else "the request's body is empty") from None


def _unique_members(pairs: list[tuple[str, Any]]) -> _Object:
    members: _Object = {}
    for key, value in pairs:
        if key in members:
            raise InputError(f"the request's JSON has {shown(key)} twice in one object")
        members[key] = value
    return members


def _read_inputs(model: Model, request: _Object, binary: memoryview) -> dict[str, Array]:
    tensors = _required(request, "inputs", list, "the request")
    inputs = {}
    for port, tensor, where in _match(tensors, model.inputs, "input"):
        _check_datatype(port, tensor, where)
        shape = _read_shape(port, tensor, where)
        size, data = _parameters(tensor, where).get("binary_data_size"), tensor.get("data")
        if (size is None) == (data is None):
            raise InputError(f'{where} needs either "data" or the parameter "binary_data_size"')
        if data is not None:
            inputs[port.name] = from_json(data, shape, port.dtype, where)
            continue
        size = _size(size, f'"binary_data_size" of {where}')
        if size > len(binary):
            raise InputError(
                f"{where} claims {shown(size)} bytes, but only {len(binary)} are left of those "
                f"that follow the JSON, whose length {JSON_SIZE_HEADER} gives"
            )
        inputs[port.name] = from_binary(binary[:size], shape, port.dtype, where)
        binary = binary[size:]
    if missing := [name for name in model.inputs if name not in inputs]:
        raise InputError(f"the request lacks the input{'s' * (len(missing) > 1)} {listed(missing)}")
    if len(binary):
        raise InputError(f"the body ends with {len(binary)} bytes that no input claims")
    return inputs


def _read_outputs(model: Model, request: _Object) -> dict[str, bool]:
    parameters = _parameters(request, "the request")
    all_binary = bool(_optional(parameters, "binary_data_output", bool, "the request"))
    tensors = _optional(request, "outputs", list, "the request")
    if not tensors:
        return dict.fromkeys(model.outputs, all_binary)
    outputs = {}
    for port, tensor, where in _match(tensors, model.outputs, "output"):
        is_binary = _optional(_parameters(tensor, where), "binary_data", bool, where)
        outputs[port.name] = all_binary if is_binary is None else is_binary
    return outputs


def _match(
    tensors: list[Any], ports: Mapping[str, Port], role: str
) -> Iterator[tuple[Port, _Object, str]]:
    """Each tensor with its port, and the words for it in a message."""
    seen = set()
    for index, tensor in enumerate(tensors):
        if not isinstance(tensor, dict):
            raise InputError(f"{role}s[{index}] must be an object, but is {shown(tensor)}")
        name = _required(tensor, "name", str, f"{role}s[{index}]")
        if name not in ports:
            raise InputError(f"the model has no {role} {shown(name)}; it has {listed(ports)}")
        if name in seen:
            raise InputError(f'the request names the {role} "{name}" twice')
        seen.add(name)
        yield ports[name], tensor, f'{role} "{name}"'


def _check_datatype(port: Port, tensor: _Object, where: str) -> None:
    found, needed = _required(tensor, "datatype", str, where), DATATYPES[port.dtype]
    if found != needed:
        raise InputError(f'{where} must have the datatype "{needed}", but has {shown(found)}')


def _read_shape(port: Port, tensor: _Object, where: str) -> list[int]:
    """The machine checks each size against the model. This makes the shape safe to work with."""
    sizes, rank = _required(tensor, "shape", list, where), len(port.shape or ())
    if len(sizes) != rank:
        raise InputError(f"{where} must have rank {rank}, but its shape has rank {len(sizes)}")
    shape = [_size(size, f"a size in the shape of {where}") for size in sizes]
    if 0 in shape and math.prod(filter(None, shape)) > MAX_EMPTY_ROWS:
        raise InputError(
            f"{where} is empty, but the other sizes in its shape {shape} "
            f"multiply to more than the limit of {MAX_EMPTY_ROWS}"
        )
    return shape


def _size(value: object, what: str) -> int:
    size = as_integer(value)
    if size is None or not 0 <= size < 2**63:
        raise InputError(f"{what} must be an integer from 0 to 2**63 - 1, but is {shown(value)}")
    return size


def _parameters(owner: _Object, where: str) -> _Object:
    parameters: _Object = _optional(owner, "parameters", dict, where) or {}
    for name in _REFUSED_PARAMETERS:
        if parameters.get(name) is not None:
            raise InputError(f'{where} has the parameter "{name}", which this server lacks')
    return parameters


def _optional(owner: _Object, key: str, kind: type, where: str) -> Any:
    """Clients that are generated from a schema write null for what is absent."""
    value = owner.get(key)
    if value is not None and not isinstance(value, kind):
        raise InputError(f'"{key}" of {where} must be {_KINDS[kind]}, but is {shown(value)}')
    return value


def _required(owner: _Object, key: str, kind: type, where: str) -> Any:
    value = _optional(owner, key, kind, where)
    if value is None:
        raise InputError(f'{where} lacks "{key}"')
    return value
