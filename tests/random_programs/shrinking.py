"""Making a failing program smaller, for as long as it fails in the same way."""

from contextlib import suppress

import numpy as np

import relayvm
from relayvm import sizes
from relayvm.compiler.passes.cleanup import without_dead_code
from relayvm.errors import Error
from relayvm.ir.blocks import flatten, is_atom, join_block, split_block
from relayvm.ir.expr import Function, If, Let, Tuple, Var
from relayvm.ir.interpreter import Interpreter
from relayvm.ir.module import without_unused
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.traversal import bind, free_vars, post_order, transform
from relayvm.ir.types import TensorType
from relayvm.sizes import Symbol
from tests.random_programs.generator import Program

_MAX_TRIES = 300


def shrink(program, failure, check):
    """The smallest program found, with one set of inputs, and its failure."""
    tried = set()
    while True:
        for candidate in _candidates(program):
            key = candidate.module.astext(), *(x.tobytes() for run in candidate.runs for x in run)
            if key in tried or len(tried) == _MAX_TRIES:
                continue
            tried.add(key)
            found = check(candidate)
            if found and (found.witness, found.kind) == (failure.witness, failure.kind):
                program, failure = candidate, found
                break
        else:
            return program, failure


def _candidates(program):
    if len(program.runs) > 1:
        yield from (Program(program.module, [run]) for run in program.runs)
        return
    main = to_normal_form(program.module["main"])
    inputs = dict(zip(main.params, program.runs[0], strict=True))
    for change in (_fewer_results, _later_starts, _skipped_steps, _smaller_inputs):
        for body, given in change(program.module, main, inputs):
            with suppress(Error):
                yield from _programs(program.module, body(), given)


def _programs(module, body, inputs):
    """Without the inputs that nothing reads, and then with them, since they may bind sizes."""
    module = module.with_functions({**module.definitions, "main": Function(list(inputs), body)})
    module = without_unused(without_dead_code(module.map_functions(to_normal_form)), ["main"])
    main = module["main"]
    given, used = dict(zip(main.params, inputs.values(), strict=True)), free_vars(main.body)
    for params in ([param for param in main.params if param in used], main.params):
        with suppress(Error):
            smaller = module.with_functions(
                {**module.definitions, "main": Function(params, main.body)}
            )
            yield Program(relayvm.parse(smaller.astext()), [[given[param] for param in params]])


def _tensors(bindings):
    return [var for var, _ in bindings if isinstance(var.checked_type, TensorType)]


def _fewer_results(module, main, inputs):
    bindings, result = split_block(main.body)
    tensors = _tensors(bindings)
    for var, value in bindings:
        if var is not result and (var in tensors or isinstance(value, If)):
            yield lambda var=var: join_block(bindings, var), inputs
    if bindings and bindings[-1].var is result and isinstance(bindings[-1].value, Tuple):
        fields = bindings[-1].value.fields
        for at in range(len(fields) if len(fields) > 2 else 0):
            fewer = Tuple(fields[:at] + fields[at + 1 :])
            yield lambda fewer=fewer: join_block(bindings[:-1], fewer), inputs


def _later_starts(module, main, inputs):
    """A step becomes an input, with the value that it had."""
    values = {}
    whole = module.with_functions({**module.definitions, "main": main})
    with suppress(Error):
        Interpreter(whole, watch=lambda var, value, _: values.setdefault(var, value)).invoke(
            "main", *inputs.values()
        )
    bindings, result = split_block(main.body)
    for var in reversed(_tensors(bindings)):
        if var in values and var is not result:
            param = Var(f"cut{len(inputs)}", TensorType(var.tensor_type.shape, var.dtype))
            rest = [binding for binding in bindings if binding.var is not var]
            yield (
                lambda var=var, param=param, rest=rest: bind(
                    join_block(rest, result), {var: param}
                ),
                {**inputs, param: np.array(values[var])},
            )


def _skipped_steps(module, main, inputs):
    """At any depth, a step becomes one of its operands, or a branch one of its arms."""
    for let in post_order(main.body):
        if isinstance(let, Let) and not isinstance(let.value, Function):
            for part in flatten(let.value.children()):
                if part.checked_type == let.var.checked_type or isinstance(let.value, If):

                    def skip(node, var=let.var, part=part):
                        is_step = isinstance(node, Let) and node.var is var
                        if is_step and is_atom(part):
                            return bind(node.body, {var: part})
                        return Let(var, part, node.body) if is_step else node

                    if part is not let.value:
                        yield lambda skip=skip: transform(main.body, skip), inputs


def _smaller_inputs(module, main, inputs):
    known = {
        dim: size
        for param, array in inputs.items()
        for dim, size in zip(param.tensor_type.shape, array.shape, strict=True)
        if isinstance(dim, Symbol)
    }
    for symbol, size in known.items():
        for less in sorted({1, size // 2, size - 1} & set(range(size))):
            smaller = known | {symbol: less}
            yield (
                lambda: main.body,
                {
                    param: np.array(
                        array[tuple(slice(sizes.substitute(dim, smaller)) for dim in param.shape)]
                    )
                    for param, array in inputs.items()
                },
            )
