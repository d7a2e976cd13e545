"""Targets and devices, in the forms that TVM takes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, Self

from relayvm.errors import UnsupportedError
from relayvm.target import Device

_DEVICES: dict[object, str] = {"llvm": "cpu", "cpu": "cpu", 1: "cpu", "cuda": "cuda", 2: "cuda"}

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class Target(str):
    """The text of a target, with its host. It is checked when a module is compiled for it."""

    def __new__(cls, target: str | Mapping[str, Any], host: Any = None) -> Self:
        if isinstance(target, Mapping):
            options = dict(target)
            kind, host = options.pop("kind"), options.pop("host", host)
            target = " ".join([kind, *(f"-{key}={_listed(x)}" for key, x in options.items())])
        return super().__new__(cls, f"{target} --host={Target(host)}" if host else target)

    @property
    def kind(self) -> Any:
        return SimpleNamespace(name=self.partition(" ")[0])

    @property
    def host(self) -> Target | None:
        _, *hosts = re.split(r"\s--?host=", self)
        return Target(hosts[-1]) if hosts else None

    def with_host(self, host: Any = None) -> Target:
        return Target(self, host)

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not (_entered.get() or allow_none):
            raise UnsupportedError("there is no current target outside `with Target(...)`")
        return _entered.get()[-1] if _entered.get() else None

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *failure: object) -> None:
        _entered.set(_entered.get()[:-1])


def _listed(value: Any) -> str:
    return ",".join(value) if isinstance(value, list | tuple) else str(value)


def one_target(target: Any, host: Any = None) -> Target:
    """Of a target for each kind of device, the GPU's, with the CPU's as its host."""
    if isinstance(target, Mapping) and "kind" not in target:
        target = list(target.values())
    if isinstance(target, Sequence) and not isinstance(target, str):
        target, *others = sorted(map(Target, target), key=lambda each: each.kind.name == "llvm")
        host = host or next(iter(others), None)
    return Target(target or Target.current() or "llvm", host)


def cuda(model: str = "unknown", arch: str | None = None, options: Any = None) -> Target:
    flags = options.split() if isinstance(options, str) else options or []
    return Target(" ".join(["cuda", *[f"-arch={arch}"] * bool(arch), *flags]))


def device(dev_type: str | int, dev_id: int = 0) -> Device:
    kind = dev_type.partition(" ")[0] if isinstance(dev_type, str) else dev_type
    if kind not in _DEVICES:
        raise UnsupportedError(f'the devices are "cpu" and "cuda", not {dev_type!r}')
    return Device(_DEVICES[kind], dev_id)


def enabled(target: str) -> bool:
    """Whether relayvm can compile for that kind of device."""
    return target.partition(" ")[0] in _DEVICES
