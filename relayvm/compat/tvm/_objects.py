"""TVM's boxed numbers and containers, for which Python's own values serve here."""

from __future__ import annotations

import json
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from relayvm import dtypes, vm
from relayvm.errors import UnsupportedError
from relayvm.ir import equality
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Expr, Function
from relayvm.ir.module import IRModule
from relayvm.ir.text.parser import parse, parse_expr
from relayvm.sizes import Symbol, Symbolic


def _stand_in(name: str, kinds: typing.Any, make: Callable[..., object]) -> type:
    """A class whose instances are the values of `kinds`, and which `make` makes."""

    class Meta(type):
        __call__ = staticmethod(make)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, kinds)

    return Meta(name, (), {})


def size_var(name: str = "size", dtype: str = "int32") -> Symbol:
    return Symbol.named(name)


def const(value: float, dtype: str | None = None) -> float:
    return value if dtype is None else float(value) if dtype in dtypes.FLOATS else int(value)


def convert(value: object) -> object:
    return value


def tuple_object(fields: Iterable[object] | None = None) -> tuple[object, ...]:
    return tuple(fields or ())


Any = _stand_in("Any", Symbolic | None, lambda: None)  # Importers name the sizes that vary.
SizeVar = _stand_in("SizeVar", Symbol, size_var)
IntImm = _stand_in("IntImm", int, lambda dtype, value: int(value))
FloatImm = _stand_in("FloatImm", float, lambda dtype, value: float(value))
ADT = _stand_in("ADT", tuple | vm.ADT, vm.ADT)
Array = _stand_in("Array", tuple | list, tuple)
Map = _stand_in("Map", Mapping, dict)


# TVM's attributes are compared up to rounding, as they often come from float32 constants.
structural_equal = partial(equality.structural_equal, exact_floats=False)
assert_structural_equal = partial(equality.assert_structural_equal, exact_floats=False)


def make_node(type_key: str, **fields: object) -> Attrs:
    if not type_key.endswith("Attrs"):
        raise UnsupportedError(f"make_node makes only attributes; call the class {type_key} itself")
    return Attrs(fields)


def FunctionWithFields(function: Function, *args: typing.Any, **fields: typing.Any) -> Function:
    """`function` with other `params`, `body`, `ret_type`, `ty_params` or `attrs`."""
    names = ["params", "body", "ret_type", "ty_params", "attrs"]
    old = function.params, function.body, function.ret_type, function.type_params, function.attrs
    given = dict(zip(names, args, strict=False)) | fields
    new: list[typing.Any] = [
        kept if given.get(name) is None else given[name]
        for name, kept in zip(names, old, strict=True)
    ]
    new.append(function.span)
    return Function(*new)


def save_json(node: IRModule | Expr) -> str:
    """JSON that holds the Relay text, with its weights."""
    return json.dumps({"module" if isinstance(node, IRModule) else "expression": node.astext()})


def load_json(json_str: str) -> IRModule | Expr:
    match json.loads(json_str):
        case {"module": str(text)}:
            return parse(text)
        case {"expression": str(text)}:
            return parse_expr(text)
    raise UnsupportedError("relayvm cannot read TVM's own JSON; have TVM write mod.astext()")
