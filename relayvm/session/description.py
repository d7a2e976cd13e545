"""What a session knows of a model beside its code, as plain data that the cache can hold."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict, dataclass


@dataclass
class NodeArg:
    """An input or an output. As in ONNX Runtime, the shape is empty if its rank is not known."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass
class Labels:
    """A classifier's. They are the keys of its scores, or else it gives positions among them."""

    values: list[int | str]
    are_keys: bool


@dataclass
class Description:
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    initializers: list[NodeArg]  # The inputs that have defaults.
    weights: list[str]  # The names of all initializers, in subgraphs too.
    metadata: ModelMetadata
    unranked: list[str]  # The inputs whose rank only a feed will tell.
    labels: dict[str, Labels]  # By output.
    data_files: list[str]

    def encode(self) -> bytes:
        """Compressed, for the sake of zlib's checksum."""
        return zlib.compress(json.dumps(asdict(self)).encode())

    @staticmethod
    def decode(content: memoryview) -> Description:
        found = json.loads(zlib.decompress(content))
        for key in ("inputs", "outputs", "initializers"):
            found[key] = [NodeArg(**each) for each in found[key]]
        found["labels"] = {name: Labels(**each) for name, each in found["labels"].items()}
        found["metadata"] = ModelMetadata(**found["metadata"])
        return Description(**found)
