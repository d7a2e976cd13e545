"""The operators that ONNX has too. Importing each module fills the table."""

from relayvm.export.rules import indexing, nn, numeric, shape
from relayvm.export.rules.table import RULES, has_rule

__all__ = ["RULES", "has_rule", "indexing", "nn", "numeric", "shape"]
