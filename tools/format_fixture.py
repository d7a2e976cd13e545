"""Writes the test fixture for the current format version: `python -m tools.format_fixture`.

Once a version has been released, its file stays as it is, and every later loader must run it.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

import relayvm
from relayvm.serialize.layout import VERSION

FOLDER = Path(__file__).parents[1] / "tests" / "fixtures"
PATH = FOLDER / f"version{VERSION}.rvm"

# The least that each architecture needs, so that the file runs wherever relayvm does.
TARGETS = ("llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v3", "llvm -mtriple=aarch64-linux-gnu")

WEIGHT = (np.arange(16, dtype=np.float32).reshape(4, 4) - 7) / 16

TEXT = """
type Tree { Leaf(Tensor[(4), float32]), Node(Tree, Tree) }

def @main(%x: Tensor[(steps, 4), float32], %weight: Tensor[(4, 4), float32]) {
  let %steps = take(shape_of(%x, dtype="int64"), 0);
  let %loop = fn (%t: int64, %state: Tensor[(1, 4), float32]) -> Tensor[(1, 4), float32] {
    if (%t < %steps) {
      %loop(%t + 1i64, tanh(nn.matmul(%state, %weight) + take(%x, %t, axis=0, mode="fast")))
    } else {
      %state
    }
  };
  (%loop(0i64, zeros(shape=[1, 4], dtype="float32")), argwhere(%x > 0f))
}

def @fold(%tree: Tree) -> Tensor[(4), float32] {
  match (%tree) {
    Leaf(%value) => %value,
    Node(%left, %right) => @fold(%left) - @fold(%right),
  }
}

def @accumulator(%start: float64) {
  let %total = ref(%start);
  fn (%angle: float64) {
    ref_write(%total, ref_read(%total) + sin(%angle));
    ref_read(%total)
  }
}

def @pick(%x: Tensor[(n), int64], %index: int64) {
  take(%x, %index, mode="fast")
}
"""


def main() -> None:
    PATH.write_bytes(relayvm.vm.compile(relayvm.parse(TEXT), TARGETS, {"weight": WEIGHT}).save())
    print(f"Wrote {PATH}: {PATH.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
