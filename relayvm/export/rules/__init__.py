"""The operators that ONNX has too. Importing each module fills the table."""

from relayvm.export.rules import indexing, nn, numeric, shape
from relayvm.export.rules.table import RULES

__all__ = ["RULES", "indexing", "nn", "numeric", "shape"]
