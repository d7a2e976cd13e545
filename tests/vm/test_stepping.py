import pickle
import signal
import time

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.errors import ExecutionError, Frame, InputError
from relayvm.vm.stepping import Address, ClosureCopy, PausedRun, ReferenceCopy
from tests.vm.assembly import (
    CONS,
    INT,
    LEAF,
    NIL,
    VECTOR,
    doubling,
    function,
    integer,
    machine,
    new_tensor,
    op,
    program,
)


def descending(**options):
    """@down calls itself n times. At the bottom it fails, unless `ok`."""
    down = [
        op("goto_unless", 0, 5),
        integer(2, 1),
        op("subtract", 3, 0, 2),
        op("invoke", 4, 1, [3, 1], source="again"),
        op("ret", 4),
        op("check", 1, 1, [], source="bottom"),
        op("ret", 1),
    ]
    code = [op("invoke", 2, 1, [0, 1], source="start"), op("ret", 2)]
    functions = [function("down", 2, down, registers=5)]
    return machine(program({"n": INT, "ok": INT}, INT, code, functions=functions), **options)


def places(run):
    return [frame[:2] for frame in run.frames]


def test_steps_follow_calls_and_returns():
    run = PausedRun(descending(), "main", (1,), {"ok": 7})
    visited = []
    while not run.is_finished:
        visited.append((run.frame().depth, *run.frame()[:2]))
        run.step()
    assert visited == [
        (0, "main", 0),
        *[(1, "down", n) for n in (0, 1, 2, 3)],
        *[(2, "down", n) for n in (0, 5, 6)],
        (1, "down", 4),
        (0, "main", 1),
    ]
    assert run.frames == [] and run.result is run.result and run.result.numpy() == 7
    with pytest.raises(InputError, match="over"):
        run.step()


def test_resume_stops_at_each_visit_and_shows_every_frames_registers():
    run = PausedRun(descending(), "main", (3, 1))
    for _ in range(3):
        run.resume([("down", 3)])
    assert places(run) == [("main", 0), ("down", 3), ("down", 3), ("down", 3)]
    assert [int(run.register(frame, 0).numpy()) for frame in range(4)] == [3, 3, 2, 1]
    assert run.register(-1, 3).numpy() == 0 and run.register(-1, 4) is None
    run.resume(max_frames=run.frame_count)
    assert places(run)[3:] == [("down", 4)]
    run.resume([("down", 3)])
    assert run.result.numpy() == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda run: run.resume([("up", 0)]), "no function @up"),
        (lambda run: run.resume([("down", 7)]), "@down has no instruction 7"),
        (lambda run: run.resume([("down", -1)]), "no instruction -1"),
        (lambda run: run.register(1, 0), "no frame 1"),
        (lambda run: run.register(-2, 0), "no frame -2"),
        (lambda run: run.register(0, 16), "no register 16"),
        (lambda run: run.result, "no result yet"),
        (lambda run: PausedRun(descending(), "main", (1,)), 'missing input "ok"'),
        (lambda run: PausedRun(descending(), "other"), "no function"),
    ],
)
def test_a_mistake_leaves_the_run_where_it_was(mistake, message):
    run = PausedRun(descending(), "main", (1, 1))
    with pytest.raises(InputError, match=message):
        mistake(run)
    assert places(run) == [("main", 0)]


def test_registers_are_copies_of_every_kind_of_value(bytes_in_use):
    code = [
        op("get_dim", 1, 0, 0),
        op("alloc_storage", 2, 0, [1], [3]),
        op("alloc_adt", 4, NIL, []),
        op("alloc_adt", 4, CONS, [0, 4]),
        op("alloc_adt", 5, LEAF, [1]),
        op("alloc_closure", 6, 0, [1]),
        op("alloc_ref", 7, 1),
        op("alloc_tuple", 8, [1, 7]),
        op("write_ref", 7, 8),
        op("ret", 0),
    ]
    held = machine(program({"x": VECTOR}, VECTOR, code))
    before = bytes_in_use()
    run = PausedRun(held, "main", ([1, 2],))
    run.resume([("main", 9)])
    run.register(0, 0)[:] = 9
    arena, slot, [item], leaf, closure, reference = (run.register(0, n) for n in range(2, 8))
    assert (arena, slot) == (Address("arena", slot.address), Address("slot", arena.address))
    assert "only an address" in repr(slot)
    assert item.numpy().tolist() == [1, 2]
    assert (leaf.constructor, leaf[0].numpy()) == ("Leaf", 2)
    assert isinstance(closure, ClosureCopy) and closure.captures[0].numpy() == 2
    assert reference.content[1] == ReferenceCopy(...)
    run.step()
    assert run.result.numpy().tolist() == [1, 2]
    del run, item, leaf, closure, reference
    assert bytes_in_use() == before


def test_one_step_runs_all_of_a_long_kernel():
    x = np.arange(100, dtype=np.float32)
    run = PausedRun(machine(doubling(cost=2**40), threads=1), "main", (x,))
    run.resume([("main", 4)])
    run.step()
    assert places(run) == [("main", 5)]
    np.testing.assert_array_equal(run.register(0, 4).numpy(), x + x)


def test_a_failed_run_can_be_examined():
    run = PausedRun(descending(), "main", (1, 0))
    with pytest.raises(ExecutionError) as failure:
        run.resume()
    assert run.is_finished and tuple(run.frames) == failure.value.backtrace
    assert run.register(1, 0).numpy() == 1
    with pytest.raises(ExecutionError, match="no case fits"):
        _ = run.result


def test_an_interrupted_run_goes_on_and_an_abandoned_one_is_freed(bytes_in_use):
    endless = machine(program({"n": INT}, INT, [new_tensor(1, "int8", [0]), op("goto", 0)]))
    before = bytes_in_use()
    run = PausedRun(endless, "main", (5,))
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            run.resume()
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
    run.resume([("main", 1)])
    assert run.register(0, 1).shape == (5,)
    del run
    assert bytes_in_use() == before


def test_time_spent_paused_does_not_count():
    run = PausedRun(descending(timeout=0.5), "main", (10_000, 1))
    time.sleep(0.6)
    run.resume()
    assert run.result.numpy() == 1


def test_a_failure_has_a_backtrace():
    with pytest.raises(ExecutionError) as failure:
        descending().run(1, 0)
    assert pickle.loads(pickle.dumps(failure.value)).backtrace == (
        Frame("main", 0, "start", 0),
        Frame("down", 3, "again", 1),
        Frame("down", 5, "bottom", 2),
    )
    assert str(failure.value).splitlines() == [
        "bottom: no case fits",
        "  in @down, at bottom",
        "  in @down, at again",
        "  in @main, at start",
    ]


@pytest.mark.parametrize("calls", [9, 10, 11, 100_000])
def test_a_deep_backtrace_keeps_its_ends(calls):
    with pytest.raises(ExecutionError) as failure:
        descending().run(calls, 0)
    depths = range(calls + 2)
    assert [frame.depth for frame in failure.value.backtrace] == sorted({*depths[:4], *depths[-8:]})
    gaps = [line for line in str(failure.value).splitlines() if "..." in line]
    assert gaps == ([f"  ... and {calls - 10} more ..."] if calls > 10 else [])


@pytest.mark.parametrize("jump", [op("goto", 0, source="x"), op("tail_invoke", 0, [], source="x")])
def test_a_timeout_is_placed_at_the_jump_that_noticed_it(jump):
    with pytest.raises(ExecutionError, match=r"^x: .* seconds$") as failure:
        machine(program({}, INT, [integer(0, 0), jump]), timeout=0.001).run()
    assert failure.value.backtrace == (Frame("main", 1, "x", 0),)


def test_a_compiled_programs_backtrace_names_its_functions_and_lines():
    mod = relayvm.parse("""
        def @pick(%x: Tensor[(n), float32], %i: int64) -> float32 {
          take(%x, %i, mode="fast")
        }
        def @main(%x: Tensor[(n), float32], %i: int64) {
          exp(@pick(%x, %i))
        }""")
    with pytest.raises(ExecutionError) as failure:
        vm.VirtualMachine(vm.compile(mod, opt_level=0)).run([1.0], 3)
    outer, inner = failure.value.backtrace
    assert (outer.function, inner.function) == ("main", "pick")
    assert ":6:" in outer.source and ":3:" in inner.source
