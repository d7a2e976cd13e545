"""Sequences that join and leave a batch get the tokens that each would get alone."""

import queue

import pytest

from relayvm import Generator, debug
from relayvm.errors import InputError
from relayvm.generation.batching import CacheFullError, Scheduler
from relayvm.vm import Cancellation
from tests.generation.models import CONTEXT, machine_of, module_of


def drained(tokens):
    found = list(iter(lambda: tokens.get(timeout=60), None))
    assert all(isinstance(token, int) for token in found), found
    return found


@pytest.mark.parametrize(
    "family",
    [
        "llama",
        *(pytest.param(x, marks=pytest.mark.full) for x in ("gemma2", "gpt2", "roberta", "t5")),
    ],
)
def test_each_sequence_gets_its_own_tokens(family):
    generator = Generator(machine_of(family))
    scheduler = Scheduler(generator, 1 << 30)
    requests = [
        ([3 + (n * 7 + k) % 250 for k in range(length)], {"max_new_tokens": count, **options})
        for n, (length, count, options) in enumerate(
            [
                (5, 30, {"stop": ()}),
                (150, 4, {"stop": ()}),
                (1, 1, {}),
                (9, 12, {"temperature": 0.9, "top_k": 5, "seed": 3}),
                (CONTEXT - 8, 20 if family in ("llama", "gpt2") else 2, {"stop": ()}),
                (64, 25, {"stop": range(0, 300, 9)}),
            ]
        )
    ]
    queues = [queue.SimpleQueue() for _ in requests]
    for (prompt, options), tokens in zip(requests, queues, strict=True):
        scheduler.submit(prompt, tokens.put, **options)
    for (prompt, options), tokens in zip(requests, queues, strict=True):
        assert drained(tokens) == list(generator.stream(prompt, **options))


def test_caches_are_bounded_and_a_stopped_sequence_gives_its_room_back():
    generator, bytes_per_position = Generator(machine_of("llama")), 2 * 2 * 2 * 16 * 4
    scheduler = Scheduler(generator, 150 * bytes_per_position)
    tokens, gate = queue.SimpleQueue(), queue.SimpleQueue()
    with pytest.raises(InputError, match="151 positions"):
        scheduler.submit([5], tokens.put, max_new_tokens=150)

    def slowly(token):
        tokens.put(token)
        gate.get(timeout=60)

    scheduler.submit([5], slowly, first := Cancellation(), max_new_tokens=99, stop=())
    tokens.get(timeout=60)
    with pytest.raises(CacheFullError):
        scheduler.submit([5], tokens.put, max_new_tokens=1)
    first.cancel()
    gate.put(None), gate.put(None)
    assert drained(tokens) == []
    scheduler.submit([5], tokens.put, max_new_tokens=149, stop=())
    assert len(drained(tokens)) == 149


def test_a_short_prompt_does_not_wait_for_a_long_one():
    scheduler, order = Scheduler(Generator(machine_of("llama")), 1 << 30), queue.SimpleQueue()
    prompts = {"long": [5] * (CONTEXT - 1), "short": [5]}

    def submit_both(token):  # On the scheduler's thread, so that neither has a start.
        for name, prompt in prompts.items() if token is None else ():
            scheduler.submit(prompt, lambda _, name=name: order.put(name), max_new_tokens=1)

    scheduler.submit([5], submit_both, max_new_tokens=1)
    assert [order.get(timeout=60) for _ in range(4)] == ["short", "short", "long", "long"]


@pytest.mark.full
def test_a_halved_cache_is_regrouped_without_widening():
    plan = str(debug.plan(module_of("llama"), precision=16))
    (regroup,) = (each for each in plan.split("\n\n") if each.startswith("@regroup"))
    assert "concatenate" in regroup and "cast" not in regroup
