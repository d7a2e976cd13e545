"""What each kind of node says about the types that a function leaves out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

from relayvm.errors import TypeCheckError
from relayvm.ir import relations
from relayvm.ir.adt import Match, Pattern, PatternConstructor, PatternTuple, PatternVar
from relayvm.ir.checks import located, stated_types
from relayvm.ir.expr import (
    Call,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Number,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.matching import field_types, signature_of
from relayvm.ir.op import Op
from relayvm.ir.scopes import Scope, Scopes
from relayvm.ir.types import (
    UNIT,
    FuncType,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    scalar_type,
    substitute_sizes,
    substitute_types,
    without_values,
)
from relayvm.ir.unification import Unifier, unknowns_in


class Constraints:
    """The unknowns of one global function. Each `visit` passes on all that is known so far."""

    def __init__(
        self, name: str, scopes: Scopes, unifier: Unifier, signatures: Mapping[str, Type]
    ) -> None:
        self.name, self.scopes, self.unifier, self.signatures = name, scopes, unifier, signatures
        self.type_args: dict[Call, Sequence[Type]] = {}
        self.instances: dict[tuple[Expr, int], FuncType] = {}  # Of polymorphic operands.
        # An operator may refuse sizes that a later visit widens, so its error has to wait.
        self.refusals: list[TypeCheckError] = []
        self._unknowns: dict[Hashable, IncompleteType] = defaultdict(IncompleteType)
        self._types: dict[Expr, Type] = {}
        self._opened: set[Match] = set()

    def signature(self, function: Function) -> FuncType:
        params = [param.type_annotation or self._unknowns[param] for param in function.params]
        result = function.ret_type or self._unknowns[function]
        return FuncType(params, result, function.type_params)

    def visit(self) -> None:
        self.refusals, self._types, self._opened = [], {}, set()
        for node in self.scopes.nodes:
            try:
                self._types[node] = self._type_of(node)
            except TypeCheckError as error:
                raise located(error, self.name, node) from None
            for type_, scope in stated_types(node, self.scopes):
                self._confine(type_, scope)

    def _type_of(self, node: Expr) -> Type:
        flow = self.unifier.flow
        match node:
            case Var():
                return self._variable(node)
            case GlobalVar():
                return self.signatures[node.name_hint]
            case Tuple():
                return TupleType([self._operand(node, i) for i in range(len(node.fields))])
            case TupleGetItem():
                return self._field(node)
            case Function():
                return self._function(node)
            case Call(op=Op() as op):
                return self._operator_call(node, op)
            case Call():
                return self._call(node)
            case Let():
                return self._let(node)
            case If():
                flow(self._types[node.cond], scalar_type("bool"), "the condition")
                return self._either(node, [self._operand(node, 1), self._operand(node, 2)])
            case Match():
                self._open(node)
                return self._either(node, [self._operand(node, 1 + i) for i in _arms(node)])
            case RefCreate():
                return RefType(without_values(self._operand(node, 0)))
            case RefRead():
                return self._held_by(node.ref)
            case RefWrite():
                flow(self._operand(node, 1), self._held_by(node.ref), "the value written")
                return UNIT
        return node.checked_type

    def _operand(self, node: Expr, position: int) -> Type:
        """The type of a child. A polymorphic function that is used as a value takes one type."""
        type_ = self._types[node.children()[position]]
        if not (isinstance(type_, FuncType) and type_.type_params):
            return type_
        chosen = [self._unknowns[node, position, parameter] for parameter in type_.type_params]
        self._confine(TupleType(chosen), self.scopes.of_children[node][position])
        self.instances[node, position] = self._instantiate(type_, chosen, (node, position))
        return self.instances[node, position]

    def _variable(self, variable: Var) -> Type:
        if variable.type_annotation is not None:
            return variable.type_annotation
        match binder := self.scopes.binder[variable]:
            case Let(value=Function() as function) if self.scopes.is_recursive(binder):
                return self.signature(function)
            case Let():
                return self._types[binder.value]
            case Match():
                self._open(binder)
                return self._types[variable]
        return self._unknowns[variable]

    def _field(self, node: TupleGetItem) -> Type:
        whole = self.unifier.head(self._types[node.tuple_value])
        if isinstance(whole, IncompleteType):
            return self._unknowns[node]
        if not isinstance(whole, TupleType) or not 0 <= node.index < len(whole.fields):
            raise TypeCheckError(f"{self.unifier.resolve(whole)} has no field {node.index}")
        return self._found(node, whole.fields[node.index])

    def _found(self, site: Hashable, type_: Type) -> Type:
        """Passes `type_` on to whatever used the unknown that stood in for it until now."""
        if site in self._unknowns:
            self.unifier.flow(type_, self._unknowns[site], "the result")
        return type_

    def _function(self, function: Function) -> Type:
        signature = self.signature(function)
        body = self._operand(function, 0) if function.ret_type else self._types[function.body]
        self.unifier.flow(body, signature.ret_type, "the function's result")
        self._confine(signature.ret_type, self.scopes.of_children[function][0])
        # A caller's symbol means nothing here, even if one of the same name is in scope.
        self.unifier.confine(TupleType(signature.arg_types), lambda symbol: False)
        return signature

    def _operator_call(self, call: Call, op: Op) -> Type:
        args = [self.unifier.resolve(self._types[arg]) for arg in call.args]
        try:
            if args and isinstance(args[0], TensorType) and unknowns_in(TupleType(args)):
                for arg, weight in zip(
                    args[1:], op.weight_types(args[0], call.attrs), strict=False
                ):
                    self.unifier.assume(arg, weight)
                args = [self.unifier.resolve(arg) for arg in args]
            if unknowns_in(TupleType(args)):
                return self._unknowns[call]
            is_typed = all(a.known_type is t for a, t in zip(call.args, args, strict=True))
            typed = call if is_typed else call_on(call, [Var("", type_) for type_ in args])
        except TypeCheckError as error:
            self.refusals.append(located(error, self.name, call))
            return self._unknowns[call]
        return self._found(call, typed.checked_type)

    def _call(self, call: Call) -> Type:
        args = [self._operand(call, 1 + position) for position in range(len(call.args))]
        form = FuncType([IncompleteType() for _ in args], IncompleteType())
        callee = self.unifier.assume(self._types[call.op], form)
        if not isinstance(callee, FuncType):
            raise TypeCheckError(f"a value of type {self.unifier.resolve(callee)} cannot be called")
        name = getattr(call.op, "name_hint", "this function")
        if len(args) != len(callee.arg_types):
            raise TypeCheckError(f"{name} takes {len(callee.arg_types)} arguments, not {len(args)}")
        chosen = call.type_args or [self._unknowns[call, p] for p in callee.type_params]
        if len(chosen) != len(callee.type_params):
            count = len(callee.type_params)
            raise TypeCheckError(f"{name} takes {count} type arguments, not {len(chosen)}")
        self.type_args[call] = chosen

        # Sizes go first, so that a type argument's own symbols are not mistaken for the callee's.
        solved = callee.with_parts([*callee.arg_types, self.unifier.resolve(callee.ret_type)])
        sized = substitute_sizes(solved, self.unifier.sizes_given(callee, args))
        instance = self._instantiate(sized, chosen, call)
        # Functions go last, as their parameters are best taken from the other arguments.
        for position in sorted(range(len(args)), key=lambda i: isinstance(args[i], FuncType)):
            what = f"argument {position} of {name}"
            self.unifier.flow(args[position], instance.arg_types[position], what)
        self._confine(TupleType(chosen), self.scopes.of[call])
        return instance.ret_type

    def _instantiate(self, callee: Type, chosen: Sequence[Type], site: Hashable) -> FuncType:
        assert isinstance(callee, FuncType)
        if not chosen:
            return callee
        values = dict(zip(callee.type_params, chosen, strict=True))
        args = [substitute_types(arg, values) for arg in callee.arg_types]
        result = self.unifier.resolve(callee.ret_type)
        if unknowns_in(result):  # They may turn out to be type parameters.
            return FuncType(args, self._unknowns[site])
        return FuncType(args, self._found(site, substitute_types(result, values)))

    def _let(self, let: Let) -> Type:
        declared, body = let.var.type_annotation, self._types[let.body]
        if declared is None:
            return body
        is_polymorphic = isinstance(declared, FuncType) and declared.type_params
        value = self._types[let.value] if is_polymorphic else self._operand(let, 0)
        self.unifier.flow(value, declared, f"%{let.var.name_hint}")
        outside = self.scopes.of[let]
        own = [s for s in relations.binds(declared) if not self.scopes.sees(outside, s)]
        return substitute_sizes(self.unifier.resolve(body), dict.fromkeys(own)) if own else body

    def _either(self, node: Expr, arms: Sequence[Type]) -> Type:
        for arm in arms:
            self.unifier.flow(arm, self._unknowns[node], "to agree with the others, this branch")
        self._confine(self._unknowns[node], self.scopes.of[node])
        return self._unknowns[node]

    def _open(self, match: Match) -> None:
        """Give types to the variables of all the patterns."""
        if match not in self._opened:
            self._opened.add(match)
            for clause in match.clauses:
                self._open_pattern(clause.lhs, self._types[match.data])

    def _open_pattern(self, pattern: Pattern, type_: Type) -> None:
        if isinstance(pattern, PatternVar):
            if declared := pattern.var.type_annotation:
                self.unifier.flow(type_, declared, f"%{pattern.var.name_hint}")
            self._types[pattern.var] = declared or type_
        elif isinstance(pattern, PatternConstructor | PatternTuple):
            fields = field_types(pattern, self.unifier.assume(type_, _form_of(pattern)))
            for part, field in zip(pattern.patterns, fields, strict=True):
                self._open_pattern(part, field)

    def _held_by(self, reference: Expr) -> Type:
        type_ = self.unifier.assume(self._types[reference], RefType(IncompleteType()))
        if not isinstance(type_, RefType):
            raise TypeCheckError(f"expected a reference, but got {self.unifier.resolve(type_)}")
        return type_.value

    def _confine(self, type_: Type, scope: Scope) -> None:
        self.unifier.confine(type_, partial(self.scopes.sees, scope))


def call_on(call: Call, args: Sequence[Expr]) -> Expr:
    """An operator's call on typed `args`, whose dtype its Python numbers now take."""
    if any(isinstance(arg, Number) for arg in call.args):
        pairs = zip(call.args, args, strict=True)
        operands = [old.value if isinstance(old, Number) else new for old, new in pairs]
        args = call.op(*operands, **call.attrs).children()
    return call.with_children(args)


def _arms(match: Match) -> range:
    return range(len(match.clauses))


def _form_of(pattern: PatternConstructor | PatternTuple) -> Type:
    if isinstance(pattern, PatternTuple):
        return TupleType([IncompleteType() for _ in pattern.patterns])
    parameters = signature_of(pattern.constructor).type_params
    return pattern.constructor.belong_to(*(IncompleteType() for _ in parameters))
