"""Checking programs in another process, so that a crash or a hang is a failure like any other."""

import gc
import multiprocessing
import signal
import traceback
from collections import Counter
from typing import NamedTuple

import relayvm
from tests.random_programs.generator import Program, generate
from tests.random_programs.witnesses import DisagreementError, Trial

# A busy machine stretches the clock but not CPU time. Only the clock ends a deadlock.
_MAX_CPU_SECONDS, _MAX_SECONDS = 40, 400


class Failure(NamedTuple):
    witness: str
    kind: str  # An exception's or a signal's name.
    details: str

    def __str__(self):
        return f"{self.witness}: {self.kind}: {self.details}"


class Worker:
    """`prepare` runs first in the other process, which is started again after each crash."""

    def __init__(self, target="llvm", prepare=None):
        self.counts = Counter()
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__])  # All workers share one import.
        self._witness = self._context.RawArray("c", 100)
        self._arguments = self._witness, target, prepare
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.join()

    def check(self, job):
        """The failure, if any, of a seed or a `Program`."""
        if self._process is None:
            self._pipe, theirs = self._context.Pipe()
            self._process = self._context.Process(target=_serve, args=(theirs, *self._arguments))
            self._process.start()
            theirs.close()
        self._pipe.send(job if isinstance(job, int) else (job.module.astext(), job.runs))
        try:
            problem, counts = self._pipe.recv()
        except (EOFError, ConnectionResetError):
            self._process.join()
            status, self._process = self._process.exitcode, None
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            problem, counts = (cause, "the process died"), {}
        self.counts.update(counts)
        return problem and Failure(self._witness.value.decode(), *problem)


def _serve(pipe, witness, target, prepare):
    def announce(name):
        witness.value = name.encode()

    gc.freeze()  # Or else each collection would walk over all that was imported.
    gc.set_threshold(100_000)
    if prepare:
        prepare()
    while True:
        job, trial, problem = pipe.recv(), Trial(target, announce), None
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_SECONDS)
        signal.alarm(_MAX_SECONDS)
        try:
            announce("generator")
            is_seed = isinstance(job, int)
            trial.check(generate(job) if is_seed else Program(relayvm.parse(job[0]), job[1]))
        except DisagreementError as error:
            problem = "wrong", str(error)
        except Exception as error:
            problem = (
                type(error).__name__,
                f"{error}\n{''.join(traceback.format_tb(error.__traceback__)[-3:])}",
            )
        signal.alarm(0)
        pipe.send((problem, trial.counts))
