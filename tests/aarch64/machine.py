"""A saved file, run by the C library for aarch64 under QEMU, as a `VirtualMachine` would."""

import re
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from relayvm import dtypes, vm
from relayvm.errors import ExecutionError, FormatError, InputError
from tests.vm.native import CROSS_COMPILER, emulating, link, require_aarch64_tools
from tools import c_library

BASELINE = "llvm -mtriple=aarch64-linux-gnu"
DOT_PRODUCTS = f"{BASELINE} -mcpu=generic+dotprod"

_HOOK = """
cdef public int relayvm_set_guards(int64_t side) noexcept nogil:
    return set_guards(side)
"""
_RUN, _CREATE_STATE, _RUN_STATE = range(3)
_ERRORS = {1: OSError, 2: FormatError, 3: InputError, 4: ExecutionError}
_SIDES = {None: "0", "start": "1", "end": "2"}
# DLPack's codes, by the start of a dtype's name.
_CODES = {"float8_e4m3fnuz": 11, "float8_e4m3fn": 10, "float8_e5m2fnuz": 13, "float8_e5m2": 12}
_CODES |= {"float8_e8m0fnu": 14, "int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}


def build_host(folder):
    """Returns the program that an `EmulatedMachine` talks to."""
    require_aarch64_tools()
    source = c_library.translate(folder, _HOOK)
    # QEMU keeps a record of each reserved page, and takes seconds over the usual 256 GiB.
    text, count = re.subn(r"(GUARDED_SPACE = )\w+", rf"\g<1>{8 << 30}", source.read_text())
    assert count
    source.write_text(text)
    c_library.build(source, CROSS_COMPILER, folder)
    return link(Path(__file__).with_name("remote_host.c"), folder / "host", folder, CROSS_COMPILER)


class CrashError(Exception):
    pass


class EmulatedMachine:
    """With `guards`, that end of each buffer touches a forbidden page. An input's always does."""

    def __init__(self, host, exe, threads=1, guards=None, mapped=False, cpu=None, options=()):
        self._exe, self._entries = exe, {entry.name: entry for entry in exe._entries}
        cpu = cpu or ("neoverse-n1" if "dotprod" in exe.stats["target"] else "cortex-a72")
        with tempfile.NamedTemporaryFile(suffix=".rvm") as file:
            file.write(exe.save())
            file.flush()
            settings = file.name, str(threads), _SIDES[guards], str(int(mapped))
            command, pipe = [*emulating(host, cpu, options), *settings], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
            try:
                self._require_success()
            except BaseException:
                self.__exit__()
                raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def run(self, *args):
        return self.invoke("main", *args)

    def invoke(self, name, *args):
        return self._call(_RUN, 0, name, args)[1]

    def new_state(self, *args):
        return _State(self, self._call(_CREATE_STATE, 0, "initial_state", args)[0])

    def _call(self, kind, state, name, args):
        entry, skipped = self._entries[name], int(kind == _RUN_STATE)
        outputs = [] if kind == _CREATE_STATE else entry.outputs[skipped:]
        request = struct.pack("qq64sqq", kind, state, name.encode(), len(args), len(outputs))
        for given, (_, type_) in zip(args, entry.inputs[skipped:], strict=True):
            request += _encoded(np.asarray(given, dtypes.to_numpy(type_.name)))
        self._process.stdin.write(request)
        self._process.stdin.flush()
        self._require_success()
        state, results = self._word(), tuple(self._tensor(type_.name) for _, type_ in outputs)
        is_tuple = entry.result.kind == "tuple" and not (skipped and len(results) == 1)
        return state, results if is_tuple or not results else results[0]

    def _read(self, size):
        if len(found := self._process.stdout.read(size)) < size:
            status = self._process.wait()
            raise CrashError(signal.Signals(-status).name if status < 0 else f"status {status}")
        return found

    def _word(self):
        return int.from_bytes(self._read(8), "little")

    def _bytes(self):
        return self._read(self._word())

    def _tensor(self, dtype):
        shape = np.frombuffer(self._bytes(), np.int64)
        return vm.NDArray(np.frombuffer(self._bytes(), dtypes.to_numpy(dtype)).reshape(shape))

    def _require_success(self):
        if status := self._word():
            raise _ERRORS[status](self._bytes().decode())


class _State:
    is_lost = False

    def __init__(self, machine, address):
        self._machine, self._address = machine, address

    def invoke(self, name, *args):
        return self._machine._call(_RUN_STATE, self._address, name, args)[1]


def _encoded(array):
    code = next(code for start, code in _CODES.items() if array.dtype.name.startswith(start))
    head = struct.pack("BBH4x", code, 8 * array.itemsize, 1)
    return head + np.int64([array.ndim, *array.shape, array.nbytes]).tobytes() + array.tobytes()
