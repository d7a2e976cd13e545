"""Writes docs/api.md and docs/api-relay.md from the public modules: `python -m tools.api_pages`."""

from __future__ import annotations
import __future__

import dataclasses
import enum
import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import relayvm
from relayvm.ir.op import all_ops
from relayvm.vm._native import core

_DOCS = Path(__file__).parents[1] / "docs"
_WIDTH = 100

_HEADING = """\
# {title}

<!-- Generated from the signatures and docstrings by `python -m tools.api_pages`. -->

{about}
"""
_MODELS_ABOUT = """\
This page lists what you need to import, compile, run, serve and debug a model.
[A second page](api-relay.md) lists what builds and rewrites Relay programs, and the operators have
[a page of their own](operators.md). For examples, start with the [tutorial](tutorial.md)."""
_RELAY_ABOUT = """\
This page lists what builds, inspects and rewrites Relay programs. The names are TVM's, and
[Porting from TVM](porting.md) says what differs. To compile and run a program, see
[the main reference](api.md). The operators have [a page of their own](operators.md)."""

_MODELS = ["vm", "frontend", "torch", "onnx_backend", "serve", "serve.ray", "debug"]
_RELAY = ["ir", "expr", "ty", "prelude", "loops", "transform", "instrument", "analysis"]
_RELAY += ["dataflow_pattern", "build_module", "nd", "data_dep_optimization.bsr_dense"]

# Callers are handed these, so their constructors are no part of the interface.
_RESULTS = {"Closure", "CompiledModule", "Executable", "PreparedModel", "Profile", "Reference"}
_RESULTS |= {"Comparison", "Drawing", "Kernel", "Node", "Record", "Stage", "Stages", "Trace"}
_RESULTS |= {"Frame", "KernelProfile", "Op", "State", "Tokenizer"}
# No public module exports these, but callers are handed them too.
_UNEXPORTED = [
    "relayvm.errors:Frame",
    "relayvm.generation.tokenizer:Tokenizer",
    "relayvm.vm.profile:KernelProfile",
]


def pages() -> dict[Path, str]:
    top = _exports(relayvm)
    of_relay = {
        name: x for name, x in top.items() if re.match(r"relayvm.(ir|compat)", x.__module__)
    }
    of_models = {name: x for name, x in top.items() if name not in of_relay}
    shown: dict[Any, str] = {}
    models = [
        _HEADING.format(title="Python reference", about=_MODELS_ABOUT),
        *_section(relayvm, of_models, shown),
        *_sections(_MODELS, shown),
        "## Classes of results\n",
        *(_entry(x.__name__, x) for x in map(pkgutil.resolve_name, _UNEXPORTED)),
    ]
    relay = [
        _HEADING.format(title="Python reference for Relay programs", about=_RELAY_ABOUT),
        *_section(relayvm, of_relay, shown),
        *_sections(_RELAY, shown),
    ]
    return {_DOCS / "api.md": "\n".join(models), _DOCS / "api-relay.md": "\n".join(relay)}


def _exports(module: ModuleType) -> dict[str, Any]:
    """The public functions and classes, other than operators."""
    names = getattr(module, "__all__", None) or [x for x in dir(module) if x[0] != "_"]
    operators = all_ops() if module is relayvm else ()
    found = {name: getattr(module, name) for name in names if name not in operators}
    ordered = sorted(found, key=lambda name: (_depth_as_error(found[name]), name.swapcase()))
    return {name: found[name] for name in ordered if callable(found[name])}


def _sections(names: list[str], shown: dict[Any, str]) -> Iterator[str]:
    for name in names:
        module = importlib.import_module(f"relayvm.{name}")
        yield from _section(module, _exports(module), shown)


def _section(module: ModuleType, exports: dict[str, Any], shown: dict[Any, str]) -> Iterator[str]:
    """`shown` has the first name of all that is described already."""
    yield f"## {module.__name__}\n"
    if module is not relayvm:
        yield _doc(module) + "\n"
    repeated = [name for name, value in exports.items() if value in shown]
    if repeated:
        yield f"It also has {', '.join(f'`{shown[exports[name]]}`' for name in repeated)}.\n"
    for name, value in exports.items():
        if name not in repeated:
            shown.setdefault(value, f"{module.__name__}.{name}")
            yield _entry(f"{module.__name__}.{name}", value)


def _entry(title: str, value: Any) -> str:
    name, is_class = title.rpartition(".")[2], inspect.isclass(value)
    parts = [f"### {title}"]
    if is_class and name != value.__name__:
        return f"{parts[0]}\n\nAnother name for `{value.__name__}`.\n"
    if is_class and (bases := _public_bases(value)):
        parts.append(f"A subclass of `{bases[0].__name__}`.")
    function = _constructor(value) if is_class else value
    if function and name not in _RESULTS:
        call = _signature(name, function, is_method=is_class, width=_WIDTH)
        parts.append(f"<!-- generated -->\n```text\n{call}\n```")
    parts += [_doc(value), "\n".join(_members(value)) if is_class else ""]
    return "\n\n".join(filter(None, parts)) + "\n"


def _members(cls: type) -> Iterator[str]:
    if issubclass(cls, enum.Enum):
        yield f"Its members are {', '.join(f'`{member.name}`' for member in cls)}."
        return
    # What a public base has is listed there, and so are the methods that only override it.
    bases = _public_bases(cls)
    inherited = {name for base in bases for name in dir(base)}
    described = {each for base in bases for each in base.__mro__}
    owners = [each for each in reversed(cls.__mro__) if _is_ours(each) and each not in described]
    if attributes := [x for owner in owners for x in _attributes(owner) if x not in inherited]:
        yield f"- Attributes: {', '.join(f'`{name}`' for name in dict.fromkeys(attributes))}."
    members = {name: owner for owner in owners for name in vars(_typed(owner))}
    for name, owner in members.items():
        member = vars(_typed(owner))[name]
        if name[0] == "_" or name in inherited:
            continue
        if isinstance(member, property | functools.cached_property):
            getter: Any = member.fget if isinstance(member, property) else member.func
            shown = name + _annotated(": ", inspect.signature(getter).return_annotation)
        elif inspect.isroutine(member):
            is_method = not isinstance(member, staticmethod)
            shown = _signature(name, getattr(member, "__func__", member), is_method=is_method)
        else:
            continue
        yield f"- `{shown}`{_annotated('<br>', ' '.join(_doc(getattr(owner, name)).split()))}"


def _attributes(cls: type) -> list[str]:
    """The declared fields, and those that the constructor sets."""
    names = list(inspect.get_annotations(cls))
    constructor = vars(cls).get("__init__")
    if inspect.isfunction(constructor) and not dataclasses.is_dataclass(cls):
        targets = re.findall(r"^ +(self\..*?) = ", inspect.getsource(constructor), re.MULTILINE)
        names += re.findall(r"self\.(\w+)", " ".join(targets))
    return [name for name in names if name[0] != "_"]


def _constructor(cls: type) -> Any:
    function = _typed(cls).__init__  # type: ignore[misc]
    return function if inspect.isfunction(function) and _is_ours(function) else None


def _signature(name: str, function: Any, *, is_method: bool, width: int = 10_000) -> str:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[is_method:]
    # The standard library places the markers `*` and `/`, but would put each annotation in quotes.
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
    words = str(inspect.Signature(bare))[1:-1].split(", ")
    items = [_parameter(word, signature.parameters.get(word.lstrip("*"))) for word in words]
    is_constructor = function.__name__ == "__init__"
    result = "" if is_constructor else _annotated(" -> ", signature.return_annotation)
    line = f"{name}({', '.join(items)}){result}"
    if len(line) <= width:
        return line
    return "\n".join([f"{name}(", *(f"    {item}," for item in items), f"){result}"])


def _parameter(word: str, parameter: inspect.Parameter | None) -> str:
    if parameter is None:
        return word
    default = parameter.default
    shown = "..." if " at 0x" in repr(default) else repr(default).replace("'", '"')
    value = "" if default is parameter.empty else f" = {shown}"
    return word + _annotated(": ", parameter.annotation) + value


def _annotated(sign: str, annotation: Any) -> str:
    if annotation in (inspect.Parameter.empty, ""):
        return ""
    return sign + (
        annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    )


def _doc(value: Any) -> str:
    text = inspect.cleandoc(value.__doc__ or "")
    # A dataclass with no docstring is given its signature as one.
    return "" if text.startswith(f"{getattr(value, '__name__', '')}(") else text


def _typed(cls: type) -> type:
    """A native class has its annotations in the core's stub."""
    return _native_stub()[cls.__name__] if cls.__module__ == core.__name__ else cls


@functools.cache
def _native_stub() -> dict[str, Any]:
    path, names = Path(core.__file__).with_name("core.pyi"), {"__name__": core.__name__}
    exec(compile(path.read_text(), path, "exec", __future__.annotations.compiler_flag), names)
    return names


def _is_ours(value: Any) -> bool:
    return str(value.__module__).startswith("relayvm.")


def _public_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__[1:] if base in _public()]


@functools.cache
def _public() -> set[Any]:
    modules = [relayvm, *(importlib.import_module(f"relayvm.{name}") for name in _MODELS + _RELAY)]
    return {value for module in modules for value in _exports(module).values()}


def _depth_as_error(value: Any) -> int:
    """Sorts errors after all else, and each after its base."""
    return len(value.__mro__) if inspect.isclass(value) and issubclass(value, Exception) else 0


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
