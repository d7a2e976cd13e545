"""Passes, and the means to write and run them."""

from relayvm.compat.pass_manager import FunctionPass as FunctionPass
from relayvm.compat.pass_manager import ModulePass as ModulePass
from relayvm.compat.pass_manager import Sequential as Sequential
from relayvm.compat.pass_manager import function_pass as function_pass
from relayvm.compat.pass_manager import module_pass as module_pass
from relayvm.compat.passes import DeadCodeElimination as DeadCodeElimination
from relayvm.compat.passes import DefuseOps as DefuseOps
from relayvm.compat.passes import DynamicToStatic as DynamicToStatic
from relayvm.compat.passes import EliminateCommonSubexpr as EliminateCommonSubexpr
from relayvm.compat.passes import FoldConstant as FoldConstant
from relayvm.compat.passes import FuseOps as FuseOps
from relayvm.compat.passes import InferType as InferType
from relayvm.compat.passes import InferTypeLocal as InferTypeLocal
from relayvm.compat.passes import Inline as Inline
from relayvm.compat.passes import LambdaLift as LambdaLift
from relayvm.compat.passes import PrintIR as PrintIR
from relayvm.compat.passes import RemoveUnusedFunctions as RemoveUnusedFunctions
from relayvm.compat.passes import SimplifyExpr as SimplifyExpr
from relayvm.compat.passes import SimplifyInference as SimplifyInference
from relayvm.compat.passes import ToANormalForm as ToANormalForm
from relayvm.compat.passes import ToGraphNormalForm as ToGraphNormalForm
from relayvm.compiler.passes.sparsity import DenseToSparse as DenseToSparse
from relayvm.ir.passes import Pass as Pass
from relayvm.ir.passes import PassContext as PassContext
from relayvm.ir.passes import PassInfo as PassInfo
