# Generated from the definitions by `python -m tools.operator_page`.

from relayvm.compat.operators import Operand
from relayvm.ir.expr import Expr

def stop_fusion(data: Operand) -> Expr:
    """A copy of `data`, which shares a kernel with nothing before or after it."""
