"""A GPU generates the tokens of Transformers, and its host waits once for each."""

import queue
from functools import partial

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.generation.batching import Scheduler
from tests.cuda.stand_in import counted
from tests.generation.models import (
    FAMILIES,
    VOCABULARY,
    assert_greedy,
    machine_of,
    model_of,
    module_of,
    prompt,
    scores_of,
)
from tests.generation.test_batching import drained

SAMPLING = {
    "greedy": {},
    "temperature": {"temperature": 1.5, "seed": 1},
    "top_k": {"temperature": 2, "top_k": 9, "seed": 2},
    "top_p": {"temperature": 2, "top_p": 0.6, "seed": 3},
    "both": {"temperature": 2, "top_k": 40, "top_p": 0.8, "seed": 4},
}
each_sampling = pytest.mark.parametrize("how", SAMPLING.values(), ids=SAMPLING)
CACHE_BYTES_PER_TOKEN = 2 * 2 * 2 * 16 * 4
_executables = {}


def generator_of(gpu, family="llama", cuda_graphs=False, **bits):
    if (key := (family, *bits.items())) not in _executables:
        _executables[key] = gpu.compile(module_of(family), **bits)
    return relayvm.Generator(vm.VirtualMachine(_executables[key], cuda_graphs=cuda_graphs))


@each_sampling
def test_a_token_of_a_stream_costs_one_wait_and_no_copy_of_the_cache(emulated, how):
    stream = generator_of(emulated).stream(prompt(5), max_new_tokens=6, stop=(), **how)
    tokens, state = [], emulated.driver.state
    costs = [counted(state, lambda: tokens.append(next(stream))) for _ in range(6)]
    assert [x["waits"] + x["context_waits"] for x in costs] == [
        2,
        1,
        1,
        1,
        1,
        1,
    ]  # A state is made.
    assert {x["downloads"] for x in costs} == {1}
    assert max(x["uploaded_bytes"] + x["downloaded_bytes"] for x in costs[1:]) < 100
    # The second token finds no room, and doubles it.
    copied = [x["device_copied_bytes"] / CACHE_BYTES_PER_TOKEN for x in costs]
    assert copied == [5, 6, 1, 1, 1, 1]
    on_the_cpu = relayvm.Generator(machine_of())
    assert tokens == list(on_the_cpu.stream(prompt(5), max_new_tokens=6, stop=(), **how))
    if not how:
        assert_greedy(model_of("llama"), prompt(5), tokens)


@each_sampling
@pytest.mark.sample(1)
def test_a_step_of_a_batch_costs_one_wait(emulated, how):
    prompts, found = [prompt(2), prompt(4)], []

    def generate(generator, count):
        found.append(generator.generate(prompts, max_new_tokens=count, stop=(), **how))

    short, long = (
        counted(emulated.driver.state, partial(generate, generator_of(emulated), count))
        for count in (1, 4)
    )
    assert long["waits"] - short["waits"] == long["downloads"] - short["downloads"] == 3
    generate(relayvm.Generator(machine_of()), 4)
    assert found[1] == found[2]


@pytest.mark.full
def test_a_scheduler_leaves_the_logits_on_the_gpu(emulated):
    generator = generator_of(emulated)
    scheduler = Scheduler(generator, 1 << 30)
    requests = [
        (prompt(2 + 3 * n), {"max_new_tokens": 7 - n, "stop": (), **how})
        for n, how in enumerate(SAMPLING.values())
    ]
    queues, found = [queue.SimpleQueue() for _ in requests], []

    def serve():
        for (given, options), tokens in zip(requests, queues, strict=True):
            scheduler.submit(given, tokens.put, **options)
        found.extend(map(drained, queues))

    assert counted(emulated.driver.state, serve)["downloaded_bytes"] < 100 * sum(map(len, found))
    assert found == [list(generator.stream(given, **options)) for given, options in requests]


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family(gpu, family):
    model, generator = model_of(family), generator_of(gpu, family)
    prompts = [prompt(length) for length in (1, 131)]
    if not generator.takes_tokens:
        prompts = list(np.random.default_rng(0).standard_normal((2, 8, 40), np.float32))
    alone = [list(generator.stream(each, max_new_tokens=4, stop=())) for each in prompts]
    for given, tokens in zip(prompts, alone, strict=True):
        assert_greedy(model, given, tokens)
    assert generator.generate(prompts, max_new_tokens=4, stop=()) == alone
    source, text = prompts[0] if generator.has_encoder else None, prompt(70)
    np.testing.assert_allclose(
        generator.score(text, source), scores_of(model, text, source), 1e-3, 1e-3
    )
    if gpu.driver:
        next(stream := generator.stream(prompts[0], max_new_tokens=2, stop=()))
        # Each layer of experts asks how many rows go to each.
        assert counted(gpu.driver.state, partial(next, stream))["waits"] == 1 + (
            family == "mixtral"
        )


@pytest.mark.full
@pytest.mark.parametrize(
    ("bits", "bound"), [({"precision": 16}, 0.05), ({"precision": 8, "weight_bits": 4}, None)]
)
def test_fewer_bits(gpu, bits, bound):
    generator, text = generator_of(gpu, **bits), prompt(40)
    assert {field.dtype for field in generator._machine.invoke("initial_state")} == {"float16"}
    wanted = scores_of(model_of("llama"), text)
    errors = [
        np.abs(each.score(text) - wanted)
        for each in (generator, relayvm.Generator(machine_of(**bits)))
    ]
    assert errors[0].max() < bound if bound else errors[0].mean() < 1.1 * errors[1].mean()
    stream = generator.stream(text, max_new_tokens=3, stop=())
    first = [next(stream), next(stream)]
    if gpu.driver:
        cost = counted(gpu.driver.state, lambda: first.append(next(stream)))
        assert (cost["waits"], cost["device_copied_bytes"]) == (1, CACHE_BYTES_PER_TOKEN / 2)
    assert first == generator.generate([text], max_new_tokens=len(first), stop=())[0]


@pytest.mark.full
def test_a_stream_replays_as_graphs(gpu):
    stream = generator_of(gpu, cuda_graphs=True).stream(prompt(5), max_new_tokens=9, stop=())
    assert_greedy(model_of("llama"), prompt(5), list(stream))


@pytest.mark.parametrize("how", [(0.0, 0, 1.0, 0), (1.0, 5, 0.5, 0), (1.0, 0, 0.5, 0)])
def test_logits_that_are_not_finite_fail_the_run(gpu, how):
    machine, logits = generator_of(gpu)._machine, np.zeros((2, VOCABULARY), "float32")
    logits[0, 7], logits[1, 3] = 99, np.nan
    for each in (machine, machine_of()):
        assert each.invoke("sample_row", logits, 0, 1, *how).numpy() == 7
        for name, *row in (("sample",), ("sample_row", 1)):
            with pytest.raises(relayvm.ExecutionError, match="not finite"):
                each.invoke(name, logits, *row, 1, *how)
