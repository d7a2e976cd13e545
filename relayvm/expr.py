"""Relay's expressions."""

from relayvm.compat.builders import TupleWrapper as TupleWrapper
from relayvm.compat.builders import var as var
from relayvm.ir.expr import Call as Call
from relayvm.ir.expr import Constant as Constant
from relayvm.ir.expr import Expr as Expr
from relayvm.ir.expr import GlobalVar as GlobalVar
from relayvm.ir.expr import If as If
from relayvm.ir.expr import Let as Let
from relayvm.ir.expr import RefCreate as RefCreate
from relayvm.ir.expr import RefRead as RefRead
from relayvm.ir.expr import RefWrite as RefWrite
from relayvm.ir.expr import Tuple as Tuple
from relayvm.ir.expr import TupleGetItem as TupleGetItem
from relayvm.ir.expr import Var as Var
from relayvm.ir.expr import const as const
from relayvm.ir.traversal import bind as bind
