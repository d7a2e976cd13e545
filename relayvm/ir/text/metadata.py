"""The `#[metadata]` section: TVM's JSON graph of the objects that `meta[KEY][INDEX]` refers to."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from relayvm.errors import ParseError
from relayvm.ir.expr import Constant
from relayvm.ir.params import Array, load_tensor, save_tensor
from relayvm.sizes import Symbol

CONSTANT = "relay.Constant"
_TVM_VERSION = "0.19.0"  # The release whose layout this is.


@dataclass(frozen=True)
class Opaque:
    """An object that means nothing here, such as a TVM target, or one that the text has lost."""

    description: str
    is_lost: bool = False


def format_metadata(constants: Sequence[Constant]) -> str:
    unset = {"_checked_type_": "0", "span": "0", "virtual_device_": "0"}
    nodes = [
        {"type_key": ""},
        {"type_key": "Map", "keys": [CONSTANT], "data": [2]},
        {"type_key": "Array", "data": list(range(3, 3 + len(constants)))},
        *(
            {"type_key": CONSTANT, "attrs": {"data": str(i), **unset}}
            for i in range(len(constants))
        ),
    ]
    records = [base64.b64encode(save_tensor(constant.data)).decode() for constant in constants]
    fields = [
        '"root": 1',
        '"nodes": [\n    ' + ",\n    ".join(map(json.dumps, nodes)) + "\n  ]",
        '"b64ndarrays": [\n    "' + '",\n    "'.join(records) + '"\n  ]',
        f'"attrs": {json.dumps({"tvm_version": _TVM_VERSION})}',
    ]
    return "#[metadata]\n{\n  " + ",\n  ".join(fields) + "\n}"


def read_metadata(text: str) -> dict[str, list[Any]]:
    """The objects under each key. Raises ValueError, with the reason, if the text is damaged."""
    try:
        graph = json.loads(text)
        root = _node(graph, graph["root"])

        # Each is read once, so that a short text cannot ask for a large one many times over.
        @cache
        def tensor(index: int) -> Array:
            return load_tensor(base64.b64decode(_item(graph["b64ndarrays"], index)))

        @cache
        def one_object(index: int) -> Any:
            return _read_object(graph, index, tensor)

        @cache
        def array(index: int) -> list[Any]:
            return [one_object(int(item)) for item in _node(graph, index).get("data", ())]

        keys, arrays = root.get("keys", ()), root.get("data", ())
        return {key: array(int(index)) for key, index in zip(keys, arrays, strict=True)}
    except ParseError as error:
        raise ValueError(error) from None
    except KeyError as error:
        raise ValueError(f"it lacks the field {error}") from None
    except (IndexError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ValueError("its nodes do not form a table of objects") from None


def _node(graph: Mapping[str, Any], index: int | str) -> Any:
    return _item(graph["nodes"], index)


def _item(items: Sequence[Any], index: int | str) -> Any:
    if int(index) < 0:
        raise IndexError(index)
    return items[int(index)]


def _read_object(graph: Mapping[str, Any], index: int, tensor: Callable[[int], Array]) -> Any:
    node = _node(graph, index)
    key, fields = node["type_key"], node.get("attrs", {})
    match key:
        case "" | "tir.Any":
            return None
        case "relay.Constant":
            return Constant(tensor(int(fields["data"])))
        case "IntImm" | "runtime.BoxInt":
            return int(_boxed(node))
        case "FloatImm" | "runtime.BoxFloat":
            return float(_boxed(node))
        case "runtime.BoxBool":
            return _boxed(node) in ("1", "true", "True")
        case "runtime.String":
            return _string(node)
        case "tir.Var" | "tir.SizeVar":
            return Symbol(_string(_node(graph, fields["name"])))
    return Opaque(f"a {key}")


def _boxed(node: Mapping[str, Any]) -> str:
    """A number is a node's only field besides its dtype and span, or else its text."""
    fields = node.get("attrs", {})
    values = [value for name, value in fields.items() if name not in ("dtype", "span")]
    return str(values[0]) if values else _string(node)


def _string(node: Mapping[str, Any]) -> str:
    if "repr_b64" in node:
        return base64.b64decode(node["repr_b64"]).decode()
    return str(node.get("repr_str", ""))
