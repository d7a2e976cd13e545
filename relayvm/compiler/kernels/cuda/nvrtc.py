"""Compiling CUDA C with NVIDIA's NVRTC library, which needs neither a GPU nor its driver."""

from __future__ import annotations

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import metadata

from relayvm.compiler.target import Gpu
from relayvm.errors import UnsupportedError
from relayvm.serialize.program import DeviceCode

_OPTIONS = (
    "--std=c++17",
    "--fmad=false",  # Only what a kernel asks for is fused, so the rest rounds as on the CPU.
    "--minimal",  # It need not read the declarations of textures and of the device's runtime.
    "--no-cache",  # The cache is the driver's, and a process that has started that cannot fork.
)
_HOPPER = "__CUDA_ARCH_FEAT_SM90_ALL"


@cache
def _library() -> ctypes.CDLL:
    try:
        files = metadata.files("nvidia-cuda-nvrtc") or ()
    except metadata.PackageNotFoundError:
        files = ()
    # It opens its builtins by name, and finds them only if they are loaded already.
    found = [
        ctypes.CDLL(str(file.locate()))
        for prefix in ("libnvrtc-builtins.so", "libnvrtc.so")
        for file in files
        if file.name.startswith(prefix)
    ]
    if not found:
        raise UnsupportedError(
            'the target "cuda" needs NVRTC: install relayvm with its extra "cuda"'
        )
    found[-1].nvrtcGetErrorString.restype = ctypes.c_char_p
    return found[-1]


def compile_source(source: str, gpu: Gpu) -> tuple[DeviceCode, ...]:
    """A cubin for each architecture, newest first, and then the oldest's PTX for all the rest."""
    _library()
    # Hopper's own instructions need sm_90a, whose PTX no later GPU takes.
    jobs = [(each, "a" * (each == 90 and _HOPPER in source)) for each in gpu.architectures[::-1]]
    oldest = gpu.architectures[0], ""
    with ThreadPoolExecutor() as threads:
        built = {job: threads.submit(_compile, source.encode(), *job) for job in {*jobs, oldest}}
    return (*(built[job].result()[0] for job in jobs), built[oldest].result()[1])


def _compile(source: bytes, architecture: int, suffix: str) -> tuple[DeviceCode, DeviceCode]:
    program = ctypes.c_void_p()
    _call("nvrtcCreateProgram", ctypes.byref(program), source, b"kernels.cu", 0, None, None)
    try:
        options = [text.encode() for text in (f"-arch=sm_{architecture}{suffix}", *_OPTIONS)]
        array = (ctypes.c_char_p * len(options))(*options)
        if _library().nvrtcCompileProgram(program, len(options), array):
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise UnsupportedError(f"NVRTC cannot compile for sm_{architecture}: {log.strip()}")
        cubin, ptx = _fetch(program, "CUBIN"), _fetch(program, "PTX")
        major, minor = ctypes.c_int(), ctypes.c_int()
        _call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        # A cubin loads with any driver of its major version. PTX needs one that knows its dialect.
        return (
            DeviceCode(architecture, False, 1000 * major.value, cubin),
            DeviceCode(architecture, True, 1000 * major.value + 10 * minor.value, ptx),
        )
    finally:
        _call("nvrtcDestroyProgram", ctypes.byref(program))


def _fetch(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"nvrtcGet{what}Size", program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _call(f"nvrtcGet{what}", program, buffer)
    return buffer.raw


def _call(name: str, *args: object) -> None:
    if status := getattr(_library(), name)(*args):
        raise UnsupportedError(f"{name} failed: {_library().nvrtcGetErrorString(status).decode()}")
