"""Beam search over a small recurrent language model, compiled whole, with its exit test."""

from typing import Any

import numpy as np

import relayvm
from relayvm import vm

Array = np.ndarray[Any, Any]

VOCABULARY, HIDDEN = 12, 32
END = 0  # The token that ends a sentence.

SHAPES = {
    "embedding": (VOCABULARY, HIDDEN),
    "recurrence": (HIDDEN, HIDDEN),
    "projection": (VOCABULARY, HIDDEN),
}

PROGRAM = """
// The best continuations of the token %first, a row each, and their log-probabilities.
def @main(%first: int32, %width: int32, %most_steps: int32) {
  let %state = zeros(shape=[1, 32], dtype="float32");
  let %score = zeros(shape=[1], dtype="float32");
  @search(reshape(%first, newshape=[1, 1]), %score, %state, %width, %most_steps)
}

// Both the number of beams and their length change from step to step.
def @search(
  %tokens: Tensor[(beams, length), int32],
  %scores: Tensor[(beams), float32],
  %states: Tensor[(beams, 32), float32],
  %width: int32,
  %steps_left: int32
) -> (Tensor[(?, ?), int32], Tensor[(?), float32]) {
  let %last = take(%tokens, -1, axis=1, mode="wrap");
  let %has_ended = equal(%last, 0);
  if (logical_or(all(%has_ended), %steps_left <= 0)) {
    (%tokens, %scores)
  } else {
    let %seen = take(meta[embedding][0], %last, axis=0);
    let %next = tanh(%seen + nn.dense(%states, meta[recurrence][0]));
    let %likely = nn.log_softmax(nn.dense(%next, meta[projection][0]));

    // A beam that has ended can only end again, at no cost.
    let %gains = where(expand_dims(%has_ended, axis=1), meta[after_end][0], %likely);
    let %totals = reshape(expand_dims(%scores, axis=1) + %gains, newshape=[-1]);
    let %best = dyn.topk(%totals, %width);

    let %parents = %best.1 / 12;
    let %chosen = expand_dims(mod(%best.1, 12), axis=1);
    let %longer = concatenate((take(%tokens, %parents, axis=0), %chosen), axis=1);
    @search(%longer, %best.0, take(%next, %parents, axis=0), %width, %steps_left - 1)
  }
}
"""


def random_weights(random: np.random.Generator) -> dict[str, Array]:
    return {name: random.standard_normal(shape, np.float32) / 2 for name, shape in SHAPES.items()}


def compile_model(weights: dict[str, Array]) -> vm.Executable:
    after_end = np.where(np.arange(VOCABULARY) == END, 0, -np.inf)
    arrays = weights | {"after_end": after_end}
    constants = {name: [relayvm.const(value, "float32")] for name, value in arrays.items()}
    return vm.compile(relayvm.parse(PROGRAM, init_meta_table=constants))


def main() -> None:
    machine = vm.VirtualMachine(compile_model(random_weights(np.random.default_rng(0))))
    for first in (3, 7, 11):
        tokens, scores = machine.run(first=first, width=3, most_steps=100)
        print(f"After token {first}, the search took {tokens.shape[1] - 1} steps:")
        for row, score in zip(tokens.numpy(), scores.numpy(), strict=True):
            print(f"{score:8.2f}  {' '.join(map(str, np.trim_zeros(row, 'b')))}")


if __name__ == "__main__":
    main()
