"""`Generator`, which checks a caller's prompts and holds a conversation's cache between calls."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relayvm.errors import InputError, UnsupportedError
from relayvm.vm import State, VirtualMachine

if TYPE_CHECKING:
    from relayvm.generation.tokenizer import Tokenizer

Tokens: TypeAlias = NDArray[np.int64]

DEFAULT_NEW_TOKENS = 256
_MAX_INT64, _MAX_FLOAT32 = 2**63 - 1, 3e38


class Options(TypedDict, total=False):
    """How to generate. The defaults are greedy choices, and the model's own stop tokens."""

    max_new_tokens: int
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop: Iterable[int] | None
    prefix: ArrayLike | None  # For a model with an encoder, what its decoder begins with.


class Sampling(NamedTuple):
    """The last inputs of the function `generate`."""

    temperature: float
    top_k: int
    top_p: float
    seed: int
    stop: Tokens


class _Conversation(NamedTuple):
    state: State
    tokens: list[int]  # Those that the state has read.


class Generator:
    """Generates from a machine for a module of `import_generator`'s.

    A prompt is token ids. For a model with an encoder it is the encoder's input, which for speech
    is a spectrogram. The last stream's cache is kept, so a prompt that starts with the same tokens
    is read only from where it differs. Any number of threads and streams may share a generator.
    """

    def __init__(self, machine: VirtualMachine) -> None:
        if not isinstance(machine, VirtualMachine):
            raise InputError(f"a Generator needs a VirtualMachine, not {type(machine).__name__}")
        self._machine, self._entries = machine, {x.name: x for x in machine._exe._entries}
        if (
            not {"generate", "next_token", "score", "limits", "initial_state"}
            <= self._entries.keys()
        ):
            raise InputError(
                "the executable does not generate; compile it from relayvm.import_generator, "
                "or with `relayvm compile --task generate`"
            )
        context, vocabulary, stop, start, self._can_pad = (
            x.numpy() for x in machine.invoke("limits")
        )
        self.context, self.vocabulary = int(context), int(vocabulary)
        self.stop: tuple[int, ...] = tuple(stop.tolist())
        self._start, self._sources = start, self._entries["initial_state"].inputs
        self.has_encoder = bool(self._sources)
        self.takes_tokens = all(type_.name == "int64" for _, type_ in self._sources)
        self._idle: list[_Conversation] = []  # At most one. A stream takes it, and puts it back.

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's own, which is in the file if the model came by name or from a folder."""
        from relayvm.generation.tokenizer import Tokenizer

        if "tokenizer" not in self._entries:
            raise UnsupportedError("the model was imported without a tokenizer, so give token ids")
        return Tokenizer(self._machine.invoke("tokenizer").numpy().tobytes())

    def stream(self, prompt: ArrayLike, **options: Unpack[Options]) -> Iterator[int]:
        """Yields each new token as soon as it is chosen, including the stop token at the end."""
        count, sampling, prefix = self._options(**options)
        if self.has_encoder:
            return self._stream(self._encode([prompt]), prefix.tolist(), count, sampling)
        return self._stream(None, self._checked(prompt).tolist(), count, sampling)

    def generate(self, prompts: Iterable[ArrayLike], **options: Unpack[Options]) -> list[list[int]]:
        """The new tokens for each prompt. All advance together, whatever their lengths."""
        count, sampling, prefix = self._options(**options)
        prompts = list(prompts)
        sequences = [prefix if self.has_encoder else self._checked(each) for each in prompts]
        if not (count and sequences):
            return [[] for _ in sequences]
        if self.has_encoder:
            return self._together(self._encode(prompts), sequences, count, sampling)
        batches = defaultdict[int, list[int]](list)
        for number, sequence in enumerate(sequences):
            batches[0 if self._can_pad else len(sequence)].append(number)
        answers: dict[int, list[int]] = {}
        for numbers in batches.values():
            batch = [sequences[number] for number in numbers]
            found = self._together(self._machine.new_state(), batch, count, sampling)
            answers.update(zip(numbers, found, strict=True))
        return [answers[number] for number in range(len(sequences))]

    def _together(
        self, state: State, sequences: Sequence[Tokens], count: int, sampling: Sampling
    ) -> list[list[int]]:
        pads = max(map(len, sequences)) - np.array(list(map(len, sequences)), np.int64)
        ids = np.stack([np.pad(x, (n, 0), "edge") for x, n in zip(sequences, pads, strict=True)])
        found = state.invoke("generate", 0, ids, pads, count, *sampling).numpy()
        is_stop = np.isin(found, sampling.stop)
        ends = np.where(is_stop.any(1), is_stop.argmax(1) + 1, found.shape[1])
        return [row[:end].tolist() for row, end in zip(found, ends, strict=True)]

    def score(self, tokens: ArrayLike, source: ArrayLike | None = None) -> NDArray[np.float32]:
        """The log-probability of each token after the first. An encoder reads `source`."""
        if (source is None) == self.has_encoder:
            raise InputError("source= is what a model with an encoder needs, and no other takes")
        ids = self._checked(tokens)[None]
        state = self._machine.new_state() if source is None else self._encode([source])
        scores: NDArray[np.float32] = state.invoke("score", ids, np.zeros(1, np.int64)).numpy()[0]
        return scores

    def reset(self) -> None:
        """Frees the cache that is kept from the last stream."""
        self._idle.clear()

    def _stream(
        self, encoded: State | None, tokens: list[int], count: int, sampling: Sampling
    ) -> Iterator[int]:
        state, known = (encoded, []) if encoded else self._conversation()
        pairs = enumerate(zip(known, tokens[:-1], strict=False))
        del known[next((at for at, (a, b) in pairs if a != b), len(tokens) - 1) :]
        unread, stop = tokens[len(known) :], set(sampling.stop.tolist())
        try:
            for _ in range(min(count, self.context - len(tokens) + 1)):
                ids = np.array([unread], np.int64)
                found = state.invoke("next_token", len(known), ids, *sampling[:-1])
                known += unread
                unread = [found.numpy().item()]
                yield unread[0]
                if unread[0] in stop:
                    break
        finally:
            if not (encoded or state.is_lost):
                self._idle[:] = [_Conversation(state, known)]

    def _conversation(self) -> _Conversation:
        try:
            return self._idle.pop()
        except IndexError:
            return _Conversation(self._machine.new_state(), [])

    def _encode(self, sources: Sequence[ArrayLike]) -> State:
        if not self.takes_tokens:
            [(_, type_)] = self._sources
            features = [np.asarray(each, type_.name) for each in sources]
            rows = [
                x[0] if x.shape[:1] == (1,) and x.ndim == len(type_.shape) else x for x in features
            ]
            if odd := [x.shape for x in rows if x.shape != type_.shape[1:]]:
                raise InputError(
                    f"the model takes features of shape {type_.shape[1:]}, not {odd[0]}"
                )
            return self._machine.new_state(np.stack(rows))
        rows = list(map(self._checked, sources))
        lengths = np.array(list(map(len, rows)))
        ids = np.stack([np.pad(x, (0, lengths.max() - len(x)), "edge") for x in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        return self._machine.new_state(ids, mask.astype(np.int64))

    def _checked(self, prompt: Any) -> Tokens:
        ids = self._tokens(prompt, "a prompt")
        if not len(ids):
            raise InputError("the prompt is empty; it needs at least one token")
        if len(ids) > self.context:
            raise InputError(
                f"the prompt has {len(ids)} tokens, but the model's context is {self.context}"
            )
        return ids

    def _tokens(self, given: Any, what: str) -> Tokens:
        if isinstance(given, str):
            raise InputError(f"{what} is token ids, not text; see generator.tokenizer")
        ids = np.asarray(given, object)
        ids = ids[0] if ids.ndim == 2 and len(ids) == 1 else ids
        if ids.ndim != 1 or not all(map(_is_integer, ids)):
            raise InputError(f"{what} must be one sequence of integer token ids")
        if odd := [token for token in ids if not 0 <= token < self.vocabulary]:
            raise InputError(
                f"{what} has the token id {odd[0]}, but the model's are from 0 to "
                f"{self.vocabulary - 1}"
            )
        return ids.astype(np.int64)

    def _options(
        self,
        *,
        max_new_tokens: int = DEFAULT_NEW_TOKENS,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
        prefix: ArrayLike | None = None,
    ) -> tuple[int, Sampling, Tokens]:
        top_k, top_p = top_k or 0, 1 if top_p is None else top_p
        seed = secrets.randbits(63) if seed is None else seed
        for name, value in (("max_new_tokens", max_new_tokens), ("top_k", top_k), ("seed", seed)):
            if not (_is_integer(value) and 0 <= value <= _MAX_INT64):
                raise InputError(f"{name} must be an integer from 0 to 2**63 - 1, not {value!r}")
        if not (isinstance(temperature, Real) and 0 <= temperature < _MAX_FLOAT32):
            raise InputError(f"temperature must be a finite number from 0 up, not {temperature!r}")
        if not (isinstance(top_p, Real) and 0 < top_p <= 1):
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        top_p = max(float(top_p), 2.0**-126)  # Anything less might be 0 in float32.
        if prefix is not None and not self.has_encoder:
            raise InputError("prefix= is for a model with an encoder; put it in the prompt")
        is_listed = isinstance(stop, Iterable) and not isinstance(stop, str)
        stops = (
            self.stop if stop is None else self._tokens(list(stop) if is_listed else stop, "stop")
        )
        sampling = Sampling(
            float(temperature), int(top_k), top_p, int(seed), np.array(stops, np.int64)
        )
        return (
            int(max_new_tokens),
            sampling,
            self._start if prefix is None else self._checked(prefix),
        )


def _is_integer(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
