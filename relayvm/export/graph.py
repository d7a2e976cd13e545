"""An ONNX graph under construction. Nodes are added freely: the unused ones are never written."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx

from relayvm import dtypes
from relayvm.errors import UnsupportedError
from relayvm.sizes import Size

Array: TypeAlias = np.ndarray[Any, Any]

# The opset and its IR version. Only a model that needs BitCast asks for the later ones.
VERSIONS, BIT_CAST_VERSIONS = (19, 9), (26, 13)

# Protobuf reads messages nested up to 100 deep, and each subgraph takes three levels.
_MAX_DEPTH = 30
_MAX_COMPARED_BYTES = 1024

_keys = itertools.count()


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Only one that stands for a Relay value knows its shape."""

    dtype: str = field(compare=False)
    shape: tuple[Size, ...] = field(default=(), compare=False)
    data: Array | None = field(default=None, compare=False)  # If it is a constant.
    key: int = field(default_factory=lambda: next(_keys))

    @property
    def rank(self) -> int:
        return len(self.shape)


def element_type_of(dtype: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype))


def require_dtype(dtype: str) -> None:
    if dtype in dtypes.NARROW:
        raise UnsupportedError(f"tensors of {dtype} are not exported; use a wider dtype")


@dataclass(frozen=True)
class Node:
    op_type: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    attrs: dict[str, Any]
    source: str
    # A check has no readers. It is kept if the value that it guards is read, or always for None.
    is_check: bool = False
    guarded: Value | None = None

    @property
    def graphs(self) -> list[Graph]:
        return [value for value in self.attrs.values() if isinstance(value, Graph)]

    def is_live(self, read: Set[Value]) -> bool:
        if self.is_check:
            return self.guarded is None or self.guarded in read
        return not read.isdisjoint(self.outputs) or any(g.can_fail for g in self.graphs)


class Graph:
    def __init__(self, outer: Graph | None = None) -> None:
        self.inputs: Sequence[Value] = ()
        self.outputs: Sequence[Value] = ()
        self.nodes: list[Node] = []
        self.source: str = outer.source if outer else ""  # Names the nodes that are added next.
        self._constants: dict[Hashable, Value] = outer._constants if outer else {}
        self._made: ChainMap[Hashable, Value] = outer._made.new_child() if outer else ChainMap()
        if len(self._made.maps) > _MAX_DEPTH + 1:
            raise UnsupportedError(
                f"an ONNX file cannot nest branches and loops more than {_MAX_DEPTH} deep"
            )

    def constant(self, value: Any, dtype: str = "int64") -> Value:
        data = np.asarray(value, dtypes.to_numpy(dtype))
        is_small = data.nbytes <= _MAX_COMPARED_BYTES
        key = (dtype, data.shape, data.tobytes() if is_small else (data.ctypes.data, data.strides))
        return self._constants.setdefault(key, Value(dtype, data.shape, data))

    def add(
        self, op_type: str, inputs: Sequence[Value | None], outputs: Sequence[Value], **attrs: Any
    ) -> Sequence[Value]:
        self.nodes.append(Node(op_type, inputs, outputs, attrs, self.source))
        return outputs

    def op(
        self, op_type: str, first: Value, *others: Value | None, dtype: str = "", **attrs: Any
    ) -> Value:
        """A node's one output, by default in its first input's dtype. Equal nodes are shared."""
        key = (op_type, first, others, repr(attrs))
        if key not in self._made:
            output = Value(dtype or first.dtype)
            (self._made[key],) = self.add(op_type, (first, *others), [output], **attrs)
        return self._made[key]

    def cast(self, value: Value, dtype: str) -> Value:
        """ONNX's own cast, which wraps integers and leaves a float out of range undefined."""
        if value.dtype == dtype:
            return value
        if value.data is not None and value.data.nbytes <= _MAX_COMPARED_BYTES:
            with np.errstate(all="ignore"):
                return self.constant(value.data.astype(dtypes.to_numpy(dtype)), dtype)
        return self.op("Cast", value, dtype=dtype, to=element_type_of(dtype))

    def require(self, condition: Value, message: str, guarded: Value | None = None) -> None:
        """Fail the run unless all of `condition` holds.

        ONNX has no assertion, so this indexes out of range, in a node that the message names.
        """
        if condition.data is None or not condition.data.all():
            inputs = self.constant([0]), self.cast(self.op("Not", condition), "int64")
            self.nodes.append(Node("Gather", inputs, [Value("int64")], {}, message, True, guarded))

    def has(self, op_type: str) -> bool:
        return any(
            n.op_type == op_type or any(g.has(op_type) for g in n.graphs) for n in self.nodes
        )

    @property
    def can_fail(self) -> bool:
        return any(node.is_live(frozenset()) for node in self.nodes)

    def live_nodes(self, outputs: Iterable[Value]) -> tuple[list[Node], set[Value]]:
        """The nodes that `outputs` need, and all the values that those read."""
        read, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if node.is_live(read):
                nodes.append(node)
                read.update(value for value in node.inputs if value)
                for inner in node.graphs:
                    read |= inner.live_nodes(inner.outputs)[1]
        return nodes[::-1], read
