"""The questions that a module's own Python asks of symbolic sizes while it is exported.

PyTorch traces as if no size were 0 or 1, so it answers `size > 1` itself and leaves no guard. What
its own operators ask in this way only picks among strides and broadcasts, which our operators
handle at every size. What the module asks picks the program.
"""

from __future__ import annotations

import operator
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.tensor import SymNodeVariable
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeGuardPythonPrinter, statically_known_true

from relayvm.frontend.torch import walk

_RELATIONS = {
    **{"__eq__": sympy.Eq, "__ne__": sympy.Ne, "__lt__": sympy.Lt},
    **{"__le__": sympy.Le, "__gt__": sympy.Gt, "__ge__": sympy.Ge},
}
_CONNECTIVES = {"__and__": sympy.And, "__or__": sympy.Or}
_EXTREMES = {"__sym_max__": operator.ge, "__sym_min__": operator.le}
# These modules only pass a question on, as for `if size:` and `max(size, 1)`.
_GO_BETWEENS = {__name__, "torch", "torch.overrides", "torch._export.non_strict_utils"}
_lock = threading.RLock()  # PyTorch's classes belong to the whole process.


class Branches:
    """The answers of one export. Any `pretended` sizes answer in place of the example's."""

    def __init__(self, pretended: Mapping[Any, int] | None = None) -> None:
        self.answers: dict[Any, bool] = {}  # For each condition, over `plain` symbols.
        self.shape_env: Any = None
        self.is_faithful = True  # Whether the program is the one for the pretended sizes.
        self._limits: list[Any] = []  # Conditions that must hold too, and have no other arm.
        self._pretended, self._thread = pretended, threading.get_ident()
        self._is_noting = False  # Our own questions are not the module's.

    def conditions(self, fixed: Mapping[Any, int] | None = None) -> list[str]:
        """The answers, and that the `fixed` sizes are so, as PyTorch writes its guards."""
        found = self.shape_env.var_to_sources.items() if self.shape_env else ()
        sources = {plain(symbol): places for symbol, places in found}
        printer = ShapeGuardPythonPrinter(sources, lambda source: source.name, sources)
        held = [asked if answer else ~asked for asked, answer in self.answers.items()]
        held += [sympy.Eq(symbol, size) for symbol, size in (fixed or {}).items()]
        return list(dict.fromkeys(map(printer.doprint, held + self._limits)))

    def hold_for(self, sizes: Mapping[Any, int]) -> bool:
        """Whether these sizes give the same answers."""
        return all(_answer(asked, sizes) == answer for asked, answer in self.answers.items())

    def watch(self, export: Callable[[], Any]) -> Any:
        """The program that `export` gives."""
        wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
            *((torch.SymInt, name, self._combine) for name in _RELATIONS),
            *((torch.SymBool, name, self._combine) for name in _CONNECTIVES),
            *((torch.SymInt, name, self._choose) for name in _EXTREMES),
            (torch.SymBool, "__bool__", self._decide),
            (SymNode, "guard_bool", self._decide),
            (SymNodeVariable, "evaluate_expr", self._decide_in_subgraph),
        ]
        with _lock, ExitStack() as stack:
            for owner, name, wrapper in wrappers:
                stack.enter_context(patch.object(owner, name, self._wrap(owner, name, wrapper)))
            program = export()
        self._note_slices(program)
        return program

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> Callable[..., Any]:
        original = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if threading.get_ident() != self._thread or self._is_noting:
                return result
            asker = _asker()
            is_module = asker.partition(".")[0] != "torch"
            if wrapper == self._combine:
                # Dynamo does the module's arithmetic in the bodies that it reads.
                is_wanted = is_module or asker == "torch._dynamo.utils"
            elif owner is SymNode:
                # The module may hand a condition of its own to an operator, as for `is_causal`.
                is_wanted = getattr(args[0], "is_modules", False)
            else:
                is_wanted = is_module or owner is SymNodeVariable
            if is_wanted and isinstance(result, torch.SymBool):
                result.node.is_modules = is_module
            if not is_wanted:
                return result
            with patch.object(self, "_is_noting", True):
                return wrapper(name, result, *args)

        return method

    def _combine(self, name: str, result: Any, a: Any, b: Any) -> Any:
        """SymPy takes sizes to be positive, and has already made `size == 0` false."""
        if not isinstance(result, torch.SymBool) or isinstance(b, float | torch.SymFloat):
            return result
        node = result.node
        node.as_asked = (_RELATIONS | _CONNECTIVES)[name](_formula(a), _formula(b))
        answer = self._pretend(node.as_asked) if node.is_modules else None
        if answer is None or answer == node.hint:
            return result
        # The small size would give a plain truth, and not every operator takes a symbolic one.
        return self._note(node.as_asked, answer, result)

    def _choose(self, name: str, result: Any, a: Any, b: Any) -> Any:
        """PyTorch makes `max(size, 2)` the size."""
        if isinstance(b, int | torch.SymInt):
            for pair in ((a, b), (b, a)):
                if statically_known_true(_EXTREMES[name](*pair)):
                    self._assume(_EXTREMES[name](*map(_formula, pair)), a)
        return result

    def _decide(self, name: str, answer: bool, condition: Any, *place: Any) -> bool:
        condition = torch.SymBool(condition) if isinstance(condition, SymNode) else condition
        return self._note(_formula(condition), answer, condition)

    def _decide_in_subgraph(self, name: str, answer: Any, variable: Any, *rest: Any) -> Any:
        """Dynamo reads the bodies of `cond` and the loops, with symbols of its own for ours."""
        if not isinstance(condition := variable.sym_num, torch.SymBool):
            return answer
        asked, traced = _formula(condition), InstructionTranslator.current_tx().output
        scope = {"L": traced.local_scope, "G": traced.global_scope}
        ours = {
            plain(symbol): sources[0].get_value(scope, {}, {})
            for symbol, sources in condition.node.shape_env.var_to_sources.items()
            if plain(symbol) in asked.free_symbols
        }
        asked = asked.xreplace({symbol: _formula(size) for symbol, size in ours.items()})
        source = next((size for size in ours.values() if isinstance(size, torch.SymInt)), None)
        return answer if source is None else self._note(asked, answer, source)

    def _note_slices(self, program: Any) -> None:
        """PyTorch also takes `x[:2]` to have two rows, and may build that into the program."""
        for node in walk.calls(program.graph_module):
            if node.target is torch.ops.aten.slice.Tensor and len(node.args) > 2:
                length = node.args[0].meta["val"].shape[node.args[1]]
                ends = {abs(end) for end in node.args[2:4] if isinstance(end, int)}
                if isinstance(length, torch.SymInt) and 2 in ends:
                    self._assume(_formula(length) >= 2, length)
                if 1 in ends and self._is_about_inputs(_formula(length) >= 1, length):
                    self._limits.append(_formula(length) >= 1)

    def _assume(self, asked: Any, source: Any) -> None:
        """Note what PyTorch has taken for true, and that no pretence can change."""
        self.is_faithful &= self._note(asked, True, source)

    def _note(self, asked: Any, answer: bool, source: Any) -> bool:
        if self._is_about_inputs(asked, source):
            pretended = self._pretend(asked)
            answer = self.answers[asked] = answer if pretended is None else pretended
        return answer

    def _pretend(self, asked: Any) -> bool | None:
        return _answer(asked, self._pretended) if self._pretended else None

    def _is_about_inputs(self, asked: Any, source: Any) -> bool:
        """PyTorch assumes nothing of a size that depends on data, and checks what it is told."""
        names = {symbol.name for symbol in asked.free_symbols}
        if not names or not names <= {s.name for s in source.node.shape_env.backed_var_to_val}:
            return False
        self.shape_env = source.node.shape_env
        return True


def plain(expression: Any, sizes: Mapping[Any, int] | None = None) -> Any:
    """The expression over symbols that may be 0, of which some may be given."""
    whole = partial(sympy.Symbol, integer=True, nonnegative=True)
    formula = expression.xreplace({s: whole(s.name) for s in expression.free_symbols})
    try:
        return formula.subs(sizes) if sizes else formula
    except (ZeroDivisionError, AssertionError):  # PyTorch's remainder takes nothing negative.
        return formula


def _answer(asked: Any, sizes: Mapping[Any, int]) -> bool | None:
    answer = plain(asked, sizes)
    return None if answer.free_symbols else bool(answer)


def _formula(value: Any) -> Any:
    if isinstance(value, int):
        return sympy.sympify(value)
    asked = getattr(value.node, "as_asked", None)
    return plain(value.node.expr) if asked is None else asked


def _asker() -> str:
    """The name of the Python module that a call comes from."""
    frame: Any = sys._getframe(1)
    while True:
        # Dynamo's guards are functions of `L`, and are in no module.
        is_guard = frame.f_code.co_varnames[:1] == ("L",)
        name = frame.f_globals.get("__name__", "torch._dynamo.guards" if is_guard else "")
        if name not in _GO_BETWEENS and frame.f_code.co_name != "__torch_function__":
            return str(name)
        frame = frame.f_back
