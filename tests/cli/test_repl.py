import os
import sys
import time
from pathlib import Path

import numpy as np
import pexpect
import pyte
import pytest

import relayvm
from relayvm import vm
from relayvm.cli.repl.commands import COMMANDS
from relayvm.cli.repl.entries import is_unfinished
from tests.debug import models as debug_models
from tests.end_to_end import models

ROOT = Path(relayvm.__file__).parent.parent
COLUMNS, ROWS = 80, 24
UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"


def test_values_and_types(script):
    assert script("""
        1 + 2
        let %x = ones(shape=[2], dtype="float32"); let %y = %x * 1.5f;
        (%y, %x < %y);
        :type split(%y, indices_or_sections=2)
        // Only a comment.
        /* One of two lines,
           with a ( in it. */
        #[version = "0.0.5"]
        type Shape { Dot, Box(int32) }
        def @area(%s: Shape)
          -> int32 {

          match (%s) { Dot => 0, Box(%side) => %side * %side }
        }
        if (@area(Dot) == 0) { @area(Box(4)) }
        else { 0 }
        let %id = fn[T](%a: T) { %a }
        let %cell = ref(%id(1))
        ref_write(%cell, 7)
        (%id(True), ref_read(%cell))
        :prelude
        @map(fn (%n: int32) { Box(%n) }, Cons(1, Cons(2, Nil)))
        :quit
        9
    """) == (
        [
            "3 : int32",
            "%x: Tensor[(2), float32] = [1.0, 1.0]",
            "%y: Tensor[(2), float32] = [1.5, 1.5]",
            "([1.5, 1.5], [True, True]) : (Tensor[(2), float32], Tensor[(2), bool])",
            "(Tensor[(1), float32], Tensor[(1), float32])",
            "type Shape",
            "@area: fn (Shape[]) -> int32",
            "16 : int32",
            "%id: fn [T](T) -> T = <function>",
            "%cell: ref(int32) = <reference>",
            "() : ()",
            "(True, 7) : (bool, int32)",
            "[Box(1), Box(2)] : List[Shape[]]",
        ],
        "",
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("1 +\n %nope", "input:2:2: %nope is not defined here\n   %nope\n   ^"),
        ("@f(1f)", "argument 0 of f must be int32"),
        ("let %x = 1 / 0", "by zero\n  at input:1:12"),
        ("def @f(%n: int32) { %n + 1f }", "f:1:24"),
        ("def @f(%n: float32) { %n }", "in @main"),
        ("def @f(%n: int32) {\n:type 1", "the text ends"),
        ("type Box { Other }", "@open uses the type Box"),
        (":lod x", "did you mean :load?"),
        (":load missing.onnx", "missing.onnx: No such file"),
        (":node", "the command is :node NODE"),
        (':node "x', "no closing quotation"),
        (":inputs x=1.5", 'input "x"'),
        (":inputs y=1", "unknown input"),
        (":show 99", "the stages are 0 to"),
        (":kernel 0 ptx", "relay, nest, llvm, assembly"),
        (":value x 3", "are 0 to 0"),
        (":registers", "has not been started"),
        (":break nowhere", "no instruction comes from"),
        (":set opt_level 9", "0, 1, 2 or 3"),
        (":set target quantum", "quantum"),
        (":save a.txt", "must end in .rly"),
        (":write nowhere/a.txt", "there is no folder nowhere"),
    ],
)
def test_a_mistake_loses_nothing(script, mistake, message):
    output, errors = script(f"""def @f(%n: int32) {{ %n * 2 }}
def @main(%x: int32) {{ @f(%x) }}
type Box {{ Box }} def @open() {{ Box }}
let %x = 21
{mistake}
:run""")
    assert message in errors
    assert errors.endswith("the script had 1 mistake\n")
    assert output[-1] == "output_0: int32 42"


def test_a_new_definition_or_input_replaces_what_was_remembered(script):
    output, _ = script("""def @f(%n: int32) { %n * 2 }
        def @main(%x: int32) { let %y = @f(%x); %y }
        let %x = 5
        :value y
        :run
        def @f(%n: int32) { %n * 3 }
        :value y
        :run
        :inputs x=6
        :value y""")
    assert [line.split()[-1] for line in output[3:] if line[0] != "@"] == (
        ["10", "10", "15", "15", "6", "18"]
    )


def test_a_script_as_windows_saves_it(script):
    assert script("def @f() {\r\n 1 }\r\n:t @f()\r\n", encoding="utf-8-sig")[0][-1] == "int32"
    assert "save it as UTF-8" in script("1 + 2\n", encoding="utf-16")[1]


def test_every_command_works_on_a_model(script):
    inputs = models.encoder_inputs()
    np.savez("in.npz", **inputs)
    lines = {
        ":help": ":backtrace",
        ":help break": ":break [FUNCTION|NODE]",
        ":load encoder.onnx batch=5": "int64[5, 1]",
        ":inputs in.npz": "int64[2, 3]",
        ":inputs bias=[1, 2, 3, 4]": "float32[4] [1, 2, 3, 4]",
        ":run": "vectors: float32[2, 3, 4]",
        ":type %ids": "Tensor[(2, 3), int64]",
        ":show @main": 'span="word_embeddings"',
        ":show FuseOps": "Primitive=1",
        ":find take": "word_embeddings  take",
        ":node word": "value     vectors",
        ":trace": "Traced",
        ":value word_embeddings": f"{models.TABLE[inputs['ids']].max():.6g}",
        ":nan": "There is no NaN or infinity.",
        ":check": "relayvm and ONNX Runtime agree",
        ":compare": "agree",
        ":passes": "FuseOps",
        ":diff FuseOps": "+++ ",
        ":plan": "launch",
        ":budget 1e-2": "within the tolerance of 0.01",
        ":budget off": "",
        ":kernel": "pooled",
        ":kernel total assembly": "ret",
        ":bytecode @main": "invoke_kernel",
        ":profile": "word_embeddings",
        ":draw graph.dot profile total": "Wrote graph.dot",
        ":start": "@main:0 ",
        ":step": "@main:1 ",
        ":next": "@main:2 ",
        ":break 4": "@main:4 ",
        ":break word_embeddings": "invoke_kernel",
        ":clear 4": "",
        ":continue": "kernel=take",
        ":list": "*->",
        ":registers r0": "int64[2, 3]",
        ":backtrace": "word_embeddings",
        ":finish": "Finished",
        ":set opt_level 0": "opt_level    0",
        ":save all.rvm": "Wrote",
        ":cut total from weighted": "def @main(%weighted",
        ":write part.rly": "",
        ":prelude": "",
        ":save all.rly": "Wrote",
        ":reset": "",
        ":quit": "",
    }
    output, errors = script("\n7777\n".join(lines))
    assert errors == ""
    shown = "\n".join(output).split("7777 : int32")
    for (line, wanted), text in zip(lines.items(), shown, strict=True):
        assert " ".join(wanted.split()) in " ".join(text.split()), line
    assert {line.split()[0][1:] for line in lines} == set(COMMANDS)
    models.assert_encoded(vm.VirtualMachine(vm.load("all.rvm")).run(**inputs)[0], inputs)
    assert "map" in relayvm.import_model("all.rly")
    assert " us, " in Path("graph.dot").read_text()


def test_the_last_result_is_written_whole(script):
    assert script(":cut word_embeddings\n:write part.rly", "encoder.onnx")[1] == ""
    part = vm.VirtualMachine(vm.compile(relayvm.import_model("part.rly")))
    np.testing.assert_array_equal(part.run([[3, 5]]), models.TABLE[None, [3, 5]])


def test_a_compiled_file(script):
    output, errors = script(":b @loop\n:c\n:c\n:bt\n:clear\n:c\n:passes", "counter.rvm trips=4 n=2")
    assert output[-1] == "Finished: int64[2] [7, 7]"
    assert any(line.startswith("@loop:") for line in output)
    assert "a compiled file holds no Relay" in errors
    assert script("def @main() { 5 }\n:run", "counter.rvm")[0][-1] == "output_0: int32 5"


def test_a_failed_run_shows_its_calls(script):
    text = "def @f(%n: int32) { 1 / %n }\ndef @main() { @f(0) + 1 }\n:run"
    assert [line.split()[-1] for line in script(text)[1].splitlines()[-3:-1]] == [
        "main:1:15",
        "f:1:23",
    ]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("add(1,", True),
        ("let %x =", True),
        ("1 /* (", True),
        ("def @f() -> int32", True),
        ("type T", True),
        ("if (True) { 1 } else if (False) { 2 }", True),
        ('fatal[int32]("(") // {', False),
        ("extern type T", False),
        ("1)", False),
        (":find (", False),
    ],
)
def test_whether_more_lines_must_follow(text, wanted):
    assert is_unfinished(text) == wanted


class Terminal:
    """`relayvm repl` on a pseudo-terminal, and the screen that a user would see."""

    def __init__(self, folder, *arguments):
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self._stream = pyte.Stream(self.screen)
        env = {
            **os.environ,
            "TERM": "xterm",
            "XDG_STATE_HOME": str(folder),
            "PYTHONPATH": str(ROOT),
        }
        for name in ("NO_COLOR", "COLUMNS", "LINES"):
            env.pop(name, None)
        command = ["-m", "relayvm", "repl", *arguments]
        self.process = pexpect.spawn(
            sys.executable,
            command,
            cwd=folder,
            env=env,
            dimensions=(ROWS, COLUMNS),
            encoding="utf8",
        )
        self.process.delaybeforesend = None
        self.screen.write_process_input = self.process.send

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.text
            try:
                self._stream.feed(self.process.read_nonblocking(65536, timeout=0.1))
            except pexpect.TIMEOUT:
                continue

    def type(self, keys, ending):
        self.process.send(keys)
        self.wait(lambda: self.text.endswith(ending))

    def colour_of(self, word):
        row = max(n for n, line in enumerate(self.screen.display) if word in line)
        return self.screen.buffer[row][self.screen.display[row].index(word)].fg


def test_on_a_terminal(tmp_path):
    steps = "".join(f"let %step{n} = exp(%x);\n" for n in range(50))
    (tmp_path / "long.rly").write_text(f"def @main(%x: float32) {{ {steps} %step7 }}")
    terminal = Terminal(tmp_path, "long.rly")
    try:
        terminal.type("", "skips this\nrelay>")

        # An open bracket continues the entry, which is coloured as it is typed.
        terminal.type("def @spin(%n: int32) -> int32 {\r", "   ...")
        terminal.type("if (%n == 0) { 7 } else { @spin(%n) } }\r", "-> int32\nrelay>")
        assert (terminal.colour_of("def"), terminal.colour_of("%n")) == ("magenta", "cyan")

        # Neither a mistake, nor Ctrl-C in a run or in a line, loses the definition.
        terminal.type("@spin(\r", "   ...")
        terminal.type("\r", "^\nrelay>")
        terminal.type("@spin(1)\r", "relay> @spin(1)")
        terminal.wait(terminal.process.getecho)  # The prompt has handed the terminal back.
        time.sleep(0.5)
        terminal.type(CTRL_C, "Interrupted.\nrelay>")
        terminal.type("half typed" + CTRL_C, "half typed\nrelay>")
        terminal.type("@sp\t", "relay> @spin")
        terminal.type("(0)\r", "7 : int32\nrelay>")

        terminal.type(":nod\t", "relay> :node")
        terminal.type(" ep49\t", "step49")
        terminal.wait(lambda: ":node step49" in terminal.text)
        terminal.type("\r", "(parameter, float32)\nrelay>")

        # Long output stops with the command still in view, and Enter goes on.
        terminal.type(":show @main\r", "32 more lines: press Enter, or :write FILE\nrelay>")
        assert terminal.text.startswith("relay> :show @main\ndef @main")
        terminal.type("\r", "11 more lines: press Enter, or :write FILE\nrelay>")

        terminal.process.send(CTRL_D)
        terminal.process.expect(pexpect.EOF, timeout=120)
        assert terminal.process.wait() == 0
    finally:
        terminal.process.close(force=True)

    later = Terminal(tmp_path)
    try:
        later.type("", "relay>")
        later.type(UP, "relay> :show @main")
    finally:
        later.process.close(force=True)


def test_names_reach_no_terminal_as_codes(script):
    Path("odd.rly").write_text(debug_models.hostile().astext())
    output, errors = script(":inputs\n:trace\n:show\n:profile\n:node scripts", "odd.rly")
    assert "<script>" in "".join(output)
    assert "\x1b" not in "".join(output) + errors
