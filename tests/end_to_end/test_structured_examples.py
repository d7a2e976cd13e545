"""The examples that recurse over a tree and that search, against NumPy and PyTorch."""

import numpy as np
import pytest

from examples import beam_search, tree_lstm
from relayvm import ExecutionError, vm


def prepared(example):
    weights = example.random_weights(np.random.default_rng(0))
    return weights, vm.VirtualMachine(vm.load(example.compile_model(weights).save()))


@pytest.fixture(scope="module")
def encoder():
    return prepared(tree_lstm)


@pytest.fixture(scope="module")
def searcher():
    return prepared(beam_search)


def sentences():
    random = np.random.default_rng(1)
    yield from (tree_lstm.random_sentence(random, length) for length in (1, 2, 9, 60))
    words, _ = tree_lstm.random_sentence(random, 7)
    yield words, vm.ADT("Word", [6, [vm.ADT("Word", [leaf, []]) for leaf in range(6)]])


def test_the_tree_lstm_agrees_with_numpy(encoder):
    weights, machine = encoder
    for words, parse in sentences():
        expected = tree_lstm.in_numpy(weights, words, parse)
        np.testing.assert_allclose(machine.run(words, parse).numpy(), expected, atol=1e-5)


def test_the_tree_lstm_agrees_with_pytorch(encoder):
    torch = pytest.importorskip("torch")
    from benchmarks.tree_lstm import in_torch

    weights, machine = encoder
    tensors = {name: torch.from_numpy(value) for name, value in weights.items()}
    for words, parse in sentences():
        expected = in_torch(tensors, torch.from_numpy(words), parse)
        np.testing.assert_allclose(machine.run(words, parse).numpy(), expected, atol=1e-5)


def test_on_a_chain_the_tree_lstm_is_pytorchs_lstm(encoder):
    torch = pytest.importorskip("torch")
    weights, machine = encoder
    words, _ = tree_lstm.random_sentence(np.random.default_rng(1), 400)
    chain = []
    for position in range(len(words)):
        chain = [vm.ADT("Word", [position, chain])]

    def reordered(gates):
        i, o, u, f = np.split(gates, 4)
        return torch.from_numpy(np.concatenate([i, f, u, o]))

    lstm = torch.nn.LSTM(tree_lstm.INPUT, tree_lstm.HIDDEN).requires_grad_(False)
    lstm.weight_ih_l0[:] = reordered(weights["from_word"])
    lstm.weight_hh_l0[:] = reordered(np.vstack([weights["from_children"], weights["to_forget"]]))
    lstm.bias_ih_l0[:], lstm.bias_hh_l0[:] = reordered(weights["bias"]), 0
    expected = lstm(torch.from_numpy(words))[0][-1]
    np.testing.assert_allclose(machine.run(words, chain[0]).numpy(), expected, atol=1e-5)


def test_a_word_outside_the_sentence_fails_the_run(encoder):
    with pytest.raises(ExecutionError, match="index 2 is out of range"):
        encoder[1].run(np.zeros((2, tree_lstm.INPUT), "float32"), vm.ADT("Word", [2, []]))


def plain_search(library, weights, first, width, most_steps):
    """One beam at a time, in NumPy or PyTorch. A beam is its score, tokens and state."""
    embedding, recurrence, projection = (
        library.asarray(weights[name].astype("float64")) for name in beam_search.SHAPES
    )

    def continuations(score, tokens, state):
        if tokens[-1] == beam_search.END:
            return [(score, [*tokens, beam_search.END], state)]
        state = library.tanh(embedding[tokens[-1]] + recurrence @ state)
        odds = library.exp(projection @ state)
        gains = library.log(odds / odds.sum()).tolist()
        return [(score + gain, [*tokens, token], state) for token, gain in enumerate(gains)]

    beams = [(0.0, [first], 0 * embedding[0])]
    for _ in range(most_steps):
        if all(tokens[-1] == beam_search.END for _, tokens, _ in beams):
            break
        longer = [found for beam in beams for found in continuations(*beam)]
        beams = sorted(longer, key=lambda beam: -beam[0])[:width]
    return [tokens for _, tokens, _ in beams], [score for score, _, _ in beams]


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_the_search_finds_the_same_beams_and_stops_at_the_same_step(searcher, library):
    library = pytest.importorskip(library)
    weights, machine = searcher
    steps = []
    for case in [(3, 3, 100), (7, 3, 100), (7, 1, 6), (5, 4, 2), (5, 4, 0), (0, 2, 9)]:
        tokens, scores = machine.run(*case)
        expected_tokens, expected_scores = plain_search(library, weights, *case)
        assert tokens.numpy().tolist() == expected_tokens
        np.testing.assert_allclose(scores.numpy(), expected_scores, rtol=1e-4)
        steps.append(tokens.shape[1] - 1)
    assert 0 < steps[0] != steps[1] < 100 and steps[0] < 100, "the data should decide the exit"


@pytest.mark.parametrize(("example", "lines"), [(tree_lstm, 5), (beam_search, 12)])
def test_the_scripts_run(capsys, example, lines):
    example.main()
    assert len(capsys.readouterr().out.splitlines()) == lines
