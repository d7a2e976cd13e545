"""A case is one call's inputs and right answers, kept in a `.npz` file beside its model."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import Array, Feed, arrays_of

COUNT = 3

# On the norm of the error over the norm of the answer. It allows for sums taken in any order.
TOLERANCE = 1e-4


class WrongAnswerError(Exception):
    pass


@dataclass
class Case:
    inputs: Feed
    answers: list[Array]

    @staticmethod
    def load(folder: Path, number: int) -> Case:
        with np.load(folder / f"case{number}.npz") as file:
            inputs = {key.removeprefix("in/"): file[key] for key in file if key.startswith("in/")}
            return Case(inputs, [file[f"out/{i}"] for i in range(len(file) - len(inputs))])

    def save(self, folder: Path, number: int) -> None:
        members: dict[str, Any] = {f"in/{name}": array for name, array in self.inputs.items()}
        members.update((f"out/{i}", array) for i, array in enumerate(self.answers))
        np.savez(folder / f"case{number}.npz", **members)

    def check(self, result: Any, tolerance: float = TOLERANCE) -> None:
        outputs = arrays_of(result)
        if len(outputs) != len(self.answers):
            raise WrongAnswerError(f"there are {len(outputs)} outputs, not {len(self.answers)}")
        for index, (got, want) in enumerate(zip(outputs, self.answers, strict=True)):
            if fault := _difference(got, want, tolerance):
                raise WrongAnswerError(f"output {index} {fault}")


def _difference(got: Array, want: Array, tolerance: float) -> str | None:
    if got.dtype != want.dtype or got.shape != want.shape:
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if not np.issubdtype(want.dtype, np.floating):
        wrong = np.count_nonzero(got != want)
        return f"differs in {wrong} of {want.size} elements" if wrong else None
    error, norm = (np.sqrt(np.square(x, dtype=np.float64).sum()) for x in (got - want, want))
    return None if error <= tolerance * norm else f"is off by {error:.2g} in a norm of {norm:.2g}"
