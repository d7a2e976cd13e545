import os
import pickle
import random
import resource
import struct
import subprocess
import sys
import zlib
from dataclasses import replace

import numpy as np
import pytest

from relayvm import vm
from relayvm.compiler.target import host_features
from relayvm.errors import FormatError, InputError
from relayvm.serialize import layout
from relayvm.serialize.layout import Section
from relayvm.serialize.writer import write
from relayvm.target import PROCESSORS
from relayvm.vm._native import core
from tests.vm.assembly import (
    ARCHITECTURE,
    CONS,
    INT,
    VECTOR,
    data,
    doubling,
    function,
    integer,
    new_tensor,
    op,
    program,
    tensor,
    tuple_of,
)
from tests.vm.images import find_section, header_of, patched

WEIGHTS = np.arange(50, dtype=np.float32)
IMAGE = write(replace(doubling(), constants=(WEIGHTS,)))
HEADER = header_of(IMAGE)


def returning(constant):
    return program({}, VECTOR, [op("load_const", 0, 0), op("ret", 0)], constants=[constant])


def test_the_checksum_is_zlibs():
    content = random.Random(0).randbytes(100_000)
    for size in [*range(300), 4096, 99_999]:
        assert core.checksum(content[:size], size) == zlib.crc32(content[:size], size)


def test_every_truncation_is_refused():
    with pytest.raises(FormatError, match="empty"):
        vm.load(b"")
    for size in range(1, len(IMAGE)):
        with pytest.raises(FormatError, match="truncated"):
            vm.load(IMAGE[:size], verify=False)
    with pytest.raises(FormatError, match="follow its end"):
        vm.load(IMAGE + b"\0")


@pytest.mark.parametrize("flip", [0x01, 0xFF])
def test_every_flipped_byte_is_refused(flip):
    for offset in range(len(IMAGE)):
        damaged = bytearray(IMAGE)
        damaged[offset] ^= flip
        with pytest.raises(FormatError, match=r"damaged|not a relayvm|version|truncated"):
            vm.load(damaged, verify=offset >= HEADER.pool_offset)


@pytest.mark.parametrize("mapped", [False, True])
def test_verify_covers_a_large_pool_in_a_file_and_can_be_skipped(tmp_path, mapped):
    image = write(returning(np.zeros(200_001, np.float32)))
    path = tmp_path / "model.rvm"
    path.write_bytes(image)
    assert not vm.VirtualMachine(vm.load(path, mapped=mapped)).run().numpy().any()
    path.write_bytes(image[:-1] + b"\x40")
    with pytest.raises(FormatError, match=r"model\.rvm: .*checksum of its constants"):
        vm.load(path, mapped=mapped)
    assert vm.VirtualMachine(vm.load(path, verify=False, mapped=mapped)).run().numpy()[-1] == 2


@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize("size", [None, 100, 0])
def test_writing_to_a_loaded_file_changes_nothing(tmp_path, size, verify):
    weights = np.arange(200_001, dtype=np.float32)
    path, image = tmp_path / "model.rvm", write(returning(weights))
    path.write_bytes(image)
    exe = vm.load(path, verify=verify)
    path.write_bytes(write(returning(-weights))[:size])
    np.testing.assert_array_equal(vm.VirtualMachine(exe).run().numpy(), weights)
    assert exe.save() == image


def test_writing_to_a_loaded_buffer_changes_nothing():
    image = bytearray(write(returning(WEIGHTS)))
    exe = vm.load(image)
    image[:] = bytes(len(image))
    np.testing.assert_array_equal(vm.VirtualMachine(exe).run().numpy(), WEIGHTS)


def test_what_is_not_an_image(tmp_path):
    with pytest.raises(FormatError, match="not a relayvm executable"):
        vm.load(__file__)
    with pytest.raises(FormatError, match="version 3, newer"):
        vm.load(patched(IMAGE, {8: 3}))
    with pytest.raises(FileNotFoundError, match="absent"):
        vm.load(tmp_path / "absent")
    with pytest.raises(IsADirectoryError):
        vm.load(tmp_path)
    with pytest.raises(InputError, match="path or bytes"):
        vm.load(3)
    with pytest.raises(InputError, match="only a file can be mapped"):
        vm.load(IMAGE, mapped=True)


def test_the_first_variant_that_runs_here_is_chosen():
    base = doubling()
    [plain] = base.variants
    foreign = replace(plain, target="far", architecture="riscv64")
    demanding = replace(plain, target="new", features=("warp", "drive"))
    variants = (foreign, demanding, replace(plain, target="this"), plain)
    assert vm.load(write(replace(base, variants=variants))).stats["target"] == "this"
    with pytest.raises(FormatError, match=r'"far" is for riscv64.*"new" needs .* warp, drive'):
        vm.load(write(replace(base, variants=variants[:2])))


def test_the_device_follows_the_code_and_not_the_targets_name():
    base = doubling()
    image = write(replace(base, variants=(replace(base.variants[0], target="cuda"),)))
    assert vm.VirtualMachine(vm.load(image)).run(np.float32([3])).numpy().tolist() == [6]


def test_features_are_detected_as_the_compiler_detects_them():
    present = host_features()
    base = doubling()
    for name in {f for p in PROCESSORS if p.architecture == ARCHITECTURE for f in p.signature}:
        image = write(replace(base, variants=(replace(base.variants[0], features=(name,)),)))
        if name in present:
            assert vm.load(image).stats["kernels"] == 1
        else:
            with pytest.raises(FormatError, match=name):
                vm.load(image)


def test_an_unknown_section_is_skipped_unless_required():
    base = doubling()
    image = write(replace(base, variants=base.variants * 2))
    last_row = 56 + 40 * (struct.unpack_from("<q", image, 48)[0] - 1)
    unknown = {last_row: 99, last_row + 8: layout.SHARED}
    optional = vm.load(patched(image, {**unknown, last_row + 16: 0}))
    assert vm.VirtualMachine(optional).run([1]).numpy() == 2
    with pytest.raises(FormatError, match="section of kind 99"):
        vm.load(patched(image, {**unknown, last_row + 16: 1}))


RET = op("ret", 0)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ([op("move", 0, 0), op("ret", 16)], r"@main, instruction 1 names register 16"),
        ([op("move", -1, 0), RET], "register -1"),
        ([op("kill", [0, 99]), RET], "register 99"),
        ([op("load_const", 0, 0), RET], "constant 0"),
        ([op("load_scalar", 0, 99, 0), RET], "dtype 99"),
        ([op("alloc_tensor", 0, 1, 0, [0]), RET], "device 1"),
        ([op("get_dim", 0, 0, -1), RET], "index -1"),
        ([op("goto", 1)], "code position"),
        ([op("goto", 7)], "code position"),
        ([op("fatal", 2)], "fault 2"),
        ([op("tail_invoke", 2, [0])], "function 2"),
        ([op("alloc_adt", 0, 6, []), RET], "constructor 6"),
        ([op("invoke_kernel", 1, 0, 0, 0, [], [], []), RET], "kernel 1"),
        ([op("invoke_kernel", 0, 0, 0, 0, [0], [], []), RET], "1 arguments, but it needs 3"),
        ([op("invoke_kernel", 0, 0, 0, 0, [0] * 3, [0], []), RET], "1 results, but it needs 0"),
        ([op("invoke", 0, 1, [0]), RET], "1 arguments, but it needs 0"),
        ([op("tail_invoke", 0, [])], "0 arguments, but it needs 1"),
        ([op("alloc_adt", 0, CONS, [0]), RET], "1 fields, but it needs 2"),
        ([op("alloc_storage", 0, 0, [0], []), RET], "0 slots, but it needs 1"),
        ([op("alloc_closure", 0, 1, [0]), RET], "captures more"),
        ([new_tensor(0, "bool", []), RET], "rank 0"),
        ([op("reshape_tensor", 0, 0, []), RET], "rank 0"),
        ([op("extend", 0, 0, 0, []), RET], "rank 0"),
        ([op("own", 0, []), RET], "rank 0"),
        ([integer(0, 0)], "falls off the end"),
        ([op("goto_unless", 0, 0)], "falls off the end"),
        ([], "no code"),
    ],
)
def test_the_verifier_refuses(code, message):
    other = function("other", 0, [RET])
    with pytest.raises(FormatError, match=message):
        vm.load(write(program({"x": INT}, INT, code, functions=[other], kernels=["add"])))


@pytest.mark.parametrize(
    ("word", "value", "message"),
    [(0, 999, "unknown opcode 999"), (1, 99, "does not fit"), (4, 1, "middle of an instruction")],
)
def test_the_verifier_refuses_what_the_writer_cannot_write(word, value, message):
    image = write(program({}, INT, [op("kill", [0]), op("goto", 0)]))
    _, code = find_section(image, Section.CODE)
    with pytest.raises(FormatError, match=message):
        vm.load(patched(image, {code.offset + 8 * word: value}))


def test_any_word_may_be_wrong_under_a_right_checksum():
    _, text = find_section(IMAGE, Section.TEXT)
    _, last = find_section(IMAGE, Section.MACHINE_CODE)
    refused = 0
    for offset in range(24, last.offset, 8):
        (word,) = struct.unpack_from("<q", IMAGE, offset)
        for value in (-1, -3, 0, word // 2 + 1, 8, 2**31, 2**63 - 1, -(2**63)):
            try:
                assert "registers:" in vm.load(patched(IMAGE, {offset: value})).bytecode
            except FormatError:
                refused += 1
    assert refused > text.offset // 8


def test_an_executable_describes_itself():
    inputs = {"past.0.key": tensor("float16", "n", None, 3), "trees": data("List", INT)}
    exe = vm.load(write(program(inputs, tuple_of(INT, VECTOR), [RET])))
    assert [(port.name, port.dtype, port.shape) for port in exe.inputs + exe.outputs] == [
        ("past.0.key", "float16", ("n", None, 3)),
        ("trees", "List[int64]", None),
        ("y0", "int64", ()),
        ("y1", "float32", (None,)),
    ]
    assert "ret src=r0" in exe.bytecode
    assert exe.stats["instructions"] == 1
    assert "past.0.key: Tensor[(n, ?, 3), float16]" in repr(exe)
    with pytest.raises(AttributeError):
        exe.inputs = ()


def test_save_and_pickle_keep_the_bytes(tmp_path):
    path = tmp_path / "model.rvm"
    assert vm.load(IMAGE).save(path) == path.read_bytes() == IMAGE
    assert pickle.loads(pickle.dumps(vm.load(path))).save() == IMAGE


def test_saving_over_a_mapped_file_leaves_it_undisturbed(tmp_path):
    path, link = tmp_path / "model.rvm", tmp_path / "link.rvm"
    vm.load(write(returning(WEIGHTS))).save(path)
    path.chmod(0o640)
    link.symlink_to(path)
    earlier = vm.VirtualMachine(vm.load(path, mapped=True))
    vm.load(write(returning(-WEIGHTS))).save(link)
    np.testing.assert_array_equal(earlier.run().numpy(), WEIGHTS)
    np.testing.assert_array_equal(vm.VirtualMachine(vm.load(path)).run().numpy(), -WEIGHTS)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path):
    path = tmp_path / "model.rvm"
    path.write_bytes(b"earlier")
    exe = vm.load(IMAGE)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"model\.rvm"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            exe.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"earlier"
    assert os.listdir(tmp_path) == ["model.rvm"]


def test_running_imports_no_compiler(tmp_path):
    (tmp_path / "model.rvm").write_bytes(IMAGE)
    script = (
        "import sys; from relayvm import vm\n"
        "assert vm.VirtualMachine(vm.load(sys.argv[1])).run([2]).numpy() == 4\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path / "model.rvm"]
    modules = subprocess.check_output(command, text=True).split()
    rooms = {name.split(".")[1] for name in modules if name.startswith("relayvm.")}
    assert rooms - {"_lazy", "_files", "_floats", "_text"} == {
        "errors",
        "dtypes",
        "target",
        "serialize",
        "vm",
    }
    assert not {"llvmlite", "onnx", "ml_dtypes"} & set(modules)
