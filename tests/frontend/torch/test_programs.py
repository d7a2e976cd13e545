"""Exported programs: their files, signatures, symbolic sizes and control flow."""

import math
import operator

import numpy as np
import pytest
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop

import relayvm
from relayvm import cli, vm
from relayvm.frontend.builder import Builder
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.model import finish
from relayvm.frontend.torch.registry import name_of
from tests.frontend.torch.oracle import (
    Wrapped,
    assert_same,
    case,
    check,
    each,
    expected,
    normal,
    outputs,
    torch,
)

Dim, aten = torch.export.Dim, torch.ops.aten
X = normal(4, 3)
FEEDS = [(X,), (-normal(7, 3).abs(),), (normal(2, 3).abs() * 9,)]


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = torch.nn.Linear(3, 2)
        self.register_buffer("offset", torch.ones(2), persistent=False)

    def forward(self, x, scale=2, extra=None):
        return {"y": self.dense(x) * scale + self.offset, "none": None, "rows": x.shape[0]}


def test_a_saved_program_keeps_its_names_and_its_limits(tmp_path):
    layer, shapes = Layer(), {"x": {0: Dim("rows", max=9)}, "scale": None}
    program = torch.export.export(layer, (X,), {"scale": 3}, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "layer.pt2")
    assert cli.main(["compile", str(tmp_path / "layer.pt2"), "-o", str(tmp_path / "m.rvm")]) == 0
    for exe in (vm.load(tmp_path / "m.rvm"), vm.compile(relayvm.import_model(program))):
        assert [port.name for port in (*exe.inputs, *exe.outputs)] == ["x", "y", "rows"]
        machine = vm.VirtualMachine(exe)
        for x in (normal(0, 3), normal(1, 3), normal(9, 3)):
            want = [layer(x, 3)["y"].detach().numpy(), np.array(len(x))]
            assert_same(outputs(machine.run(x=x)), want)
        with pytest.raises(relayvm.Error, match="at most 9"):
            machine.run(normal(10, 3))
    assert vm.compile(relayvm.import_model(program, {"x": (5, None)})).inputs[0].shape == (5, 3)
    with pytest.raises(relayvm.InputError, match="dynamic_shapes"):
        relayvm.import_model(program, {"x": (5, 4)})


def test_sizes_that_the_export_tied_together_are_checked():
    rows = Dim("rows")
    module = Wrapped(lambda a, b: a + b[1:])
    shapes = {"inputs": ({0: rows}, {0: rows + 1})}
    machine = vm.VirtualMachine(
        vm.compile(relayvm.frontend.from_pytorch(module, (X[1:], X), shapes))
    )
    assert_same(outputs(machine.run(X[:2], X[:3])), [(X[:2] + X[1:3]).numpy()])
    with pytest.raises(relayvm.Error):
        machine.run(X[:1], X)


def test_a_size_that_python_branched_on_is_checked():
    def branching(x):
        return x + 1 if x.shape[0] % 2 == 0 else x - 1

    check(branching, (X,), (normal(6, 3),), refused=[(normal(5, 3),)])


def test_other_files_say_how_to_export(tmp_path):
    traced = torch.jit.trace(torch.nn.Linear(3, 2), X)
    traced.save(tmp_path / "script.pt")
    torch.save(Layer().state_dict(), tmp_path / "weights.pth")
    for source in (traced, tmp_path / "script.pt"):
        with pytest.raises(relayvm.Error, match=r"TorchScript.*torch\.export\.export"):
            relayvm.import_model(source)
    for source in (Layer(), tmp_path / "weights.pth"):
        with pytest.raises(relayvm.Error, match=r"torch\.export\.export"):
            relayvm.import_model(source)
    (tmp_path / "cut.pt2").write_bytes(b"PK")
    with pytest.raises(relayvm.ParseError, match="damaged"):
        relayvm.import_model(tmp_path / "cut.pt2")


def test_what_cannot_be_imported_is_named():
    with pytest.raises(relayvm.UnsupportedError, match=r"(?s)2 operators.*cholesky.*_qr"):
        both = Wrapped(lambda x: (torch.linalg.qr(x), torch.linalg.cholesky_ex(x[:3])))
        relayvm.frontend.from_pytorch(both, [X])
    with pytest.raises(relayvm.UnsupportedError, match=r"(?s)an operator.*aten::linalg_inv, at"):
        relayvm.frontend.from_pytorch(Wrapped(torch.linalg.inv), [torch.eye(3)])
    with pytest.raises(relayvm.UnsupportedError, match="aten::tanh on complex numbers"):
        relayvm.frontend.from_pytorch(Wrapped(torch.tanh), [X * 1j])
    with pytest.raises(relayvm.UnsupportedError, match="in place"):
        relayvm.frontend.from_pytorch(Wrapped(lambda x: x.add_(1)), [X.clone()])


def branch(x):
    by_data = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))
    return torch.cond(x.shape[0] > 3, lambda y: y + x, lambda y: y - 1, (by_data,))


def halving(x):
    def is_large(iterations, y):
        return y.abs().max() > 0.5

    return while_loop(
        is_large, lambda iterations, y: (iterations + 1, y / 2 + x * 0), (x.new_zeros(()), x * 1)
    )


def counting(x):
    return while_loop(lambda i, y: i < x.shape[0], lambda i, y: (i + 1, y * 0.5 + i), (0, x))[1]


def scanning(x):
    return scan(lambda total, row: (total + row, total * row), torch.zeros(3), x)


def mapping(x):
    return map_rows(lambda row, scale: row.cos() * scale, x, x[0].clone())


def sized_by_data(x):
    chosen = x[x[:, 0] > 0]
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    return chosen.sum(0), chosen.shape[0], torch.arange(count) * 2, x.nonzero(), x * x.max().item()


@pytest.mark.parametrize("program", [branch, halving, counting, scanning, mapping, sized_by_data])
def test_control_flow(program):
    check(program, *FEEDS)


def arithmetic(x):
    n, m = x.shape
    whole = [n + m, n - m, n * m, -n, abs(m - n), n // 2, n % m, n**2, x.numel()]
    whole += [torch.sym_min(n, m), torch.sym_max(n, m), torch.sym_sum([n, m, 1])]
    real = torch.sym_float(n) / m
    whole += [math.floor(real), math.ceil(real), math.trunc(real), round(real)]
    tests = [n == m, n != m, n < m, n <= m, n > m, n >= m]
    tests += [tests[1] & tests[4], tests[0] | tests[2], torch.sym_not(tests[1] & tests[2])]
    whole += [torch.sym_ite(test, n, m) for test in tests]
    return x.new_zeros(()) + torch.sym_sqrt(n), *(x.new_zeros(()) + value for value in whole)


def asserting(x):
    count = (x > -9).sum().item()
    torch._check(count > 0)
    torch.sym_constrain_range(count, min=1, max=99)
    aten.sym_constrain_range_for_size(count)
    torch._assert_async((x < 9).all())
    torch._assert_async((x < 9).all(), "too large")
    return x.to(torch.float64) + aten._local_scalar_dense(x[0, 0]) + aten.sym_numel(x)


def test_assertions_fail_the_run():
    check(asserting, (X,), refused=[(X * 0 - 10,), (X + 20,), (normal(50, 3),)])


_PYTHON = """add sub mul neg abs floordiv mod pow truediv sym_float _sym_sqrt sym_min sym_max eq ne
    lt gt le ge floor ceil trunc round sym_sum and_ or_ sym_not sym_ite"""
CASES = [
    case(" ".join(f"python::{name}" for name in _PYTHON.split()), arithmetic, X),
    case(
        "item _local_scalar_dense sym_size.int _assert_scalar _assert_async "
        "_assert_async.msg "
        "_assert_tensor_metadata",
        asserting,
        X,
    ),
    case("higher_order::cond python::getitem", branch, X),
    case("higher_order::while_loop", halving, X),
    case("higher_order::scan", scanning, X),
    case("higher_order::map_impl", mapping, X),
]


@each(CASES)
def test_operators(case):
    case.check()


TESTED_APART = [
    *("aten::sym_numel", "aten::sym_constrain_range", "aten::sym_constrain_range_for_size"),
    *("python::not_", "python::sym_int", "prims::convert_element_type"),
]


def test_operators_that_only_other_tracers_leave_in_a_graph():
    graph = torch.fx.Graph()
    x, call = graph.placeholder("x"), graph.call_function
    count = call(aten.sym_numel.default, (x,))
    call(aten.sym_constrain_range.default, (count,), {"min": 3})
    call(aten.sym_constrain_range_for_size.default, (count,), {"max": 12})
    fifth = call(torch.sym_int, (call(operator.truediv, (count, 5)),))
    whole = call(torch.ops.prims.convert_element_type.default, (x, torch.int32))
    graph.output((fifth, call(operator.not_, (call(operator.sub, (count, 3)),)), whole))
    module, block = torch.fx.GraphModule({}, graph), Builder()
    assert set(TESTED_APART) <= {name_of(node.target) for node in walk.calls(module)}

    block.declare([param := relayvm.var("x", shape=("n", 3))])
    results = dict(zip("abc", walk.run(block, module, [param]), strict=True))
    machine = vm.VirtualMachine(vm.compile(finish(block, [param], results)))
    for given in (X * 9, X[:1]):
        assert all(map(np.array_equal, machine.run(given), module(given)))
    for rows in (0, 5):
        with pytest.raises(relayvm.ExecutionError, match="a size must be at"):
            machine.run(normal(rows, 3))


def test_half_precision_weights():
    layer = torch.nn.Linear(3, 2).to(torch.float16)
    module = relayvm.frontend.from_pytorch(layer, [X.half()])
    got = vm.VirtualMachine(vm.compile(module)).run(X.half()).numpy()
    np.testing.assert_allclose(got, *expected(layer, [X.half()]), rtol=2e-3, atol=1e-3, strict=True)
