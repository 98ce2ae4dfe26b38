"""A digest of all that a live model's keys and values depend on, apart from the tokens."""

import hashlib
import itertools
import json
import logging
import secrets
from collections.abc import Iterator
from typing import Any

import torch

from .._errors import invalid
from .._identity.tensors import checksums, is_readable, state_of
from ._code import ModelCode

_logger = logging.getLogger("kvactor.transformers")

_NO_EFFECT = ("use_cache", "return_dict", "output_attentions", "output_hidden_states")


class Identity:
    """A model's digest. Each call reads all the weights, to see whether any byte has changed."""

    def __init__(self, model: Any, *, is_vouched: bool) -> None:
        """`is_vouched` says that the user's revision covers the model's current custom code."""
        self._model = model
        self._last: tuple[object, bytes] = (None, b"")
        self._vouched_code: list[object] = []
        self._other_code: tuple[list[object], str] = ([], "")
        if is_vouched:
            self.vouch()

    def vouch(self) -> None:
        modules = list(self._model.named_modules())
        self._vouched_code = ModelCode(self._model.config, modules).unknown

    def current(self) -> bytes:
        modules = list(self._model.named_modules())
        weights = list(_weights(modules))
        settings = _settings(self._model, modules, {weight.device.type for _, weight in weights})
        code = ModelCode(self._model.config, modules)
        settings += code.description + self._salt_for(code.unknown)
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

    def _salt_for(self, unknown: list[object]) -> str:
        """The effect of the user's code is unknown, so each state of it gets a random salt."""
        if unknown == self._vouched_code:
            return ""
        if not self._other_code[1]:
            _logger.warning(
                "the model has hooks, patches, classes or an editable library that no revision "
                "names, so it shares no blocks with others. To vouch for them, make a PrefixCache "
                "with revision=NAME"
            )
        if unknown != self._other_code[0] or not self._other_code[1]:
            self._other_code = unknown, secrets.token_hex(16)
        return self._other_code[1]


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
