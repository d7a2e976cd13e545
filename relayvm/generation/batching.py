"""Continuous batching: sequences share each pass over the weights, and join and leave between.

    each round:
        read one chunk of a waiting prompt, each in turn, into a cache of its own
        if that was its last, move the cache into the batch, whose shorter rows are padded in front
        advance each batch by one token, and cut out the sequences that have ended

If the model has an encoder, or cannot take pads, each sequence stays a batch of its own.
"""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from relayvm.errors import InputError, OutOfMemoryError
from relayvm.generation.generator import Generator, Options, Sampling
from relayvm.vm import Cancellation, State

_CHUNK = 64  # The tokens of a prompt that the others wait for in one round.


class CacheFullError(OutOfMemoryError):
    """A sequence would fit, but not beside those that are running."""


@dataclass(eq=False)
class Sequence:
    """`deliver` gets each new token, and at last None or the failure, on the scheduler's thread."""

    source: list[int] | None  # An encoder's input.
    tokens: list[int]
    end: int  # The most tokens that it may come to.
    sampling: Sampling
    deliver: Callable[[int | Exception | None], None]
    cancellation: Cancellation
    has_ended: bool = False

    @property
    def is_over(self) -> bool:
        return self.has_ended or self.cancellation.is_cancelled

    @property
    def positions(self) -> int:
        return self.end + len(self.source or ())


@dataclass(eq=False)
class _Batch:
    sequences: list[Sequence]
    state: State | None = None
    length: int = 0  # Of the cache, with its pads.
    pads: list[int] = field(default_factory=lambda: [0])


class Scheduler:
    """Its thread runs only while there are sequences. `max_cache_size` is in bytes."""

    def __init__(self, generator: Generator, max_cache_size: int) -> None:
        self.generator, self._machine = generator, generator._machine
        self._max_cache_size, self._lock = max_cache_size, threading.Lock()
        self._shares_batches = bool(generator._can_pad) and not generator.has_encoder
        self._admitted: set[Sequence] = set()
        self._waiting: deque[_Batch] = deque()
        self._running: list[_Batch] = []
        self._has_thread = False

    def submit(
        self,
        prompt: list[int],
        deliver: Callable[[int | Exception | None], None],
        cancellation: Cancellation | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Takes what `Generator.stream` does, and gives the same tokens but for rounding."""
        generator = self.generator
        count, sampling, prefix = generator._options(**options)
        given = generator._checked(prompt).tolist()
        source, tokens = (given, prefix.tolist()) if generator.has_encoder else (None, given)
        end = min(len(tokens) + max(count, 1), generator.context + 1)
        sequence = Sequence(source, tokens, end, sampling, deliver, cancellation or Cancellation())
        room, limit = self._max_cache_size // self._bytes_per_position, self._max_cache_size
        if sequence.positions > room:
            raise InputError(
                f"the prompt and its new tokens may take {sequence.positions} positions, but the "
                f"limit of {limit} bytes for caches holds {room}"
            )
        with self._lock:
            each = [other.positions for other in (*self._admitted, sequence)]
            if (len(each) * max(each) if self._shares_batches else sum(each)) > room:
                raise CacheFullError(f"the caches would pass their limit of {limit} bytes")
            if not self._has_thread:
                threading.Thread(target=self._serve, name="relayvm-generate", daemon=True).start()
                self._has_thread = True
            self._admitted.add(sequence)
            self._waiting.append(_Batch([sequence]))

    @cached_property
    def _no_cache(self) -> Any:
        one_token = np.ones((1, 1), np.int64)
        return self._machine.invoke("initial_state", *[one_token] * len(self.generator._sources))

    @cached_property
    def _bytes_per_position(self) -> int:
        stores = (store.numpy() for store in self._no_cache.fields)
        return max(sum(math.prod(x.shape[2:]) * x.itemsize for x in stores if not len(x)), 1)

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._admitted:
                    self._has_thread = False
                    return
            if self._waiting:
                self._attempt(self._read_prompt, self._waiting[0])
            for batch in list(self._running):
                self._attempt(self._advance, batch)

    def _attempt(self, step: Callable[[_Batch], None], batch: _Batch) -> None:
        try:
            step(batch)
        except Exception as error:  # The thread must outlive it, and the callers must hear of it.
            for lost in {batch, *(x for x in self._running if x.state and x.state.is_lost)}:
                for sequence in lost.sequences:
                    self._end(sequence, error)
                self._drop(lost)

    def _read_prompt(self, batch: _Batch) -> None:
        (sequence,) = batch.sequences
        if not sequence.is_over:
            if batch.state is None:
                source, machine = sequence.source, self._machine
                batch.state = self.generator._encode([source]) if source else machine.new_state()
            logits = self._step(batch, [sequence.tokens[batch.length : batch.length + _CHUNK]])
            if batch.length < len(sequence.tokens):
                self._waiting.rotate(-1)
                return
            self._choose(sequence, logits, 0)
        self._waiting.popleft()
        if sequence.is_over:
            self._end(sequence)
        elif self._running and self._shares_batches:
            self._regroup(self._running[0], batch)
        else:
            self._running.append(batch)

    def _advance(self, batch: _Batch) -> None:
        logits = self._step(batch, [each.tokens[-1:] for each in batch.sequences])
        for row, sequence in enumerate(batch.sequences):
            self._choose(sequence, logits, row)
        if any(each.is_over for each in batch.sequences):
            self._regroup(batch)

    def _step(self, batch: _Batch, ids: list[list[int]]) -> Any:
        assert batch.state
        inputs = np.array(ids, np.int64), np.array(batch.pads, np.int64)
        logits = batch.state.invoke("advance", batch.length, *inputs)
        batch.length += len(ids[0])
        return logits

    def _choose(self, sequence: Sequence, logits: Any, row: int) -> None:
        *settings, stop = sequence.sampling
        try:
            found = self._machine.invoke("sample_row", logits, row, len(sequence.tokens), *settings)
        except Exception as error:
            self._end(sequence, error)
            return
        sequence.tokens.append(token := found.numpy().item())
        sequence.deliver(token)
        sequence.has_ended = token in stop or len(sequence.tokens) >= sequence.end

    def _regroup(self, batch: _Batch, joining: _Batch | None = None) -> None:
        """Drops the rows that have ended, and the pads that all the rest have."""
        rows = [row for row, each in enumerate(batch.sequences) if not each.is_over]
        kept = [batch.sequences[row] for row in rows] + (joining.sequences if joining else [])
        for sequence in set(batch.sequences).difference(kept):
            self._end(sequence)
        if not kept:
            self._drop(batch)
            return
        assert batch.state
        cache = joining.state.invoke("share") if joining and joining.state else self._no_cache
        lengths = [len(each.tokens) - 1 for each in kept]
        batch.state.invoke("regroup", np.array(rows, np.int64), cache, max(lengths))
        batch.sequences, batch.length = kept, max(lengths)
        batch.pads = [batch.length - length for length in lengths]

    def _drop(self, batch: _Batch) -> None:
        for queue in (self._waiting, self._running):
            if batch in queue:
                queue.remove(batch)

    def _end(self, sequence: Sequence, failure: Exception | None = None) -> None:
        sequence.has_ended = True
        with self._lock:
            was_running = sequence in self._admitted
            self._admitted.discard(sequence)
        if was_running:
            sequence.deliver(failure)
