"""`vm.compile`, which runs the compiler and loads the image that it writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from relayvm.compiler.driver import compile_image
from relayvm.errors import InputError
from relayvm.ir.expr import Expr
from relayvm.ir.module import IRModule
from relayvm.vm.executable import Executable, load_for_any_processor


def compile(
    mod: IRModule | Expr,
    target: str | Sequence[str] = "llvm",
    params: Mapping[str, Any] | None = None,
    *,
    opt_level: int = 3,
) -> Executable:
    """Compile a module once for every shape of its inputs.

    `params` maps names of `main`'s parameters to arrays, which become constants. `opt_level` runs
    from 0, at which each operator is a kernel of its own, to 3. A list of targets gives one
    executable with code for each, of which a process runs the best that its processor can. One
    that is only for other processors can be saved here, but not run.
    """
    if not isinstance(mod, IRModule | Expr):
        raise InputError(f"compile takes an IRModule, not a {type(mod).__name__}; see import_model")
    module = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    return load_for_any_processor(compile_image(module, target, params, opt_level), verify=False)
