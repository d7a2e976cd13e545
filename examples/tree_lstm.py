"""A child-sum Tree-LSTM: one compiled program that recurses over any sentence's parse tree."""

from typing import Any

import numpy as np

import relayvm
from relayvm import vm

Array = np.ndarray[Any, Any]

INPUT, HIDDEN = 300, 150

# The gates are in the order input, output, update, forget.
SHAPES = {
    "from_word": (4 * HIDDEN, INPUT),
    "bias": (4 * HIDDEN,),
    "from_children": (3 * HIDDEN, HIDDEN),
    "to_forget": (HIDDEN, HIDDEN),
}

PROGRAM = """
type List[A] { Cons(A, List[A]), Nil }

// A word's position in the sentence, and the words that depend on it.
type Parse { Word(int32, List[Parse]) }

// The hidden state of the root.
def @main(%words: Tensor[(n, 300), float32], %parse: Parse) {
  // What the words give to the gates does not depend on the tree, so it is one product.
  let %inputs = nn.dense(%words, meta[from_word][0]) + meta[bias][0];
  @encode(%inputs, %parse).0
}

// A word's hidden state and memory cell.
def @encode(%inputs: Tensor[(n, 600), float32], %parse: Parse)
    -> (Tensor[(150), float32], Tensor[(150), float32]) {
  match (%parse) {
    Word(%position, %children) => {
      let %input = split(take(%inputs, %position, axis=0, mode="fast"), indices_or_sections=[450]);
      let %zero = zeros(shape=[150], dtype="float32");
      let %sums = @sum_children(%inputs, %children, %input.1, %zero, %zero);
      let %recalled = nn.dense(%sums.0, meta[from_children][0]);
      let %gates = split(%input.0 + %recalled, indices_or_sections=3);
      let %cell = sigmoid(%gates.0) * tanh(%gates.2) + %sums.1;
      (sigmoid(%gates.1) * tanh(%cell), %cell)
    },
  }
}

// Adds each child's hidden state to %hidden, and what is not forgotten of its cell to %kept.
def @sum_children(
  %inputs: Tensor[(n, 600), float32],
  %children: List[Parse],
  %forget_input: Tensor[(150), float32],
  %hidden: Tensor[(150), float32],
  %kept: Tensor[(150), float32]
) -> (Tensor[(150), float32], Tensor[(150), float32]) {
  match (%children) {
    Cons(%child, %others) => {
      let %state = @encode(%inputs, %child);
      let %forget = sigmoid(%forget_input + nn.dense(%state.0, meta[to_forget][0]));
      @sum_children(%inputs, %others, %forget_input, %hidden + %state.0, %kept + %forget * %state.1)
    },
    Nil => (%hidden, %kept),
  }
}
"""


def random_weights(random: np.random.Generator) -> dict[str, Array]:
    return {name: random.standard_normal(shape, np.float32) / 16 for name, shape in SHAPES.items()}


def random_sentence(random: np.random.Generator, length: int) -> tuple[Array, vm.ADT]:
    """Word vectors, and a tree over them."""

    def parse(start: int, end: int) -> vm.ADT:
        head = int(random.integers(start, end))
        sides = [(start, head), (head + 1, end)]
        return vm.ADT("Word", [head, [parse(*side) for side in sides if side[0] < side[1]]])

    return random.standard_normal((length, INPUT), np.float32), parse(0, length)


def compile_model(weights: dict[str, Array]) -> vm.Executable:
    constants = {name: [relayvm.const(value)] for name, value in weights.items()}
    return vm.compile(relayvm.parse(PROGRAM, init_meta_table=constants))


def in_numpy(weights: dict[str, Array], words: Array, parse: vm.ADT) -> Array:
    def sigmoid(x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))

    def encode(word: vm.ADT) -> tuple[Array, Array]:
        position, children = word
        states = [encode(child) for child in children]
        i, o, u, f = np.split(weights["from_word"] @ words[position] + weights["bias"], 4)
        total = sum((hidden for hidden, _ in states), np.zeros(HIDDEN))
        i, o, u = np.array([i, o, u]) + (weights["from_children"] @ total).reshape(3, HIDDEN)
        kept = sum(sigmoid(f + weights["to_forget"] @ hidden) * cell for hidden, cell in states)
        cell = sigmoid(i) * np.tanh(u) + kept
        return sigmoid(o) * np.tanh(cell), cell

    return encode(parse)[0]


def main() -> None:
    random = np.random.default_rng(0)
    weights = random_weights(random)
    machine = vm.VirtualMachine(compile_model(weights))
    print("words  difference from NumPy")
    for length in (1, 5, 20, 200):
        words, parse = random_sentence(random, length)
        hidden = machine.run(words, parse).numpy()
        print(f"{length:>5}  {np.abs(hidden - in_numpy(weights, words, parse)).max():.1e}")


if __name__ == "__main__":
    main()
