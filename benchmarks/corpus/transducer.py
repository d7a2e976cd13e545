"""Greedy decoding of a speech transducer, with loops written as each exporter needs them.

The decoder writes tokens for a frame of sound until it predicts a blank, then takes the next frame.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.corpus import data
from benchmarks.engines import Feed


def transducer(path: Path, *, dynamo: bool) -> list[Feed]:
    torch.manual_seed(0)
    feeds = [{"frames": data.noise(count, (count, 320))} for count in (100, 17, 1)]
    axes = {"frames": {0: "count"}}
    if dynamo:
        decoder, settings = _FunctionalDecoder(), {"dynamic_shapes": axes}
    else:
        decoder, settings = torch.jit.script(_Decoder()), {"dynamic_axes": axes}
    sample = (torch.from_numpy(feeds[1]["frames"]),)
    names = {"input_names": ["frames"], "output_names": ["tokens", "state"]}
    with torch.no_grad():
        torch.onnx.export(decoder.eval(), sample, path, dynamo=dynamo, **names, **settings)
    return feeds


class _Decoder(nn.Module):  # type: ignore[misc]
    """Nested loops, a `break` and a growing list, for TorchScript. Token 0 is the blank."""

    def __init__(self) -> None:
        super().__init__()
        self.width, self.most_per_frame = 320, 3
        self.embedding = nn.Embedding(29, self.width)
        self.predictor = nn.GRUCell(self.width, self.width)
        self.joint = nn.Linear(self.width, 29)
        self.joint.bias.data[0] = 0.8  # Makes blanks common, as they are in speech.

    def choose(self, frame: Tensor, state: Tensor) -> Tensor:
        return self.joint(torch.tanh(frame + state)).argmax(dim=1)

    def predict(self, word: Tensor, state: Tensor) -> Tensor:
        """The same as `self.predictor`, which the legacy exporter cannot take from a script."""
        cell = self.predictor
        new = nn.functional.linear(word, cell.weight_ih, cell.bias_ih).view(3, -1)
        old = nn.functional.linear(state, cell.weight_hh, cell.bias_hh).view(3, -1)
        gates = torch.sigmoid(new[:2] + old[:2])
        return (1 - gates[1]) * torch.tanh(new[2] + gates[0] * old[2]) + gates[1] * state

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.zeros(1, self.width)
        tokens = [torch.zeros(1, dtype=torch.int64)]
        for time in range(frames.size(0)):
            for _ in range(self.most_per_frame):
                token = self.choose(frames[time], state)
                if bool(token == 0):
                    break
                tokens.append(token)
                state = self.predict(self.embedding(token), state)
        return torch.cat(tokens), state


class _FunctionalDecoder(_Decoder):
    """One `while_loop`, for dynamo. It fills a table of frames by tokens, with blanks left in."""

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        def unfinished(time: Tensor, *_: Tensor) -> Tensor:
            return (time < frames.size(0)).squeeze(0)

        def step(time: Tensor, slot: Tensor, table: Tensor, state: Tensor) -> Any:
            token = self.choose(frames[time], state)
            moves_on = (token == 0) | (slot + 1 == self.most_per_frame)
            return (
                time + moves_on.long(),
                torch.where(moves_on, 0, slot + 1),
                table.index_put((time, slot), token),
                torch.where(token == 0, state, self.predictor(self.embedding(token), state)),
            )

        time, slot = torch.zeros(1, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)
        table = torch.zeros(frames.size(0), self.most_per_frame, dtype=torch.int64)
        start = (time, slot, table, torch.zeros(1, self.width))
        _, _, table, state = torch.while_loop(unfinished, step, start)
        return table[table != 0], state
