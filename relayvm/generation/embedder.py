"""`Embedder`, which turns texts into vectors with a file of `import_embedder`'s."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from relayvm.errors import ExecutionError, InputError
from relayvm.vm import VirtualMachine

# A run of its own costs a text about as much as so many pads.
_PADS_PER_RUN = 48
_MAX_TOKENS_PER_RUN = 2048


class Embedder:
    """Turns texts into vectors, with a module of `import_embedder`'s. Threads may share one."""

    def __init__(self, machine: VirtualMachine) -> None:
        from relayvm.generation.tokenizer import Tokenizer

        if not (isinstance(machine, VirtualMachine) and is_embedder(machine)):
            raise InputError(
                "an Embedder needs a machine for a module of relayvm.import_embedder's, "
                "or for a file from `relayvm compile --task embed`"
            )
        self._machine = machine
        self.context, self.dimensions = (int(x.numpy()) for x in machine.invoke("embedding_limits"))
        self.tokenizer = Tokenizer(machine.invoke("tokenizer").numpy().tobytes())

    def embed(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """A row for each text. One that is longer than `context` tokens is refused, not cut."""
        if isinstance(texts, str):
            raise InputError("embed takes a list of texts; for one, pass [text]")
        return self._vectors([self._encode(text) for text in texts], self._machine)

    def _encode(self, text: str) -> list[int]:
        tokens = self.tokenizer.encode(text)
        if not 0 < len(tokens) <= self.context:
            raise InputError(f"a text has {len(tokens)} tokens, not from 1 to {self.context}")
        return tokens

    def _vectors(
        self, rows: Sequence[list[int]], machine: VirtualMachine, timeout: float | None = None
    ) -> NDArray[np.float32]:
        """`timeout` is for all the runs together."""
        started = time.monotonic()
        vectors = np.empty((len(rows), self.dimensions), np.float32)
        for numbers in _of_like_lengths(list(map(len, rows))):
            if timeout and time.monotonic() - started > timeout:
                raise ExecutionError(f"the texts passed their timeout of {timeout:g} seconds")
            ids, mask = np.zeros((2, len(numbers), len(rows[numbers[0]])), np.int64)
            for at, number in enumerate(numbers):
                ids[at, : len(rows[number])], mask[at, : len(rows[number])] = rows[number], 1
            vectors[numbers] = machine.run(ids, mask).numpy()
        return vectors


def is_embedder(machine: VirtualMachine) -> bool:
    return any(entry.name == "embedding_limits" for entry in machine._exe._entries)


def _of_like_lengths(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The positions in groups, each with its longest first."""
    group, pads = list[int](), 0
    for number in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        longest = lengths[group[0] if group else number]
        pads += longest - lengths[number]
        if group and (pads > _PADS_PER_RUN or (len(group) + 1) * longest > _MAX_TOKENS_PER_RUN):
            yield group
            group, pads = [], 0
        group.append(number)
    yield from [group] if group else []
