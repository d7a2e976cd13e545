"""Starts of programs whose loops run long, so that stores outgrow their room several times."""

from relayvm.ir.adt import Clause, Match, PatternConstructor, PatternVar
from relayvm.ir.expr import Tuple, Var
from relayvm.ir.types import TensorType
from relayvm.ops.vm.stores import CACHE
from relayvm.sizes import Symbol
from tests.random_programs.steps.control import counted_loop, new_data_type
from tests.random_programs.steps.products import swapped

_ROWS = 36


def _trips(draft):
    """Bad data is one trip too many, which fails only after all the others."""
    return draft.input([], draft.dice.one("int32", "int64"), (0, _ROWS + 1))


def long_loop(draft, _):
    """Two tensors that swap places, a table that is written in place, and a stack."""
    dice, dtype = draft.dice, draft.dice.one("float32", "float32", "float64", "int32", "int8")
    width = dice.one(1, 3, 4, 15, 16, 17, 64, 65, draft.size())
    rows, first = draft.input([_ROWS, width], dtype), draft.input([width], dtype)
    stack = draft.call("zeros", [0, first.shape[0]], dtype)
    starts = [first, dice.one(first, draft.call("negative", first)), rows, stack]
    types = [*(x.checked_type for x in starts[:3]), TensorType([None, first.shape[0]], dtype)]
    writes, collects = dice.chance(0.5), dice.chance(0.6)

    def trip(counter, a, b, table, stack):
        row = draft.call("take", dice.one(rows, table), counter, 0, 0, "raise")
        new = draft.call("clip", draft.call("add", draft.call("subtract", a, b), row), -9, 9)
        if writes:
            place = draft.call("floor_mod", draft.call("multiply", counter, 5), _ROWS)
            place, row = draft.call("reshape", place, [1, 1]), draft.call("expand_dims", new, 0)
            table = draft.call("scatter_nd", table, place, row, dice.one("update", "add"))
        stack = draft.call("vm.append", stack, dice.one(a, new)) if collects else stack
        return [*dice.one((new, a), (b, new)), table, stack]

    return counted_loop(draft, _trips(draft), starts, types, trip)


def _fields(constructor):
    names = [Var("p", TensorType([Symbol("n"), *t.shape[1:]], t.dtype)) for t in constructor.inputs]
    return names, PatternConstructor(constructor, list(map(PatternVar, names)))


def decoding(draft, _):
    """A cache in a data value, which grows, is cut back, and may have another holder."""
    dice, heads, depth = draft.dice, draft.dice.one(1, 2), draft.dice.one(8, 17, 32)
    store = TensorType([None, heads, depth], "float32")
    _, (constructor,) = new_data_type(draft, [store, store], name=CACHE)

    def rows(count):
        """They are exact in float16, so a cache that `precision` halves loses nothing."""
        if dice.chance(0.5):
            return draft.input([count, heads, depth], "float32", (-2.0, 2.25))
        halves = draft.input([count, heads, depth], "float16", styles=("real",))
        return draft.call("cast", halves, "float32")

    def step(cache):
        fields, pattern = _fields(constructor)
        count, dropped = dice.one(1, 1, 2, 13, 40), dice.one(0, 0, 0, 1)
        with draft.scope() as block:
            if dice.chance(0.5) and not dropped:
                grown = [draft.call("concatenate", [x, rows(count)]) for x in fields]
            else:
                grown = [
                    draft.call("vm.extend", x, rows(count), x.shape[0] - dropped) for x in fields
                ]
            queries, keys, values = (
                draft.call("transpose", x, [1, 0, 2]) for x in (rows(count), *grown)
            )
            scores = draft.call("nn.broadcast_matmul", queries, swapped(draft, keys))
            weights = draft.call("nn.softmax", draft.call("multiply", scores, 0.125))
            mixed = draft.call("nn.broadcast_matmul", weights, values)
            arm = block.finish(Tuple([block.emit(constructor(*grown)), mixed]))
        return draft.emit(Match(cache, [Clause(pattern, arm)]))

    length = dice.one(1, 15, 16, 31, 64)
    caches, results = [draft.block.emit(constructor(rows(length), rows(length)))], []
    for _ in range(dice.one(2, 3)):
        cache, mixed = step(caches[-1] if dice.chance(0.7) else dice.choice(caches))
        caches.append(cache)
        results.append(mixed)
    for cache in dict.fromkeys([caches[-1], dice.choice(caches)]):
        fields, pattern = _fields(constructor)
        results.append(draft.emit(Match(cache, [Clause(pattern, dice.choice(fields))])))
    return results


STARTS = {long_loop: 2.5, decoding: 1.5}
