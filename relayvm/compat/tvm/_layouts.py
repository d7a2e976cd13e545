"""`ConvertLayout`, for scripts that need a layout of their own. Compiling picks one by itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from relayvm.compat.passes import each_function, script_pass, sweep
from relayvm.compiler.analysis.access import access_of
from relayvm.errors import InputError, UnsupportedError
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Expr, Tuple, TupleGetItem
from relayvm.ir.layouts import operand_layouts, result_layout, transformed
from relayvm.ir.op import Op, get_op
from relayvm.ir.passes import Pass, PassInfo
from relayvm.ir.rewriter import Rewriter
from relayvm.ops.helpers import in_shape

# Operators whose `axis` is one of their first operand's, and whose other operands are vectors.
_ALONG_AN_AXIS = ("nn.bias_add", "nn.prelu", "nn.batch_norm", "nn.softmax", "concatenate")


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """Give the named operators these layouts: that of the data, and of the kernel or "default".

    The operators after them follow where they can, so that an image is transformed few times.
    """
    for name, layouts in desired_layouts.items():
        if not {"layout", "data_layout"} & get_op(name).defaults.keys():
            raise InputError(f"{name} has no layout")
        if not all(layout.isalpha() for layout in layouts):
            raise UnsupportedError(f"compiling picks its own blocks; name plain layouts for {name}")
    change = each_function(partial(_Converter, desired_layouts))
    return script_pass(PassInfo("ConvertLayout", 3), change, sweep)


class _Converter(Rewriter):
    def __init__(self, desired: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self._desired = desired
        # For a value that is transformed back: what from, and its layouts before and now.
        self._origins: dict[Expr, tuple[Expr, str, str]] = {}

    def rewrite(self, value: Expr) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, Op)):
            return value
        if value.op.name in self._desired:
            return self._in_layouts(value, *self._desired[value.op.name])
        images = [x for x in flatten(value.args) if x in self._origins]
        if not images:
            return value
        _, old, new = self._origins[images[0]]
        if value.attrs.get("layout") == old and len(value.args) == 1:
            return self._in_layouts(value, new)
        if any(x.rank > len(old) for x in flatten(value.args)):
            return value
        return self._follow(value, value.op, old, new) or value

    def _in_layouts(self, call: Call, data: str, kernel: str = "default") -> Expr:
        attrs = dict(call.attrs)
        attrs["layout" if "layout" in attrs else "data_layout"] = data
        if "out_layout" in attrs:
            attrs["out_layout"] = ""
        if "kernel_layout" in attrs:
            attrs["kernel_layout"] = _filters_for(data, attrs) if kernel == "default" else kernel
        layouts = operand_layouts(call.op, call.attrs), operand_layouts(call.op, attrs)
        args = list(map(self._as, call.args, *layouts))
        result = Call(call.op, [*args, *call.args[len(args) :]], attrs)
        return self._back(result, result_layout(call.attrs), data)

    def _follow(self, call: Call, op: Op, old: str, new: str) -> Expr | None:
        attrs, (first, *others) = dict(call.attrs), call.args
        if op.name in _ALONG_AN_AXIS and all(x.rank == len(old) for x in flatten([first])):
            attrs["axis"] = new.index(old[attrs["axis"]])
        elif op.name == "nn.pad" and first.rank == len(old):
            attrs["pad_width"] = [attrs["pad_width"][old.index(letter)] for letter in new]
        elif access_of(call).is_elementwise:
            others = [self._as(x, old, new) for x in others]
        else:
            return None
        result = Call(op, [self._as(first, old, new), *others], attrs)
        if op.name != "nn.batch_norm":
            return self._back(result, old, new)
        whole = self.block.emit(result)
        image, *statistics = (TupleGetItem(whole, index) for index in range(3))
        return Tuple([self._back(image, old, new), *statistics])

    def _as(self, value: Expr, old: str, new: str) -> Expr:
        """An operand in layout `new`. One of a lower rank broadcasts."""
        if isinstance(value, Tuple):
            return Tuple([self._as(field, old, new) for field in value.fields])
        if value in self._origins and self._origins[value][1:] == (old, new):
            return self._origins[value][0]
        whole = in_shape(value, (*[1] * (len(old) - value.rank), *value.shape))
        return transformed(whole, old, new) if value.rank else value

    def _back(self, result: Expr, old: str, new: str) -> Expr:
        """`result` in the layout that the program had. Unused, it is dropped."""
        origin = self.block.emit(result)
        restored = self.block.emit(transformed(origin, new, old))
        if restored is not origin:
            self._origins[restored] = origin, old, new
        return restored


def _filters_for(data: str, attrs: Mapping[str, Any]) -> str:
    window = data.replace("N", "").replace("C", "")
    if data.endswith("C"):
        return f"{window}IO"
    return f"IO{window}" if "output_padding" in attrs else f"OI{window}"
