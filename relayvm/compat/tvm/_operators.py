"""`relay.nn`, whose attributes are written out in full as in TVM, since passes index them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from relayvm import nn, qnn
from relayvm.compat.operators import build
from relayvm.compat.tvm._targets import device as device_for
from relayvm.ir.expr import Expr
from relayvm.ops.nn.windows import make_windows, per_axis
from relayvm.target import Device

_PER_AXIS = ("strides", "dilation", "kernel_size", "pool_size")


def __dir__() -> list[str]:
    return dir(nn)


@cache
def __getattr__(name: str) -> Any:
    found = re.fullmatch(r"(?:conv|max_pool|avg_pool)(\d)d(?:_transpose)?", name)
    return _in_full(getattr(nn, name), int(found[1])) if found else getattr(nn, name)


def _in_full(builder: Callable[..., Expr], count: int) -> Callable[..., Expr]:
    @wraps(builder)
    def in_full(*args: Any, **keywords: Any) -> Expr:
        given = inspect.signature(builder).bind(*args, **keywords).arguments
        for key in _PER_AXIS:
            if given.get(key) is not None:
                given[key] = per_axis(given[key], count, key)
        windows = make_windows([1] * count, 1, 1, given.get("padding", 0))
        given["padding"] = [w.before for w in windows] + [w.after for w in windows]
        return builder(**given)

    return in_full


def on_device(
    body: Expr, device: Device | str, constrain_result: bool = False, constrain_body: bool = True
) -> Expr:
    """A result stays where it is computed until it is needed elsewhere, constrained or not."""
    place = device_for(device) if isinstance(device, str) else device
    return build("on_device", body, place) if constrain_body else body


def quantized_conv2d(
    data: Expr,
    kernel: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_size: Any,
    channels: Any,
    *args: Any,
    **attrs: Any,
) -> Expr:
    """`qnn.conv2d`, with its arguments in TVM's order."""
    operands = data, kernel, input_zero_point, kernel_zero_point, input_scale, kernel_scale
    attrs |= zip(("strides", "padding", "dilation", "groups"), args, strict=False)
    attrs |= zip(
        ("data_layout", "kernel_layout", "out_layout", "out_dtype"), args[4:], strict=False
    )
    return _in_full(qnn.conv2d, 2)(*operands, kernel_size=kernel_size, channels=channels, **attrs)
