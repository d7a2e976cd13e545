"""GPU schedules. As on the CPU, each serves a loop pattern, not an operator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from relayvm import dtypes
from relayvm.compiler.analysis.patterns import find_attention
from relayvm.compiler.analysis.space import Space, reductions_in
from relayvm.compiler.kernels.gpu.contraction import plan_contraction
from relayvm.compiler.kernels.gpu.grid import Grid, Plan, per_thread
from relayvm.compiler.kernels.gpu.long_reductions import plan_any_reductions
from relayvm.compiler.kernels.gpu.maps import plan_map
from relayvm.compiler.kernels.gpu.scans import plan_scan
from relayvm.compiler.kernels.gpu.scatters import plan_scatter
from relayvm.compiler.kernels.gpu.sorting import plan_sort
from relayvm.compiler.kernels.gpu.sparse import plan_sparse_product
from relayvm.compiler.kernels.gpu.staged_attention import plan_any_attention
from relayvm.compiler.target import Gpu
from relayvm.kernel.nest import Filled, Nest
from relayvm.kernel.scalar import Buffer
from relayvm.kernel.tensor import Tensor
from relayvm.ops.core.patterns import Elements, Scatter, Sort
from relayvm.ops.core.scans import Scan
from relayvm.ops.sparse import SparseProduct

_MAX_RESULTS = 256  # A kernel's parameters must fit in 4 KB, and a split can have more parts.


def schedule(results: Sequence[Tensor], gpu: Gpu) -> list[Nest]:
    """Nests whose outputs are `results`, which all have one shape. Sizes choose which run."""
    if isinstance(results[0], Filled):
        outputs = results[0].builder.finish().outputs
    else:
        outputs = tuple(Buffer(f"out{n}", x.shape, x.dtype, True) for n, x in enumerate(results))
    nests = []
    for start in range(0, len(results), _MAX_RESULTS):
        some = slice(start, start + _MAX_RESULTS)
        for plan in _plans(results[some], outputs[some], gpu):
            grid = Grid(plan.fills or outputs)
            plan.emit(grid, grid.tasks(plan.blocks, 0))
            nests.append(grid.finish())
    return nests


def _plans(results: Sequence[Tensor], outputs: tuple[Buffer, ...], gpu: Gpu) -> list[Plan]:
    match results[0]:
        case Filled(pattern=Scan() as scan):
            return plan_scan(scan, *outputs)
        case Filled(pattern=SparseProduct() as product):
            return [plan_sparse_product(product, *outputs)]
        case Filled(pattern=Sort() as sort):
            return plan_sort(sort, outputs)
        case Filled(pattern=Scatter() as scatter):
            return plan_scatter(scatter)
        case Filled(pattern=Elements(number, emit)):
            return [per_thread([number], emit)]
    space = Space.of(results, outputs)
    if not reductions_in(*space.values):
        return [plan_map(space)]
    # Tiles of eight-byte weights would not fit in shared memory.
    if (attention := find_attention(space)) and dtypes.itemsize(attention.scores.total.dtype) <= 4:
        return plan_any_attention(space, attention, gpu, partial(_plan_sums, gpu=gpu))
    return _plan_sums(space, gpu)


def _plan_sums(space: Space, gpu: Gpu) -> list[Plan]:
    space = space.without_divisions()
    return plan_contraction(space, gpu) or plan_any_reductions(space)
