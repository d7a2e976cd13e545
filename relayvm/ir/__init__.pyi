from relayvm.ir.equality import assert_structural_equal as assert_structural_equal
from relayvm.ir.equality import structural_equal as structural_equal
from relayvm.ir.equality import structural_hash as structural_hash
from relayvm.ir.module import IRModule as IRModule
from relayvm.ir.op import Op as Op
