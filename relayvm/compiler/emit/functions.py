"""A planned function's opcodes. A call in tail position is a jump, so loops need no stack."""

from __future__ import annotations

from collections import Counter

from relayvm.compiler.emit.assembler import Assembler, Label
from relayvm.compiler.emit.frame import Frame, Held
from relayvm.compiler.emit.native_loops import emit_native_loop
from relayvm.compiler.emit.regions import emit_region
from relayvm.compiler.emit.tables import Tables
from relayvm.compiler.plan import data as plan
from relayvm.compiler.plan.loops import tail_calls
from relayvm.ir.adt import Constructor, Match, Pattern, PatternConstructor, PatternTuple, PatternVar
from relayvm.ir.blocks import is_atom, is_function_call
from relayvm.ir.expr import (
    Call,
    Expr,
    Fatal,
    Function,
    GlobalVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
)
from relayvm.ir.types import TensorType, Type, map_type
from relayvm.ops.devices import MARKS
from relayvm.ops.random import entropy
from relayvm.ops.vm.sequences import append
from relayvm.serialize import opcodes, program


def emit_function(function: plan.Function, tables: Tables) -> program.Function:
    return _FunctionEmitter(function, tables).code.finish(function.name)


class _FunctionEmitter:
    def __init__(self, function: plan.Function, tables: Tables) -> None:
        self._function, self._tables, loop = function, tables, function.loop
        self.code = Assembler(len(function.params))
        self._frame = frame = Frame(self.code, tables)
        params = [
            Held(param, n, None if function.is_called else _checked_at_entry(param.checked_type))
            for n, param in enumerate(function.params)
        ]
        carried = [param for param in params if param.var in function.owned]
        frame.bind(param for param in params if param not in carried)
        if loop and loop.keeps_sizes:
            with self.code.scope():
                frame.bind(carried)
                steady = frame.shape(loop.steady)
            for symbol, register in zip(loop.steady, steady, strict=True):
                self.code.bind(symbol, register)
        self._top = self.code.start_loop() if loop else None
        if loop and loop.is_native:
            emit_native_loop(frame, tables.loops[function.name])
        frame.bind(carried, check=not (loop and loop.keeps_sizes))
        self._block(function.body, None)

    def _block(self, block: plan.Block, target: int | None) -> None:
        """`target` is the register for the block's result, or None to return that."""
        frame, code = self._frame, self.code
        for item in block.items:
            if isinstance(item, plan.Region):
                emit_region(frame, item)
            elif isinstance(item, plan.Release):
                frame.release(item.values)
            else:
                code.source = str(item.value.span or "")
                if (register := self._step(item)) is not None:
                    known = None if _is_unchecked(item.value) else item.value.checked_type
                    frame.bind([Held(item.outputs[0], register, known)])
        if block.result is not None and target is None:
            code.emit(opcodes.RET, frame.operand(block.result))
        elif block.result is not None and target is not None:
            code.emit(opcodes.MOVE, target, frame.operand(block.result))
            frame.release(block.releases)

    def _step(self, step: plan.Step) -> int | None:
        """The register of the step's output, if it has one."""
        frame, code, register = self._frame, self.code, None
        match step:
            case plan.Iterate():
                self._iterate(step)
            case plan.TailCall(value=Call(op=GlobalVar(name_hint=name), args=args)):
                code.emit(opcodes.TAIL_INVOKE, self._tables.functions[name], frame.operands(args))
            case plan.TailCall(value=Call(op=callee, args=args)):
                code.emit(opcodes.TAIL_INVOKE_CLOSURE, frame.operand(callee), frame.operands(args))
            case plan.Branch():
                self._branch(step, register := code.register() if step.outputs else None)
            case plan.Append(inputs=(stack, row)):
                frame.check_requirements(step.value)
                register = frame.operand(stack)
                if not step.is_in_place:
                    register = code.result(opcodes.MOVE, register)
                added = frame.operand(row)
                if step.value.op is append:
                    code.emit(opcodes.APPEND, register, added, frame.shape(row.shape))
                else:
                    start, shape = code.size(step.value.attrs.start), frame.shape(step.value.shape)
                    code.emit(opcodes.EXTEND, register, added, start, shape)
                frame.release(step.releases)
            case plan.Operation(value=Call(op=GlobalVar(name_hint=name), args=args)):
                # What the caller no longer holds, the function can change in place.
                call = self._tables.functions[name], frame.operands(args)
                if moved := frame.holding_memory(step.releases):
                    register = code.result(opcodes.INVOKE_MOVING, *call, moved)
                else:
                    register = code.result(opcodes.INVOKE, *call)
            case plan.Operation():
                register = self._value(step.value)
                if step.device is not None:
                    frame.copy_to(step.device, register)
                frame.release(step.releases)
        return register

    def _iterate(self, step: plan.Iterate) -> None:
        """Give the parameters their next values, all at once, and jump to the top."""
        frame, code, params = self._frame, self.code, self._function.params
        carried = [n for n, param in enumerate(params) if param in self._function.owned]
        sources = {position: frame.operand(step.value.args[position]) for position in carried}
        moves = {target: source for target, source in sources.items() if source != target}
        uses = Counter(moves.values())
        saved = {source: code.result(opcodes.MOVE, source) for source in uses if source in moves}
        for target, source in moves.items():
            if source in saved or uses[source] > 1:
                code.emit(opcodes.MOVE, target, saved.get(source, source))
            else:
                code.hand_over(target, source)
        # A parameter's register has its next value by now.
        frame.release(var for var in step.releases if frame.registers[var] >= len(params))
        if saved:
            code.emit(opcodes.KILL, sorted(saved.values()))
        assert self._top is not None
        code.emit(opcodes.GOTO, self._top)

    def _value(self, value: Expr) -> int:
        frame, code, tables = self._frame, self.code, self._tables
        match value:
            case Tuple():
                return code.result(opcodes.ALLOC_TUPLE, frame.operands(value.fields))
            case TupleGetItem():
                return code.result(opcodes.GET_FIELD, frame.operand(value.tuple_value), value.index)
            case Call() if value.op is entropy:
                return code.result(opcodes.ENTROPY)
            case Call(args=[marked]) if value.op in MARKS:
                return code.result(opcodes.MOVE, frame.operand(marked))
            case Call(op=Constructor() as constructor):
                number = tables.constructors[constructor.belong_to, constructor.tag]
                return code.result(opcodes.ALLOC_ADT, number, frame.operands(value.args))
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

    def _branch(self, step: plan.Branch, target: int | None) -> None:
        code, done, branch = self.code, Label(), step.value
        subject = self._frame.operand(branch.children()[0])
        for position, arm in enumerate(step.arms):
            following = Label()
            with code.scope():
                bound: list[Held] = []
                if isinstance(branch, Match):
                    self._test(branch.clauses[position].lhs, subject, following, bound)
                elif position == 0:
                    code.emit(opcodes.GOTO_UNLESS, subject, following)
                self._frame.bind(bound)
                self._block(arm, target)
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
