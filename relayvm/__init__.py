"""relayvm: a compiler and virtual machine for models with dynamic shapes and control flow."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "errors": """Error ExecutionError FormatError InputError OutOfMemoryError ParseError
            TypeCheckError UnsupportedError""",
        "target": "cpu cuda",
        "frontend": "import_model",
        "frontend.onnx.export": "to_onnx",
        "integrations.executors": "create_executor",
        "ir.adt": """Clause Constructor Match Pattern PatternConstructor PatternTuple PatternVar
            PatternWildcard TypeData""",
        "ir.builders": "Any ScopeBuilder TupleWrapper pretty_print var",
        "ir.equality": "assert_structural_equal structural_equal structural_hash",
        "ir.expr": """Call Constant Expr Function GlobalVar If Let RefCreate RefRead RefWrite Span
            Tuple TupleGetItem Var const""",
        "ir.module": "IRModule",
        "ir.params": """load_param_dict load_param_dict_from_file save_param_dict
            save_param_dict_to_file""",
        "ir.text.dumps": "LostWeightsWarning",
        "ir.text.parser": "fromtext parse parse_expr",
        "ir.traversal": "bind",
        "ir.types": """FuncType GlobalTypeVar IncompleteType RefType TensorType TupleType Type
            TypeCall TypeVar scalar_type""",
        "ir.visitors": "ExprFunctor ExprMutator ExprVisitor",
    },
    modules="""analysis build_module data_dep_optimization dataflow_pattern debug frontend image
        instrument ir loops nd nn onnx_backend op prelude qnn torch transform ty vision vm""",
    operators="",
)
