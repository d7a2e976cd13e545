"""The public modules, as Python and a type checker see them."""

import inspect
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm.compat import tvm
from relayvm.ir.op import all_ops
from relayvm.ops.core import Tensor, case, op
from tools import operator_stubs

PACKAGE = Path(relayvm.__file__).parent
PUBLIC = {
    module.__name__: module
    for module in (relayvm, *(getattr(relayvm, name) for name in relayvm.__all__))
    if inspect.ismodule(module)
}

# A comment is part of what mypy must say about its line. It must say nothing about the others.
SCRIPT = """
import numpy as np
import relayvm
from relayvm import debug, nn, vm

x = relayvm.var("x", shape=("n", 3, relayvm.Any(), 8))
y = nn.conv2d(x, relayvm.var("w"), (2, 2), 1, channels=4)
y = relayvm.add(y, 1) * 0.5 + relayvm.maximum(np.float32(0), np.ones(8, "float32"))
y = relayvm.concatenate(relayvm.split(relayvm.reshape(y, relayvm.shape_of(y)), 2), 0)
mod = relayvm.transform.InferType()(relayvm.IRModule.from_expr(relayvm.op.nn.relu(y)))
reveal_type(vm.compile(mod, "llvm", opt_level=2))  # "Executable"
reveal_type(relayvm.import_model("model.onnx"))  # "IRModule"
reveal_type(debug.trace(mod, [1]))  # "Trace"
reveal_type(relayvm.cast)  # dtype: str) -> Expr
reveal_type(nn.batch_norm(x, x, x, x, x))  # "TupleWrapper"
relayvm.no_such_name  # [attr-defined]
relayvm.get  # [attr-defined]
nn.conv2D  # maybe "conv2d"
vm.compyle  # maybe "compile"
debug.trase  # maybe "trace"
nn.softmax(x, axes=1)  # Unexpected keyword argument "axes"
relayvm.add(x, "1")  # [arg-type]
vm.compile(mod, opt_level="3")  # [arg-type]
"""

# Leaving out the other libraries keeps the check quick.
MYPY_SETTINGS = """
[mypy]
strict = true
cache_dir = .mypy_cache/interface
follow_imports = skip
ignore_missing_imports = true
[mypy-relayvm.*,numpy.*]
follow_imports = silent
"""


def listed(module):
    return getattr(module, "__all__", None) or [name for name in dir(module) if name[0] != "_"]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_listed_name_exists(name):
    assert all(getattr(PUBLIC[name], item) is not None for item in listed(PUBLIC[name]))
    with pytest.raises(AttributeError, match=name):
        PUBLIC[name].no_such_name  # noqa: B018


def test_the_operators_stubs_are_current():
    for path, text in operator_stubs.stubs().items():
        assert path.read_text() == text, "run: python -m tools.operator_page"


def test_mypy_sees_the_interface(tmp_path):
    lines = SCRIPT.strip().splitlines()
    lines += [f"{name}.{item}" for name, module in PUBLIC.items() for item in listed(module)]
    (tmp_path / "script.py").write_text("\n".join(lines))
    (tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    options = ["--config-file", tmp_path / "mypy.ini", "--no-error-summary", tmp_path / "script.py"]
    command = [sys.executable, "-m", "mypy", *options]
    printed = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True).stdout

    said = defaultdict(str)
    for line in printed.splitlines():
        _, number, message = line.split(":", 2)
        said[int(number)] += re.sub(r"\b(\w+\.)+(?=\w)", "", message)
    for number, line in enumerate(lines, 1):
        expected = line.partition("  # ")[2]
        assert expected in said[number] and bool(expected) == bool(said[number]), line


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
    passes = {name for name in dir(tvm.relay.transform) if name[0].isupper() and "Pass" not in name}
    variants = {name for name in passes if re.fullmatch(r".*ward.*|.*(Form|Constant)Expr", name)}
    assert not [name for name in passes - variants if f"`{name}`" not in page]
