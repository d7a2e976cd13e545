"""The target "cuda", and its flags."""

from __future__ import annotations

import re
from dataclasses import dataclass

from relayvm.errors import UnsupportedError

_OLDEST = 75  # That NVRTC compiles for.
_OLDEST_FOR_TENSOR_CORES = 80  # Earlier ones lack bfloat16 and TF32.


@dataclass(frozen=True)
class Gpu:
    architectures: tuple[int, ...] = (80, 90)
    tensor_cores: bool = False  # For float16 and bfloat16.
    tf32: bool = False  # Tensor cores for float32 too, whose operands then keep 10 bits.

    def __str__(self) -> str:
        flags = ["-tensor-cores"] * self.tensor_cores + ["-tf32"] * self.tf32
        return " ".join(["cuda -arch=" + ",".join(f"sm_{a}" for a in self.architectures), *flags])


def parse_gpu(text: str) -> tuple[Gpu | None, str]:
    """The GPU that a target names, if any, and the target for its host."""
    kind, *flags = text.split() or [""]
    if kind != "cuda":
        return None, text
    options = dict(flag.partition("=")[::2] for flag in flags)
    host = [f"{name}={options.pop(name)}" for name in ("-mtriple", "-mcpu") if name in options]
    names = options.pop("-arch", "sm_80,sm_90")
    switches = [options.pop(name, None) for name in ("-tensor-cores", "-tf32")]
    if options or any(switches) or not re.fullmatch(r"sm_\d{2,3}(,sm_\d{2,3})*", names):
        raise UnsupportedError(
            f'the target "{text}" is not "cuda", with -arch=sm_80,sm_90 or the like, '
            "-tensor-cores, -tf32, and -mtriple= or -mcpu= for its host"
        )
    architectures = tuple(sorted({int(name[3:]) for name in names.split(",")}))
    gpu = Gpu(architectures, *(switch is not None for switch in switches))
    oldest = _OLDEST_FOR_TENSOR_CORES if gpu.tensor_cores or gpu.tf32 else _OLDEST
    if architectures[0] < oldest:
        raise UnsupportedError(f'the target "{text}" needs sm_{oldest} or later')
    return gpu, " ".join(["llvm", *host])
