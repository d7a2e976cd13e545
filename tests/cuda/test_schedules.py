"""Each GPU schedule, at sizes around its tiles and on each side of its run-time choices."""

import numpy as np
import pytest
import scipy.sparse

import relayvm
from relayvm import dtypes
from relayvm.compiler.kernels.gpu import contraction
from relayvm.ir.interpreter import Interpreter
from tests.frontend.oracle import normal

pytestmark = pytest.mark.usefixtures("finding_races_if_full")


def program(body, **types):
    parameters = ", ".join(f"%{name}: Tensor[{type_}]" for name, type_ in types.items())
    return relayvm.parse(f"def @main({parameters}) {{ {body} }}")


def agrees(gpu, module, feeds, *, flags="", has="", tolerance=1e-5):
    """Returns the executable, all of which runs on the GPU."""
    exe = gpu.compile(module, flags)
    assert has in exe.source.partition("__global__")[2]
    assert exe.stats["cpu_operators"] == ()
    machine = relayvm.vm.VirtualMachine(exe)
    for feed in feeds:
        results = machine.run(*feed), Interpreter(module).invoke("main", *feed)
        for got, want in zip(*(x if isinstance(x, tuple) else [x] for x in results), strict=True):
            got, want = np.asarray(got), np.asarray(want)
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            got, want = got.astype(float), want.astype(float)
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
    return exe


def launches(machine, *feed):
    return sum(kernel.calls for kernel in machine.profile(*feed).kernels)


@pytest.mark.parametrize(("dtype", "copy"), [("float32", "run<4>"), ("float16", "run<8>")])
def test_maps_move_whole_runs_and_a_tail(gpu, dtype, copy):
    module = program("(tanh(%x) * %x, negative(%x))", x=f"(n, m), {dtype}")
    feeds = [[normal(*shape, dtype=dtype)] for shape in [(1, 1), (3, 5), (0, 4), (67, 33)]]
    agrees(gpu, module, feeds, has=copy, tolerance=1e-3 if dtype == "float16" else 1e-6)


def test_more_results_than_a_kernel_has_parameters(gpu):
    """A split that must check its length stays one operator."""
    machine = gpu.machine(program("split(%x, indices_or_sections=513)", x="(n), int32"))
    x = np.arange(513 * 3, dtype="int32")
    np.testing.assert_array_equal([part.numpy() for part in machine.run(x)], np.split(x, 513))


def test_a_map_with_broadcasts_and_a_transpose(gpu):
    module = program(
        "%x + %b + transpose(%y)", x="(n, 24), float32", b="(24), float32", y="(24, n), float32"
    )
    agrees(gpu, module, [[normal(n, 24), normal(24), normal(24, n)] for n in (1, 50)], has="run<4>")


@pytest.mark.parametrize(
    "body",
    [
        "nn.softmax(%x)",
        "nn.softmax(%x, axis=0)",
        "nn.standardize(%x + %x)",
        "(sum(%x, axis=[0]), max(%x, axis=[1]), mean(%x))",
        '(argmax(%x, axis=[1]), any(%x > 2f, axis=[0]), sum(cast(%x * 9f, dtype="int8")))',
        "(cumsum(%x, axis=1, exclusive=True), cumsum(%x, axis=0), logcumsumexp(%x, axis=1))",
    ],
)
def test_reductions_and_scans(gpu, body):
    shapes = [(1, 1), (9, 33), (40, 7), (3, 1030)]
    agrees(
        gpu,
        program(body, x="(n, m), float32"),
        [[normal(*s)] for s in shapes],
        has="shuffle" * ("axis=0)" not in body[-7:]),
    )


@pytest.mark.parametrize(
    ("body", "dtype", "count"),
    [
        ("mean(%x)", "float32", 2),
        ("sum(%x, axis=[1])", "float16", 2),
        ("argmax(%x, axis=[1])", "float32", 4),
        ("max(%x * %x)", "float64", 2),
    ],
)
def test_many_blocks_share_a_few_long_sums(gpu, body, dtype, count):
    module = program(body, x=f"(n, m), {dtype}")
    feeds = [[normal(*shape, dtype=dtype) + 0.25] for shape in [(2, 40), (1, 70_001)]]
    exe = agrees(gpu, module, feeds, tolerance=1e-3 if dtype == "float16" else 1e-5)
    assert [launches(relayvm.vm.VirtualMachine(exe), *feed) for feed in feeds] == [1, count]


@pytest.mark.parametrize("length", [36, 768, 1000, 1032, 8200])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_rows_of_known_length_move_in_runs(gpu, length, dtype):
    module = program("nn.softmax(%x) * %g", x=f"(n, {length}), {dtype}", g=f"({length}), {dtype}")
    feeds = [[normal(n, length, dtype=dtype), normal(length, dtype=dtype)] for n in (1, 9)]
    is_whole = dtype == "float32" or length % 8 == 0
    agrees(
        gpu, module, feeds, has="run<" * is_whole, tolerance=1e-3 if dtype == "float16" else 1e-5
    )


PRODUCTS = [(1, 70, 33), (5, 3, 9), (65, 17, 63), (9, 0, 9), (0, 5, 9), (40, 130, 2)]


@pytest.mark.parametrize("transposed", [False, True])
def test_products(gpu, transposed):
    module = program(
        f"nn.relu(nn.matmul(%a, %b, transpose_b={transposed}) + 1f)",
        a="(m, k), float32",
        b="(n, k), float32" if transposed else "(k, n), float32",
    )
    feeds = [[normal(m, k), normal(n, k) if transposed else normal(k, n)] for m, k, n in PRODUCTS]
    agrees(gpu, module, feeds, has="barrier")


def test_one_row_shares_a_deep_matrix_among_blocks_and_many_rows_pay_nothing_for_that(gpu):
    module = program("nn.relu(nn.matmul(%a, %b))", a="(m, 1030), float32", b="(1030, 40), float32")
    feeds = [[normal(m, 1030), normal(1030, 40)] for m in (1, 3, 64)]
    exe = agrees(gpu, module, feeds, flags="-arch=sm_80")
    assert [launches(relayvm.vm.VirtualMachine(exe), *feed) for feed in feeds] == [2, 2, 1]
    # The parts of its sums would take five times the room of the result.
    limit = sum(x.nbytes for x in feeds[-1]) + 3 * 64 * 40 * 4
    relayvm.vm.VirtualMachine(exe, memory_limit=limit).run(*feeds[-1])


LAYOUTS = [(False, False), (False, True), (True, False), (True, True)]


def product_of(layout, batch, m, k, n, dtype):
    """A program, with `batch` unknown, and its inputs."""
    shapes = (m, k)[:: -1 if layout[0] else 1], (k, n)[:: -1 if layout[1] else 1]
    a, b = (f"(batch, {rows}, {columns}), {dtype}" for rows, columns in shapes)
    flags = "transpose_a={}, transpose_b={}".format(*layout)
    module = program(f"abs(nn.batch_matmul(%a, %b, {flags}))", a=a, b=b)
    numbers = dtypes.to_numpy(dtype)
    return module, [[normal(count, *shape).astype(numbers) for shape in shapes] for count in batch]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("m", "k", "n"), [(132, 68, 72), (67, 21, 129)], ids=["runs", "elements"])
@pytest.mark.sample(3)
def test_each_tiling(gpu, layout, m, k, n, monkeypatch):
    monkeypatch.setattr(contraction, "_MIN_TILES", {contraction._LARGE: 6, contraction._MEDIUM: 12})
    module, feeds = product_of(layout, (1, 2, 3), m, k, n, "float32")
    machine = relayvm.vm.VirtualMachine(exe := agrees(gpu, module, feeds))
    assert exe.stats["kernels"] == 2 + (k % 4 == 0)
    assert all(launches(machine, *feed) == 1 for feed in feeds)


@pytest.mark.parametrize(("dtype", "flags"), [("float64", ""), ("float16", "-arch=sm_75")])
def test_other_floats_on_ordinary_cores(gpu, dtype, flags):
    module, feeds = product_of((False, False), (1, 25), 72, 40, 66, dtype)
    exe = agrees(gpu, module, feeds, flags=flags, tolerance=1e-3 if flags else 1e-14)
    assert "multiply_stages" not in exe.source


def test_integer_products_are_exact(gpu):
    module = program('nn.dense(%a, %b, out_dtype="int32")', a="(m, 40), uint8", b="(20, 40), int8")
    a, b = (normal(33, 40) * 90).astype(int), (normal(20, 40) * 90).astype(int)
    agrees(gpu, module, [[a.astype("uint8"), b.astype("int8")]], tolerance=0)


# A later GPU runs the PTX of sm_80, and so the instructions for GPUs other than Hopper.
@pytest.mark.parametrize("arch", ["-arch=sm_80", "-arch=sm_80,sm_90"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("m", "k", "n"), [(136, 264, 72), (30, 37, 131)], ids=["runs", "elements"])
@pytest.mark.parametrize(
    ("dtype", "flag", "tolerance"),
    [("float16", "", 1e-3), ("bfloat16", "", 8e-3), ("float32", "-tf32", 2e-3)],
)
@pytest.mark.sample(8)
def test_tensor_cores(gpu, arch, layout, m, k, n, dtype, flag, tolerance):
    module, feeds = product_of(layout, [2], m, k, n, dtype)
    agrees(gpu, module, feeds, flags=f"{arch} {flag}", has="multiply_stages", tolerance=tolerance)


@pytest.mark.parametrize(
    ("attrs", "data", "weight"),
    [
        ("padding=[1, 1], strides=[2, 1]", (2, 3, 9, 8), (10, 3, 3, 3)),
        ("groups=2, dilation=[2, 2]", (1, 4, 9, 8), (18, 2, 2, 3)),
        ("groups=4, padding=[1, 1]", (2, 4, 5, 5), (4, 1, 3, 3)),
        ('data_layout="NHWC", kernel_layout="HWIO", padding=[1, 1]', (2, 7, 6, 5), (3, 3, 5, 12)),
    ],
)
def test_convolutions(gpu, attrs, data, weight):
    types = {"x": f"(n, {data[1]}, h, {data[3]}), float32", "w": f"{weight}, float32"}
    module = program(f"nn.relu(nn.conv2d(%x, %w, {attrs}))", **types)
    feed = normal(*data), normal(*weight)
    assert launches(relayvm.vm.VirtualMachine(agrees(gpu, module, [feed])), *feed) == 1


@pytest.mark.parametrize(("width", "flags"), [(70, ""), (24, ""), (24, "-arch=sm_75")])
def test_attention_is_one_kernel_unless_few_queries_have_many_keys(gpu, width, flags):
    module = program(
        """%0 = nn.softmax(nn.batch_matmul(%q, %k, transpose_b=True) * 0.3f + %mask);
        nn.batch_matmul(where(isnan(%0), 0f, %0), %v)""",
        q="(b, n, 20), float32",
        k="(b, m, 20), float32",
        v=f"(b, m, {width}), float32",
        mask="(b, n, m), float32",
    )
    feeds = []
    for b, n, m in [(2, 1, 5), (1, 34, 130), (1, 9, 385), (2, 3, 0), (2, 1, 129), (1, 2, 1030)]:
        mask = np.where(normal(b, n, m) > 1, -np.inf, 0).astype("float32")
        mask[-1, -1] = -np.inf
        feeds.append([normal(b, n, 20), normal(b, m, 20), normal(b, m, width), mask])
    machine = relayvm.vm.VirtualMachine(agrees(gpu, module, feeds, flags=flags))
    assert [launches(machine, *feed) for feed in feeds] == [1, 1, 1, 1, 3, 4]


@pytest.mark.parametrize("block", [(16, 1), (2, 4)])
def test_block_sparse_products(gpu, block):
    dense = normal(48, 20) * np.kron(normal(48 // block[0], 20 // block[1]) > 0.5, np.ones(block))
    sparse = scipy.sparse.bsr_matrix(dense.astype("float32"), blocksize=block)
    x = relayvm.var("x", shape=("n", 20))
    parts = map(relayvm.const, (sparse.data, sparse.indices, sparse.indptr))
    exe = gpu.compile(relayvm.Function([x], relayvm.op.get("nn.sparse_dense")(x, *parts)))
    assert exe.stats["cpu_operators"] == ()
    got = relayvm.vm.VirtualMachine(exe).run(normal(11, 20)).numpy()
    np.testing.assert_allclose(got, normal(11, 20) @ dense.T, atol=1e-5)


@pytest.mark.parametrize("side", [1, 9])
def test_a_long_product_keeps_its_digits(gpu, side):
    module = program("nn.matmul(%a, %b)", a=f"({side}, k), float32", b=f"(k, {side * 4}), float32")
    feeds = [
        [np.full((side, k), 0.7, "float32"), np.ones((k, side * 4), "float32")] for k in (5, 70_001)
    ]
    agrees(gpu, module, feeds, has="double")


def test_attention_over_many_keys_keeps_its_digits(gpu):
    module = program(
        "nn.matmul(nn.softmax(nn.matmul(%q, %k)), %v)",
        q="(m, 2), float32",
        k="(2, n), float32",
        v="(n, 3), float32",
    )
    sizes = [(1, 5), (1, 33_001), (9, 33_001)]
    feeds = [[np.full(s, 0.7, "float32") for s in [(m, 2), (2, n), (n, 3)]] for m, n in sizes]
    agrees(gpu, module, feeds, has="double")
