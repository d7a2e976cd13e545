"""The passes under TVM's names, for scripts to run on any module.

The compiler's passes need typed A-normal form. These bring a module to it, and give each function
back in graph form unless it came in A-normal form. One that the compiler has too shares its level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from relayvm.compat import inlining
from relayvm.compat.operators import build
from relayvm.compiler.analysis.groups import primitive_call
from relayvm.compiler.fusion.policy import fuse_ops
from relayvm.compiler.passes import cleanup
from relayvm.compiler.passes.lambdas import lift_lambdas
from relayvm.compiler.passes.normalize import expand_composites, to_a_normal_form
from relayvm.compiler.passes.simplify import simplify
from relayvm.errors import UnsupportedError
from relayvm.ir.blocks import Binding, is_atom, is_primitive, operand_count
from relayvm.ir.equality import structural_hash
from relayvm.ir.expr import Call, Constant, Expr, Function, Let, Tuple, Var
from relayvm.ir.graph_form import to_graph_form, uses_references
from relayvm.ir.infer import infer_types, with_types
from relayvm.ir.module import IRModule, without_unused
from relayvm.ir.op import Op, all_ops
from relayvm.ir.passes import Change, CompilerPass, Pass, PassInfo
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order
from relayvm.ir.types import Type, without_values
from relayvm.ops.core.operator import Composite, Operator, Primitive

sweep = cleanup.without_dead_code
_FOR_TRAINING = ("nn.batch_norm", "nn.dropout", "nn.group_norm", "nn.instance_norm")


def InferType() -> Pass:
    """Type every node, and fill in the annotations of variables and of global functions."""

    def with_result(f: Function) -> Function:
        result = f.ret_type or without_values(f.body.checked_type)
        return Function(f.params, f.body, result, f.type_params, f.attrs, f.span)

    def change(module: IRModule) -> IRModule:
        return infer_types(module).map_functions(lambda f: f if f.ret_type else with_result(f))

    return CompilerPass(PassInfo("InferType", 0), change)


def InferTypeLocal(expr: Expr) -> Type:
    """The type of one expression, which may have free variables. It becomes its `checked_type`."""
    expr.noted_type = with_types(expr).checked_type
    return expr.noted_type


def ToANormalForm() -> Pass:
    """Name every operation with a `let`, and every unknown size with a symbol."""
    return CompilerPass(to_a_normal_form.info, _normalized)


def ToGraphNormalForm() -> Pass:
    """Remove each `let` that is not needed for recursion, effects, a closure or a size."""
    return CompilerPass(PassInfo("ToGraphNormalForm", 1), lambda m: _as_graphs(infer_types(m)))


def SimplifyInference() -> Pass:
    """Replace dropout and the batch, group and instance normalisations with simpler operators."""
    return script_pass(
        PassInfo("SimplifyInference", 0), expanding(_FOR_TRAINING.__contains__), sweep
    )


def SimplifyExpr() -> Pass:
    """Apply the algebraic rules, such as merging reshapes and transposes."""
    return script_pass(simplify.info, simplify.change, sweep)


def FoldConstant(fold_qnn: bool = False) -> Pass:
    """Evaluate what depends only on constants. Quantised ones stay so unless `fold_qnn`."""
    folder = cleanup.Folder if fold_qnn else _FolderExceptQnn
    return script_pass(cleanup.fold_constants.info, each_function(folder), sweep)


def DynamicToStatic() -> Pass:
    """Fold constants, and replace each `dyn.` operator whose sizes are then known."""
    return script_pass(PassInfo("DynamicToStatic", 2), each_function(_StaticMaker), sweep)


def EliminateCommonSubexpr(fskip: Callable[[Expr], bool] | None = None) -> Pass:
    """Compute equal calls once, except those that `fskip` picks."""

    class Eliminator(cleanup.CommonSubexprEliminator):
        def step(self, value: Expr, name: str) -> Expr:
            is_skipped = fskip is not None and isinstance(value, Call) and fskip(value)
            return Rewriter.step(self, value, name) if is_skipped else super().step(value, name)

    return script_pass(cleanup.eliminate_common_subexpressions.info, each_function(Eliminator))


def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> Pass:
    """Drop what nothing uses. With `inline_once`, a value that is used once loses its `let`."""
    if ignore_impurity:
        raise UnsupportedError("ignore_impurity would change what programs do; leave it out")

    def inline(module: IRModule) -> IRModule:
        return _as_graphs(module, max_uses=1) if inline_once else module

    return script_pass(cleanup.eliminate_dead_code.info, sweep, inline)


def RemoveUnusedFunctions(entry_functions: Iterable[str] | None = None) -> Pass:
    """Keep only the functions that the entries, by default `main`, can reach."""
    entries = ["main"] if entry_functions is None else list(entry_functions)
    info = PassInfo("RemoveUnusedFunctions", 1)
    return CompilerPass(info, lambda module: without_unused(module, entries))


def Inline() -> Pass:
    """Inline the globals that have the attribute `Inline`, unless recursive or polymorphic."""
    return script_pass(PassInfo("Inline", 1), inlining.inline_marked)


def LambdaLift() -> Pass:
    """Make each inner function a global that is passed what it captures."""
    return script_pass(lift_lambdas.info, lift_lambdas.change)


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Wrap each group of operators that can be one kernel, or at level 0 each operator."""
    fuse = each_function(_Isolator) if fuse_opt_level == 0 else fuse_ops.change
    return script_pass(fuse_ops.info, expand_composites.change, fuse)


def DefuseOps() -> Pass:
    """Undo `FuseOps`."""
    return script_pass(PassInfo("DefuseOps", 3), inlining.defuse)


def PrintIR(header: str = "", show_meta_data: bool = False) -> Pass:
    """Print the module, and leave it as it is."""

    def show(module: IRModule) -> IRModule:
        print(f"// {header}\n" * bool(header) + module.astext(show_meta_data))
        return module

    return CompilerPass(PassInfo("PrintIR", 0), show)


def extract_fused_functions(mod: IRModule) -> dict[str, Function]:
    """The different groups that `FuseOps` makes of `main`, by their hashes."""
    groups = filter(is_primitive, post_order(FuseOps()(mod)["main"]))
    return {str(structural_hash(f)): f for f in groups if isinstance(f, Function)}


def script_pass(info: PassInfo, *changes: Change) -> Pass:
    def run(given: IRModule) -> IRModule:
        module = _normalized(given)
        for change in changes:
            module = change(module)
        kept = [key for key, function in given.definitions.items() if _is_normal(function)]
        return _as_graphs(module, but=kept)

    return CompilerPass(info, run)


def each_function(rewriter: Callable[[], Rewriter]) -> Change:
    return lambda module: module.map_functions(lambda function: rewriter().function(function))


def _normalized(module: IRModule) -> IRModule:
    return to_a_normal_form.change(infer_types(module))


def _is_normal(function: Function) -> bool:
    """Whether it is a chain of `let`s whose operands are all atoms."""
    nodes = [node for node in post_order(function) if not isinstance(node, Let)]
    operands = [x for node in nodes for x in node.children()[: operand_count(node)]]
    is_flat = all(is_atom(x) or is_primitive(x) or isinstance(x, Tuple) for x in operands)
    return is_flat and isinstance(function.body, Let)


def _as_graphs(module: IRModule, but: Iterable[str] = (), max_uses: int = 0) -> IRModule:
    has_effects, kept = uses_references(module), set(but)
    return module.with_functions(
        {
            name: f
            if name in kept
            else to_graph_form(f, has_effects=has_effects, max_uses=max_uses)
            for name, f in module.definitions.items()
        }
    )


def _name_of(value: Expr) -> str:
    return value.op.name if isinstance(value, Call) and isinstance(value.op, Op) else ""


def expanding(is_wanted: Callable[[str], bool]) -> Change:
    """Replaces the operators of the wanted names that are defined by others."""

    class Expander(Rewriter):
        def simplify(self, value: Expr) -> Expr:
            is_chosen = is_wanted(_name_of(value))
            if is_chosen and isinstance(value, Call) and isinstance(value.op, Composite):
                return value.op.expand(self.block, value.args, value.attrs)
            return value

    return each_function(Expander)


class _FolderExceptQnn(cleanup.Folder):
    def simplify(self, value: Expr) -> Expr:
        return value if _name_of(value).startswith("qnn.") else super().simplify(value)


class _StaticMaker(_FolderExceptQnn):
    def simplify(self, value: Expr) -> Expr:
        name = _name_of(value)
        static = all_ops().get(name.removeprefix("dyn.")) if name.startswith("dyn.") else None
        if not (isinstance(static, Operator) and isinstance(value, Call)):
            return super().simplify(value)
        assert isinstance(value.op, Composite)
        given = dict(zip((input_.name for input_ in value.op.inputs), value.args, strict=True))
        operands = [given.pop(input_.name) for input_ in static.inputs]
        if all(isinstance(size, Constant) for size in given.values()):
            sizes = {"axis" if key == "axes" else key: size for key, size in given.items()}
            return build(static.name, *operands, **sizes, **value.attrs)
        if all(size.tensor_type.values is not None for size in given.values()):
            return value.op.expand(self.block, value.args, value.attrs)
        return value


class _Isolator(Rewriter):
    def rewrite(self, value: Expr) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, Primitive)):
            return value
        result = Var("", value.checked_type)
        return primitive_call([Binding(result, value)], [result])
