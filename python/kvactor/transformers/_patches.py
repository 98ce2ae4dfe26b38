"""Finds what has been replaced in the code that all models share: attention, masks and the cache.

Only what differs from transformers' own code is listed, so the choice of a kernel leaves no trace.
"""

import abc
import functools
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from transformers import cache_utils, masking_utils

from ._names import members_of, names_in
from ._origin import LIBRARY, is_from_a_library, is_stock, layers_of, origin_of

# These pairs of a kernel and its mask all compute the same. The eager kernel is the model's own.
_KERNELS = (
    (None, "eager_mask"),
    ("sdpa_attention_forward", "sdpa_mask"),
    ("flash_attention_forward", "flash_attention_mask"),
    ("flex_attention_forward", "flex_attention_mask"),
)


def patches(
    config: Any, registries: Iterable[Any], called: Iterable[FunctionType]
) -> Iterator[tuple[str, object]]:
    """`registries` hold the model's attention kernels, and `called` is the code that it calls."""
    roots: list[object] = [each for each in called if each.__globals__ is vars(masking_utils)]
    mask = _entry(masking_utils.ALL_MASK_ATTENTION_FUNCTIONS, config)
    for kernel in (_entry(registry, config) for registry in registries):
        pair = [each for each in (kernel, mask) if each is not None]
        names = tuple(getattr(each, "__name__", None) for each in (kernel, mask))
        if names not in _KERNELS or not all(map(is_from_a_library, pair)):
            yield "attention", (kernel, mask)
        roots += pair
    for kind, name, method in _methods_of_the_cache():
        place = f"{kind.__name__}.{name}"
        if is_stock(method, name) and getattr(method, "__qualname__", "") == place:
            roots.append(method)
        else:
            yield place, method
    seen: set[FunctionType] = set()
    for root in roots:
        yield from _replaced_under(root, seen)


def _methods_of_the_cache() -> Iterator[tuple[type, str, object]]:
    for kind in (*cache_utils.DynamicCache.__mro__, *cache_utils.DynamicLayer.__mro__):
        if kind in (abc.ABC, object):
            continue
        for name, member in vars(kind).items():
            if isinstance(member, property):
                yield kind, name, member.fget
            elif isinstance(member, staticmethod | classmethod):
                yield kind, name, member.__func__
            elif callable(member) or isinstance(member, functools.partialmethod):
                yield kind, name, member


def _entry(registry: Any, config: Any) -> object:
    name = str(getattr(config, "_attn_implementation", None) or "eager")
    return registry.get(name if name in registry else name.removeprefix("paged|"))


def _replaced_under(code: object, seen: set[FunctionType]) -> Iterator[tuple[str, object]]:
    """Finds replaced functions that `code` calls, following calls only within one file.

    Beyond the file, transformers loads other packages' kernels.
    """
    for function in layers_of(code):
        if not isinstance(function, FunctionType) or function in seen:
            continue
        seen.add(function)
        home = function.__globals__
        if origin_of(function) != LIBRARY or not home["__name__"].startswith("transformers."):
            continue
        used = names_in(function.__code__).used
        for name in used:
            value: Any = home.get(name)
            is_library = isinstance(value, ModuleType) and origin_of(value) == LIBRARY
            for key, member in members_of(value, used) if is_library else [(name, value)]:
                if callable(member) and not is_stock(member, key):
                    yield key, member
            if any(getattr(layer, "__globals__", None) is home for layer in layers_of(value)):
                yield from _replaced_under(value, seen)
