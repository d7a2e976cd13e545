"""Every operator's sample calls, and the means to check them."""

from relayvm.debug.samples import Description, SampleCall, assert_agree
from relayvm.ir.op import all_ops

__all__ = ["Description", "SampleCall", "assert_agree", "sample_calls"]


def sample_calls():
    return [
        SampleCall(op, n) for _, op in sorted(all_ops().items()) for n in range(len(op.samples))
    ]
