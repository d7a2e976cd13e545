"""Ways to make a float32 model narrow, each by one of ONNX Runtime's own tools.

A recipe takes the float32 file, the file to write and some sample inputs.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.quantization.onnx_model import ONNXModel
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_by_fusion

from benchmarks.engines import Feed

_PER_AXIS_OPSET = 13  # Before it, DequantizeLinear takes one scale for a whole tensor.
_INT4_OPSET = 21  # The 4-bit quantiser may declare it, but does not convert the nodes to it.


def static(
    source: Path,
    target: Path,
    samples: Sequence[Feed],
    *,
    form: str,
    signed: bool,
    per_channel: bool,
    prepare: bool = False,
    operators: Sequence[str] = (),
    skip: str | None = None,
) -> None:
    """8-bit weights and activations, with the ranges that the samples reach.

    `form` is QDQ or QOperator. If `operators` are given, the others stay in float32, as do the
    nodes whose names match the pattern `skip`.
    """
    model = _prepared(source, _PER_AXIS_OPSET) if prepare else onnx.load(source)
    remaining = iter(samples)
    quantization.quantize_static(
        model,
        target,
        SimpleNamespace(get_next=lambda: next(remaining, None)),
        quant_format=quantization.QuantFormat.from_string(form),
        activation_type=quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8,
        per_channel=per_channel,
        op_types_to_quantize=list(operators),
        nodes_to_exclude=[n.name for n in model.graph.node if skip and re.search(skip, n.name)],
    )


def dynamic(source: Path, target: Path, _: Sequence[Feed]) -> None:
    """8-bit weights, with activations whose ranges are found at each call."""
    quantization.quantize_dynamic(onnx.load(source), target, per_channel=True)


def fused_dynamic(source: Path, target: Path, _: Sequence[Feed]) -> None:
    """The same with one scale a tensor, after BERT's layers are fused into single operators."""
    fused = optimize_by_fusion(onnx.load(source), model_type="bert")
    fused.save_model_to_file(str(target))  # Saving sorts the nodes and declares their domain.
    # ONNX cannot infer the types that the fused operators give.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(onnx.load(target), target, extra_options=options)


def half(source: Path, target: Path, _: Sequence[Feed]) -> None:
    """float16 throughout, but for the inputs and outputs."""
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def four_bit(
    source: Path,
    target: Path,
    _: Sequence[Feed],
    *,
    block: int,
    symmetric: bool,
    accuracy_level: int,
    prepare: bool = False,
    operators: Sequence[str] = ("MatMul",),
) -> None:
    """Blocks of 4-bit integers. Accuracy level 4 allows 8-bit activations, and level 0 does not."""
    model = ONNXModel(_prepared(source, _INT4_OPSET) if prepare else onnx.load(source))
    if prepare:
        model.replace_gemm_with_matmul()  # The quantiser passes over Gemm.
    tool = MatMulNBitsQuantizer(
        model.model,
        block_size=block,
        is_symmetric=symmetric,
        accuracy_level=accuracy_level,
        op_types_to_quantize=tuple(operators),
    )
    tool.process()
    tool.model.save_model_to_file(str(target))


def nf4(source: Path, target: Path, _: Sequence[Feed], *, block: int) -> None:
    """Blocks of bitsandbytes' 4-bit NormalFloat."""
    tool = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block)
    tool.process()
    tool.model.save_model_to_file(str(target))


def _prepared(source: Path, least_opset: int) -> onnx.ModelProto:
    """With constants and batch norms folded, so that the quantisers see every weight."""
    model = onnx.load(source)
    if max(o.version for o in model.opset_import if not o.domain) < least_opset:
        model = onnx.version_converter.convert_version(model, least_opset)
    with tempfile.TemporaryDirectory() as scratch:
        before, after = Path(scratch, "before.onnx"), Path(scratch, "after.onnx")
        onnx.save(model, before)
        # Symbolic inference gives up on sizes that are computed, and only types are needed.
        quantization.quant_pre_process(before, after, skip_symbolic_shape=True)
        return onnx.load(after)
