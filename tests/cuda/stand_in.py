"""Builds the stand-in driver, and the CPU's version of an executable's CUDA source for it."""

import ctypes
import hashlib
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
# Fibres leave their stacks by longjmp. A misaligned access traps, as it does on a GPU.
COMPILE = ["c++", "-std=c++17", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
FOR_KERNELS = [
    *("-O0", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
]
ARITY = "template <class... Args> int arity(void (*)(Args...)) { return sizeof...(Args); }"


class State(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_long)
        for name in """version devices capability memory fail_after used allocations launches
            uploads uploaded_bytes downloads downloaded_bytes device_copies device_copied_bytes
            waits context_waits modules loaded_ptx sticky_error
            graphs instances instantiations node_updates replays replayed_kernels
            most_used""".split()  # noqa: SIM905
    ]


def counted(state, action):
    """What `action()` adds to each field of the driver's state, by name."""
    names = [name for name, _ in state._fields_]
    before = [getattr(state, name) for name in names]
    action()
    return {name: getattr(state, name) - old for name, old in zip(names, before, strict=True)}


class StandIn:
    """Once this is loaded, it is what opening libcuda.so.1 gives in this process."""

    def __init__(self, folder):
        self.folder = Path(folder)
        library = self.folder / "libcuda.so.1"
        if not library.exists():
            flags = ["-O1", "-Wl,-soname,libcuda.so.1", "-o", library, HERE / "driver.cpp"]
            subprocess.run([*COMPILE, *flags], check=True)
        self.library = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        self.state = State.in_dll(self.library, "stand_in")

    def prepare(self, exe):
        path = self.folder / f"{hashlib.sha256(exe.source.encode()).hexdigest()}.so"
        if not path.exists():
            names = re.findall(r"^(k\d+)\(", exe.source, re.M)
            entries = [f"ENTRY({name}) int arity_{name} = arity({name});" for name in names]
            source = "\n".join([exe.source, ARITY, *entries])
            flags = ["-include", HERE / "device.h", "-o", path, "-x", "c++", "-"]
            subprocess.run([*COMPILE, *FOR_KERNELS, *flags], input=source, text=True, check=True)
        for code in exe._program.variants[0].device_code:
            numbers = map(ctypes.c_long, (code.architecture, code.is_ptx))
            size = ctypes.c_size_t(len(code.content))
            self.library.stand_in_register(*numbers, code.content, size, bytes(path))
