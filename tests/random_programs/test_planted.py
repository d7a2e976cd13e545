"""Random programs find faults that are planted in the compiler, and shrink them."""

import itertools
import re

import pytest

from relayvm import debug
from relayvm.ir.expr import Call, Constant, If
from relayvm.ir.traversal import post_order
from relayvm.ops.elementwise import multiply
from tests.compiler.processors import needs_pairing
from tests.random_programs import faults, path_faults
from tests.random_programs.__main__ import load, save
from tests.random_programs.generator import generate, has_large_product, is_aimed, is_quantised
from tests.random_programs.shrinking import shrink
from tests.random_programs.steps import forests, functions, quantised, schedules, state, weights
from tests.random_programs.worker import Worker

SEEDS = range(10**6)


def operators_in(program):
    calls = (node for node in post_order(program.module["main"]) if isinstance(node, Call))
    return [call.op.name for call in calls if hasattr(call.op, "name")]


def calling(*operators):
    return lambda program: {*operators} <= {*operators_in(program)}


def any_program(program):
    return True


def is_short(program):
    """Short enough to shrink quickly, and long enough to need it."""
    is_straight = not any(isinstance(node, If) for node in post_order(program.module["main"]))
    return is_straight and len(operators_in(program)) in (2, 3) and not is_large(program)


def is_large(program):
    return any(array.size > 50_000 for run in program.runs for array in run)


def long(*operators):
    def suits(program):
        is_long = any(length > 20_000 for x in program.runs[0] for length in x.shape)
        return is_long and {*operators} & {*operators_in(program)}

    return suits


def suits_winograd(program):
    has_channels = any({32, 33, 48} & {*x.shape} for x in program.runs[0])
    return has_channels and "nn.conv2d" in operators_in(program)


def has_factors_from_one(program):
    calls = (node for node in post_order(program.module["main"]) if isinstance(node, Call))
    factors = (call.args[1] for call in calls if call.op is multiply)
    return any(isinstance(x, Constant) and 1 in abs(x.data.flat[:1]) for x in factors)


def has_large_halves(program):
    return any(x.dtype == "float16" and (x > 99).mean() > 0.2 for x in program.runs[0] if x.size)


def has_tables(program):
    large = [x for x in post_order(program.module["main"]) if isinstance(x, Constant)]
    return "take" in operators_in(program) and sum(x.data.size > 4096 for x in large) > 1


def has_native_loop(program):
    has_branch = any(isinstance(node, If) for node in post_order(program.module["main"]))
    return has_branch and "native loop" in str(debug.plan(program.module))


def full(*case):
    """A fault that takes long to find, or of which a subtler one is planted too."""
    return pytest.param(*case, marks=pytest.mark.full)


def first_failure(worker, suits, seeds=None):
    """To save time, only programs that suit the fault are compiled, and by default small ones."""
    seeds = seeds or (seed for seed in SEEDS if not (is_aimed(seed) or has_large_product(seed)))
    for seed in itertools.islice((s for s in seeds if suits(generate(s))), 60):
        if failure := worker.check(seed):
            return seed, failure
    pytest.fail("the fault was not found")


@pytest.mark.parametrize(
    ("fault", "suits", "witness", "complaint"),
    [
        (faults.unsound_rewrite, has_factors_from_one, "level 3", "wrong"),
        (faults.read_past_the_end, any_program, "level", "SIGSEGV"),
        (faults.slot_reused_too_early, any_program, "level", "wrong"),
        (faults.tail_left_out, any_program, "", "wrong"),
        (faults.nan_dropped, calling("nn.relu"), "level", "wrong"),
        (faults.wrong_export, calling("transpose"), "ONNX Runtime", ""),
        (faults.export_given_up, calling("transpose"), "ONNX Runtime", "UnsupportedError"),
        full(faults.index_check_lost, calling("take"), "level 3", "it ran, though"),
        (faults.index_check_lost_in_fusion, calling("take"), "level 3", "it ran, though"),
        (faults.size_check_lost, calling("ndarray_size"), "level 3", "it ran, though"),
        (faults.slots_overlap_without_guards, any_program, "no guards", "another result"),
        (faults.shared_kernel_loses_a_task, is_large, "no guards", "another result"),
        full(faults.winograd_unguarded, suits_winograd, "level 3", "wrong"),
        full(faults.winograd_guard_too_lax, suits_winograd, "level 3", "wrong"),
        full(
            faults.product_in_one_total,
            long("nn.dense", "nn.matmul", "nn.conv1d"),
            "level",
            "wrong",
        ),
        full(faults.sum_in_one_total, long("sum", "mean"), "level", "wrong"),
        (faults.running_total_in_float32, long("cumsum"), "interpreter", "drifts"),
        (faults.halves_rounded_between_kernels, has_large_halves, "level", "wrong"),
        (faults.bytes_padded_with_zero, calling("qnn.quantize", "nn.conv2d"), "level 3", "wrong"),
        full(faults.bounds_left_to_saturation, calling("qnn.quantize", "clip"), "level 3", "wrong"),
        (faults.tables_tied_by_their_shapes, has_tables, "level 3", "wrong"),
        (faults.native_loop_forgets_a_value, has_native_loop, "level 3", ""),
    ],
)
def test_a_planted_fault_is_found(fault, suits, witness, complaint):
    with Worker(prepare=fault) as worker:
        _, failure = first_failure(worker, suits)
    assert failure.witness.startswith(witness)
    assert complaint in f"{failure.kind}: {failure.details}"


@pytest.mark.parametrize(
    ("fault", "witness"),
    [
        pytest.param(faults.pairing_unguarded, "level 3", marks=needs_pairing),
        pytest.param(faults.pairing_guard_too_lax, "level 3", marks=needs_pairing),
        pytest.param(faults.row_term_slightly_wrong, "level 3", marks=needs_pairing),
        (faults.block_number_ignored, "level 3|precision"),
        (faults.mark_not_cleared, "no guards"),
        (faults.odd_depth_not_padded, "precision"),
        (faults.rows_rounded_to_12_bits, "precision"),
        (faults.rounded_sums_overflow, "precision"),
        (faults.blocks_with_their_neighbours_scales, "precision=8|weight_bits"),
    ],
)
@pytest.mark.sample(2)
def test_a_fault_in_a_large_product_is_found(fault, witness):
    with Worker(prepare=fault) as worker:
        _, failure = first_failure(worker, any_program, filter(has_large_product, SEEDS))
    assert re.search(witness, failure.witness)
    assert failure.kind == "wrong"


@pytest.mark.parametrize(
    ("fault", "start"),
    [
        full(path_faults.dots_start_every_part_at_0, schedules.few_rows),
        full(path_faults.bands_leave_out_the_odd_inputs, schedules.few_rows),
        full(path_faults.few_queries_repeat_the_first, schedules.masked_attention),
        full(path_faults.window_ends_a_key_early, schedules.masked_attention),
        full(path_faults.hidden_keys_skipped_whatever_they_hold, schedules.masked_attention),
        (path_faults.part_of_a_product_starts_late, schedules.product_in_parts),
        full(path_faults.part_of_an_attention_starts_late, schedules.masked_attention),
        (path_faults.stencil_starts_a_place_late, schedules.stencil),
        full(path_faults.stencil_reads_its_padding, schedules.stencil),
        (path_faults.last_turned_block_left_out, schedules.transposition),
        (path_faults.last_short_rows_left_out, schedules.short_rows),
        (path_faults.last_part_of_a_row_left_out, schedules.joined_rows),
        (path_faults.float32_series_short, functions.elementary),
        (path_faults.float64_series_short, functions.elementary),
        full(path_faults.angles_reduced_with_too_few_digits, functions.elementary),
        (path_faults.walks_end_with_the_first, forests.forest),
        full(path_faults.store_takes_its_rows_backwards, state.decoding),
        full(path_faults.cache_halved_through_bfloat16, state.decoding),
        (path_faults.update_without_owning, state.long_loop),
        (path_faults.native_loop_overwrites_its_rows, state.long_loop),
        (path_faults.native_loop_runs_past_a_failure, state.long_loop),
        full(path_faults.int8_fours_reversed, schedules.narrow_product),
        full(path_faults.int8_pairs_reversed, schedules.narrow_product),
        (path_faults.int16_pairs_reversed, schedules.narrow_product),
        (path_faults.half_rows_lose_digits, schedules.narrow_product),
        full(path_faults.last_short_code_lost, weights.product),
        full(path_faults.blocks_ignore_their_zero_points, weights.product_by_blocks),
        (path_faults.table_shifted_by_one, quantised.network),
    ],
    ids=lambda function: function.__name__,
)
def test_a_fault_in_each_path_is_found(fault, start):
    seeds = filter(is_quantised if start in weights.STARTS | quantised.STARTS else is_aimed, SEEDS)
    with Worker(prepare=fault) as worker:
        _, failure = first_failure(worker, lambda program: program.start is start, seeds)
    assert failure.kind in ("wrong", "SIGSEGV")


@pytest.mark.parametrize(
    "fault", [faults.tail_left_out, pytest.param(faults.read_past_the_end, marks=pytest.mark.full)]
)
def test_a_failure_shrinks_to_a_file_that_fails_only_with_the_fault(fault, tmp_path):
    with Worker(prepare=fault) as worker:
        seed, failure = first_failure(worker, is_short)
        program, failure = shrink(generate(seed), failure, worker.check)
        save(program, path := tmp_path / "small.rly")
        assert worker.check(load(path)).kind == failure.kind
    assert len(operators_in(program)) == 1
    with Worker() as worker:
        assert worker.check(load(path)) is None
