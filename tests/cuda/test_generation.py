"""A GPU generates the tokens of Transformers, and its host waits once for each."""

import queue
from functools import partial

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.frontend.generation.program import Decoder, generation_program
from relayvm.frontend.generation.settings import Settings
from relayvm.generation.batching import Scheduler
from relayvm.ir.infer import infer_types
from relayvm.ir.normal_form import to_normal_form
from relayvm.ops.random import fractions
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
from tests.generation.test_onnx_decoders import GROUPED, STANDARD, greedy, saved
from tests.precision.models import module, normal

SAMPLING = {
    "greedy": {},
    "temperature": {"temperature": 1.5, "seed": 1},
    "top_k": {"temperature": 2, "top_k": 9, "seed": 2},
    "top_p": {"temperature": 2, "top_p": 0.6, "seed": 3},
    "every token": {"temperature": 2, "top_k": 2**40, "top_p": 0.9, "seed": 5},
    "both": {"temperature": 2, "top_k": 40, "top_p": 0.8, "seed": 4},
}
each_sampling = pytest.mark.parametrize("how", SAMPLING.values(), ids=SAMPLING)
TABLE = normal(VOCABULARY, VOCABULARY)
# A model with few kernels. Its logits are a token's row of the table, plus the mean row so far.
SMALL = f"""def @main(
  %input_ids: Tensor[(batch, length), int64], %pads: Tensor[(batch), int64],
  %kept: Tensor[(kept), int64], %past: Tensor[(batch, t, {VOCABULARY}), float32],
  %table: Tensor[{TABLE.shape}, float32], output_names=["logits", "present"]
) {{
  let %rows = take(%table, %input_ids, axis=0, mode="raise");
  let %present = concatenate((%past, %rows), axis=1);
  (take(%rows, %kept, axis=1) + mean(%present, axis=[1], keepdims=True), %present)
}}"""
_executables = {}


def program_of(text, table):
    step = module(text, table=table).map_functions(to_normal_form)
    return generation_program(Decoder(infer_types(step), {"past": "present"}, {}), Settings({}))


def generator_of(gpu, family=None, cuda_graphs=False, **bits):
    if (key := (family, *bits.items())) not in _executables:
        _executables[key] = gpu.compile(
            module_of(family) if family else program_of(SMALL, TABLE), **bits
        )
    return relayvm.Generator(vm.VirtualMachine(_executables[key], cuda_graphs=cuda_graphs))


def small_logits(tokens):
    return TABLE[tokens[:, -1]] + TABLE[tokens].mean(1, float)


def expected(prompts, count, logits_of=small_logits, temperature=0, top_k=None, top_p=1, seed=0):
    """The new tokens, by sorting in NumPy."""
    tokens = np.array(prompts)
    for _ in range(count):
        logits = logits_of(tokens)
        chosen = logits.argmax(1)
        if temperature:
            odds = np.exp(logits / temperature)
            leaders = -np.sort(-odds)[:, :top_k]
            totals = leaders.cumsum(1)
            last = (totals >= totals[:, -1:] * top_p).argmax(1, keepdims=True)
            totals = (odds * (odds >= np.take_along_axis(leaders, last, 1))).cumsum(1)
            key = np.array([seed * 1000003 + tokens.shape[1]])
            draws = fractions.reference(key, (len(tokens), 1), "float32")
            chosen = (totals > draws * totals[:, -1:]).argmax(1)
        tokens = np.column_stack([tokens, chosen])
    return tokens[:, -count:].tolist()


def costs_of(driver, stream):
    """The stream's tokens, and what the driver does for each."""
    tokens, costs = [], []
    while None not in tokens:
        costs.append(counted(driver.state, lambda: tokens.append(next(stream, None))))
    return tokens[:-1], costs[:-1]


@each_sampling
@pytest.mark.parametrize("family", [None, pytest.param("llama", marks=pytest.mark.full)])
def test_a_token_of_a_stream_costs_one_wait_and_no_copy_of_the_cache(emulated, family, how):
    options = {"max_new_tokens": 6, "stop": (), **how}
    stream = generator_of(emulated, family).stream(prompt(5), **options)
    tokens, costs = costs_of(emulated.driver, stream)
    # The first token also makes a state.
    assert [x["waits"] + x["context_waits"] for x in costs] == [2, 1, 1, 1, 1, 1]
    assert {x["downloads"] for x in costs} == {1}
    assert max(x["uploaded_bytes"] + x["downloaded_bytes"] for x in costs[1:]) < 100
    # The second finds no room in the cache, and doubles it.
    position = 2 * 2 * 2 * 16 * 4 if family else TABLE[0].nbytes
    assert [x["device_copied_bytes"] / position for x in costs] == [5, 6, 1, 1, 1, 1]
    if family:
        assert tokens == list(relayvm.Generator(machine_of()).stream(prompt(5), **options))
    else:
        assert [tokens] == expected([prompt(5)], 6, **how)


@each_sampling
def test_a_step_of_a_batch_costs_one_wait(emulated, how):
    prompts, generator = [prompt(3), prompt(3, 1)], generator_of(emulated)

    def generate(count):
        found = generator.generate(prompts, max_new_tokens=count, stop=(), **how)
        assert found == expected(prompts, count, **how)

    short, long = (counted(emulated.driver.state, partial(generate, count)) for count in (1, 4))
    assert long["waits"] - short["waits"] == long["downloads"] - short["downloads"] == 3


@pytest.mark.full
def test_a_scheduler_leaves_the_logits_on_the_gpu(emulated):
    generator = generator_of(emulated, "llama")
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
        # The host checks a layer's choice of experts, and then fetches it.
        waits = 3 if family == "mixtral" else 1
        assert counted(gpu.driver.state, partial(next, stream))["waits"] == waits


@pytest.mark.full
@pytest.mark.parametrize(
    ("bits", "bound"), [({"precision": 16}, 0.05), ({"precision": 8, "weight_bits": 4}, None)]
)
def test_fewer_bits(gpu, bits, bound):
    generator, text = generator_of(gpu, "llama", **bits), prompt(40)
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
        assert (cost["waits"], cost["device_copied_bytes"]) == (1, 2 * 2 * 2 * 16 * 2)
    assert first == generator.generate([text], max_new_tokens=len(first), stop=())[0]


@pytest.mark.full
@pytest.mark.parametrize("attention", [GROUPED, STANDARD], ids=["genai", "standard"])
def test_an_onnx_decoder(gpu, attention, tmp_path):
    path, given = saved(tmp_path, attention), [3, 14, 15]
    generator = relayvm.Generator(gpu.machine(relayvm.import_generator(path)))
    stream = partial(generator.stream, given, max_new_tokens=4, stop=())
    assert list(stream()) == greedy(path, given, 4)
    if gpu.driver:
        assert [cost["waits"] for cost in costs_of(gpu.driver, stream())[1]] == [1] * 4


@pytest.mark.full
def test_a_stream_replays_as_graphs(gpu):
    stream = generator_of(gpu, "llama", cuda_graphs=True).stream(
        prompt(5), max_new_tokens=9, stop=()
    )
    assert_greedy(model_of("llama"), prompt(5), list(stream))


@pytest.mark.parametrize("how", [(0.0, 0, 1.0, 0), (1.0, 5, 0.5, 0), (1.0, 0, 0.5, 0)])
def test_logits_that_are_not_finite_fail_the_run(gpu, how):
    machine, logits = generator_of(gpu)._machine, np.zeros((2, VOCABULARY), "float32")
    logits[0, 7], logits[1, 3] = 99, np.nan
    assert machine.invoke("sample_row", logits, 0, 1, *how).numpy() == 7
    for name, *row in (("sample",), ("sample_row", 1)):
        with pytest.raises(relayvm.ExecutionError, match="not finite"):
            machine.invoke(name, logits, *row, 1, *how)


@pytest.mark.full
@each_sampling
def test_a_large_vocabulary_is_sampled_as_a_small_one(gpu, how):
    """The logits are a constant here, since a table of them would be too large."""
    row = normal(151_936) * 4
    text = SMALL.replace(f"t, {VOCABULARY}", "t, 1").replace(str(TABLE.shape), f"({len(row)}, 1)")
    text = text.replace("+ mean(%present, axis=[1], keepdims=True)", "* 0f + squeeze(%table)")
    if "large" not in _executables:
        _executables["large"] = gpu.compile(program_of(text, row[:, None]))
    generator = relayvm.Generator(vm.VirtualMachine(_executables["large"]))
    tokens = list(generator.stream([5], max_new_tokens=2, stop=(), **how))
    assert [tokens] == expected([[5]], 2, lambda tokens: row[None].astype(float), **how)
