"""A digest of all that a live model's keys and values depend on, apart from the tokens."""

import functools
import hashlib
import inspect
import itertools
import json
import logging
import secrets
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch

from ._errors import invalid
from ._identity.tensors import checksums, is_readable, state_of

_logger = logging.getLogger("kvactor.transformers")

_NO_EFFECT = ("use_cache", "return_dict", "output_attentions", "output_hidden_states")
_LIBRARIES = ("accelerate", "peft", "torch", "transformers")


class Identity:
    """Each call takes one pass over the weights, to see whether any byte has changed."""

    def __init__(self, model: Any, *, is_vouched: bool) -> None:
        """`is_vouched` says that the user's revision names the hooks that the model has now."""
        self._model = model
        self._last: tuple[object, bytes] = (None, b"")
        self._known_hooks = _hooks(list(model.named_modules())) if is_vouched else []
        self._other_hooks: tuple[list[object], str] = ([], "")

    def current(self) -> bytes:
        modules = list(self._model.named_modules())
        weights = list(_weights(modules))
        settings = _settings(self._model, modules, {weight.device.type for _, weight in weights})
        settings += _own_code(modules) + self._salt_for(_hooks(modules))
        stamp = settings, [name for name, _ in weights], state_of(weight for _, weight in weights)
        last_stamp, digest = self._last
        if stamp != last_stamp:
            whole = hashlib.sha256(settings.encode())
            for name, weight in weights:
                whole.update(f"{name} {weight.dtype} {tuple(weight.shape)}".encode())
                whole.update(checksums(weight))
            digest = whole.digest()
            self._last = stamp, digest
        return digest

    def _salt_for(self, hooks: list[object]) -> str:
        """Nothing tells what a hook does, so each set of them gets keys that nobody else has."""
        if hooks == self._known_hooks:
            return ""
        if not self._other_hooks[1]:
            _logger.warning(
                "the model has hooks or patched methods that no revision names, so it shares no "
                "blocks with others. To vouch for them, make a PrefixCache with revision=NAME"
            )
        if hooks != self._other_hooks[0] or not self._other_hooks[1]:
            self._other_hooks = hooks, secrets.token_hex(16)
        return self._other_hooks[1]


def rope_limit(config: Any) -> int | None:
    """The length from which RoPE's frequencies, and so all keys, may depend on the length."""
    given = getattr(config, "rope_parameters", None) or {}
    limits = []
    for rope in [given, *(each for each in given.values() if isinstance(each, dict))]:
        kind = rope.get("rope_type") or ""
        if "dynamic" in kind:
            # At exactly this length, the frequencies of an earlier, longer sequence stay in use.
            limits.append(config.max_position_embeddings)
        elif kind == "longrope":
            limits.append(rope["original_max_position_embeddings"] + 1)
    return min(limits, default=None)


def _weights(modules: list[tuple[str, Any]]) -> Iterator[tuple[str, torch.Tensor]]:
    seen = set()
    for prefix, module in modules:
        buffers = dict(module.named_buffers(recurse=False, remove_duplicate=False))
        for name, weight in itertools.chain(
            module.named_parameters(recurse=False), buffers.items()
        ):
            # A forward pass rewrites RoPE's frequencies from their `original_` twin.
            rewritten = name.replace("inv_freq", "original_inv_freq")
            if id(weight) in seen or (rewritten != name and rewritten in buffers):
                continue
            seen.add(id(weight))
            if not is_readable(weight):
                kind = "offloaded or not loaded" if weight.is_meta else type(weight).__name__
                raise invalid(f"the weight {prefix}.{name} cannot be read: it is {kind}")
            yield f"{prefix}.{name}", weight


def _settings(model: Any, modules: list[tuple[str, Any]], devices: set[str]) -> str:
    config = {key: value for key, value in model.config.to_dict().items() if key not in _NO_EFFECT}
    adapters = {name: each.to_dict() for name, each in getattr(model, "peft_config", {}).items()}
    in_use = {
        name: [layer.disable_adapters, layer.active_adapters]
        + [getattr(layer, state, None) for state in ("merged_adapters", "scaling")]
        for name, layer in modules
        if isinstance(getattr(type(layer), "disable_adapters", None), property)
    }
    autocast = {torch.get_autocast_dtype(on) for on in devices if torch.is_autocast_enabled(on)}
    return json.dumps([config, adapters, in_use, autocast], sort_keys=True, default=_plain)


def _plain(value: object) -> object:
    # The order of a set differs between processes.
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)


def _is_from_a_library(code: object) -> bool:
    if isinstance(code, functools.partial):
        # Any other has the user's arguments.
        return str(getattr(code.func, "__module__", "")).startswith("accelerate.")
    # `functools.wraps` gives a wrapper the `__module__` of what it wraps.
    home = getattr(code, "__globals__", {}).get("__name__", type(code).__module__)
    return str(home).partition(".")[0] in _LIBRARIES


def _hooks(modules: list[tuple[str, Any]]) -> list[object]:
    """The user's forward hooks, and the `forward` methods that were replaced on an object."""
    shared = torch.nn.modules.module
    hooks = [*shared._global_forward_pre_hooks.values(), *shared._global_forward_hooks.values()]
    found: list[object] = [hook for hook in hooks if not _is_from_a_library(hook)]
    for name, module in modules:
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        # Accelerate wraps the method to place its inputs, and keeps the one that it has found.
        for patched in map(vars(module).get, ("forward", "_old_forward")):
            if getattr(patched, "__self__", module) is not module:
                found.append((name, patched))  # Another module runs in its place.
            elif (
                patched is not None
                and getattr(patched, "__func__", None) is not type(module).forward
            ):
                hooks.append(patched)
        found += [(name, hook) for hook in hooks if not _is_from_a_library(hook)]
    return found


def _own_code(modules: list[tuple[str, Any]]) -> str:
    """Remote code, and any other `forward` that the libraries' versions do not stand for."""
    facts = set()
    for kind in {type(module) for _, module in modules}:
        # transformers notes a digest of a model's remote code when it imports that.
        remote = getattr(sys.modules.get(kind.__module__), "__transformers_module_hash__", None)
        layers: list[Any] = []
        layers.append(inspect.unwrap(kind.forward, stop=layers.append))
        own = [
            each for each in layers if hasattr(each, "__code__") and not _is_from_a_library(each)
        ]
        facts.add(f"{kind.__qualname__} {remote} {[_describe(each.__code__) for each in own]}")
    return json.dumps(sorted(facts))


def _describe(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, list(map(_describe, value.co_consts))
    return _plain(value)
