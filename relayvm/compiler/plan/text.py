"""A plan as text, for people to read and for tests to compare."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from relayvm import sizes
from relayvm.compiler.plan import data
from relayvm.ir.adt import Constructor, Match
from relayvm.ir.expr import Call, Constant, Expr, GlobalVar, TupleGetItem, Var
from relayvm.ir.op import Op
from relayvm.kernel.text import Names
from relayvm.ops.devices import DEVICES
from relayvm.ops.vm.checks import requirements_of
from relayvm.sizes import Size


def format_plan(plan: data.Plan) -> str:
    return "\n\n".join("\n".join(_Printer().function(function)) for function in plan.functions)


class _Printer:
    def __init__(self) -> None:
        self._names = Names()

    def function(self, function: data.Function) -> Iterator[str]:
        kind = "a native loop" if function.loop and function.loop.is_native else "a loop"
        loop = f", {kind} over {self._atoms(function.owned)}" if function.loop else ""
        yield f"@{function.name}({self._atoms(function.params)}){loop}:"
        yield from self._block(function.body, "return")

    def _block(self, block: data.Block, ending: str) -> Iterator[str]:
        lines = [line for item in block.items for line in self._item(item)]
        if block.result is not None:
            releases = self._releases(block.releases) if ending == "give" else ""
            lines.append(f"{ending} {self._atom(block.result)}{releases}")
        return (f"  {line}" for line in lines)

    def _item(self, item: data.Item) -> Iterator[str]:
        if isinstance(item, data.Release):
            yield f"release {self._atoms(item.values)}"
        elif isinstance(item, data.Region):
            yield from self._region(item)
        else:
            yield self._step(item, {})
        if isinstance(item, data.Branch):
            is_match = isinstance(item.value, Match)
            for number, arm in enumerate(item.arms):
                yield f"clause {number}:" if is_match else ("then:", "else:")[number]
                yield from self._block(arm, "give" if item.outputs else "return")

    def _region(self, region: data.Region) -> Iterator[str]:
        arena = region.arena
        slots = f", with slots of {self._sizes(arena.slot_bytes)} bytes" if arena else ""
        yield f"region{slots}{f' on {DEVICES[arena.device]}' if arena else ''}:"
        needs = (need for call in region.calls() for need in requirements_of(call))
        for need in dict.fromkeys(needs):
            yield f"  check {self._sizes([need.condition])}"
        yield from (f"  {self._step(step, arena.slots if arena else {})}" for step in region.steps)

    def _step(self, step: data.Step, slots: Mapping[Expr, int]) -> str:
        value, inputs = step.value, self._atoms(step.inputs)
        match step:
            case data.Launch():
                text = f"launch {step.instance.group.name}({inputs}) on {DEVICES[step.device]}"
                text += " in place" * step.is_in_place
                text += f"; copy {self._atoms(step.copies)}" if step.copies else ""
            case data.View():
                text = f"view {inputs or 'for kernels'} as ({self._sizes(value.shape)})"
            case data.SizeScalar():
                text = f"size {self._sizes(step.value.attrs['values'])}"
            case data.Append():
                name = self._atom(step.value.op).removeprefix("vm.")
                text = f"{name}({inputs}){' in place' * step.is_in_place}"
            case data.Branch():
                text = f"branch on {self._atom(value.children()[0])}"
            case data.Iterate():
                text = f"iterate({self._atoms(step.value.args)})"
            case _:
                text = "tail " * isinstance(step, data.TailCall) + self._value(value, inputs)
                if isinstance(step, data.Operation) and step.device is not None:
                    text += f" on {DEVICES[step.device]}"
        outputs = ", ".join(
            self._atom(x) + (f" in slot {slots[x]}" if x in slots else "") for x in step.outputs
        )
        return (f"{outputs} = " if outputs else "") + text + self._releases(step.releases)

    def _value(self, value: Expr, inputs: str) -> str:
        if isinstance(value, Call):
            return f"{self._atom(value.op)}({self._atoms(value.args)})"
        if isinstance(value, TupleGetItem):
            return f"{inputs}.{value.index}"
        if isinstance(value, Var | Constant | GlobalVar):
            return self._atom(value)
        return f"{type(value).__name__}({inputs})"

    def _releases(self, values: tuple[Expr, ...]) -> str:
        return f"; release {self._atoms(values)}" if values else ""

    def _atoms(self, atoms: Iterable[Expr]) -> str:
        return ", ".join(map(self._atom, atoms))

    def _atom(self, atom: Expr) -> str:
        match atom:
            case Op(name=name) | Constructor(name_hint=name):
                return name
            case GlobalVar():
                return f"@{atom.name_hint}"
            case Var():
                return f"%{self._names.of(atom, atom.name_hint or 't')}"
        assert isinstance(atom, Constant)
        return f"{atom.dtype}[{self._sizes(atom.shape)}]" if atom.rank else str(atom.data)

    def _sizes(self, values: Iterable[Size]) -> str:
        return ", ".join(
            sizes.format_size(size, lambda s: self._names.of(s, s.name)) for size in values
        )
