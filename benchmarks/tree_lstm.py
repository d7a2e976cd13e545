"""The Tree-LSTM example against the same steps in PyTorch eager, on one thread.

Our time includes passing each tree in from Python.

python -m benchmarks.tree_lstm
"""

import numpy as np
import torch
from torch.nn.functional import linear

from benchmarks.minima import best_seconds
from examples.tree_lstm import HIDDEN, compile_model, random_sentence, random_weights
from relayvm import vm

LENGTHS = (5, 20, 60)
SENTENCES = 5


def in_torch(weights: dict[str, torch.Tensor], words: torch.Tensor, parse: vm.ADT) -> torch.Tensor:
    inputs = linear(words, weights["from_word"], weights["bias"])
    from_children, to_forget = weights["from_children"], weights["to_forget"]
    zero = torch.zeros(HIDDEN)

    def encode(word: vm.ADT) -> tuple[torch.Tensor, torch.Tensor]:
        position, children = word.fields
        gate_input, forget_input = inputs[position].split(3 * HIDDEN)
        total, kept = zero, zero
        for hidden, cell in map(encode, children):
            forget = torch.addmv(forget_input, to_forget, hidden).sigmoid()
            total, kept = total + hidden, torch.addcmul(kept, forget, cell)
        i, o, u = torch.addmv(gate_input, from_children, total).chunk(3)
        cell = torch.addcmul(kept, i.sigmoid(), u.tanh())
        return o.sigmoid() * cell.tanh(), cell

    with torch.inference_mode():
        return encode(parse)[0]


def main() -> None:
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    weights = random_weights(random)
    machine = vm.VirtualMachine(compile_model(weights), threads=1)
    tensors = {name: torch.from_numpy(value) for name, value in weights.items()}

    def compare(length: int) -> dict[str, float]:
        ours = [random_sentence(random, length) for _ in range(SENTENCES)]
        theirs = [(torch.from_numpy(words), parse) for words, parse in ours]
        expected = in_torch(tensors, *theirs[0])
        np.testing.assert_allclose(machine.run(*ours[0]).numpy(), expected, atol=1e-5)
        rivals = {
            "relayvm": lambda: [machine.run(*sentence) for sentence in ours],
            "torch": lambda: [in_torch(tensors, *sentence) for sentence in theirs],
        }
        return best_seconds(rivals, rounds=30)

    print("words  microseconds a word  PyTorch  speed-up")
    for length in LENGTHS:
        seconds = compare(length)
        ours, peer = (1e6 * seconds[name] / (SENTENCES * length) for name in ("relayvm", "torch"))
        print(f"{length:5}  {ours:19.1f}  {peer:7.1f}  {peer / ours:8.1f}")


if __name__ == "__main__":
    main()
