"""Narrow weights stay narrow in the file, and quantised layers run on their integers."""

import numpy as np
import pytest

import relayvm
from relayvm import dtypes, vm
from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.plan import make_plan
from relayvm.compiler.target import parse_target
from relayvm.ir.expr import Constant
from relayvm.ir.passes import run_passes
from tests.compiler.processors import on_every_processor, runner
from tests.compiler.witnesses import Witnesses, call, module_of, tensor, whole_numbers
from tests.frontend.oracle import check, model_of, normal

DEPTH, UNITS, BLOCK = 512, 1024, 64
CASTS = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
CODES = ("int8", "uint8", "uint4", "int4", "uint2", "float4_e2m1fn")


def decoded(dtype, *shape, axis):
    """Weights, their values, and the bytes that they are stored in. Blocks lie along `axis`."""
    codes = whole_numbers(shape, "uint8" if dtype.startswith("u") else "int8")
    stored = codes.astype(dtypes.to_numpy(dtype))
    size = codes.size * dtypes.bits(dtype) // 8
    if dtype in ("float32", *CASTS):
        return call("cast", stored, "float32"), codes.astype(float), size
    blocks = [n // BLOCK if at == axis else n for at, n in enumerate(shape)]
    scales = np.exp2(whole_numbers(blocks, most=1))
    weight = call("qnn.dequantize", stored, scales, np.int32(1), axis=axis, block_size=BLOCK)
    return weight, (codes - 1.0) * scales.repeat(BLOCK, axis), size + scales.nbytes


def constant_bytes(exe):
    return exe.stats["constant_bytes"]


def product_of(dtype):
    x, (weight, values, size) = tensor("x", "n", DEPTH), decoded(dtype, UNITS, DEPTH, axis=1)
    return module_of([x], call("nn.dense", x, weight)), values, size


@pytest.mark.parametrize("dtype", CASTS + CODES)
@on_every_processor
@pytest.mark.sample(10)
def test_a_products_weights(processor, dtype):
    module, values, size = product_of(dtype)
    target = f"llvm -mtriple={processor.architecture} -mcpu={processor.name}"
    assert constant_bytes(vm.compile(module, target)) < 1.02 * size
    run = runner(module, processor)
    for rows in (1, 2, 41) if processor.architecture == "x86_64" else (1,):
        x = whole_numbers((rows, DEPTH))
        np.testing.assert_array_equal(run(x), x @ values.T)


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint4"])
def test_a_products_weights_on_a_gpu(gpu, dtype):
    module, values, size = product_of(dtype)
    exe = gpu.compile(module)
    assert constant_bytes(exe) < 1.02 * size and exe.stats["cpu_operators"] == ()
    for x in (whole_numbers((rows, DEPTH)) for rows in (1, 9)):
        np.testing.assert_array_equal(vm.VirtualMachine(exe).run(x).numpy(), x @ values.T)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint4"])
@pytest.mark.parametrize("target", ["llvm", "cuda"])
@pytest.mark.sample(4)
def test_a_table_that_is_tied_to_a_product_is_stored_once(target, dtype):
    ids, (table, values, size) = tensor("i", "n", dtype="int64"), decoded(dtype, 999, DEPTH, axis=1)
    module = module_of([ids], call("nn.dense", call("take", table, ids, 0), table))
    exe = vm.compile(module, target)
    assert constant_bytes(exe) < 1.05 * size
    if target == "llvm":
        got = vm.VirtualMachine(exe).run([0, 998, 33]).numpy()
        np.testing.assert_array_equal(got, values[[0, 998, 33]] @ values.T)


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint4"])
@pytest.mark.parametrize(
    ("name", "shape", "attrs"),
    [
        ("nn.conv2d", (128, 64, 3, 3), {"padding": 1}),
        ("nn.conv2d", (64, 64, 2, 2), {"groups": 1, "strides": 2}),
        ("nn.conv2d_transpose", (64, 128, 2, 2), {"strides": 2}),
        ("nn.conv2d_transpose", (64, 64, 3, 3), {"strides": 2, "padding": 1}),
    ],
)
def test_a_convolutions_filters(name, shape, attrs, dtype):
    x, (weight, _, size) = tensor("x", 1, 64, "h", 6), decoded(dtype, *shape, axis=1)
    witnesses = Witnesses(module_of([x], call(name, x, weight, **attrs)), levels=[3])
    witnesses.agree_at(h=5)
    # A transposed convolution's filters are filled out to whole strides.
    assert constant_bytes(witnesses.optimised) < (1.8 if "padding" in attrs else 1.05) * size


def test_a_recurrent_layers_weights():
    graph = """g (float[t, n, 64] x) => (float[t, 1, n, 64] y) {
        w = DequantizeLinear(inward, scale)
        r = DequantizeLinear(onward, scale)
        y = LSTM <hidden_size = 64> (x, w, r)
    }"""
    inward, onward = (whole_numbers((1, 256, 64), "int8", seed, 127) for seed in (0, 1))
    model = model_of(graph, inward=inward, onward=onward, scale=np.float32(0.002))
    check(model, {"x": normal(5, 2, 64)})
    assert constant_bytes(vm.compile(relayvm.import_model(model))) < 1.2 * 2 * inward.size


def test_a_half_precision_module_from_pytorch():
    torch = pytest.importorskip("torch")
    layers = torch.nn.Embedding(300, 128), torch.nn.Linear(128, 256), torch.nn.LayerNorm(256)
    for dtype in (torch.float16, torch.bfloat16):
        model, ids = torch.nn.Sequential(*layers).to(dtype), torch.tensor([1, 7, 299])
        exe = vm.compile(relayvm.frontend.from_pytorch(model, (ids,)))
        assert constant_bytes(exe) < 1.05 * sum(x.nbytes for x in model.parameters())
        got = torch.from_dlpack(vm.VirtualMachine(exe).run(ids))
        torch.testing.assert_close(got, model.float()(ids).to(dtype))


def rounded(x, scale, zero, dtype="uint8"):
    parameters = np.float32(scale), np.array(zero, dtype)
    return call(
        "qnn.dequantize", call("qnn.quantize", x, *parameters, out_dtype=dtype), *parameters
    )


def filters(*shape):
    scales = np.exp2(whole_numbers(shape[:1], most=1) - 6)
    return call("qnn.dequantize", whole_numbers(shape, "int8", most=127), scales, np.int8(0), 0)


def quantised_network(dtype):
    x, zero = tensor("x", "n", 8, 9, 9), 3 if dtype == "int8" else 131
    image = rounded(x, 0.25, zero, dtype)
    first = rounded(call("nn.conv2d", image, filters(16, 8, 3, 3), padding=1), 1, zero, dtype)
    deep = call("nn.conv2d", first, filters(16, 1, 3, 3), padding=1, groups=16)
    total = rounded(rounded(call("nn.relu", deep), 2, zero, dtype) + first, 2, zero, dtype)
    both = call("concatenate", [total, rounded(call("tanh", total) * 99.0, 2, zero, dtype)], 1)
    rows = call("nn.batch_flatten", call("nn.max_pool2d", both, 3, 3))
    return module_of([x], call("nn.dense", rows, filters(20, 288)))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_only_integers_pass_between_a_quantised_networks_kernels(dtype):
    witnesses = Witnesses(module := quantised_network(dtype))
    witnesses.agree_at(n=2)
    target = parse_target("llvm")
    *inner, _ = make_plan(run_passes(module, pipeline(target), 3), target).launches()
    assert {x.dtype for launch in inner for x in launch.outputs} <= set(dtypes.INTEGERS)


def test_a_quantised_network_on_a_gpu(gpu):
    Witnesses(quantised_network("int8"), [3], lambda module, **_: gpu.compile(module)).agree_at(n=2)


def test_a_sum_that_might_leave_int32_stays_in_floats():
    x, y = tensor("x", 2, "k", dtype="uint8"), tensor("y", "k", 3, dtype="uint8")
    left, right = (call("qnn.dequantize", each, np.float32(1), np.uint8(0)) for each in (x, y))
    machine = vm.VirtualMachine(vm.compile(module_of([x, y], call("nn.matmul", left, right))))
    for depth in (9, 16_000, 70_000):
        got = machine.run(np.full((2, depth), 255, "uint8"), np.full((depth, 3), 255, "uint8"))
        np.testing.assert_allclose(got.numpy(), np.full((2, 3), 255.0**2 * depth), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@on_every_processor
def test_an_activation_is_looked_up(processor, dtype):
    x, codes = tensor("x", "n", dtype=dtype), np.arange(300).astype(dtype)
    real = call("qnn.dequantize", x, np.float32(0.05), Constant(np.array(9, dtype)))
    result = call(
        "qnn.quantize", call("tanh", real), np.float32(2**-7), np.int8(0), rounding="TOEVEN"
    )
    module = module_of([x], result)
    expected = np.rint(np.tanh((codes - 9.0) * np.float32(0.05)) * 128).clip(-128, 127)
    np.testing.assert_array_equal(runner(module, processor)(codes), expected)
    assert "look_up" in vm.compile(module).bytecode
