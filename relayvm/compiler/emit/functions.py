"""Emitting a function's control flow. A call in tail position is a jump, so loops need no stack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from relayvm.compiler.emit.assembler import Assembler, Label
from relayvm.compiler.emit.frame import Frame, Held
from relayvm.compiler.emit.loops import find_loop, is_call_of, is_function_call, tail_calls
from relayvm.compiler.emit.placement import is_mark, marked_devices, place
from relayvm.compiler.emit.regions import emit_region, ends_region
from relayvm.compiler.emit.steps import OtherStep, Step, block_steps, is_size_scalar, last_uses
from relayvm.compiler.emit.tables import Tables
from relayvm.ir.adt import Constructor, Match, Pattern, PatternConstructor, PatternTuple, PatternVar
from relayvm.ir.blocks import is_atom
from relayvm.ir.expr import (
    Call,
    Expr,
    Fatal,
    Function,
    GlobalVar,
    If,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
)
from relayvm.ir.types import TensorType, Type, map_type
from relayvm.ops.random import entropy
from relayvm.ops.shape import append
from relayvm.serialize import opcodes, program


def emit_function(name: str, function: Function, tables: Tables) -> program.Function:
    return _FunctionEmitter(name, function, tables).code.finish(name)


class _FunctionEmitter:
    """A block's `target` is the register for its value, or None to return that value."""

    def __init__(self, name: str, function: Function, tables: Tables) -> None:
        self._name, self._params, self._tables = name, function.params, tables
        self.code = Assembler(len(function.params))
        self._frame = frame = Frame(self.code, tables)
        is_entry_only = name not in tables.called
        params = [
            Held(param, n, _checked_at_entry(param.checked_type) if is_entry_only else None)
            for n, param in enumerate(function.params)
        ]
        loop = find_loop(name, function)
        self._changing = loop.changing if loop else list(range(len(params)))
        changing = [params[n] for n in self._changing]
        frame.bind(param for param in params if param not in changing)
        if loop and loop.keeps_sizes:
            with self.code.scope():
                frame.bind(changing)
        self._top = self.code.start_loop() if loop else None
        frame.bind(changing, check=not (loop and loop.keeps_sizes))
        self._block(function.body, {param.var for param in changing}, None)

    def _block(self, block: Expr, owned: set[Expr], target: int | None) -> None:
        """`owned` holds the outer variables that nothing needs after this block."""
        frame, code = self._frame, self.code
        steps, result = block_steps(block)
        steps = place(steps, self._tables.kernels)
        last_use = last_uses(steps, result)
        frame.release(var for var in owned if var not in last_use)
        owned = {var for var in owned if var in last_use}
        position = 0
        while position < len(steps):
            step = steps[position]
            if not isinstance(step, OtherStep) or is_size_scalar(step.value):
                end = position + 1
                while (
                    end < len(steps)
                    and not ends_region(steps[end - 1])
                    and _is_in_region(steps[end])
                ):
                    end += 1
                emit_region(frame, steps[position:end], position, last_use, owned)
                position = end
                continue
            (var,) = step.defines
            dying = {use for use in step.uses if use in owned and last_use[use] == position}
            owned -= dying
            code.source = str(step.value.span or "")
            if (
                target is None
                and var is result
                and position == len(steps) - 1
                and self._tail(step.value, dying)
            ):
                return
            known = None if _is_unchecked(step.value) else step.value.checked_type
            frame.bind([Held(var, self._value(step.value, dying), known)])
            if last_use[var] == position:
                frame.release([var])
            else:
                owned.add(var)
            position += 1
        if target is None:
            code.emit(opcodes.RET, frame.operand(result))
        else:
            code.emit(opcodes.MOVE, target, frame.operand(result))
            frame.release(owned)

    def _tail(self, value: Expr, dying: set[Expr]) -> bool:
        """Emit a last step so that it leaves the function itself, if it can."""
        frame = self._frame
        if isinstance(value, If | Match):
            self._branch(value, dying, None)
        elif not is_function_call(value):
            return False
        elif is_call_of(self._name, value):
            self._repeat(value.args, dying)
        elif isinstance(value.op, GlobalVar):
            self.code.emit(
                opcodes.TAIL_INVOKE,
                self._tables.functions[value.op.name_hint],
                frame.operands(value.args),
            )
        else:
            self.code.emit(
                opcodes.TAIL_INVOKE_CLOSURE, frame.operand(value.op), frame.operands(value.args)
            )
        return True

    def _repeat(self, args: Sequence[Expr], dying: set[Expr]) -> None:
        """Give the parameters their next values, all at once, and jump to the top."""
        frame, code = self._frame, self.code
        sources = {position: frame.operand(args[position]) for position in self._changing}
        moves = {target: source for target, source in sources.items() if source != target}
        uses = Counter(moves.values())
        saved = {source: code.result(opcodes.MOVE, source) for source in uses if source in moves}
        for target, source in moves.items():
            if source in saved or uses[source] > 1:
                code.emit(opcodes.MOVE, target, saved.get(source, source))
            else:
                code.hand_over(target, source)
        frame.release(var for var in dying if frame.registers[var] >= len(self._params))
        if saved:
            code.emit(opcodes.KILL, sorted(saved.values()))
        assert self._top is not None
        code.emit(opcodes.GOTO, self._top)

    def _value(self, value: Expr, dying: set[Expr]) -> int:
        if isinstance(value, If | Match):
            target = self.code.register()
            self._branch(value, dying, target)
            return target
        if isinstance(value, Call) and value.op is append:
            return self._append(value, dying)
        register = self._simple_value(value)
        self._frame.release(dying)
        return register

    def _simple_value(self, value: Expr) -> int:
        frame, code, tables = self._frame, self.code, self._tables
        match value:
            case Tuple():
                return code.result(opcodes.ALLOC_TUPLE, frame.operands(value.fields))
            case TupleGetItem():
                return code.result(opcodes.GET_FIELD, frame.operand(value.tuple_value), value.index)
            case Call() if value.op is entropy:
                return code.result(opcodes.ENTROPY)
            case Call(args=[marked]) if is_mark(value):
                register = code.result(opcodes.MOVE, frame.operand(marked))
                frame.move_to(marked_devices(value)[-1], register)
                return register
            case Call(op=Constructor() as constructor):
                number = tables.constructors[constructor.belong_to, constructor.tag]
                return code.result(opcodes.ALLOC_ADT, number, frame.operands(value.args))
            case Call(op=GlobalVar(name_hint=name)):
                return code.result(
                    opcodes.INVOKE, tables.functions[name], frame.operands(value.args)
                )
            case Call():
                return code.result(
                    opcodes.INVOKE_CLOSURE, frame.operand(value.op), frame.operands(value.args)
                )
            case Function():
                (call,) = tail_calls(value.body)
                assert isinstance(call.op, GlobalVar)
                captures = frame.operands(call.args[: len(call.args) - len(value.params)])
                return code.result(
                    opcodes.ALLOC_CLOSURE, tables.functions[call.op.name_hint], captures
                )
            case RefCreate():
                return code.result(opcodes.ALLOC_REF, frame.operand(value.value))
            case RefRead():
                return code.result(opcodes.READ_REF, frame.operand(value.ref))
            case RefWrite():
                code.emit(opcodes.WRITE_REF, frame.operand(value.ref), frame.operand(value.value))
                return code.result(opcodes.ALLOC_TUPLE, [])
            case Fatal():
                code.emit(
                    opcodes.FATAL, tables.fault(value.span, value.message.replace("{}", "{ }"))
                )
                return code.register()
        assert is_atom(value), value
        return code.result(opcodes.MOVE, frame.operand(value))

    def _append(self, call: Call, dying: set[Expr]) -> int:
        """A stack that nothing else needs keeps its register. With one owner, it can grow."""
        frame, (stack, row) = self._frame, call.args
        frame.check_requirements(call)
        register = (
            frame.operand(stack)
            if stack in dying
            else self.code.result(opcodes.MOVE, frame.operand(stack))
        )
        self.code.emit(opcodes.APPEND, register, frame.operand(row), frame.shape(row.shape))
        frame.release(dying - {stack})
        return register

    def _branch(self, branch: If | Match, dying: set[Expr], target: int | None) -> None:
        code, done = self.code, Label()
        subject = self._frame.operand(branch.children()[0])
        arms = branch.children()[1:]
        for position, arm in enumerate(arms):
            following = Label()
            with code.scope():
                bound: list[Held] = []
                if isinstance(branch, Match):
                    self._test(branch.clauses[position].lhs, subject, following, bound)
                elif position == 0:
                    code.emit(opcodes.GOTO_UNLESS, subject, following)
                self._frame.bind(bound)
                self._block(arm, dying | {var for var, _, _ in bound}, target)
            if target is not None and (isinstance(branch, Match) or position == 0):
                code.emit(opcodes.GOTO, done)
            code.place(following)
        if isinstance(branch, Match):
            code.emit(opcodes.FATAL, self._tables.fault(branch.span, "no clause of the match fits"))
        code.place(done)

    def _test(self, pattern: Pattern, subject: int, fails: Label, bound: list[Held]) -> None:
        code = self.code
        if isinstance(pattern, PatternVar):
            bound.append(Held(pattern.var, code.result(opcodes.MOVE, subject), None))
        if isinstance(pattern, PatternConstructor):
            tag = code.result(opcodes.GET_TAG, subject)
            code.emit(
                opcodes.GOTO_UNLESS,
                code.result(opcodes.EQUAL, tag, code.size(pattern.constructor.tag)),
                fails,
            )
        if isinstance(pattern, PatternConstructor | PatternTuple):
            for index, inner in enumerate(pattern.patterns):
                if isinstance(inner, PatternVar):
                    bound.append(
                        Held(inner.var, code.result(opcodes.GET_FIELD, subject, index), None)
                    )
                elif isinstance(inner, PatternConstructor | PatternTuple):
                    field = code.result(opcodes.GET_FIELD, subject, index)
                    self._test(inner, field, fails, bound)
                    code.emit(opcodes.KILL, [field])


def _is_in_region(step: Step) -> bool:
    return not isinstance(step, OtherStep) or is_size_scalar(step.value)


def _is_unchecked(value: Expr) -> bool:
    """Whether the sizes in the value's type are only a claim: `?` passes for any size."""
    return is_function_call(value) or isinstance(value, RefRead)


def _checked_at_entry(type_: Type) -> Type:
    """What the VM has made sure of before an entry function starts: its fixed sizes."""

    def fixed_sizes(part: Type) -> Type:
        if not isinstance(part, TensorType):
            return part
        return TensorType([dim if isinstance(dim, int) else None for dim in part.shape], part.dtype)

    return map_type(type_, fixed_sizes)
