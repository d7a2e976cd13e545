"""Sampling, stopping, conversations and mistakes, on one tiny decoder."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers

import relayvm
from relayvm import vm
from relayvm.vm._native.core import memory_statistics
from tests.generation.models import (
    CONTEXT,
    VOCABULARY,
    assert_greedy,
    logits_of,
    machine_of,
    model_of,
    prompt,
)


@pytest.fixture
def generator():
    return relayvm.Generator(machine_of())


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1, None, None), (0.5, 4, None), (2, None, 0.3), (1.5, 20, 0.7)],
)
def test_samples_have_the_distribution_that_transformers_gives(
    generator, temperature, top_k, top_p
):
    scores = logits_of(model_of("llama"), [9])[-1:] / temperature
    if top_k:
        scores = transformers.TopKLogitsWarper(top_k)(None, scores)
    if top_p:
        scores = transformers.TopPLogitsWarper(top_p)(None, scores)
    expected = scores.softmax(-1)[0].numpy() * 4000
    how = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": 0}
    counts = np.bincount(
        np.ravel(generator.generate([[9]] * 4000, max_new_tokens=1, **how)), None, VOCABULARY
    )
    assert not counts[expected == 0].any() and counts[expected > 20].all()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected) + 3).all()


def test_a_seed_decides_the_samples(generator):
    def sample(seed):
        return list(
            generator.stream(prompt(5), max_new_tokens=20, temperature=1, seed=seed, stop=())
        )

    assert sample(1) == sample(1) != sample(2)
    assert sample(None) != sample(None)
    assert generator.generate([prompt(5)], max_new_tokens=20, temperature=1, seed=1, stop=()) == [
        sample(1)
    ]


@pytest.mark.parametrize("how", [{"top_k": 1}, {"top_p": 1e-46}, {"temperature": 1e-30}])
def test_the_narrowest_sampling_is_greedy(generator, how):
    tokens = generator.stream(prompt(5), max_new_tokens=8, **{"temperature": 1, **how})
    assert_greedy(model_of("llama"), prompt(5), list(tokens))


def test_each_sequence_stops_by_itself(generator):
    prompts = [prompt(3), prompt(9)]
    first, second = generator.generate(prompts, max_new_tokens=10, stop=())
    stop = {first[2], second[6]}
    ends = [next(n for n, token in enumerate(x) if token in stop) + 1 for x in (first, second)]
    assert generator.generate(prompts, stop=stop) == [first[: ends[0]], second[: ends[1]]]
    assert list(generator.stream(prompts[0], stop=stop)) == first[: ends[0]]
    assert generator.stop == (2,)
    assert generator.generate(prompts, max_new_tokens=0) == [[], []] and not generator.generate([])


def test_generation_ends_with_the_context(generator):
    given = prompt(CONTEXT - 2)
    tokens = list(generator.stream(given, stop=()))
    assert len(tokens) == 3 and generator.generate([given], stop=()) == [tokens]


def test_a_conversation_reads_only_what_is_new(generator, monkeypatch):
    read, invoke = [], vm.State.invoke

    def counting(state, name, start, ids, *others):
        read.append((start, ids.size))
        return invoke(state, name, start, ids, *others)

    monkeypatch.setattr(vm.State, "invoke", counting, raising=False)
    first = prompt(30)
    answer = list(generator.stream(first, max_new_tokens=5))
    for given, wanted in [
        ([*first, *answer, 7, 8], (34, 3)),
        ([*first[:10], 1], (10, 1)),
        (first[:10], (9, 1)),
        ([*first[:10], *prompt(150)], (10, 150)),
        ([1, 1], (0, 2)),
    ]:
        read.clear()
        assert_greedy(model_of("llama"), given, list(generator.stream(given, max_new_tokens=4)))
        assert read[0] == wanted


def test_streams_may_be_interleaved_abandoned_or_on_threads(generator):
    prompts = [prompt(6, seed) for seed in range(8)]
    wanted = generator.generate(prompts, max_new_tokens=9, stop=())
    streams = [generator.stream(each, max_new_tokens=9, stop=()) for each in prompts]
    next(generator.stream(prompts[0]))
    assert np.transpose(list(zip(*streams, strict=True))).tolist() == wanted
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: list(generator.stream(x, max_new_tokens=9, stop=())), prompts)
    assert list(found) == wanted


def test_a_stream_that_fails_spoils_no_later_one():
    generator = relayvm.Generator(vm.VirtualMachine(machine_of()._exe, memory_limit=200_000))
    list(generator.stream(prompt(4), max_new_tokens=2))
    with pytest.raises(relayvm.ExecutionError, match="memory_limit"):
        next(generator.stream(prompt(4) + prompt(300)))
    assert_greedy(model_of("llama"), prompt(4), list(generator.stream(prompt(4), max_new_tokens=3)))


def test_nothing_is_left_after_many_generations(generator):
    def lent_after(count):
        for seed in range(count):
            list(generator.stream(prompt(1 + seed % 9, seed), max_new_tokens=3, temperature=1))
        generator.reset()
        machine_of().trim()
        return memory_statistics()["lent"]

    assert lent_after(3) >= lent_after(200)


@pytest.mark.parametrize(
    ("given", "how", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([1] * (CONTEXT + 1), {}, "has 401 tokens, but the model's context is 400"),
        ([1, VOCABULARY], {}, "the token id 300, but the model's are from 0 to 299"),
        ([-1], {}, "the token id -1"),
        ([2**70], {}, "the token id 1180591620717411303424"),
        ([1.5], {}, "integer token ids"),
        ([[1], [2]], {}, "one sequence"),
        ("Hello", {}, "not text"),
        ([1], {"temperature": float("nan")}, "temperature must be"),
        ([1], {"top_p": 0}, "top_p must be"),
        ([1], {"top_k": -1}, "top_k must be"),
        ([1], {"max_new_tokens": 2.5}, "max_new_tokens must be"),
        ([1], {"stop": "\n"}, "stop is token ids, not text"),
        ([1], {"prefix": [1]}, "a model with an encoder"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(generator, given, how, message):
    with pytest.raises(relayvm.InputError, match=message):
        generator.stream(given, **how)


@pytest.mark.parametrize(
    ("ids", "pads", "top_p", "message"),
    [
        (np.zeros((1, 0), "int64"), [0], 1, "the prompt is empty"),
        ([[1] * (CONTEXT + 1)], [0], 1, "longer than the model's context"),
        ([[-1]], [0], 1, "outside the model's vocabulary"),
        ([[1, 1]], [2], 1, "pads must"),
        ([[1]], [0], 2, "top_p above 0"),
    ],
)
def test_the_executable_checks_for_hosts_in_c(ids, pads, top_p, message):
    with pytest.raises(relayvm.ExecutionError, match=message):
        machine_of().run(ids, pads, 4, 0.0, 0, top_p, 0, [2])


def test_another_executable_is_refused():
    machine = vm.VirtualMachine(vm.compile(relayvm.parse("def @main(%x: float32) { %x }")))
    with pytest.raises(relayvm.InputError, match="does not generate"):
        relayvm.Generator(machine)


def test_generating_imports_no_compiler_and_no_framework(generator, tmp_path):
    machine_of()._exe.save(tmp_path / "model.rvm")
    script = """if True:
        import sys, relayvm
        generator = relayvm.Generator(relayvm.vm.VirtualMachine(relayvm.vm.load(sys.argv[1])))
        print(*generator.stream([5, 6], max_new_tokens=3))
        print(*sys.modules)"""
    command = [sys.executable, "-c", script, tmp_path / "model.rvm"]
    tokens, loaded = map(str.split, subprocess.check_output(command, text=True).splitlines())
    assert_greedy(model_of("llama"), [5, 6], list(map(int, tokens)))
    assert not {"torch", "llvmlite", "tokenizers", "relayvm.ir"} & set(loaded)
