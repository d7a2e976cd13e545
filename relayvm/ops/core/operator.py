"""One definition per operator, from which its builder, type rule, kernel and tests all follow."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Self, TypeAlias

import numpy as np

from relayvm import dtypes
from relayvm.errors import ExecutionError, TypeCheckError
from relayvm.ir.attrs import Attrs
from relayvm.ir.blocks import BlockBuilder, with_symbols
from relayvm.ir.expr import Call, Constant, Expr, Number, Tuple, Var, const
from relayvm.ir.op import Op
from relayvm.ir.types import TensorType, TupleType, Type, exact_key, substitute_sizes, type_symbols
from relayvm.kernel import traversal
from relayvm.kernel.nest import Filled
from relayvm.kernel.scalar import Apply, Buffer, Reduce, Scalar
from relayvm.kernel.tensor import Stored, Tensor
from relayvm.ops.core.requirements import Requirement, collect_requirements, require
from relayvm.ops.core.samples import Sample
from relayvm.ops.core.values import known_values
from relayvm.sizes import Size, Symbol

# Annotations that restrict an input's dtype.
Floats: TypeAlias = Annotated[Tensor, dtypes.FLOATS]
Integers: TypeAlias = Annotated[Tensor, dtypes.INTEGERS]
Numbers: TypeAlias = Annotated[Tensor, dtypes.NUMBERS]

WeightShapes: TypeAlias = Callable[[tuple[Size, ...], Attrs], Sequence[Sequence[Size]]]


@dataclass(frozen=True)
class _Input:
    name: str
    is_tuple: bool
    dtypes: tuple[str, ...]


class Operator(Op):
    """An operator whose signature is its definition's: inputs, then keyword-only attributes."""

    def __init__(
        self,
        name: str,
        definition: Callable[..., Any],
        reference: Callable[..., Any],
        samples: Sequence[Sample],
        text_defaults: Mapping[str, Any] | None = None,
        weight_shapes: WeightShapes | None = None,
        like: Operator | None = None,
    ) -> None:
        super().__init__(name)
        self._weight_shapes = weight_shapes
        self.define, self.reference, self.samples = definition, reference, tuple(samples)
        self.__doc__ = definition.__doc__
        hints = typing.get_type_hints(definition, include_extras=True)
        own = dict(inspect.signature(definition).parameters)
        self._takes_block = any(p.kind is p.POSITIONAL_ONLY for p in own.values())
        self.parameters: dict[str, inspect.Parameter] = like.parameters | own if like else own
        found_inputs = [p for p in own.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        attributes = [p for p in self.parameters.values() if p.kind is p.KEYWORD_ONLY]
        self.inputs = tuple(_describe_input(p.name, hints.get(p.name)) for p in found_inputs)
        self.attributes = tuple(p.name for p in attributes)
        self.python_defaults = {p.name: p.default for p in attributes if p.default is not p.empty}
        self._defaults = Attrs(self.python_defaults | dict(text_defaults or {}))

    @classmethod
    def defining(
        cls,
        name: str | None = None,
        *,
        reference: Callable[..., Any],
        samples: Sequence[Sample],
        text_defaults: Mapping[str, Any] | None = None,
        weight_shapes: WeightShapes | None = None,
        like: Operator | None = None,
    ) -> Callable[[Callable[..., Any]], Self]:
        """`@op` and `@composite`, which register a function as an operator.

        For `op`, it maps `Tensor`s to a `Tensor` or a tuple of them. For `composite`, it builds
        Relay from other operators, and takes `block, /` before its inputs if it needs to add steps.

        `reference` is the same function in plain NumPy. `text_defaults` holds the attribute
        defaults that differ between Relay text and Python. `weight_shapes(shape, attrs)` lets
        inference type unannotated weights: given the first input's shape, it lists those of the
        others, or none. With `like`, `**attrs` stands for the attributes of that operator, but for
        those that the function names itself.
        """
        return lambda define: cls(
            name or define.__name__, define, reference, samples, text_defaults, weight_shapes, like
        )

    @property
    def defaults(self) -> Attrs:
        return self._defaults

    def __call__(self, /, *args: Any, **keywords: Any) -> Expr:
        """Build a call. As in TVM, attributes may follow the inputs by position."""
        names = [*(input_.name for input_ in self.inputs), *self.attributes]
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or given.keys() & keywords:
            raise TypeCheckError(f"{self.name} takes each of {', '.join(names)} once")
        given = self.python_defaults | given | keywords
        if missing := [input_.name for input_ in self.inputs if input_.name not in given]:
            raise TypeCheckError(f"{self.name} needs the input {missing[0]}")
        return Call(self, _as_exprs([given.pop(input_.name) for input_ in self.inputs]), given)

    def complete(self, attrs: Mapping[str, Any]) -> Attrs:
        # Calls with no attributes of their own, which are most, share one object.
        attrs = attrs or self._defaults
        if isinstance(attrs, Attrs) and tuple(attrs) == self.attributes:
            return attrs
        if unknown := [name for name in attrs if name not in self.attributes]:
            known = ", ".join(self.attributes) or "none"
            raise TypeCheckError(f"{self.name} has no attribute {unknown[0]}; it has {known}")
        values = {**self._defaults, **attrs}
        if missing := [name for name in self.attributes if name not in values]:
            raise TypeCheckError(f"{self.name} needs the attribute {missing[0]}")
        return Attrs({name: values[name] for name in self.attributes})

    def result_type(self, args: Sequence[Type], attrs: Attrs) -> Type:
        given = TupleType(args)
        named = with_symbols(given)
        try:
            self._check_inputs(args)
            result = self._result_type(named.parts(), attrs)
        except TypeCheckError as error:
            operands = f"\n  on {', '.join(map(str, args))}" if args else ""
            raise TypeCheckError(f"{self.name} {error}{operands}") from None
        if named == given:
            return result
        return substitute_sizes(result, dict.fromkeys(type_symbols(named) - type_symbols(given)))

    def _result_type(self, args: Sequence[Type], attrs: Attrs) -> Type:
        raise NotImplementedError

    def weight_types(self, data: TensorType, attrs: Attrs) -> Sequence[TensorType]:
        if self._weight_shapes is None:
            return ()
        shape = tuple(Symbol("n") if dim is None else dim for dim in data.shape)
        try:
            shapes = self._weight_shapes(shape, attrs)
        except TypeCheckError as error:
            raise TypeCheckError(f"{self.name} {error}\n  on {data}") from None
        # A weight is a parameter, which cannot refer to the symbols of another value.
        known = [[dim if isinstance(dim, int) else None for dim in shape] for shape in shapes]
        return [TensorType(shape, data.dtype) for shape in known]

    def _check_inputs(self, args: Sequence[Type]) -> None:
        if len(args) != len(self.inputs):
            raise TypeCheckError(f"takes {len(self.inputs)} inputs, but got {len(args)}")
        for input_, arg in zip(self.inputs, args, strict=True):
            if input_.is_tuple and not (isinstance(arg, TupleType) and arg.fields):
                raise TypeCheckError(f"needs a tuple of one or more tensors for {input_.name}")
            for tensor in arg.parts() if input_.is_tuple else [arg]:
                if not isinstance(tensor, TensorType):
                    raise TypeCheckError(f"needs a tensor for {input_.name}")
                if tensor.dtype not in input_.dtypes:
                    raise TypeCheckError(
                        f"is not defined for {input_.name} of dtype {tensor.dtype}"
                    )

    def evaluate(self, args: Sequence[Any], attrs: Attrs) -> Any:
        try:
            type_ = self.result_type([_type_of(arg) for arg in args], attrs)
            with np.errstate(all="ignore"):
                return _conform(self.reference(*args, **attrs), type_)
        except TypeCheckError as error:
            raise ExecutionError(str(error)) from None
        except (IndexError, ValueError, ArithmeticError) as error:
            raise ExecutionError(f"{self.name}: {error}") from None


@dataclass(frozen=True)
class Trace:
    """A definition, run on inputs that stand for any data of their types."""

    inputs: tuple[Buffer, ...]  # With tuples opened.
    results: tuple[Tensor, ...]
    requirements: tuple[Requirement, ...]
    type: Type


class Primitive(Operator):
    """An operator defined in the kernel language."""

    def trace(self, args: Sequence[Type], attrs: Attrs) -> Trace:
        types = TupleType(args)
        return _trace(self, types, attrs, exact_key(types))

    def run_definition(self, args: Sequence[Any], attrs: Attrs) -> tuple[Any, list[Requirement]]:
        # An operand's size is not negative, though its formula may not show that.
        operands = (x for arg in args for x in (arg if isinstance(arg, Sequence) else [arg]))
        given = {dim for operand in operands for dim in operand.shape}
        with collect_requirements() as requirements:
            result = self.define(*args, **attrs)
            for tensor in result if isinstance(result, Sequence) else [result]:
                for dim in tensor.shape:
                    if dim not in given:
                        require(dim >= 0, "would give a result of size {}", dim)
        return result, requirements

    def only_moves(self, call: Call) -> bool:
        types = with_symbols(TupleType([arg.checked_type for arg in call.args])).parts()
        results = self.trace(types, call.attrs).results
        if any(isinstance(result, Filled) for result in results):
            return False
        return not any(map(_computes_with_floats, traversal.walk(*(r.body for r in results))))

    def _result_type(self, args: Sequence[Type], attrs: Attrs) -> Type:
        return self.trace(args, attrs).type


def _computes_with_floats(node: Scalar) -> bool:
    if isinstance(node, Reduce) or (isinstance(node, Apply) and node.operation != "select"):
        return any(each.dtype in dtypes.FLOATS for each in (node, *traversal.children(node)))
    return False


class Composite(Operator):
    """An operator defined by others, as steps added to a block. The compiler expands it first."""

    def expand(self, block: BlockBuilder, args: Sequence[Expr], attrs: Attrs) -> Expr:
        opened = [arg.fields if isinstance(arg, Tuple) else arg for arg in args]
        result = self.define(*([block] if self._takes_block else []), *opened, **attrs)
        return Tuple(result) if isinstance(result, Sequence) else typing.cast(Expr, result)

    def _result_type(self, args: Sequence[Type], attrs: Attrs) -> Type:
        block = BlockBuilder()
        operands = [
            Tuple([Var("", t) for t in a.parts()]) if a.parts() else Var("", a) for a in args
        ]
        return block.finish(self.expand(block, operands, attrs)).checked_type


op = Primitive.defining
composite = Composite.defining


def _describe_input(name: str, hint: Any) -> _Input:
    is_tuple = typing.get_origin(hint) is Sequence
    element = typing.get_args(hint)[0] if is_tuple else hint
    return _Input(name, is_tuple, getattr(element, "__metadata__", [dtypes.ALL])[0])


def _as_exprs(operands: list[Any]) -> list[Expr]:
    """A list becomes a tuple, and a Python number takes the dtype of the last typed operand."""
    types = [x.known_type for x in operands if isinstance(x, Expr)]
    found = [t.dtype for t in types if isinstance(t, TensorType) and t.dtype != "bool"]

    def as_expr(operand: Any) -> Any:
        if isinstance(operand, Sequence):
            return Tuple(operand)
        if isinstance(operand, np.ndarray | np.generic):
            return Constant(np.array(operand))
        if not isinstance(operand, int | float):
            return operand
        if isinstance(operand, bool) or not (found or None in types):
            return const(operand)
        if not found:
            return Number(operand)
        low, high = dtypes.limits(found[-1])
        if found[-1] in dtypes.INTEGERS and not (
            low <= operand <= high and operand == int(operand)
        ):
            raise TypeCheckError(
                f"{operand} is not a value of {found[-1]}, the other operand's dtype"
            )
        return const(operand, found[-1])

    return [as_expr(operand) for operand in operands]


@lru_cache(maxsize=1 << 13)
def _trace(operator: Primitive, args: TupleType, attrs: Attrs, _values_key: object) -> Trace:
    inputs: list[Buffer] = []
    values: dict[Buffer, tuple[Size, ...]] = {}

    def placeholder(type_: Type) -> Any:
        if not isinstance(type_, TensorType):
            return tuple(map(placeholder, type_.parts()))
        inputs.append(Buffer(f"in{len(inputs)}", type_.sizes, type_.dtype))
        if type_.values is not None:
            values[inputs[-1]] = type_.values
        return Stored(inputs[-1])

    def type_of(tensor: Tensor) -> TensorType:
        if not isinstance(tensor, Filled):
            return TensorType(tensor.shape, tensor.dtype, known_values(tensor, values))
        return TensorType((None, *tensor.shape[1:]) if tensor.rows else tensor.shape, tensor.dtype)

    result, requirements = operator.run_definition(placeholder(args), attrs)
    results = tuple(result) if isinstance(result, Sequence) else (result,)
    with collect_requirements() as of_values:
        types = list(map(type_of, results))
    type_ = TupleType(types) if isinstance(result, Sequence) else types[0]
    return Trace(tuple(inputs), results, tuple(dict.fromkeys(requirements + of_values)), type_)


def _type_of(value: Any) -> Type:
    if isinstance(value, tuple):
        return TupleType([_type_of(field) for field in value])
    return TensorType(value.shape, value.dtype.name)


def _conform(result: Any, type_: Type) -> Any:
    """A reference's result in the operator's dtype, which NumPy may have widened."""
    if isinstance(type_, TensorType):
        return np.asarray(result).astype(dtypes.to_numpy(type_.dtype), copy=False)
    return tuple(_conform(field, part) for field, part in zip(result, type_.parts(), strict=True))
