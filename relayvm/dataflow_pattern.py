"""Patterns that find, wrap and rewrite parts of a graph."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "ir.dataflow.patterns": """DFPattern dominates has_dtype has_shape has_type is_constant
            is_expr is_if is_let is_op is_tuple is_tuple_get_item is_var wildcard""",
        "ir.dataflow.rewriting": "DFPatternCallback partition rewrite",
    },
)
