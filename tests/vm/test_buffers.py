import ml_dtypes
import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.errors import ExecutionError, InputError
from tests.vm.assembly import INT, VECTOR, data, identity, machine, op, program, tensor

X = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture(scope="module")
def model():
    text = """def @main(%x: Tensor[(n, 2), float32], %i: int64) {
      (%x + %x, sum(%x), take(%x, %i, axis=0, mode="fast"))
    }"""
    return vm.VirtualMachine(vm.compile(relayvm.parse(text)))


def buffers():
    return [np.full(shape, -1, np.float32) for shape in [(3, 2), (), (2,)]]


class Foreign:
    """Offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def swapped(array):
    return array.astype(">f4")


def spread(array):
    return np.repeat(array, 2, axis=0)[::-2]


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, spread, swapped, vm.NDArray])
def test_results_arrive_in_buffers_of_any_layout(model, form):
    double, total, row = buffers()
    double = form(double)
    assert model.run_into((double, total, Foreign(row)), X, i=1) is None
    assert (np.asarray(double).tolist(), total, row.tolist()) == ((X + X).tolist(), 15, [2, 3])


def test_buffers_by_name_and_interleaved_in_one_array(model):
    both = np.zeros((3, 4), np.float32)
    both[:, ::2] = X
    _, total, row = buffers()
    model.run_into({"output_2": row, "output_0": both[:, 1::2], "output_1": total}, both[:, ::2], 0)
    np.testing.assert_array_equal(both[:, 1::2], X + X)
    np.testing.assert_array_equal(both[:, ::2], X)


@pytest.mark.parametrize("size", [0, 3])
def test_one_output_needs_no_list(size):
    x = np.arange(size).astype(ml_dtypes.bfloat16)
    out = np.ones_like(x)
    identity(tensor("bfloat16", None), "outputs").run_into(out, outputs=x)
    np.testing.assert_array_equal(out, x)


def read_only(array):
    array.flags.writeable = False
    return array


def with_last(last):
    return lambda outputs, x: [*outputs[:2], last(outputs, x)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o, x: o[:2], "but was given 2 buffers"),
        (lambda o, x: {"output_0": o[0], "y": o[1]}, r"buffers for \['output_0', 'y'\]"),
        (lambda o, x: [o[0][:2], *o[1:]], r"shape \(2, 2\), but the result has \(3, 2\)"),
        (with_last(lambda o, x: o[2][:1]), r'"output_2" has shape \(1,\), but .* \(2,\)'),
        (with_last(lambda o, x: o[2][None]), r"has shape \(1, 2\)"),
        (with_last(lambda o, x: np.zeros(2)), "must have dtype float32, but has float64"),
        (with_last(lambda o, x: [0.0, 0.0]), "must be an array, but is of type list"),
        (lambda o, x: [o[0], np.float32(0), o[2]], "must be an array"),
        (with_last(lambda o, x: read_only(o[2])), "read-only"),
        (with_last(lambda o, x: Foreign(read_only(o[2]))), "read-only"),
        (with_last(lambda o, x: Foreign(swapped(o[2]))), "through DLPack"),
        (with_last(lambda o, x: np.ndarray(2, np.float32, o[2], strides=0)), "elements overlap"),
        (with_last(lambda o, x: o[0][:2, 1]), '"output_2" overlaps the one for "output_0"'),
        (with_last(lambda o, x: x[2]), '"output_2" overlaps input "x"'),
    ],
)
def test_a_misfit_is_named_and_nothing_is_written(model, change, message):
    outputs, x = buffers(), X.copy()
    with pytest.raises(InputError, match=message):
        model.run_into(change(outputs, x), x=x, i=0)
    assert all((output == -1).all() for output in outputs) and (x == X).all()


def test_a_failed_run_writes_nothing(model):
    outputs = buffers()
    with pytest.raises(ExecutionError, match="index 3"):
        model.run_into(outputs, X, 3)
    assert all((output == -1).all() for output in outputs)


def test_nested_inputs_count_and_nested_outputs_are_refused():
    code = [op("get_field", 0, 0, 0), op("ret", 0)]
    head = machine(program({"items": data("List", VECTOR)}, VECTOR, code))
    out = np.zeros(2, np.float32)
    head.run_into(out, [X[1], X[2]])
    assert out.tolist() == [2, 3]
    with pytest.raises(InputError, match='overlaps input "items"'):
        head.run_into(out, [X[1], out])
    with pytest.raises(InputError, match=r'"y0" is not a tensor but List\[int64\]'):
        identity(data("List", INT)).run_into(out, [])
