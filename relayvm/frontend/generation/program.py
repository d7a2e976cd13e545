"""A model's step and its settings, joined to the loop of `loop.rly`."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from relayvm.errors import UnsupportedError
from relayvm.frontend.generation.settings import Settings
from relayvm.frontend.state import StatefulStep
from relayvm.ir.adt import Clause, Match, PatternConstructor, PatternVar
from relayvm.ir.blocks import BlockBuilder, with_symbols
from relayvm.ir.expr import Call, Constant, Expr, Function, GlobalVar, Tuple, TupleGetItem, Var
from relayvm.ir.module import IRModule
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.text.parser import parse
from relayvm.ir.types import TensorType, scalar_type
from relayvm.ops.core.shapes import Array
from relayvm.ops.creation import from_sizes, zeros
from relayvm.ops.indexing import take
from relayvm.ops.nn.padding import padded
from relayvm.ops.shape import concatenate
from relayvm.ops.vm.sequences import extend
from relayvm.ops.vm.stores import CACHE
from relayvm.sizes import Symbol

_HELPERS = {"step", "rewind", "allowed", "read", "choose", "least_of_top_k", "least_of_top_p"}
_HELPERS |= {"check_sampling", "checked_room", "checked_choice"}
_BATCH = Symbol.named("batch")


@dataclass(frozen=True)
class Decoder:
    """`step`'s `main` takes `input_ids`, `pads`, `kept` and the cache, and gives logits first.

    `kept` lists the positions that need logits. `growing` and `fixed` map the inputs of the cache
    to their outputs. `encoder` gives the fixed ones, in order. Without `can_pad`, the step
    would count pads as positions.
    """

    step: IRModule
    growing: Mapping[str, str]
    fixed: Mapping[str, str]
    encoder: Function | None = None
    can_pad: bool = True


def generation_program(decoder: Decoder, settings: Settings) -> IRModule:
    cache = StatefulStep(decoder.step["main"], {**decoder.growing, **decoder.fixed}, CACHE)
    step, growing = cache.function(), len(decoder.growing)
    for old, order in list(cache.orders.items())[:growing]:
        varying = [axis for axis, size in enumerate(old.shape) if not isinstance(size, int)]
        if order[0] == 0 or varying != [0, order[0]]:
            raise UnsupportedError(
                f'cannot generate from this model: "{old.name_hint}" is no cache that is joined to '
                f"its new rows, and whose other sizes are fixed, but for a leading batch"
            )
    vocabulary = step.body.checked_type.parts()[1].shape[-1]  # type: ignore[attr-defined]
    if not isinstance(vocabulary, int):
        raise UnsupportedError("cannot generate from this model: its vocabulary has no fixed size")
    limits = settings.context, vocabulary, settings.stop, settings.start, decoder.can_pad
    own = {
        "step": step,
        "rewind": _rewind(cache, growing),
        "initial_state": _initial_state(cache, growing, decoder.encoder),
        "allowed": _allowed(settings.forbidden(vocabulary), vocabulary),
        "limits": constants(
            ("context", "vocabulary", "stop", "start", "can_pad"),
            [np.array(x, np.int64) for x in limits],
        ),
    }
    if settings.tokenizer:
        own["tokenizer"] = tokenizer_function(settings.tokenizer)
    if decoder.encoder is None:
        own["regroup"] = _regroup(cache)
    others = {name: f for name, f in decoder.step.definitions.items() if name != "main"}
    given = IRModule(others | own, {**decoder.step.data_types, CACHE: cache.data_type})
    text = resources.files(__package__).joinpath("loop.rly").read_text()
    module = parse(text.replace("VOCABULARY", str(vocabulary)), "loop.rly", given)
    functions = {"main": _main(module), **module.definitions}
    return module.with_functions(
        {name: f.with_attr("Lifted", 1) if name in _HELPERS else f for name, f in functions.items()}
    )


def _function(params: Sequence[Var], result: Expr) -> Function:
    return Function(params, BlockBuilder().finish(result))


def constants(names: Sequence[str], values: Sequence[Any]) -> Function:
    results = list(map(Constant, values))
    function = _function([], Tuple(results) if len(results) > 1 else results[0])
    return function.with_attr("output_names", tuple(names))


def tokenizer_function(description: Mapping[str, Any]) -> Function:
    packed = zlib.compress(json.dumps(description).encode(), 3)
    return constants(("tokenizer",), [np.frombuffer(packed, np.uint8)])


def _no_rows(store: TensorType, batch: Symbol | int) -> Expr:
    return zeros([0, *(batch if size is None else size for size in store.shape[1:])], store.dtype)


def _rewind(cache: StatefulStep, growing: int) -> Function:
    """At a length of 0, the cache takes the batch of `pads`."""
    length = Symbol("length")
    params = [
        state := Var("cache", cache.data_type.header()),
        Var("length", TensorType((), "int64", [length])),
        Var("pads", TensorType([_BATCH], "int64")),
    ]
    types = [t for t in cache.constructor.inputs if isinstance(t, TensorType)]
    fields, pattern = _opened(cache)
    cut = [
        extend(x, _no_rows(t, _BATCH), length)
        for x, t in zip(fields[:growing], types, strict=False)
    ]
    arm = BlockBuilder().finish(Call(cache.constructor, [*cut, *fields[growing:]]))
    return _function(params, Match(state, [Clause(pattern, arm)]))


def _regroup(cache: StatefulStep) -> Function:
    """A store has its positions first, and then its sequences. Pads come and go at the front."""
    length = Symbol("length")
    params = [
        state := Var("cache", cache.data_type.header()),
        kept := Var("kept", TensorType([Symbol.named("kept")], "int64")),
        other := Var("other", cache.data_type.header()),
        Var("length", TensorType((), "int64", [length])),
    ]

    def fitted(store: Expr) -> Expr:
        return padded(store, [(length - store.shape[0], 0), *[(0, 0)] * (store.rank - 1)])

    (ours, our_pattern), (theirs, their_pattern) = _opened(cache), _opened(cache)
    stores = [
        concatenate([fitted(take(a, kept, 1, mode="raise")), fitted(b)], 1)
        for a, b in zip(ours, theirs, strict=True)
    ]
    arm = BlockBuilder().finish(Tuple([Call(cache.constructor, stores)]))
    inner = BlockBuilder().finish(Match(other, [Clause(their_pattern, arm)]))
    function = _function(params, Match(state, [Clause(our_pattern, inner)]))
    return function.with_attr("output_names", ("state",))


def _opened(cache: StatefulStep) -> tuple[list[Var], PatternConstructor]:
    fields = [Var("", with_symbols(type_)) for type_ in cache.constructor.inputs]
    return fields, PatternConstructor(cache.constructor, list(map(PatternVar, fields)))


def _initial_state(cache: StatefulStep, growing: int, encoder: Function | None) -> Function:
    types = cache.constructor.inputs[:growing]
    empty = [_no_rows(type_, 0) for type_ in types if isinstance(type_, TensorType)]
    if encoder is None:
        return _function([], Call(cache.constructor, empty))
    writer = Rewriter()
    with writer.scope():
        params = list(map(writer.declare, encoder.params))
        encoded = writer.steps(encoder.body)
        fixed = [TupleGetItem(encoded, at) for at in range(len(encoded.checked_type.parts()))]
        return Function(params, writer.block.finish(Call(cache.constructor, [*empty, *fixed])))


def _allowed(forbidden: Array | None, vocabulary: int) -> Function:
    logits = Var("logits", TensorType([_BATCH, vocabulary], "float32"))
    position = Var("position", scalar_type("int64"))
    if forbidden is None:
        return _function([logits, position], logits)
    biases = Constant(np.where(forbidden, -np.inf, 0).astype(np.float32))
    return _function([logits, position], logits + take(biases, position, 0, mode="clip"))


def _main(module: IRModule) -> Function:
    """All of one generation in one call, for a host that keeps no state."""
    begin, generate = module["initial_state"], module["generate"]
    sources, options = (
        [Var(param.name_hint, param.checked_type) for param in params]
        for params in (begin.params, generate.params[2:])
    )
    state = Call(GlobalVar("initial_state", begin.checked_type), sources)
    call = Call(GlobalVar("generate", generate.checked_type), [state, from_sizes([0]), *options])
    function = _function([*sources, *options], TupleGetItem(call, 1))
    return function.with_attr("output_names", ("tokens",))
