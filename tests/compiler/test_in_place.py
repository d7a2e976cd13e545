"""What a loop carries changes in place, unless something could tell."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.ir.interpreter import interpret

AT = "reshape(%i, newshape=[1, 1])"
CHANGES = {
    "first axis": "concatenate((%x, mean(%x, axis=[0], keepdims=True) + 1f))",
    "middle axis": "concatenate((%x, max(%x, axis=[1], keepdims=True) * 0.5f), axis=1)",
    "last axis, twice": "concatenate((%x, %column, %column + 1f), axis=-1)",
    "scatter": f"scatter_nd(%x, {AT}, sum(%x, axis=[0], keepdims=True))",
    "scatter along an axis": f"""transpose(scatter_nd(transpose(%x, axes=[1, 0, 2]), {AT},
        expand_dims(sum(%x, axis=[1]), axis=0), mode="add"), axes=[1, 0, 2])""",
    "elements": """scatter_elements(
        %x, broadcast_to(%i, shape=[1, 1, 1]), full(9f, shape=[1, 1, 1]), axis=2)""",
    "slice": """set_slice(%x, full(7f, shape=[1, 1, 2]),
        begin=[$i, 1, 3], end=[$i + 1, 2, 0], strides=[1, 1, -2])""",
}
LOOP = """(%i: Tensor[(), int64, [$i]], %x: Tensor[(?, ?, ?), float32])
-> Tensor[(?, ?, ?), float32] {
    let %column = min(%x, axis=[2], keepdims=True);
    if (%i == 3i64) { %x } else { SELF(%i + 1i64, CHANGE) }
}"""
MAIN = "def @main(%y: Tensor[(a, b, c), float32]) { BODY }"
X = np.random.default_rng(0).integers(-9, 9, (4, 5, 6)).astype("float32")


def assert_as_interpreted(module, *inputs):
    given = [x.copy() for x in inputs]
    found = vm.VirtualMachine(vm.compile(module)).run(*given)
    np.testing.assert_allclose(np.asarray(found), interpret(module, *inputs), 1e-6)
    assert all(map(np.array_equal, given, inputs))
    return str(relayvm.debug.plan(module))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_global", [False, True])
def test_a_loop_changes_its_tensor_in_place(change, is_global):
    name = "@loop" if is_global else "%loop"
    loop = LOOP.replace("SELF", name).replace("CHANGE", CHANGES[change])
    call = f"let %z = %y + 1f; {name}(0i64, %z) + sum(%z)"
    if is_global:
        text = f"def @loop{loop}" + MAIN.replace("BODY", call)
    else:
        text = MAIN.replace("BODY", f"let %loop = fn {loop}; {call}")
    plan = assert_as_interpreted(relayvm.parse(text), X)
    body = next(each for each in plan.split("\n\n") if " loop over" in each)
    (iterating,) = body.split("else:")[1:]
    assert iterating.count("in place") == 1 and "launch transpose(%x)" not in iterating


@pytest.mark.parametrize(
    "body",
    [
        "let %b = scatter_elements(%a, %places, %a, axis=2); %b",
        "let %b = scatter_elements(%a, %places, %y, axis=2); %b - %a",
        "let %b = reshape(%a, newshape=[-1, 0, 0]); scatter_elements(%a, %places, %b, axis=2)",
        "let %t = (%a, %y); let %b = scatter_elements(%a, %places, %y, axis=2); @first(%t) - %b",
        "scatter_elements(%y, %places, %a, axis=2)",
        "let %b = vm.extend(%a, %a, start=1); %b",
        "let %b = vm.extend(%a, %y, start=0); %b - %a",
    ],
)
def test_a_tensor_that_is_still_seen_is_copied(body):
    text = "def @first[T](%pair: (T, T)) { %pair.0 }"
    text += MAIN.replace("BODY", f"let %a = sort(%y); let %places = argsort(%y); {body}")
    assert_as_interpreted(relayvm.parse(text), X)


def test_a_called_function_takes_what_its_caller_no_longer_needs():
    module = relayvm.parse("""
    def @mark(%x: Tensor[(n), float32]) {
        scatter_nd(%x, zeros(shape=[1, 1], dtype="int64"), full(5f, shape=[1]))
    }
    def @main(%y: Tensor[(n), float32]) { sum(@mark(@mark(exp(%y)))) }""")
    machine = vm.VirtualMachine(vm.compile(module), memory_limit=6 << 20)
    assert machine.run(np.zeros(1 << 20, "float32")).numpy() == (1 << 20) + 4
