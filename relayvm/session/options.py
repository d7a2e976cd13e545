"""A session's options and providers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

from relayvm.errors import InputError
from relayvm.vm import Cancellation

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# Those that make ONNX Runtime write a file, with the values that turn them off.
FILE_OPTIONS = {"enable_profiling": False, "optimized_model_filepath": ""}


@dataclass(kw_only=True)
class SessionOptions:
    """ONNX Runtime's count of threads, and the options of `vm.compile` and `VirtualMachine`.

    With 0 threads, a session uses every processor that the process may.
    """

    intra_op_num_threads: int = 0
    opt_level: int = 3
    precision: int | None = None
    weight_bits: int | None = None
    memory_limit: int | None = None
    timeout: float | None = None


class Termination(Cancellation):
    """Cancels a run once its `RunOptions` have `terminate` set."""

    def __init__(self, run_options: Any) -> None:
        self._run_options = run_options

    @property
    def is_cancelled(self) -> bool:
        return bool(self._run_options.terminate)


def read_options(given: Any) -> SessionOptions:
    """A copy of our options or of ONNX Runtime's. `overrides` reads the weights in those."""
    if given is None:
        return SessionOptions()
    if not hasattr(given, "intra_op_num_threads"):
        raise InputError(
            f"sess_options must be a SessionOptions, not a {type(given).__name__}; "
            "providers go by the keyword providers="
        )
    for name in FILE_OPTIONS:
        if getattr(given, name, None):
            warnings.warn(f"relayvm writes no file for the option {name}", stacklevel=3)
    names = [each.name for each in fields(SessionOptions) if hasattr(given, each.name)]
    return SessionOptions(**{name: getattr(given, name) for name in names})


def wanted_gpu(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> int | None:
    """The number of the GPU, if CUDA comes before the CPU. Other providers are passed over."""
    if providers is None:
        return None
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise InputError(f'providers must be a list, such as ["{CPU}"]')
    if options is not None and len(options) != len(providers):
        raise InputError("provider_options must have one dictionary for each of the providers")
    for position, provider in enumerate(providers):
        listed = options[position] if options else {}
        name, settings = (provider, listed) if isinstance(provider, str) else provider
        if name in (CPU, CUDA):
            return int(settings.get("device_id", 0)) if name == CUDA else None
    return None
