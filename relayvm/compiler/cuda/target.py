"""The target "cuda", and its flags."""

from __future__ import annotations

import re
from dataclasses import dataclass

from relayvm.errors import UnsupportedError

_OLDEST = 75  # That NVRTC compiles for.
_AMPERE = 80


@dataclass(frozen=True)
class Gpu:
    architectures: tuple[int, ...] = (80, 90)
    tf32: bool = False  # Tensor cores for float32 too, whose operands then keep 10 bits.

    @property
    def is_recent(self) -> bool:
        """Whether all have the tensor cores that we use, and 99 KB of shared memory, not 64."""
        return self.architectures[0] >= _AMPERE

    def __str__(self) -> str:
        names = ",".join(f"sm_{each}" for each in self.architectures)
        return f"cuda -arch={names}" + " -tf32" * self.tf32


def parse_gpu(text: str) -> tuple[Gpu | None, str]:
    """The GPU that a target names, if any, and the target for its host."""
    kind, *flags = text.split() or [""]
    if kind != "cuda":
        return None, text
    options = dict(flag.partition("=")[::2] for flag in flags)
    host = [f"{name}={options.pop(name)}" for name in ("-mtriple", "-mcpu") if name in options]
    names = options.pop("-arch", "sm_80,sm_90")
    tf32 = options.pop("-tf32", None)
    if options or tf32 or not re.fullmatch(r"sm_\d{2,3}(,sm_\d{2,3})*", names):
        raise UnsupportedError(
            f'the target "{text}" is not "cuda", with -arch=sm_80,sm_90 or the like, '
            "-tf32, and -mtriple= or -mcpu= for its host"
        )
    architectures = tuple(sorted({int(name[3:]) for name in names.split(",")}))
    gpu = Gpu(architectures, tf32 is not None)
    oldest = _AMPERE if gpu.tf32 else _OLDEST
    if architectures[0] < oldest:
        raise UnsupportedError(f'the target "{text}" needs sm_{oldest} or later')
    return gpu, " ".join(["llvm", *host])
