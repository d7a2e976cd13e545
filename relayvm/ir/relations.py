"""How two types relate: fitting a value to a declared type, and joining the arms of a branch.

These rules reject only what is certainly wrong. A size that might fit is checked at run time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from relayvm.errors import TypeCheckError
from relayvm.ir.types import (
    Dim,
    FuncType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
    substitute_sizes,
    substitute_types,
    type_symbols,
    without_values,
)
from relayvm.sizes import Symbol


def same_form(a: Type, b: Type) -> bool:
    """Whether the outermost layers of two types agree, whatever their parts and sizes."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return (a.dtype, a.rank) == (b.dtype, b.rank)
    if isinstance(a, TypeCall) and isinstance(b, TypeCall) and a.func != b.func:
        return False
    return type(a) is type(b) and len(a.parts()) == len(b.parts()) if a.parts() else a == b


def parts_like(type_: Type, model: Type) -> Sequence[Type]:
    """The parts of `type_`. If both are polymorphic, it takes the type parameters of `model`."""
    if not (isinstance(type_, FuncType) and isinstance(model, FuncType) and model.type_params):
        return type_.parts()
    renamed = dict(zip(type_.type_params, model.type_params, strict=False))
    return [substitute_types(part, renamed) for part in type_.parts()]


def leaf_pairs(a: Type, b: Type) -> Iterator[tuple[Type, Type]]:
    """The corresponding parts at which two types end or first differ in form."""
    if a.parts() and same_form(a, b):
        for left, right in zip(a.parts(), parts_like(b, a), strict=True):
            yield from leaf_pairs(left, right)
    else:
        yield a, b


def fits(declared: Type, actual: Type) -> bool:
    return all(same_form(a, b) and not _sizes_clash(a, b) for a, b in leaf_pairs(declared, actual))


def _sizes_clash(a: Type, b: Type) -> bool:
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return False
    pairs = zip(a.shape, b.shape, strict=True)
    return any(isinstance(x, int) and isinstance(y, int) and x != y for x, y in pairs)


def require_fit(declared: Type, actual: Type, what: str) -> None:
    if not fits(declared, actual):
        raise TypeCheckError(f"{what} must be {declared}, but is {actual}")


def join(a: Type, b: Type) -> Type:
    """The type of a value that may be either: sizes that differ widen to `?`."""
    if not same_form(a, b):
        raise TypeCheckError(f"{a} and {b} have no common type")
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        shape = [x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]
        return TensorType(shape, a.dtype, a.values if a.values == b.values else None)
    return a.with_parts([join(x, y) for x, y in zip(a.parts(), parts_like(b, a), strict=True)])


def size_pairs(declared: Type, actual: Type) -> Iterator[tuple[Dim, Dim]]:
    """Each size and value that `declared` states outside any function or data type, and its match.

    These are the sizes that a variable of that type can bind or check, since they can be read
    from its value at once.
    """
    if isinstance(declared, TensorType) and isinstance(actual, TensorType):
        yield from zip(declared.shape, actual.shape, strict=False)
        for position, value in enumerate(declared.values or ()):
            yield value, actual.values[position] if actual.values else None
    elif isinstance(declared, TupleType) and isinstance(actual, TupleType):
        for left, right in zip(declared.fields, actual.fields, strict=False):
            yield from size_pairs(left, right)


def binds(declared: Type) -> list[Symbol]:
    """The symbols that a variable of this type gives values to, unless they already have one."""
    return [size for size, _ in size_pairs(declared, declared) if isinstance(size, Symbol)]


def call_result(callee: FuncType, args: Sequence[Type], type_args: Sequence[Type]) -> Type | None:
    """The type of a call, or None if the arguments leave a type parameter open."""
    if len(args) != len(callee.arg_types):
        raise TypeCheckError(f"expected {len(callee.arg_types)} arguments, but got {len(args)}")
    if any(isinstance(arg, FuncType) and arg.type_params for arg in args):
        return None  # Inference picks the one type at which a polymorphic argument is used.
    chosen = dict(zip(callee.type_params, type_args, strict=False)) or choose_types(callee, args)
    if len(chosen) < len(callee.type_params):
        return None

    values = choose_sizes(callee, args)

    # Sizes go first, so that a type argument's own symbols are not mistaken for the callee's.
    def instantiate(type_: Type) -> Type:
        return substitute_types(substitute_sizes(type_, values), chosen)

    for position, (declared, actual) in enumerate(zip(callee.arg_types, args, strict=True)):
        require_fit(instantiate(declared), actual, f"argument {position}")
    return instantiate(callee.ret_type)


def choose_sizes(callee: FuncType, args: Sequence[Type]) -> dict[Symbol, Dim]:
    values: dict[Symbol, Dim] = {}
    for declared, actual in zip(callee.arg_types, args, strict=True):
        for size, given in size_pairs(declared, actual):
            if isinstance(size, Symbol) and values.get(size) is None:
                values[size] = given
    return values


def choose_types(callee: FuncType, args: Sequence[Type]) -> dict[TypeVar, Type]:
    chosen: dict[TypeVar, Type] = {}
    for declared, actual in zip(callee.arg_types, args, strict=True):
        if isinstance(actual, FuncType):
            own = [symbol for arg in actual.arg_types for symbol in binds(arg)]
            actual = substitute_sizes(actual, dict.fromkeys(own))
        for variable, type_ in leaf_pairs(declared, without_values(actual)):
            if isinstance(variable, TypeVar) and variable in callee.type_params:
                chosen[variable] = join(chosen.get(variable, type_), type_)
    return chosen


def leave_scope(result: Type, declared: Type, value: Type | None) -> Type:
    """`result`, with `?` for the symbols that binding `value` at type `declared` introduced."""
    introduced = set(binds(declared)) - (type_symbols(value) if value else set())
    return substitute_sizes(result, dict.fromkeys(introduced)) if introduced else result
