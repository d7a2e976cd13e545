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

    def check(self, result: Any, tolerance: float = TOLERANCE) -> float:
        """Returns the relative error of the worst output."""
        outputs = arrays_of(result)
        if len(outputs) != len(self.answers):
            raise WrongAnswerError(f"there are {len(outputs)} outputs, not {len(self.answers)}")
        pairs = enumerate(zip(outputs, self.answers, strict=True))
        return max(_error(f"output {i}", got, want, tolerance) for i, (got, want) in pairs)


def save_tolerance(folder: Path, tolerance: float) -> None:
    (folder / "tolerance").write_text(f"{tolerance:.2e}\n", encoding="ascii")


def load_tolerance(folder: Path) -> float:
    return float((folder / "tolerance").read_text(encoding="ascii"))


def _error(name: str, got: Array, want: Array, tolerance: float) -> float:
    if got.dtype != want.dtype or got.shape != want.shape:
        types = f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        raise WrongAnswerError(f"{name} is {types}")
    if not np.issubdtype(want.dtype, np.floating):
        if wrong := np.count_nonzero(got != want):
            raise WrongAnswerError(f"{name} differs in {wrong} of {want.size} elements")
        return 0.0
    error, norm = (np.sqrt(np.square(x, dtype=np.float64).sum()) for x in (got - want, want))
    if not error <= tolerance * norm:
        raise WrongAnswerError(f"{name} is off by {error:.2g} in a norm of {norm:.2g}")
    return float(error / norm) if error else 0.0
