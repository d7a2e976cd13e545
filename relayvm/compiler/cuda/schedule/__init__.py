"""GPU schedules. As on the CPU, each serves a loop pattern, not an operator."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes
from relayvm.compiler.cuda.schedule.attention import plan_attention
from relayvm.compiler.cuda.schedule.contraction import plan_contraction
from relayvm.compiler.cuda.schedule.grid import Grid, Plan
from relayvm.compiler.cuda.schedule.maps import plan_map
from relayvm.compiler.cuda.schedule.reductions import plan_reductions
from relayvm.compiler.cuda.schedule.scans import plan_scan
from relayvm.compiler.cuda.schedule.sparse import plan_sparse_product
from relayvm.compiler.cuda.target import Gpu
from relayvm.compiler.schedule.attention import find_attention
from relayvm.compiler.schedule.space import Space, reductions_in
from relayvm.kernel.nest import Filled, Nest
from relayvm.kernel.tensor import Tensor
from relayvm.ops.core.scans import Scan
from relayvm.ops.nn.sparse_dense import SparseProduct


def has_schedule(result: Tensor) -> bool:
    """Every definition has one. An operator written as a nest has one only by its pattern."""
    return not isinstance(result, Filled) or isinstance(result.pattern, Scan | SparseProduct)


def schedule(results: Sequence[Tensor], gpu: Gpu) -> Nest:
    """A nest whose outputs are `results`, which all have one shape."""
    grid = Grid()
    plan = _plan(grid, results, gpu)
    plan.emit(grid.tasks(plan.blocks, 0))
    return grid.finish()


def _plan(grid: Grid, results: Sequence[Tensor], gpu: Gpu) -> Plan:
    outputs = [grid.output(result.shape, result.dtype) for result in results]
    match results[0]:
        case Filled(pattern=Scan() as scan):
            return plan_scan(grid, scan, *outputs)
        case Filled(pattern=SparseProduct() as product):
            return plan_sparse_product(grid, product, *outputs)
    space = Space.of(results, outputs)
    if not reductions_in(*space.values):
        return plan_map(grid, space)
    # Tiles of eight-byte weights would not fit in shared memory.
    if (attention := find_attention(space)) and dtypes.itemsize(attention.scores.total.dtype) <= 4:
        return plan_attention(grid, space, attention)
    space = space.without_divisions()
    return plan_contraction(grid, space, gpu) or plan_reductions(grid, space)
