"""The reference interpreter: Relay's meaning in plain NumPy, for the compiler to agree with.

It runs on a trampoline, so neither a deep graph nor deep recursion uses Python's stack.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from relayvm import sizes
from relayvm._floats import default_floats
from relayvm.errors import ExecutionError, InputError, TypeCheckError
from relayvm.ir import halves
from relayvm.ir.adt import Constructor, Match, Pattern, PatternConstructor, PatternTuple, PatternVar
from relayvm.ir.blocks import is_primitive
from relayvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Fatal,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.scopes import Scopes
from relayvm.ir.trampoline import Steps, drive
from relayvm.ir.types import FuncType, TensorType, TupleType, Type, exact_key, substitute_sizes
from relayvm.ir.values import Cell, Closure, Converter, Data
from relayvm.sizes import Size, Symbol

MAX_DEPTH = 100_000

_Sizes: TypeAlias = dict[Symbol, Size]


def interpret(module: IRModule, /, *args: Any, **inputs: Any) -> Any:
    """Run `main` on NumPy values."""
    return Interpreter(module).invoke("main", *args, **inputs)


class Activation(NamedTuple):
    """One call of a function. A tail call takes the place of the call that made it."""

    function: Function
    iteration: int  # How often the function has run before in this chain of tail calls.
    caller: Activation | None
    depth: int


class Place(NamedTuple):
    """Where a variable is bound: in which call, and with which values and sizes in scope."""

    call: Activation
    values: Mapping[Expr, Any]
    sizes: Mapping[Symbol, Size]


Watcher: TypeAlias = Callable[[Var, Any, Place], None]


@dataclass
class _Frame:
    """The values of one call's variables, and of the nodes that have run and are still needed."""

    scopes: Scopes
    values: dict[Expr, Any]
    call: Activation
    # The variables that only name the call's result, with the sizes in scope at each.
    results: list[tuple[Var, _Sizes]] = field(default_factory=list)
    reads: Counter[Expr] = field(default_factory=Counter)
    spent: list[Expr] = field(default_factory=list)

    def read(self, node: Expr) -> Any:
        self.reads[node] += 1
        if self.reads[node] == self.scopes.uses[node]:
            self.spent.append(node)
        return self.values[node]


class _TailCall(NamedTuple):
    callee: Closure | Constructor
    args: Sequence[Any]


class Interpreter:
    """Runs a module's functions. As in the VM, a `List` is a list and an `Option` may be None.

    `watch` is told of each variable as it gets its value. One that names the result of a loop gets
    it once, when the loop ends. It sees the operands too, and with `keep_values` all that ran.
    """

    def __init__(
        self,
        module: IRModule,
        *,
        max_depth: int = MAX_DEPTH,
        converter: type[Converter] = Converter,
        watch: Watcher | None = None,
        keep_values: bool = False,
    ) -> None:
        self.module, self.max_depth = infer_types(module), max_depth
        self.converter = converter(module.data_types, self._enter)
        self._globals: dict[str, Closure] = {}
        self._watch, self._keep_values = watch, keep_values

    def invoke(self, name: str, /, *args: Any, **inputs: Any) -> Any:
        if name not in self.module.definitions:
            raise InputError(f"there is no function named {name!r}")
        closure = self._global(name)
        names = [param.name_hint for param in closure.function.params]
        if len(args) > len(names) or sorted(inputs) != sorted(names[len(args) :]):
            raise InputError(
                f"{name} takes the inputs {names}, "
                f"but got {len(args)} by position and {list(inputs)} by name"
            )
        args = (*args, *(inputs[name] for name in names[len(args) :]))
        return self._enter(closure, closure.function.checked_type, args)

    @default_floats()
    def _enter(self, callee: Closure | Constructor, type_: Type, given: Sequence[Any]) -> Any:
        """A call from Python."""
        assert isinstance(type_, FuncType)
        if len(given) != len(type_.arg_types):
            raise InputError(f"expected {len(type_.arg_types)} inputs, but got {len(given)}")
        params = callee.function.params if isinstance(callee, Closure) else ()
        names = [f'input "{p.name_hint}"' for p in params] or ["an input"] * len(given)
        args = list(map(self.converter.from_python, given, type_.arg_types, names))
        if isinstance(callee, Closure):
            types = [param.checked_type for param in params]
            try:
                _bind_sizes(zip(names, types, args, strict=True), callee.sizes)
            except ExecutionError as error:
                raise InputError(str(error)) from None
        return self.converter.to_python(drive(self._call(callee, args, None)), type_.ret_type)

    def _global(self, name: str) -> Closure:
        if name not in self._globals:
            self._globals[name] = Closure(self.module[name], Scopes(self.module[name]), {}, {})
        return self._globals[name]

    def _call(
        self, callee: Closure | Constructor, args: Sequence[Any], caller: Activation | None
    ) -> Steps:
        depth = caller.depth + 1 if caller else 1
        if depth > self.max_depth:
            raise ExecutionError(f"calls are nested more than {self.max_depth} deep")
        # Every function in a chain of tail calls states a type for the one result. A loop keeps
        # stating the same one, so this stays small.
        promises: dict[object, tuple[str, Type]] = {}
        waiting: dict[Var, Place] = {}
        iterations: dict[Function, int] = {}
        result: Any = _TailCall(callee, args)
        while isinstance(result, _TailCall):
            callee, args = result
            if isinstance(callee, Constructor):
                result = _construct(callee, args)
                break
            function = callee.function
            iterations[function] = iterations.get(function, -1) + 1
            call = Activation(function, iterations[function], caller, depth)
            frame = _Frame(callee.scopes, dict(callee.captured), call)
            known = self._bind(zip(function.params, args, strict=True), frame, callee.sizes)
            if function.ret_type is not None:
                promise = substitute_sizes(function.ret_type, known)
                promises[exact_key(promise)] = "the function's result", promise
            result = yield self._evaluate(function.body, frame, known, is_tail=True)
            if not (isinstance(result, _TailCall) or is_primitive(function)):
                result = self._stored(result, function.body.checked_type)
            for var, in_scope in frame.results:
                promise = substitute_sizes(var.checked_type, in_scope)
                promises.setdefault(exact_key(promise), (f"%{var.name_hint}", promise))
                if self._watch:
                    waiting[var] = Place(call, frame.values, in_scope)
        for name, promise in promises.values():
            _bind_sizes([(name, promise, result)], {})
        if self._watch:
            for var, place in reversed(waiting.items()):
                self._watch(var, result, place)
        return result

    def _bind(self, bindings: Iterable[tuple[Var, Any]], frame: _Frame, known: _Sizes) -> _Sizes:
        values = dict(bindings)
        frame.values.update(values.items())
        named = ((f"%{var.name_hint}", var.checked_type, value) for var, value in values.items())
        known = _bind_sizes(named, known)
        if self._watch:
            for var, value in values.items():
                self._watch(var, value, Place(frame.call, frame.values, known))
        return known

    def _evaluate(self, root: Expr, frame: _Frame, known: _Sizes, is_tail: bool = False) -> Steps:
        """The value of `root`, or in tail position perhaps the call that will give it."""
        entered, node = [], root
        while node not in frame.values and isinstance(node, Let | If | Match):
            entered.append(node)
            if is_tail and isinstance(node, Let) and _only_names_result(node):
                frame.results.append((node.var, known))
                node = node.value
            else:
                node, known = yield self._choose(node, frame, known)
        if node not in frame.values:
            frame.values[node] = yield from self._compute(node, frame, known, is_tail)
        frame.values.update(dict.fromkeys(entered, frame.values[node]))
        return frame.values[node]

    def _choose(self, node: Let | If | Match, frame: _Frame, known: _Sizes) -> Steps:
        """The expression that gives `node` its value, and the sizes that are in scope there."""
        yield self._evaluate(node.children()[0], frame, known)
        first = frame.read(node.children()[0])
        if isinstance(node, If):
            return node.true_branch if first else node.false_branch, known
        if isinstance(node, Let):
            if frame.scopes.is_recursive(node):
                first.captured[node.var] = first
            return node.body, self._bind([(node.var, first)], frame, known)
        for clause in node.clauses:
            if (found := _match(clause.lhs, first)) is not None:
                return clause.rhs, self._bind(found, frame, known)
        raise _failure("no clause of this match fits the value", node)

    def _compute(self, node: Expr, frame: _Frame, known: _Sizes, is_tail: bool) -> Steps:
        if isinstance(node, Function):
            captured = {}
            for outer in frame.scopes.captures[node]:
                if outer in frame.values or not isinstance(outer, Var):  # Else it names `node`.
                    captured[outer] = yield self._evaluate(outer, frame, known)
            return Closure(node, frame.scopes, captured, known)

        for child in node.children():
            if child not in frame.values:
                yield self._evaluate(child, frame, known)
        while frame.spent and not self._keep_values:  # Not sooner, so that `watch` sees operands.
            del frame.values[frame.spent.pop()]
        operands = list(map(frame.read, node.children()))
        if _calls_function(node) or isinstance(node, RefCreate | RefWrite):
            operands = list(map(self._stored, operands, (x.checked_type for x in node.children())))
        if isinstance(node, Call) and not isinstance(node.op, Op):
            if is_tail and not is_primitive(node.op):
                return _TailCall(operands[0], operands[1:])
            return (yield self._call(operands[0], operands[1:], frame.call))
        try:
            if isinstance(node, Call) and halves.involves_halves(node):
                return halves.evaluate(node, operands, partial(self._apply, known=known))
            return self._apply(node, operands, known)
        except (ExecutionError, TypeCheckError) as error:
            raise _failure(str(error), node) from None

    def _stored(self, value: Any, type_: Type) -> Any:
        return halves.rounded(value, type_, partial(self._apply, known={}))

    def _apply(self, node: Expr, operands: Sequence[Any], known: _Sizes) -> Any:
        match node:
            case Constant():
                return node.data
            case GlobalVar():
                return self._global(node.name_hint)
            case Constructor():
                return node
            case Call(op=Op() as op):
                return op.evaluate(operands, op.attrs_at(node, known, operands))
            case Tuple():
                return tuple(operands)
            case TupleGetItem():
                return operands[0][node.index]
            case RefCreate():
                return Cell(operands[0])
            case RefRead():
                return operands[0].value
            case RefWrite():
                (held,) = node.ref.checked_type.parts()
                _bind_sizes([("the value written", held, operands[1])], known)
                operands[0].value = operands[1]
                return ()
        assert isinstance(node, Fatal)
        raise ExecutionError(node.message)


def _calls_function(node: Expr) -> bool:
    return isinstance(node, Call) and not (isinstance(node.op, Op) or is_primitive(node.op))


def _only_names_result(let: Let) -> bool:
    """Whether it is `let %r = @loop(...); %r`, which is a tail call in A-normal form."""
    return let.body is let.var and (_calls_function(let.value) or isinstance(let.value, If | Match))


def _failure(message: str, node: Expr) -> ExecutionError:
    return ExecutionError(f"{message}\n  at {node.span}" if node.span else message)


def _construct(constructor: Constructor, args: Sequence[Any]) -> Data:
    names = [f"a field of {constructor.name_hint}"] * len(args)
    _bind_sizes(zip(names, constructor.inputs, args, strict=True), {})
    return Data(constructor.name_hint, constructor.tag, tuple(args))


def _match(pattern: Pattern, value: Any) -> list[tuple[Var, Any]] | None:
    """What the variables of `pattern` stand for, if it fits."""
    if isinstance(pattern, PatternVar):
        return [(pattern.var, value)]
    if not isinstance(pattern, PatternConstructor | PatternTuple):
        return []
    if isinstance(pattern, PatternConstructor) and pattern.constructor.tag != value.tag:
        return None
    found = []
    for part, field_value in zip(pattern.patterns, value, strict=True):
        if (inner := _match(part, field_value)) is None:
            return None
        found += inner
    return found


def _bind_sizes(values: Iterable[tuple[str, Type, Any]], known: _Sizes) -> _Sizes:
    """`known`, with the symbols that these named, typed values bind. Other sizes are checked."""
    found = [(name, *each) for name, type_, value in values for each in _stated(type_, value)]
    for name, where, size, actual in found:
        if isinstance(size, Symbol) and size not in known:
            if actual < 0 and not size.signed:
                raise ExecutionError(f"{name} has {actual} {where}, but a size cannot be negative")
            known = known | {size: actual}
    for name, where, size, actual in found:
        if (wanted := sizes.substitute(size, known)) != actual:
            stated = size if isinstance(size, int) else f"{size} = {wanted}"
            raise ExecutionError(f"{name} must have {stated} {where}, but has {actual}")
    return known


def _stated(type_: Type, value: Any) -> Iterable[tuple[str, Size, int]]:
    """Each size that `type_` states: where, as what, and what `value` has there."""
    if isinstance(type_, TupleType):
        for part, field_value in zip(type_.fields, value, strict=True):
            yield from _stated(part, field_value)
    elif isinstance(type_, TensorType):
        for axis, (size, actual) in enumerate(zip(type_.shape, value.shape, strict=True)):
            if size is not None:
                yield f"as the size of axis {axis}", size, actual
        for position, (size, actual) in enumerate(
            zip(type_.values or (), value.flat, strict=False)
        ):
            yield f"as element {position}", _wrapped(size, type_.dtype), int(actual)


def _wrapped(size: Size, dtype: str) -> Size:
    """The value of `size` as `dtype`. A formula for an int32 gives only its low bits."""
    is_formula = dtype == "int32" and not isinstance(size, int | Symbol)
    return (size + 2**31) % 2**32 - 2**31 if is_formula else size
