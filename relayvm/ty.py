"""Relay's types."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "ir.types": """FuncType GlobalTypeVar IncompleteType RefType TensorType TupleType Type
            TypeCall TypeVar scalar_type""",
        "ir.builders": "Any is_dynamic",
    },
)
