"""How the time to print, parse and compile grows from 1,000 operators to 10,000.

python -m benchmarks.long_chains
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import relayvm as relay
from relayvm import vm

SHORT, LONG = 1_000, 10_000
WIDTH = 16


def elementwise(x: relay.Expr, position: int) -> relay.Expr:
    """Its kernels differ only in their constants."""
    return (relay.tanh(x), x + position / LONG, x * 0.5)[position % 3]


def layers(x: relay.Expr, position: int) -> relay.Expr:
    if position % 4:
        return (relay.nn.relu, relay.nn.softmax, relay.tanh)[position % 4 - 1](x)
    weight = np.random.default_rng(position).standard_normal((WIDTH, WIDTH), np.float32)
    return relay.nn.dense(x, relay.const(weight))


def stage_seconds(link: Callable[[relay.Expr, int], relay.Expr], length: int) -> list[float]:
    x = relay.var("x", shape=("n", WIDTH))
    last: relay.Expr = x
    for position in range(length):
        last = link(last, position)
    stages: tuple[Callable[[Any], Any], ...] = (relay.IRModule.astext, relay.parse, vm.compile)
    value, seconds = relay.IRModule.from_expr(relay.Function([x], last)), []
    for stage in stages:
        start = time.process_time()
        value = stage(value)
        seconds.append(time.process_time() - start)
    return seconds


def main() -> None:
    print("chain        operators   print   parse  compile    total  (processor seconds)")
    for link in (elementwise, layers):
        stage_seconds(link, 20)  # So that neither length pays for imports.
        totals = []
        for length in (SHORT, LONG):
            printing, parsing, compiling = seconds = stage_seconds(link, length)
            totals.append(sum(seconds))
            times = f"{printing:6.2f}  {parsing:6.2f}  {compiling:7.2f}  {totals[-1]:7.2f}"
            print(f"{link.__name__:11}  {length:9,}  {times}")
        print(f"{'':11}  {totals[1] / totals[0]:.1f} times as long")


if __name__ == "__main__":
    main()
