"""Turning a model that takes its past and gives its present into one that keeps a state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from relayvm import dtypes
from relayvm._text import quoted
from relayvm.errors import InputError
from relayvm.ir.adt import Clause, Constructor, Match, PatternConstructor, PatternVar, TypeData
from relayvm.ir.blocks import BlockBuilder, split_block
from relayvm.ir.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.outputs import unnamed_output
from relayvm.ir.relations import binds, require_fit
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.types import GlobalTypeVar, TensorType, TupleType, type_symbols
from relayvm.ops.vm.stores import (
    CACHE,
    Order,
    StoreRewriter,
    as_store,
    definitions_in,
    store_order,
    store_type,
)


def with_state(
    mod: IRModule,
    carried: Mapping[str, str],
    initial: Mapping[str, ArrayLike] | None = None,
    *,
    is_cache: bool = False,
) -> IRModule:
    """A module whose `main` keeps some of its inputs in a state, where they change in place.

    `carried` maps each such input's name to that of the output with its next value. `initial` gives
    first values, and `new_state` takes the others by their names. With `is_cache`, a `precision` of
    16 or less keeps them in float16.
    """
    if not isinstance(carried, Mapping):
        raise InputError('carried maps inputs to outputs, such as {"past": "present"}')
    mod = infer_types(mod)
    name = CACHE if is_cache else "State"
    if name in mod.data_types or "initial_state" in mod:
        raise InputError(f"the module already has a type {name} or a function @initial_state")
    step = StatefulStep(_with_tuple(to_normal_form(mod["main"])), carried, name)
    given = dict(initial or {})
    if unknown := given.keys() - carried.keys():
        raise InputError(f"initial= has {quoted(sorted(unknown))}, which the state does not hold")
    firsts = {
        x.name_hint: _first(given[x.name_hint], x) for x in step.orders if x.name_hint in given
    }
    params = {x: Var(x.name_hint, x.checked_type) for x in step.orders if x.name_hint not in firsts}
    values = [params.get(x) or firsts[x.name_hint] for x in step.orders]
    for old, value in zip(step.orders, values, strict=True):
        require_fit(_unnamed(old.tensor_type), value.checked_type, f'the first "{old.name_hint}"')
    start = Function(list(params.values()), BlockBuilder().finish(step.state_of(values)))
    result = mod.with_functions(
        {**mod.definitions, "main": step.function(), "initial_state": start}
    )
    result.data_types[name] = step.data_type
    return result


def _first(value: ArrayLike, param: Var) -> Constant:
    """Python's own numbers take the input's dtype, if that is of their kind."""
    array, dtype = np.array(value), dtypes.to_numpy(param.dtype)
    is_loose = not hasattr(value, "dtype") and np.can_cast(array.dtype, dtype, "same_kind")
    return Constant(np.array(value, dtype) if is_loose else array)


def _with_tuple(function: Function) -> Function:
    """The function, with each of its outputs named by a variable."""
    writer = Rewriter()
    with writer.scope():
        params = list(map(writer.declare, function.params))
        result = writer.steps(function.body)
        if isinstance(type_ := result.checked_type, TupleType):
            result = Tuple([TupleGetItem(result, at) for at in range(len(type_.fields))])
        return Function(params, writer.block.finish(result), attrs=function.attrs)


class StatefulStep:
    """A function in A-normal form, with some inputs and outputs moved into a data value.

    If it has several outputs, it must end by making their tuple.
    """

    def __init__(self, step: Function, carried: Mapping[str, str], name: str) -> None:
        self._step, self._outputs = step, _outputs(step)
        inputs, definitions = {x.name_hint: x for x in step.params}, definitions_in(step)
        for kind, names, known in (
            ("input", carried.keys(), inputs),
            ("output", carried.values(), self._outputs),
        ):
            if missing := [each for each in names if each not in known]:
                raise InputError(
                    f"main has no {kind} {quoted(missing)}, only {quoted(list(known))}"
                )
        self._next = {inputs[old]: self._outputs[new] for old, new in carried.items()}
        self._given = [each for each in self._outputs if each not in carried.values()]
        self.orders: dict[Var, Order] = {}
        for old, new in self._next.items():
            if not isinstance(old.checked_type, TensorType):
                raise InputError(f'a state holds tensors, but "{old.name_hint}" is not one')
            require_fit(_unnamed(old.checked_type), new.checked_type, f'the next "{old.name_hint}"')
            self.orders[old] = store_order(old, new, definitions) or tuple(range(old.rank))
        others = [x.checked_type for x in step.params if x not in self.orders]
        if lost := type_symbols(TupleType(others)).difference(*map(binds, others)):
            raise InputError(
                f"an input's size depends on {min(map(str, lost))}, which is the state's"
            )
        fields = [store_type(_unnamed(x.tensor_type), order) for x, order in self.orders.items()]
        header = GlobalTypeVar(name)
        self.constructor = Constructor(name, fields, header)
        self.data_type = TypeData(header, [], [self.constructor])

    def state_of(self, values: Sequence[Expr]) -> Expr:
        return Call(self.constructor, list(map(as_store, values, self.orders.values())))

    def function(self) -> Function:
        """It takes the state first, and gives the next one first."""
        step, state = self._step, Var("state", self.data_type.header())
        writer = StoreRewriter(step, dict[Expr, Order](self.orders.items()))
        with writer.scope():
            params = [writer.declare(x) for x in step.params if x not in self.orders]
            with writer.scope():
                fields = [PatternVar(writer.declare(x)) for x in self.orders]
                writer.steps(step.body)
                stores = [writer.store_for(self._next[x], self.orders[x]) for x in self.orders]
                given = [writer.operand(self._outputs[name]) for name in self._given]
                arm = writer.block.finish(Tuple([Call(self.constructor, stores), *given]))
            pattern = PatternConstructor(self.constructor, fields)
            body = writer.block.finish(Match(state, [Clause(pattern, arm)]))
        return Function([state, *params], body, attrs={"output_names": ("state", *self._given)})


def _unnamed(type_: TensorType) -> TensorType:
    """Sizes that vary may be others at the next call."""
    return TensorType([dim if isinstance(dim, int) else None for dim in type_.shape], type_.dtype)


def _outputs(function: Function) -> dict[str, Expr]:
    bindings, result = split_block(function.body)
    values = [result]
    if isinstance(result.checked_type, TupleType):
        values = list(dict[Expr, Expr](bindings)[result].children())
    names = function.attrs.get("output_names", ())
    if len(names) != len(values):
        names = map(unnamed_output, range(len(values)))
    return dict(zip(names, values, strict=True))
