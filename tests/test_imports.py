"""The direction of imports, between packages and within `ir`."""

import ast
import itertools
import re
import subprocess
import sys
from pathlib import Path

import relayvm

PACKAGE = Path(relayvm.__file__).parent

# A package imports only from earlier rows.
ROWS = [
    [
        "_lazy",
        "_files",
        "_floats",
        "_text",
        "_once",
        "_progress",
        "errors",
        "dtypes",
        "sizes",
        "target",
    ],
    ["serialize"],
    ["ir"],
    ["kernel"],
    ["ops"],
    ["frontend", "export"],
    ["compiler"],
    ["vm"],
    ["budget", "generation"],
    ["compiling"],
    ["compat", "integrations", "session"],
    ["debug", "serve", "cli", "__main__"],
]
ROW_OF = {room: number for number, row in enumerate(ROWS) for room in row}
FOR_RUNNING = {*ROWS[0], "serialize", "vm"}

# The parts of the mirror of TVM that offer public modules again.
RE_EXPORTING = ("_names", "_operators")

# The only imports from later rows. Each is by name, and waits until it is needed.
EXCEPTIONS = {
    "ir/op.py imports ops",  # The definitions fill the registry.
    "vm/__init__.py imports compiling",  # It re-exports `compile`.
}


def imported_names(path):
    """The dotted names that a file imports or names in a string, except for the type checker."""
    pending = [ast.parse(path.read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names = re.findall(r"^relayvm\.\w[\w.]*$", node.value)
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.removeprefix("relayvm.") for name in names if name.startswith("relayvm."))
        is_logger = isinstance(node, ast.Call) and ast.unparse(node.func) == "logging.getLogger"
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            pending += node.orelse
        elif not is_logger:
            pending += ast.iter_child_nodes(node)


def test_imports_point_one_way():
    wrong = set()
    for path in PACKAGE.rglob("*.py"):
        room = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if path.is_relative_to(PACKAGE / "compat/tvm") and path.stem in RE_EXPORTING:
            continue
        if room not in ROW_OF:
            is_public = room in ("__init__", "_operators", *dir(relayvm))
            assert is_public, f"{room} is in no row, and is no module of re-exports"
            continue
        for other in (name.split(".")[0] for name in imported_names(path)):
            is_allowed = ROW_OF.get(other, len(ROWS)) <= ROW_OF[room]
            if not is_allowed or (room == "vm" and other not in FOR_RUNNING):
                wrong.add(f"{path.relative_to(PACKAGE)} imports {other}")
    assert wrong == EXCEPTIONS


def test_the_compilers_stages_import_only_from_earlier_ones():
    order = ["__init__", "target", "analysis", "passes", "layout", "fusion", "pipeline"]
    order += ["plan", "kernels", "emit", "driver"]
    for path in PACKAGE.glob("compiler/**/*.py"):
        stage = path.relative_to(PACKAGE).parts[1].removesuffix(".py")
        used = {name.split(".")[1] for name in imported_names(path) if name.startswith("compiler.")}
        assert used <= set(order[: order.index(stage) + 1]), path


def test_only_printing_and_the_prelude_close_cycles_in_ir():
    files = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
        for path in PACKAGE.glob("ir/**/*.py")
    }
    reached = {}
    for file, path in files.items():
        names = set(imported_names(path))
        reached[file] = files.keys() & {*names, *(name.rpartition(".")[0] for name in names)}
    for middle, file in itertools.product(files, files):
        if middle in reached[file]:
            reached[file] |= reached[middle]
    cycles = {" ".join(sorted(x[3:] for x in reached[f] if f in reached[x])) for f in files}
    assert cycles - {""} == {
        "text.types types",  # `str` of a type.
        # `str` of an expression.
        "adt annotations blocks expr op text.layout text.metadata text.printer traversal",
        "equality infer library module text.parser",  # `IRModule.import_from_std` parses.
    }


def test_running_a_saved_file_imports_no_compiler(tmp_path):
    path = tmp_path / "model.rvm"
    relayvm.vm.compile(relayvm.parse("def @main(%x: float32) { exp(%x) }")).save(path)
    script = """if True:
        import sys, relayvm
        machine = relayvm.vm.VirtualMachine(relayvm.vm.load(sys.argv[1]), relayvm.cpu())
        assert machine.run(relayvm.nd.array(0.0).numpy().astype("float32")).numpy() == 1
        print(relayvm.Error.__name__, *sys.modules)"""
    command = [sys.executable, "-c", script, str(path)]
    loaded = subprocess.check_output(command, cwd=PACKAGE.parent, text=True).split()
    assert not {"llvmlite", "onnx"} & set(loaded)
    ours = {name.removeprefix("relayvm.") for name in loaded if name.startswith("relayvm.")}
    assert {name.split(".")[0] for name in ours - {"nd", "compat", "compat.arrays"}} <= FOR_RUNNING


def test_compiling_plain_floats_does_not_import_the_narrow_ones():
    """That import takes longer than all the rest of a small compile."""
    script = """if True:
        import sys, relayvm
        relayvm.vm.compile(relayvm.parse("def @main(%x: float32) { exp(%x) }"))
        print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent, text=True)
    assert "llvmlite" in loaded.split() and "ml_dtypes" not in loaded.split()
