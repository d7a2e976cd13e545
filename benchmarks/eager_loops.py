"""The corpus's looping models as one writes them in PyTorch, with the same weights.

Each takes `wrap`, which may compile the part of it that repeats.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from benchmarks.corpus import decoder
from benchmarks.corpus.data import matrix, noise

_Tensor = Any
Model = Callable[..., tuple[_Tensor, ...]]
Wrap = Callable[[Model], Model] | None

_UNROLLED_STEPS = 20


def _in_stretches(steps: Model, wrap: Wrap) -> Model:
    """`torch.compile` unrolls a loop, and would take too long over a whole sequence."""
    if wrap is None:
        return steps
    wrapped = wrap(steps)

    def run(x: _Tensor, *state: _Tensor) -> tuple[_Tensor, ...]:
        stretches = []
        for stretch in x.split(_UNROLLED_STEPS):
            results = wrapped(stretch, *state)
            stretches.append(results[0])
            state = results[1:]
        return torch.cat(stretches), *state

    return run


def lstm_loop(wrap: Wrap = None) -> Model:
    seen, recalled = map(torch.tensor, (matrix(1, 300, 2048), matrix(2, 512, 2048)))
    bias = torch.tensor(noise(3, (2048,), 0.1))

    def steps(x: _Tensor, h: _Tensor, c: _Tensor) -> tuple[_Tensor, ...]:
        ys = []
        for step in x:
            admit, keep, news, emit = (torch.addmm(bias, step, seen) + h @ recalled).chunk(4, 1)
            c = keep.sigmoid() * c + admit.sigmoid() * news.tanh()
            ys.append(h := emit.sigmoid() * c.tanh())
        return torch.stack(ys), h, c

    run = _in_stretches(steps, wrap)
    return lambda x: run(x, *torch.zeros(2, x.shape[1], 512))


def gru_small_loop(wrap: Wrap = None) -> Model:
    weights = [torch.tensor(matrix(seed, rows, 96)) for seed, rows in ((1, 16), (2, 32))]
    biases = [torch.tensor(noise(seed, (96,), 0.1)) for seed in (3, 4)]

    def steps(x: _Tensor, h: _Tensor) -> tuple[_Tensor, ...]:
        ys = []
        for step in x:
            seen, recalled = (y.chunk(3, 1) for y in map(torch.addmm, biases, (step, h), weights))
            reset, keep = ((seen[gate] + recalled[gate]).sigmoid() for gate in (0, 1))
            news = (seen[2] + reset * recalled[2]).tanh()
            ys.append(h := news + keep * (h - news))
        return torch.stack(ys), h

    return _in_stretches(steps, wrap)


def greedy_decode(wrap: Wrap = None) -> Model:
    width, heads, head_width = decoder.WIDTH, decoder.HEADS, decoder.HEAD_WIDTH
    words = torch.tensor(noise(2, (decoder.VOCABULARY, width)))
    places = torch.tensor(noise(3, (decoder.POSITIONS, width)))
    gain = torch.tensor(1 + noise(1, (width,), 0.1))
    head = torch.tensor(matrix(4, width, decoder.VOCABULARY))
    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    layers = [
        [torch.tensor(matrix(10 + 10 * layer + n, *shape)) for n, shape in enumerate(shapes)]
        for layer in range(decoder.LAYERS)
    ]

    def norm(x: _Tensor) -> _Tensor:
        return functional.layer_norm(x, [width], gain)

    def step(ids: _Tensor, *past: _Tensor) -> tuple[_Tensor, ...]:
        seen, caches = past[0].shape[2], []
        x = words[ids] + places[seen : seen + len(ids)]
        for earlier, (project, merge, widen, narrow) in zip(past, layers, strict=True):
            parts = (norm(x) @ project).view(-1, 3, heads, head_width).permute(1, 2, 0, 3)
            caches.append(cache := torch.cat([earlier, parts[1:]], 2))
            mixed = functional.scaled_dot_product_attention(
                parts[:1], cache[:1], cache[1:], is_causal=len(ids) > 1
            )
            x = x + mixed[0].transpose(0, 1).reshape(-1, width) @ merge
            x = x + (norm(x) @ widen).relu() @ narrow
        return *(norm(x[-1]) @ head).max(0), *caches

    later_step = wrap(step) if wrap else step

    def run(ids: _Tensor, limit: _Tensor) -> tuple[_Tensor, ...]:
        caches = [torch.zeros(2, heads, 0, head_width)] * len(layers)
        tokens, scores = [], []
        for number in range(int(limit)):
            score, token, *caches = (later_step if number else step)(ids, *caches)
            ids = token[None]
            tokens.append(token)
            scores.append(score)
            if token < decoder.STOP_TOKENS:
                break
        return torch.stack(tokens), torch.stack(scores)

    return run
