"""Reading types, sizes and the values of attributes."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from relayvm import dtypes, sizes
from relayvm.ir.text.building import build
from relayvm.ir.text.literals import read_number
from relayvm.ir.text.metadata import Opaque
from relayvm.ir.text.names import RESERVED, RESERVED_FOR_SIZES
from relayvm.ir.text.scanner import Scanner
from relayvm.ir.types import (
    Dim,
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
    scalar_type,
)
from relayvm.sizes import Size, Symbol

MAX_TERMS = 1000  # In one size, once its products are multiplied out.

# Each function of sizes, and how many arguments it takes if that is fixed.
_SIZE_FUNCTIONS: dict[str, tuple[Callable[..., Size], int | None]] = {
    "floordiv": (sizes.floor_divide, 2),
    "min": (sizes.minimum, 2),
    "max": (sizes.maximum, 2),
    "select": (sizes.select, 3),
    "broadcast": (sizes.broadcast, None),
    "is_zero": (lambda size: sizes.equal(size, 0), 1),
    "is_negative": (lambda size: sizes.less(size, 0), 1),
}
_WORD_VALUES = {"True": True, "False": False, "None": None, "nullptr": None}
_PLAIN_TENSOR = re.compile(r'Tensor\[[^\[\]"/]*\]')
_META = re.compile(r"meta\[([\w.]+)\]\[([0-9]{1,18})\]")
_TVM_GLOBAL = re.compile(r"'[^'\n]*'")
_BRACKET = re.compile(r"\s*\(")
_DIVISION = re.compile(r" */")


class TypeParser:
    def __init__(self, scanner: Scanner, table: Mapping[str, Sequence[Any]]) -> None:
        self._scanner, self._table = scanner, table
        self._type_vars: dict[str, TypeVar] = {}
        self._symbols: dict[str, Symbol] = {}  # Those that have no shared name, by spelling.
        self._named: set[str] | None = None  # The names that this definition's types have used.
        self._tensors: dict[str, TensorType] = {}  # A model repeats a few types many times.
        self.data_type_uses: dict[tuple[str, int], int] = {}  # Name and arity, to position.

    def begin_definition(self) -> None:
        self._symbols, self._named, self._tensors = {}, set(), {}

    @contextmanager
    def type_params(self) -> Iterator[list[TypeVar]]:
        """Read `[A, B]` if it is there, and keep those names in scope."""
        scanner, outer = self._scanner, self._type_vars
        params = []
        if scanner.text == "[":
            params = [TypeVar(scanner.name("a type parameter")) for _ in scanner.items("[", "]")]
            self._type_vars = outer | {param.name_hint: param for param in params}
        yield params
        self._type_vars = outer

    def annotation(self, mark: str = ":") -> Type | None:
        return self.type() if self._scanner.accept(mark) else None

    def types(self, opener: str, closer: str) -> list[Type]:
        return [self.type() for _ in self._scanner.items(opener, closer)]

    def type(self) -> Type:
        scanner = self._scanner
        if scanner.text == "Tensor":
            return self._remembered_tensor()
        if scanner.text in dtypes.ALL:
            return scalar_type(scanner.advance())
        scanner.descend()
        type_ = self._compound_type()
        scanner.ascend()
        return type_

    def _compound_type(self) -> Type:
        scanner, start = self._scanner, self._scanner.start
        if scanner.text == "(":
            return TupleType(self.types("(", ")"))
        if scanner.accept("fn"):
            with self.type_params() as params:
                args = self.types("(", ")")
                scanner.expect("->")
                return FuncType(args, self.type(), params)
        if scanner.accept("ref"):
            scanner.expect("(")
            held = self.type()
            scanner.expect(")")
            return RefType(held)
        if scanner.text == "meta":  # TVM writes a type that it has not solved this way.
            self.meta()
            return IncompleteType()
        if scanner.accept("_"):
            return IncompleteType()
        if scanner.text in RESERVED:
            raise scanner.unexpected("a type")

        name = scanner.name("a type")
        if name in self._type_vars and scanner.text != "[":
            return self._type_vars[name]
        args = self.types("[", "]") if scanner.text == "[" else []
        self.data_type_uses.setdefault((name, len(args)), start)
        return TypeCall(GlobalTypeVar(name), args)

    def _remembered_tensor(self) -> TensorType:
        found = _PLAIN_TENSOR.match(self._scanner.source, self._scanner.start)
        if found is None:
            return self._tensor()
        if found[0] in self._tensors:
            self._scanner.jump(found.end())
        else:
            self._tensors[found[0]] = self._tensor()
        return self._tensors[found[0]]

    def _tensor(self) -> TensorType:
        scanner, place = self._scanner, self._scanner.start
        scanner.advance()
        scanner.expect("[")
        shape = [self._dim() for _ in scanner.items("(", ")")]
        scanner.expect(",")
        if scanner.text not in dtypes.ALL:
            raise scanner.unexpected(f"a dtype ({', '.join(dtypes.ALL)})")
        dtype, values = scanner.advance(), None
        if scanner.accept(",") and scanner.text == "[":
            start = scanner.start
            values = [self._size() for _ in scanner.items("[", "]")]
            is_fixed = all(isinstance(dim, int) for dim in shape)
            if "float" in dtype or not is_fixed or len(values) != _count(shape):
                message = "values go with integers of a fixed shape, one for each element"
                raise scanner.error(message, start)
        scanner.expect("]")
        return build(scanner, place, TensorType, shape, dtype, values)

    def _dim(self) -> Dim:
        scanner, start = self._scanner, self._scanner.start
        if scanner.accept("?"):
            return None
        if scanner.text == "meta":
            spelling, size = self.meta()
            if size is None or isinstance(size, Opaque):
                return self._symbols.setdefault(spelling, Symbol("n"))
        else:
            size = self._size()
        if not isinstance(size, Size) or (isinstance(size, int) and not 0 <= size < 2**63):
            raise scanner.error(f"a size cannot be {size}; write an unknown one as ?", start)
        return size

    def _size(self, in_attribute: bool = False) -> Size:
        scanner = self._scanner
        scanner.descend()
        total = self._product(in_attribute)
        while scanner.text in ("+", "-"):
            sign = 1 if scanner.advance() == "+" else -1
            total += sign * self._product(in_attribute)
            self._limit_terms(len(sizes.terms(total)))
        if scanner.text == "/" or self._comment_hides_divisor():
            raise scanner.error("sizes are divided with floordiv(a, b)", scanner.gap)
        scanner.ascend()
        return total

    def _comment_hides_divisor(self) -> bool:
        scanner = self._scanner
        is_cut_off = scanner.text not in (",", ")", "]")
        return is_cut_off and bool(_DIVISION.match(scanner.source, scanner.gap, scanner.start))

    def _product(self, in_attribute: bool) -> Size:
        start = self._scanner.start
        product = self._factor(in_attribute)
        while self._scanner.accept("*"):
            factor = self._factor(in_attribute)
            self._limit_terms(_weight(product) * _weight(factor))
            product = build(self._scanner, start, operator.mul, product, factor)
            self._limit_numbers(product, start)
        return product

    def _limit_numbers(self, size: Size, start: int) -> None:
        if any(abs(number) >= 2**64 for number in sizes.terms(size).values()):
            raise self._scanner.error("a number in a size must fit 64 bits", start)

    def _limit_terms(self, count: int) -> None:
        if count > MAX_TERMS:
            raise self._scanner.error(f"a size may have at most {MAX_TERMS} terms")

    def _factor(self, in_attribute: bool) -> Size:
        scanner, sign = self._scanner, 1
        while scanner.accept("-"):
            sign = -sign
        start = scanner.start
        if scanner.kind == "number":
            number = self._number()
            if isinstance(number, float):
                raise scanner.error("a size must be a whole number", start)
            self._limit_numbers(number, start)
            return sign * number
        if scanner.accept("("):
            size = self._size(in_attribute)
            if scanner.text == ",":
                raise scanner.error("a list is written in square brackets", start)
            scanner.expect(")")
            return sign * size
        if scanner.kind == "word" and _BRACKET.match(scanner.source, scanner.end):
            return sign * self._size_function(in_attribute)
        return sign * self._symbol(in_attribute)

    def _size_function(self, in_attribute: bool) -> Size:
        scanner, start = self._scanner, self._scanner.start
        name = scanner.advance()
        if name == "size":
            scanner.expect("(")
            symbol = Symbol.named(scanner.name("a name"))
            scanner.expect(")")
            return symbol
        if name not in _SIZE_FUNCTIONS:
            raise scanner.error(f"the functions of sizes are {', '.join(_SIZE_FUNCTIONS)}", start)
        function, count = _SIZE_FUNCTIONS[name]
        args = [self._size(in_attribute) for _ in scanner.items("(", ")")]
        if count is not None and len(args) != count:
            raise scanner.error(f"{name} takes {count} sizes, but got {len(args)}", start)
        if name == "floordiv" and args[1] == 0:
            raise scanner.error("this size is divided by 0", start)
        return function(*args)

    def _symbol(self, in_attribute: bool) -> Symbol:
        scanner, start = self._scanner, self._scanner.start
        if scanner.kind == "symbol":
            sigil = scanner.text[0]
            name = scanner.unquoted(sigil)
            return self._symbols.setdefault(sigil + name, Symbol(name, signed=sigil == "~"))
        if scanner.text in RESERVED_FOR_SIZES and not in_attribute:
            raise scanner.unexpected("a size, or ? for an unknown one")
        name = scanner.name("a value" if in_attribute else "a size")
        is_unknown = name in dtypes.ALL or (self._named is not None and name not in self._named)
        if in_attribute and is_unknown:
            raise scanner.error(f'no type has a size named {name}; write a string "{name}"', start)
        if self._named is not None:
            self._named.add(name)
        return Symbol.named(name)

    def _number(self) -> int | float:
        try:
            number = read_number(self._scanner.text)
        except ValueError as error:
            raise self._scanner.error(str(error)) from None
        self._scanner.advance()
        return number

    def meta(self) -> tuple[str, Any]:
        """Read `meta[KEY][INDEX]`. Returns that text and the object, which is opaque if lost."""
        scanner = self._scanner
        found = _META.match(scanner.source, scanner.start)
        if found is None:
            raise scanner.error("a reference to metadata looks like meta[relay.Constant][0]")
        objects, index = self._table.get(found[1]), int(found[2])
        if objects is None and scanner.metadata_start is None:
            value = Opaque(found[0], is_lost=True)
        elif index < len(objects or ()):
            value = self._table[found[1]][index]
        else:
            raise scanner.error(f"the metadata has {len(objects or ())} entries under {found[1]}")
        scanner.jump(found.end())
        return found[0], value

    def attribute(self, into: dict[str, Any]) -> None:
        """Read `name=value`."""
        start = self._scanner.start
        name = self._scanner.name("an attribute, since those come last")
        if name in into:
            raise self._scanner.error(f"the attribute {name} is given twice", start)
        self._scanner.expect("=")
        into[name] = self._value()

    def _value(self) -> Any:
        scanner = self._scanner
        if scanner.text == "[":
            scanner.descend()
            items = tuple([self._value() for _ in scanner.items("[", "]")])
            scanner.ascend()
            return items
        if scanner.kind == "string":
            return scanner.unquoted()
        if scanner.text in _WORD_VALUES:
            return _WORD_VALUES[scanner.advance()]
        if scanner.text == "meta":
            return self.meta()[1]
        if (foreign := self._foreign_value()) is not None:
            return foreign

        start = scanner.start
        is_negative = scanner.accept("-")
        if scanner.kind == "number":
            number = self._number()
            if isinstance(number, float) or scanner.text in (",", ")", "]"):
                return -number if is_negative else number
        scanner.jump(start)
        return self._size(in_attribute=True)

    def _foreign_value(self) -> Opaque | None:
        """Pass over what only TVM puts in attributes: `%x`, `'name'`, `{...}` or `Target(...)`."""
        scanner = self._scanner
        if scanner.kind in ("local", "graph", "global"):
            return Opaque(f"the expression {scanner.advance()}")
        if quoted := _TVM_GLOBAL.match(scanner.source, scanner.start):
            scanner.jump(quoted.end())
            return Opaque(f"{quoted[0]} (a string needs double quotes)")
        if scanner.text == "{":
            scanner.skip_brackets()
            return Opaque("a map")
        if scanner.text[:1].isupper() and _BRACKET.match(scanner.source, scanner.end):
            name = scanner.advance()
            scanner.skip_brackets()
            return Opaque(f"a {name}")
        return None


def _count(shape: Sequence[Dim]) -> Size:
    return sizes.product(dim for dim in shape if dim is not None)


def _weight(size: Size) -> int:
    return len(sizes.terms(size))
