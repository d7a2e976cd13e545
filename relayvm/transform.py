"""Passes, and the means to write and run them."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "ir.passes": """FunctionPass ModulePass Pass PassContext PassInfo Sequential function_pass
            module_pass""",
        "compiler.passes.sparsity": "DenseToSparse",
        "compiler.passes.public": """DeadCodeElimination DefuseOps DynamicToStatic
            EliminateCommonSubexpr FoldConstant FuseOps InferType InferTypeLocal Inline LambdaLift
            PrintIR RemoveUnusedFunctions SimplifyExpr SimplifyInference ToANormalForm
            ToGraphNormalForm""",
    },
)
