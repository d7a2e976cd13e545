"""The passes from Relay to fused Relay, in order. All but the first take and give A-normal form."""

from __future__ import annotations

from relayvm.compiler.fusion.policy import fuse_ops
from relayvm.compiler.layout.channels_last import choose_layouts
from relayvm.compiler.passes import window_rules  # noqa: F401  # It adds to `simplify`.
from relayvm.compiler.passes.caches import halve_caches
from relayvm.compiler.passes.cleanup import (
    eliminate_common_subexpressions,
    eliminate_dead_code,
    fold_constants,
)
from relayvm.compiler.passes.convolutions import fold_scales, restore_dilation
from relayvm.compiler.passes.decoding import decode_at_use
from relayvm.compiler.passes.halves import widen_halves
from relayvm.compiler.passes.in_place import update_in_place
from relayvm.compiler.passes.integers import run_in_integers
from relayvm.compiler.passes.invariants import hoist_invariants
from relayvm.compiler.passes.lambdas import lift_lambdas
from relayvm.compiler.passes.normalize import expand_composites, to_a_normal_form
from relayvm.compiler.passes.precision import AS_GIVEN, Formats, reduce_precision
from relayvm.compiler.passes.promises import check_promises
from relayvm.compiler.passes.selections import select_before_reducing
from relayvm.compiler.passes.simplify import simplify
from relayvm.compiler.passes.tables import tabulate
from relayvm.compiler.target import Target
from relayvm.ir.passes import Pass
from relayvm.serialize.program import Layer


def pipeline(
    target: Target, formats: Formats = AS_GIVEN, layers: list[Layer] | None = None
) -> list[Pass]:
    """If `formats` changes any, the passes list the products and convolutions in `layers`."""
    tidy = [fold_constants, simplify, eliminate_common_subexpressions, eliminate_dead_code]
    # The GPU's schedules stage their operands, and so take any layout.
    layouts = [] if target.gpu else [choose_layouts(target.processor)]
    return [
        to_a_normal_form,
        widen_halves,
        check_promises,
        restore_dilation,
        expand_composites,
        run_in_integers,
        *tidy,
        select_before_reducing,
        eliminate_dead_code,  # Or a reduction that has moved into a branch would be merged back.
        tabulate,
        fold_scales,
        update_in_place,
        *([halve_caches] if formats.default.precision <= 16 and not formats.by_layer else []),
        reduce_precision(formats, [] if layers is None else layers, is_for_gpu=bool(target.gpu)),
        *layouts,
        *tidy,
        hoist_invariants,
        decode_at_use,
        eliminate_dead_code,
        lift_lambdas,
        fuse_ops,
    ]
