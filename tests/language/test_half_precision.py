"""Half precision is a type of storage: values in between are float32, however they are fused."""

import numpy as np
import onnx.parser
import pytest

import relayvm
from relayvm import debug, dtypes, transform, vm
from relayvm.ir.interpreter import interpret
from relayvm.prelude import Prelude

X = "%x: Tensor[(n), float16]"
VECTOR = "Tensor[(?), float16]"
INF = np.inf


def results(module, *inputs):
    """From the interpreter, and from the VM with and without fusion."""
    yield interpret(module, *inputs)
    for level in (0, 3):
        yield vm.VirtualMachine(vm.compile(module, opt_level=level)).run(*inputs).numpy()


def check(module, x, expected):
    module = relayvm.parse(module, init_module=Prelude().mod) if isinstance(module, str) else module
    for result in results(module, x):
        np.testing.assert_array_equal(result, np.array(expected).astype(result.dtype))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("sqrt(%x * %x)", [400, 3]),
        ("sqrt(mean(%x * %x * 2f16 + %x * 0f16, axis=[0]) - 9f16)", 400),
        ("sqrt(cumsum(%x * %x, axis=0, exclusive=True))", [0, 400]),
        ("sqrt(sort(%x * %x))", [3, 400]),
        ("sqrt(concatenate((%x * %x, %x - %x)))", [400, 3, 0, 0]),
        ("sqrt(split(%x * %x, indices_or_sections=2).0)", [400]),
        ("let %pair = (%x * %x, %x); sqrt(%pair.0) + %pair.1", [800, 6]),
        ("sqrt(if (sum(%x) > 0f16) { %x * %x } else { %x })", [400, 3]),
        ("let %s = %x * %x; let %root = fn () { sqrt(%s) }; %root()", [400, 3]),
        (f"let %s: {VECTOR} = %x * %x; sqrt(%s)", [400, 3]),
        ("match ((%x * %x, %x)) { (%a, %b) => %a / %b }", [400, 3]),
        ("match (%x * %x) { %a => sqrt(%a) }", [400, 3]),
        ("match ((Some(%x), %x * %x)) { (Some(%a), %b) => %b / %a, _ => %x }", [400, 3]),
        ("%x * %x > %x * %x * 0.5f16", [True, True]),
        ("%x + 2048f16 + 1f16 - 2048f16 - %x", [1, 1]),
        ("%x * (1000f16 * 1000f16) / 1000f16 / 1000f16", [400, 3]),
    ],
)
def test_a_value_in_between_is_not_rounded(body, expected):
    check(f"def @main({X}) {{ {body} }}", np.float16([400, 3]), expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%x * %x", [INF, 9]),
        ("match ((%x * %x, %x)) { (%a, _) => %a }", [INF, 9]),
        ("isinf(%x * %x)", [True, False]),
        ("isfinite(%x * %x)", [False, True]),
        ("%x * %x == inff16", [True, False]),
        ("-inff16 < negative(%x * %x)", [False, True]),
        ("%x * %x == %x / 0f16", [True, False]),
        ('cast(%x * %x, dtype="float32")', [INF, 9]),
        ('sqrt(cast(cast(%x, dtype="float32") * 400f, dtype="float16") / 3f16)', [INF, 20]),
        ('reinterpret(%x * %x, dtype="uint16")', [0x7C00, 0x4880]),
        (f"let %root = fn (%s: {VECTOR}) {{ sqrt(%s) }}; %root(%x * %x)", [INF, 3]),
        ("let %square = fn () { %x * %x }; sqrt(%square())", [INF, 3]),
        ("sqrt(ref_read(ref(%x * %x)))", [INF, 3]),
        ("sqrt(@hd(Cons(%x * %x, Nil)))", [INF, 3]),
        ("isinf(%x * 0f16 + 1000f16 * 1000f16)", [True, True]),
    ],
)
def test_it_is_rounded_where_the_program_sees_its_type(body, expected):
    check(f"def @main({X}) {{ {body} }}", np.float16([400, 3]), expected)


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_carried_state_is_stored_and_a_loop_stays_a_loop(dtype):
    module = relayvm.parse(f"""
    def @count(%total: {dtype}, %one: {dtype}, %left: int32) -> {dtype} {{
      if (%left == 0) {{ %total + %one - %one }} else {{ @count(%total + %one, %one, %left - 1) }}
    }}
    def @main(%one: {dtype}) {{ @count(%one, %one, 2100) }}""")
    check(module, np.ones((), dtypes.to_numpy(dtype)), 2048 if dtype == "float16" else 256)
    assert " invoke " not in vm.compile(module).bytecode


def test_operators_that_were_fused_already_give_the_same():
    module = relayvm.parse(f"def @main({X}) {{ sqrt(sort(%x * %x) + max(%x * %x) * 0f16) }}")
    check(transform.FuseOps()(module), np.float16([400, 3]), [3, 400])


@pytest.mark.parametrize("rows", [1, 9])
def test_weights_stay_narrow_beside_wide_data(rows):
    rng = np.random.default_rng(0)
    weight = rng.integers(-3, 4, (256, 256)).astype("float16")
    data = rng.integers(200, 400, (rows, 256)).astype("float16")
    x = relayvm.var("x", shape=(None, 256), dtype="float16")
    product = relayvm.nn.dense(x * x, relayvm.transpose(relayvm.const(weight)))
    module = relayvm.IRModule.from_expr(product / 4096)
    check(module, data, data.astype(float) ** 2 @ weight / 4096)
    assert len(vm.compile(module).save()) < 1.25 * weight.nbytes


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("s = Pow(x, two) y = Sqrt(s)", [400, 3]),
        ("s = ReduceSumSquare(x) r = Sqrt(s) y = Min(r, x)", [400, 3]),
        ("s = Mul(x, x) m = Mean(s, s) y = Sqrt(m)", [400, 3]),
        ("s = Mul(x, x) w = Cast<to = 1>(s) i = IsInf(w) y = Cast<to = 10>(i)", [1, 0]),
    ],
)
def test_only_a_models_own_casts_round(steps, expected):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
    g (float16[n] x) => (float16[n] y) <float two = {{2}}> {{ {steps} }}""")
    check(relayvm.import_model(model), np.float16([400, 3]), expected)


def test_a_convolution_of_stored_data_by_computed_weights():
    rng = np.random.default_rng(0)
    x = relayvm.var("x", shape=(1, 32, 6, 6), dtype="float16")
    filters = relayvm.const(rng.normal(size=(32, 32, 3, 3)).astype("float16")) * 0.37
    module = relayvm.IRModule.from_expr(relayvm.nn.conv2d(x, filters))
    first, *others = results(module, rng.normal(size=x.shape).astype("float16"))
    for result in others:
        np.testing.assert_allclose(result, first, rtol=1e-3, atol=1e-4)


def test_a_trace_stops_where_a_result_overflows():
    module = relayvm.parse(f"def @main({X}) {{ let %square = %x * %x; %square + %x }}")
    found = debug.trace(module, [np.float16([400])], stop_at="nonfinite")
    assert found["square"] == 160_000 and np.isinf(found.stopped.value)
