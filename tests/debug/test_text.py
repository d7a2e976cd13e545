"""Nothing floods a prompt, and no name drives a terminal."""

import io
import re

import pytest
from rich.console import Console

import relayvm
from relayvm import debug, vm
from relayvm.debug.text import Table
from relayvm.ir.display import MAX_COLUMNS, MAX_LINES, highlighted
from tests.debug import models


def chain(length):
    steps = "".join(f"let %x{n + 1}_{'y' * 200} = exp(%x{n}_{'y' * 200});" for n in range(length))
    return relayvm.parse(f"def @main(%x0_{'y' * 200}: float32) {{ {steps} 1f }}")


def test_a_repr_is_short_and_print_is_whole():
    mod = chain(100)
    for shown in (mod, mod["main"], debug.find(mod), debug.passes(mod).diff(0, -1)):
        lines = repr(shown).split("\n")
        assert len(lines) == MAX_LINES
        assert max(map(len, lines)) <= MAX_COLUMNS
        assert f"{len(str(shown).splitlines()) - MAX_LINES + 1} more lines" in repr(shown)
    assert str(mod).count("exp(") == relayvm.pretty_print(mod).count("exp(") == 100
    relayvm.assert_structural_equal(relayvm.parse(str(mod)), mod)


def test_a_small_repr_is_the_whole_text():
    mod = relayvm.parse("def @main(%x: float32) { exp(%x) }")
    assert repr(mod) == str(mod).rstrip()
    assert repr(mod["main"].checked_type) == "fn (float32) -> float32"


def test_colours_change_no_text(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    mod = models.hostile()
    coloured = highlighted(str(mod), "code")
    assert "\x1b[35mdef\x1b[0m \x1b[33m@main\x1b[0m" in coloured
    assert re.sub(r"\x1b\[[0-9]+m", "", coloured) == str(mod)

    console = Console(file=io.StringIO(), force_terminal=True, width=300)
    console.print(mod)
    assert "\x1b[35mdef" in console.file.getvalue()
    monkeypatch.setenv("NO_COLOR", "1")
    assert highlighted(str(mod), "code") == str(mod)


def test_names_cannot_drive_a_terminal(capsys):
    mod = models.hostile()
    traced, kernel = debug.trace(mod, [models.X]), debug.kernel(mod, models.HOSTILE)
    stepper = debug.Stepper(vm.compile(mod), [models.X])
    results = [mod, debug.find(mod), debug.node(mod, models.HOSTILE), traced.summary(), kernel]
    results += [kernel.nest, kernel.relay, debug.kernels(mod), debug.passes(mod).diff(0, -1)]
    results += [stepper.break_at("script"), stepper.resume(), stepper.listing(), stepper.backtrace]
    for result in results:
        debug.show(result)
        assert "\x1b" not in repr(result) + str(result)
    assert "\x1b" not in capsys.readouterr().out
    assert len(str(debug.find(mod)).split("\n")) == 1 + len(debug.find(mod))


@pytest.mark.parametrize("columns", [60, 80, 100])
def test_a_table_narrows_its_widest_column(columns):
    table = Table([("start" + "-" * 90 + "end", "12", "short"), ("x", "3", "y")], right=[1])
    first, second = table._fitted(columns).split("\n")
    assert columns - 3 < len(first) <= columns
    assert re.fullmatch(r"start-+\.\.\.-+end  12  short", first)
    assert second.index("3") == first.index("2")
