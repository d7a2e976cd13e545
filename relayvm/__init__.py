"""relayvm: a compiler and virtual machine for models with dynamic shapes and control flow."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "errors": """Error ExecutionError FormatError InputError ParseError TypeCheckError
            UnsupportedError""",
        "target": "cpu",
        "frontend": "import_model",
        "ir.text.parser": "fromtext parse parse_expr",
        "ir.module": "IRModule",
        "ir.types": """FuncType GlobalTypeVar IncompleteType RefType TensorType TupleType Type
            TypeCall TypeVar scalar_type""",
        "ir.expr": """Call Constant Expr Function GlobalVar If Let RefCreate RefRead RefWrite Span
            Tuple TupleGetItem Var const""",
        "ir.adt": """Clause Constructor Match Pattern PatternConstructor PatternTuple PatternVar
            PatternWildcard TypeData""",
        "ir.traversal": "bind",
    },
    modules=["nn", "vm"],
    operators="",
)
