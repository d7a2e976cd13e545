"""The standard `onnx.backend` interface, over `vm.compile`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from relayvm import vm
from relayvm.budget.samples import for_each, listed
from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend import import_model
from relayvm.session.building import has_rank
from relayvm.session.values import rank_of, to_numpy


class PreparedModel(BackendRep):
    """A compiled model. If it leaves out an input's rank, it is compiled for each that it meets."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, dict(options)
        weights = {tensor.name for tensor in model.graph.initializer}
        weights |= {tensor.values.name for tensor in model.graph.sparse_initializer}
        inputs = [info for info in model.graph.input if info.name not in weights]
        self._names = [info.name for info in inputs]
        self._unranked = [info.name for info in inputs if not has_rank(info.type)]
        self._outputs = namedtupledict("Outputs", [info.name for info in model.graph.output])
        self._machines: dict[tuple[int, ...], vm.VirtualMachine] = {}
        samples = self._options.pop("samples", None)
        self._samples = None if samples is None else list(for_each(self._named, listed(samples)))
        if not self._unranked:
            self._machine(())

    def _machine(self, ranks: tuple[int, ...]) -> vm.VirtualMachine:
        if ranks not in self._machines:
            shape = {name: [None] * rank for name, rank in zip(self._unranked, ranks, strict=True)}
            samples = self._samples and [x for x in self._samples if self._ranks(x) == ranks]
            if samples == []:
                raise InputError(f"no sample has inputs of the ranks {ranks}, so add one that has")
            module = import_model(self._model, shape)
            executable = vm.compile(module, samples=samples, **self._options)
            self._machines[ranks] = vm.VirtualMachine(executable)
        return self._machines[ranks]

    def run(self, inputs: Any, **unknown: Any) -> tuple[Any, ...]:
        """`inputs` is a list, a dict by name, or a lone array. Outputs go by position or name."""
        if unknown:
            raise InputError(f"run has no option {min(unknown)}")
        inputs = self._named(inputs)
        result = self._machine(self._ranks(inputs)).invoke("main", **inputs)
        results = result if isinstance(result, tuple) else [result]
        return self._outputs(*map(to_numpy, results))

    def _named(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(given) != len(self._names):
            raise InputError(f"the model takes the inputs {self._names}, but got {len(given)}")
        return dict(zip(self._names, given, strict=True))

    def _ranks(self, inputs: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(rank_of(inputs.get(name)) for name in self._unranked)


class RelayBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """`options` go to `vm.compile`. Each of its `samples` is given as for `run`."""
        if not cls.supports_device(device):
            raise UnsupportedError(f'the ONNX backend runs on "CPU", not on "{device}"')
        return PreparedModel(model, options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Run one node on a list of arrays, at `opset_version` or else the newest opset."""
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = 1 if node.domain else onnx.defs.onnx_opset_version()
        opset = helper.make_opsetid(node.domain, options.pop("opset_version", newest))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **options).run(feed)


is_compatible = RelayBackend.is_compatible
prepare = RelayBackend.prepare
run_model = RelayBackend.run_model
run_node = RelayBackend.run_node
supports_device = RelayBackend.supports_device
