import resource

import numpy as np
import pytest

import relayvm
from relayvm import dtypes
from relayvm.ir.params import (
    load_param_dict,
    load_param_dict_from_file,
    save_param_dict,
    save_param_dict_to_file,
    save_tensor,
)

# Written out from the description of TVM's layout.
FILE = bytes.fromhex(
    "b79c04054f8de5f7 0000000000000000"  # Magic and reserved.
    "0100000000000000 0100000000000000 77"  # One name, "w".
    "0100000000000000"  # One tensor.
    "3fa1b496f0405edd 0000000000000000 01000000 00000000"  # Magic, reserved, CPU 0.
    "02000000 00 10 0100"  # Rank 2, int, 16 bits, 1 lane.
    "0100000000000000 0200000000000000 0400000000000000 0300 feff"  # Shape, length, data.
)


def test_the_layout():
    weight = np.array([[3, -2]], np.int16)
    assert save_param_dict({"w": weight}) == save_param_dict({"w": weight.astype(">i2")}) == FILE
    np.testing.assert_array_equal(load_param_dict(bytearray(FILE))["w"], weight, strict=True)


@pytest.mark.parametrize(
    ("dtype", "code"), [("bool", (1, 1)), ("uint8", (1, 8)), ("bfloat16", (4, 16))]
)
def test_type_codes(dtype, code):
    assert tuple(save_tensor(np.zeros((), dtypes.to_numpy(dtype)))[28:30]) == code


def test_every_dtype_and_shape_through_a_file(tmp_path):
    rng = np.random.default_rng(0)
    params = {
        f"é {dtype} {shape}": np.asarray(rng.uniform(0.5, 2, shape))
        .astype(dtypes.to_numpy(dtype))
        .T
        for dtype in dtypes.ALL
        for shape in [(), (0, 2), (2, 3)]
    }
    save_param_dict_to_file(params, tmp_path / "a.params")
    loaded = load_param_dict_from_file(tmp_path / "a.params")
    assert list(loaded) == list(params)
    for name, array in params.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "a.params"
    path.write_bytes(FILE)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*a\.params"):
            save_param_dict_to_file({"w": np.zeros(1000)}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: FILE}


def test_a_file_of_the_wrong_length():
    for damaged in [*(FILE[:length] for length in range(len(FILE))), FILE + b"\0"]:
        with pytest.raises(relayvm.ParseError, match="damaged"):
            load_param_dict(damaged)


def test_an_altered_byte_is_refused_unless_it_is_data_or_unused():
    unused = {*range(8, 16), *range(49, 65), *range(len(FILE) - 4, len(FILE))}
    for place in set(range(len(FILE))) - unused:
        with pytest.raises(relayvm.ParseError):
            load_param_dict(FILE[:place] + bytes([FILE[place] ^ 0x80]) + FILE[place + 1 :])


def test_what_cannot_be_saved():
    with pytest.raises(relayvm.InputError, match="'w' has dtype complex128"):
        save_param_dict({"w": np.array([1j])})


def test_a_name_that_is_there_twice_is_not_lost():
    whole = save_param_dict({"first": np.int8(1), "other": np.int8(2)})
    with pytest.raises(relayvm.ParseError, match="the same name"):
        load_param_dict(whole.replace(b"other", b"first"))


def test_a_bool_that_kernels_would_misread():
    with pytest.raises(relayvm.ParseError, match="neither 0 nor 1"):
        load_param_dict(save_param_dict({"w": np.True_})[:-1] + b"\2")
