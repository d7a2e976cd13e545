"""Branches, loops, closures, global functions, data types and references around other steps."""

from relayvm import sizes
from relayvm.ir.adt import Clause, Constructor, Match, PatternConstructor, PatternVar, TypeData
from relayvm.ir.expr import Function, GlobalVar, If, RefCreate, RefRead, RefWrite, Tuple, Var
from relayvm.ir.types import FuncType, GlobalTypeVar, TensorType, TupleType
from relayvm.sizes import Symbol
from tests.random_programs.draft import K, M, N, need
from tests.random_programs.steps.elements import as_dtype, as_number
from tests.random_programs.steps.products import epilogue


def _loosened(draft, x, chance=0.3):
    """The type of `x`, perhaps with some sizes left open."""
    is_loose = draft.dice.chance(chance)
    shape = [None if is_loose and draft.dice.chance(0.6) else dim for dim in x.shape]
    return TensorType(shape, x.dtype)


def _variable(draft, type_, like):
    shape = [Symbol("n") if dim is None else dim for dim in type_.shape]
    return draft.inherit_rounding(Var("p", TensorType(shape, type_.dtype)), like)


def _fitted(draft, x, type_):
    """A value of `type_` from the elements of `x`, repeated as often as need be."""
    x = as_dtype(draft, x, type_.dtype)
    pairs = list(zip(type_.shape, (*x.shape, *[1] * type_.rank), strict=False))
    shape = [own if dim is None else dim for dim, own in pairs]
    if shape == list(x.shape):
        return x
    flat = draft.call("concatenate", [draft.call("reshape", x, [-1]), draft.number([1], x.dtype)])
    places = draft.call("reshape", draft.call("iota", sizes.product(shape)), shape, allowzero=True)
    return draft.call("take", flat, places, 0, 0, "wrap")


def _varied(draft, x, type_):
    """Some steps on from `x`, and back to `type_`."""
    if draft.dice.chance(0.5):
        return _fitted(draft, epilogue(draft, x), type_)
    return _fitted(draft, draft.grow(draft.dice.randint(1, 2), x), type_)


def _test(draft, x):
    dice = draft.dice
    match dice.randrange(4):
        case 0:
            return draft.call("less", draft.call("ndarray_size", x), dice.one(1, 2, 9, 99))
        case 1:
            return draft.call("greater", draft.call("sum", as_number(draft, x)), 0)
    return draft.input([], "bool")


def branch(draft, x):
    test, arms = _test(draft, x), []
    types = [_loosened(draft, y) for y in (x, draft.recent())[: draft.dice.one(1, 1, 2)]]
    for _ in range(2):
        with draft.scope(x) as block:
            results = [_varied(draft, x, type_) for type_ in types]
            arms.append(block.finish(Tuple(results) if len(results) > 1 else results[0]))
    return _as_rounded_as(draft, draft.emit(If(test, *arms)), x, *results)


def _as_rounded_as(draft, made, *sources):
    made = made if isinstance(made, list) else [made]
    return [draft.inherit_rounding(value, *sources) for value in made]


def counted_loop(draft, trips, starts, types, trip):
    """Calls `trip(counter, *state)` for the next state, so many times."""
    dice = draft.dice
    is_size = dice.chance(0.7)
    counter = Var("i", TensorType([], trips.dtype, [Symbol("i")] if is_size else None))
    state = [_variable(draft, type_, x) for type_, x in zip(types, starts, strict=True)]
    params, result = [counter, *state], TupleType(types)
    loop = Var("loop", FuncType([param.checked_type for param in params], result))
    with draft.scope() as body:
        goes_on = draft.call("less", counter, trips)
        draft.depth -= 1
        with draft.scope(*state) as block:
            following = trip(counter, *state)
            again = block.finish(loop(draft.call("add", counter, 1), *following))
        function = Function(params, body.finish(If(goes_on, again, Tuple(state))), result)
    draft.block.bind(loop, function)
    made = draft.emit(loop(draft.number(0, trips.dtype), *starts))
    return _as_rounded_as(draft, made, *starts, *following)


def _trips(draft):
    dtype = draft.dice.one("int32", "int64")
    return (
        draft.weight([], dtype, (0, 4))
        if draft.dice.chance(0.5)
        else draft.input([], dtype, (0, 4))
    )


def loop(draft, x):
    """Carried values are updated together, and may swap places or start as the same tensor."""
    dice = draft.dice
    starts = [x, dice.one(x, draft.recent())][: dice.one(1, 2)]
    types = [_loosened(draft, start) for start in starts]

    def trip(counter, *state):
        if dice.chance(0.3):
            draft.values.append(as_dtype(draft, counter, x.dtype))
        sources = dice.sample(state, len(state))
        return [_varied(draft, y, type_) for y, type_ in zip(sources, types, strict=True)]

    return counted_loop(draft, _trips(draft), starts, types, trip)


def recurrence(draft, x):
    """A product for each row, which moves before the loop, and a stack that grows in place."""
    dice, rows = draft.dice, as_number(draft, x)
    need(rows.rank > 1 and all(sizes.substitute(rows.shape[0], r) in range(18) for r in draft.runs))
    weight = draft.weight([draft.fixed_size(), rows.shape[-1]], rows.dtype)
    start = draft.input([*rows.shape[1:-1], weight.shape[0]], rows.dtype)
    stack = draft.call("zeros", [0, *start.shape], rows.dtype)
    if dice.chance(0.3):  # It has another holder, who must not see it grow.
        stack = draft.call("vm.append", stack, start)
        draft.values.append(stack)
    types = [start.checked_type, TensorType([None, *start.shape], rows.dtype)]

    def trip(counter, state, stack):
        row = draft.call("take", rows, counter, 0, 0, dice.one("raise", "clip"))
        total = draft.call("add", draft.call("nn.dense", row, weight), state)
        state = _varied(draft, draft.call("clip", total, -9, 9), types[0])
        if dice.chance(0.3):
            return [state, draft.call("concatenate", [stack, draft.call("expand_dims", state, 0)])]
        grown = draft.call("vm.append", stack, state)
        if dice.chance(0.3):  # The old stack is still read.
            state = draft.call("add", state, draft.call("sum", stack, [0]))
        return [state, grown]

    trips = draft.call("from_sizes", [rows.shape[0]], [], dice.one("int32", "int64"))
    return counted_loop(draft, trips, [start, stack], types, trip)


def cache(draft, x):
    """A carried tensor that grows on any axis, or is written in part, and may still be read."""
    dice, axis = draft.dice, draft.dice.randrange(max(x.rank, 1))
    need(
        x.rank > 0
        and all(sizes.substitute(sizes.product(x.shape), r) in range(1, 999) for r in draft.runs)
    )
    way = dice.one("grow", "grow", "slice", "scatter")
    shape = [None if way == "grow" and n == axis else dim for n, dim in enumerate(x.shape)]
    types = [TensorType(shape, x.dtype), _loosened(draft, x, 0)]

    def trip(counter, old, other):
        row = draft.call("narrow", dice.one(old, other), axis, 0, 1)
        row = _varied(draft, row, TensorType(row.shape, x.dtype))
        if way == "grow":
            new = draft.call("concatenate", [old, *[row] * dice.one(1, 1, 2)], axis)
        elif way == "slice":
            new = draft.call("set_slice", old, row, [0] * x.rank, row.shape, [])
        else:
            order = [axis, *(n for n in range(x.rank) if n != axis)]
            data, update = (draft.call("transpose", y, order) for y in (old, row))
            written = draft.call("scatter_nd", data, draft.call("zeros", [1, 1], "int64"), update)
            new = draft.call("transpose", written, [order.index(n) for n in range(x.rank)])
        return [new, _varied(draft, dice.one(old, new, other), types[1])]

    return counted_loop(draft, _trips(draft), [x, x], types, trip)


def _function(draft, x, takes, gives):
    param = _variable(draft, takes, x)
    with draft.scope(param) as block:
        result = _varied(draft, param, gives)
        return Function([param], block.finish(result), gives), result


def closure(draft, x):
    """It captures values and sizes, may be chosen at run time, and may be called twice."""
    dice, type_ = draft.dice, _loosened(draft, x)
    function, result = _function(draft, x, type_, type_)
    callee = draft.block.emit(function)
    if dice.chance(0.4):
        other = draft.block.emit(_function(draft, x, type_, type_)[0])
        callee = draft.block.emit(If(_test(draft, x), callee, other))
    for _ in range(dice.one(1, 2)):
        x = draft.inherit_rounding(draft.emit(callee(x)), result)
    return x


def global_function(draft, x):
    """Its sizes have the caller's names, but in other places."""
    names = draft.dice.sample([N, M, K], 3)
    shape = [names.pop() if names and draft.dice.chance(0.7) else dim for dim in x.shape]
    shape = [dim if dim in (N, M, K) or isinstance(dim, int) else None for dim in shape]
    need(len({*shape} & {N, M, K}) == sum(dim in (N, M, K) for dim in shape))
    param = _variable(draft, TensorType(shape, x.dtype), x)
    with draft.scope(param, closed=True) as block:
        result = draft.grow(draft.dice.randint(1, 2), param)
        function = Function([param], block.finish(result))
    name = f"f{len(draft.functions)}"
    draft.functions[name] = function
    return draft.inherit_rounding(draft.emit(GlobalVar(name, function.checked_type)(x)), result)


def new_data_type(draft, *fields, name=None):
    """A new type with a constructor for each list of fields, in which None is the type itself."""
    number = len(draft.data_types)
    header = GlobalTypeVar(name or f"T{number}")
    constructors = [
        Constructor(f"C{number}{'abc'[tag]}", [field or header() for field in own], header)
        for tag, own in enumerate(fields)
    ]
    draft.data_types[header.name_hint] = TypeData(header, [], constructors)
    return header(), constructors


def _field_type(x):
    return TensorType([dim if isinstance(dim, int) else None for dim in x.shape], x.dtype)


def variant(draft, x):
    y, gives = draft.recent(), _loosened(draft, x)
    held = [[x], [y, x], []]
    _, constructors = new_data_type(draft, *([_field_type(v) for v in own] for own in held))
    arms, clauses = [], []
    for tag in draft.dice.sample(range(3), 2):
        with draft.scope() as block:
            arms.append(block.finish(constructors[tag](*held[tag])))
    value = draft.block.emit(If(_test(draft, x), *arms))
    for constructor, own in zip(constructors, held, strict=True):
        fields = [_variable(draft, _field_type(v), v) for v in own]
        with draft.scope(*fields) as block:
            result = _varied(draft, fields[0], gives) if fields else x
            pattern = PatternConstructor(constructor, list(map(PatternVar, fields)))
            clauses.append(Clause(pattern, block.finish(result)))
    return _as_rounded_as(draft, draft.emit(Match(value, clauses)), x, y)


def fold(draft, x):
    """Recursion over a list that is not in tail position, so that values outlive a call."""
    dice, gives = draft.dice, _loosened(draft, x)
    type_, (nil, cons) = new_data_type(draft, [], [_field_type(x), None])
    items = draft.block.emit(nil())
    for _ in range(dice.randint(0, 3)):
        items = draft.block.emit(cons(_fitted(draft, draft.recent(), _field_type(x)), items))
    walk, whole = Var("walk", FuncType([type_], gives)), Var("items", type_)
    head, tail = _variable(draft, _field_type(x), x), Var("tail", type_)
    with draft.scope(head) as block:
        before = epilogue(draft, head)
        rest = draft.inherit_rounding(draft.emit(walk(tail)), x)
        result = draft.call("maximum", rest, _fitted(draft, before, rest.checked_type))
        step = block.finish(_fitted(draft, result, gives))
    pattern = PatternConstructor(cons, [PatternVar(head), PatternVar(tail)])
    clauses = [Clause(PatternConstructor(nil), x), Clause(pattern, step)]
    draft.block.bind(walk, Function([whole], Match(whole, clauses), gives))
    return _as_rounded_as(draft, draft.emit(walk(items)), x, result)


def reference(draft, x):
    """Reads before and after a write, which no pass may merge or reorder."""
    type_ = TensorType(x.shape, x.dtype)
    cell = draft.block.emit(RefCreate(x))
    before = draft.inherit_rounding(draft.emit(RefRead(cell)), x)
    test = _test(draft, x)
    with draft.scope(before) as block:
        written = _varied(draft, before, type_)
        write = block.finish(RefWrite(cell, written))
    draft.block.emit(If(test, write, Tuple([])))
    return [before, draft.inherit_rounding(draft.emit(RefRead(cell)), x, written)]


STEPS = {
    branch: 2.5,
    loop: 2.5,
    recurrence: 2,
    cache: 1.5,
    closure: 1.2,
    global_function: 1.2,
    variant: 0.8,
    fold: 0.6,
    reference: 0.5,
}
