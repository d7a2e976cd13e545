"""The library for C hosts, called in this process so that it finds the same driver."""

import ctypes
import struct

from tests.vm.native import NATIVE


def words_of(capsule, name):
    """The 64-bit words of a DLPack capsule's struct."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return (ctypes.c_int64 * 6).from_address(address)


def dl_tensor(array, device_type=1):
    """For a float32 array. Its shape follows it."""
    room = ctypes.create_string_buffer(48 + 8 * array.ndim)
    head = (array.ctypes.data, device_type, 0, array.ndim, 2, 32, 1, ctypes.addressof(room) + 48)
    struct.pack_into(f"PiiiBBHPPQ{array.ndim}q", room, 0, *head, 0, 0, *array.shape)
    return room


class CHost:
    def __init__(self, exe):
        self.library = ctypes.CDLL(str(NATIVE / "librelayvm.so"))
        self.exe, self.machine, image = ctypes.c_void_p(), ctypes.c_void_p(), bytes(exe.save())
        size = ctypes.c_int64(len(image))
        assert self.call("load_bytes", image, size, 1, ctypes.byref(self.exe)) == ""
        assert self.call("create_machine", self.exe, None, ctypes.byref(self.machine)) == ""

    def call(self, name, *arguments):
        """The error's message."""
        error = ctypes.create_string_buffer(8 + 2048)
        status = getattr(self.library, f"relayvm_{name}")(*arguments, error)
        return error.raw[8:].partition(b"\0")[0].decode() if status else ""

    def run_into(self, output, given):
        one = ctypes.c_int64(1)
        return self.call("run_into", self.machine, b"main", given, one, output, one)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.relayvm_free_machine(self.machine)
        self.library.relayvm_free_executable(self.exe)
