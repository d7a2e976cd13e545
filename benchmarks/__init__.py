"""relayvm beside ONNX Runtime and OpenVINO. See docs/benchmarks.md."""

import os
import sys

# Before any peer is imported: nothing here should report to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# OpenVINO falls back on a stub when this cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
