"""The caches of Transformers models, as containers of tensors that `torch.export` can see into."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.utils import _pytree as pytree

from relayvm.errors import UnsupportedError

_CACHE_CLASS = re.compile(r"transformers\.(cache_utils\..*|.*Cache)")
# The names of the attributes that hold tensors, and the leaves and structure of the others.
_Context: TypeAlias = tuple[list[str], list[Any], Any]


def _varies(value: Any) -> bool:
    return any(isinstance(x, torch.Tensor | torch.SymInt) for x in pytree.tree_leaves(value))


def _flatten_with_keys(cache: Any) -> tuple[list[tuple[Any, Any]], _Context]:
    fixed = {name: value for name, value in sorted(vars(cache).items()) if not _varies(value)}
    names = sorted(vars(cache).keys() - fixed.keys())
    children = [(pytree.GetAttrKey(name), vars(cache)[name]) for name in names]
    leaves, structure = pytree.tree_flatten(fixed)
    return children, (names, leaves, structure)


def _flatten(cache: Any) -> tuple[list[Any], _Context]:
    children, context = _flatten_with_keys(cache)
    return [child for _, child in children], context


def _unflatten(kind: Any, children: Iterable[Any], context: _Context) -> Any:
    names, *fixed = context
    cache = object.__new__(kind)
    vars(cache).update(pytree.tree_unflatten(*fixed) | dict(zip(names, children, strict=True)))
    return cache


def register(kind: type) -> None:
    if kind not in pytree.SUPPORTED_NODES:
        unflatten = partial(_unflatten, kind)
        pytree.register_pytree_node(
            kind, _flatten, unflatten, flatten_with_keys_fn=_flatten_with_keys
        )


def is_cache(kind: type) -> bool:
    """Whether it is a cache, or a layer of one, that was registered here."""
    return kind in pytree.SUPPORTED_NODES and pytree.SUPPORTED_NODES[kind].flatten_fn is _flatten


def register_caches(tree: Any) -> None:
    for value in pytree.tree_leaves(tree, is_leaf=lambda value: is_cache(type(value))):
        names = (f"{base.__module__}.{base.__name__}" for base in type(value).__mro__)
        if any(map(_CACHE_CLASS.fullmatch, names)):
            register(type(value))
            register_caches(vars(value))


def caches_in(tree: Any) -> list[Any]:
    leaves = pytree.tree_leaves(tree, is_leaf=lambda value: is_cache(type(value)))
    return [leaf for leaf in leaves if is_cache(type(leaf))]


def kinds_for(*structures: Any) -> list[type]:
    """The classes to register in another process, so that it can rebuild such trees."""
    pending = list(structures)
    while pending and not is_cache(pending[-1].type):
        pending += pending.pop().children()
    return list(filter(is_cache, pytree.SUPPORTED_NODES)) if pending else []


@contextmanager
def returning_caches(module: Any) -> Iterator[None]:
    """Within this, the module may return caches."""

    def after_call(module: Any, args: Any, kwargs: Any, result: Any) -> None:
        register_caches(result)
        given = list(map(id, caches_in((args, kwargs))))
        if given and given != list(map(id, caches_in(result))):
            raise UnsupportedError(
                "a module that takes a cache must return it, or its updates are lost"
            )

    with module.register_forward_hook(after_call, with_kwargs=True):
        yield
