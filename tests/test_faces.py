"""The public modules, and the direction of imports behind them."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm.ir.op import all_ops
from relayvm.ops.core import Tensor, case, op

PACKAGE = Path(relayvm.__file__).parent
FACES = [
    path.stem
    for path in PACKAGE.glob("*.py")
    if "import hand_on" in path.read_text() and path.stem != "__init__"
]

# A package imports only from earlier rows.
ROWS = [
    ["_faces", "_files", "_floats", "errors", "dtypes", "sizes", "target"],
    ["serialize"],
    ["ir"],
    ["kernel"],
    ["ops"],
    ["frontend"],
    ["compiler"],
    ["vm"],
    ["compiling"],
    ["integrations"],
    ["debug", "serve", "cli", "__main__"],
]
ROW_OF = {room: number for number, row in enumerate(ROWS) for room in row}
FOR_RUNNING = {*ROWS[0], "serialize", "vm"}

# The only imports from later rows. Each is by name, and waits until it is needed.
EXCEPTIONS = {
    "ir/op.py imports ops",  # The definitions fill the registry.
    "ir/passes.py imports transform",  # A user's pass may require one of the compiler's by name.
    "vm/__init__.py imports compiling",  # The face hands on `compile`.
}


def imported_rooms(path):
    """The packages that a file imports or names in a string, except for the type checker."""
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
        yield from (name.split(".")[1] for name in names if name.startswith("relayvm."))
        is_logger = isinstance(node, ast.Call) and ast.unparse(node.func) == "logging.getLogger"
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        if not (is_logger or is_for_types):
            pending += ast.iter_child_nodes(node)


def test_imports_point_one_way():
    wrong = set()
    for path in PACKAGE.rglob("*.py"):
        room = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if room not in ROW_OF:
            assert room in ("__init__", *dir(relayvm)), f"{room} is neither in a row nor a face"
            continue
        for other in imported_rooms(path):
            is_allowed = ROW_OF.get(other, len(ROWS)) <= ROW_OF[room]
            if not is_allowed or (room == "vm" and other not in FOR_RUNNING):
                wrong.add(f"{path.relative_to(PACKAGE)} imports {other}")
    assert wrong == EXCEPTIONS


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
    assert {name.split(".")[1] for name in loaded if name.startswith("relayvm.")} <= {
        *FOR_RUNNING,
        "nd",
    }


@pytest.mark.parametrize("name", ["relayvm", "relayvm.ir", *(f"relayvm.{face}" for face in FACES)])
def test_every_listed_name_exists(name):
    face = importlib.import_module(name)
    assert face.__all__ == dir(face) != []
    assert all(getattr(face, item) is not None for item in face.__all__)
    with pytest.raises(AttributeError, match=name):
        face.no_such_name  # noqa: B018


def test_what_an_executable_and_a_run_give_has_a_public_name():
    vm = relayvm.vm
    exe = vm.compile(relayvm.parse("def @main(%x: int32) { (fn () { %x }, ref(%x)) }"))
    assert exe.inputs == (vm.Port("x", "int32", ()),)
    assert {name for name in dir(exe.inputs[0]) if name[0] != "_"} == {"name", "dtype", "shape"}
    assert list(map(type, vm.VirtualMachine(exe).run(1))) == [vm.Closure, vm.Reference]
    assert {"Closure", "Port", "Reference"} <= set(vm.__all__)


def test_every_operator_has_a_function_under_its_name():
    for name in list(all_ops()):
        if not name.startswith(("dyn.", "random.", "vm.")):
            namespace, _, short = name.rpartition(".")
            assert callable(getattr(getattr(relayvm, namespace) if namespace else relayvm, short))
    assert relayvm.op.nn.relu is relayvm.nn.relu
    assert relayvm.qnn.op.quantize is relayvm.qnn.quantize
    assert str(inspect.signature(relayvm.nn.softmax)) == "(data, axis=-1)"


def test_a_users_operator_appears_too(monkeypatch):
    monkeypatch.setattr("relayvm.ir.op._REGISTRY", dict(all_ops()))

    @op("nn.unchanged", reference=lambda data: data, samples=[case("f32[n]")])
    def unchanged(data: Tensor) -> Tensor:
        return data

    assert relayvm.nn.unchanged(relayvm.const(1.0)).op is unchanged
    del relayvm.nn.unchanged


def test_arrays():
    source = np.float32([[1, 2]])
    array, blank = relayvm.nd.array(source), relayvm.nd.empty((1, 2))
    assert array.copyto(blank).same_as(blank)
    array[:] = 5
    assert (source.tolist(), blank.asnumpy().tolist()) == ([[1, 2]], [[1, 2]])
    assert relayvm.nd.from_dlpack(array.copyto(relayvm.cpu())).numpy().tolist() == [[5, 5]]
    assert "dltensor" in repr(array.to_dlpack())
    for mistake in (
        lambda: blank.copyfrom(source[0]),
        lambda: relayvm.nd.empty((1, 2), "int8").copyfrom(source),
        lambda: relayvm.nd.empty((-1,)),
        lambda: relayvm.nd.array("text"),
    ):
        with pytest.raises(relayvm.InputError):
            mistake()


def test_the_porting_page_has_each_pass():
    page = (PACKAGE.parent / "docs" / "porting.md").read_text()
    passes = [name for name in dir(relayvm.transform) if name[0].isupper() and "Pass" not in name]
    for name in set(passes) - {"InferTypeLocal", "PrintIR", "Sequential"}:
        args = [(4, 1), 0.5] if name == "DenseToSparse" else []
        assert f"| `{name}` | {getattr(relayvm.transform, name)(*args).info.opt_level} |" in page
