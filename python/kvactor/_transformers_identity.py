"""A digest of all that a live model's keys and values depend on, apart from the tokens."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from ._errors import invalid

_SAMPLES = 16
# A prime, so that the rows of a weight do not line up with those that are summed.
_ROW_WORDS = 1021
_NO_EFFECT = ("use_cache", "return_dict", "output_attentions", "output_hidden_states")


class Identity:
    """Reads every weight once, and again whenever a cheap look shows that the model has changed."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._last: tuple[object, bytes] = (None, b"")

    def current(self) -> bytes:
        modules = list(self._model.named_modules())
        weights = list(_weights(modules))
        settings = _settings(self._model, modules, {weight.device.type for _, weight in weights})
        stamp = settings, [_version(*named) for named in weights], _samples(weights)
        last_stamp, digest = self._last
        if stamp != last_stamp:
            whole = hashlib.sha256(settings.encode())
            for name, weight in weights:
                whole.update(f"{name} {weight.dtype} {tuple(weight.shape)}".encode())
                whole.update(_checksums(weight))
            digest = whole.digest()
            self._last = stamp, digest
        return digest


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
            if weight.is_meta or hasattr(weight, "__tensor_flatten__"):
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


def _version(name: str, weight: torch.Tensor) -> tuple[object, ...]:
    return name, id(weight), weight.data_ptr(), 0 if weight.is_inference() else weight._version


def _samples(weights: list[tuple[str, torch.Tensor]]) -> list[bytes]:
    """They show an update through `.data`, which PyTorch does not count as a version."""
    alike = defaultdict(list)
    for _, weight in weights:
        step = weight.numel() // _SAMPLES | 1
        alike[weight.device, weight.dtype].append(weight.detach().reshape(-1)[::step])
    return [_bytes(torch.cat(samples)) for samples in alike.values()]


def _checksums(weight: torch.Tensor) -> bytes:
    """Sums of the bits by row and by column, which are exact, so the same on every device."""
    data = weight.detach().contiguous().view(-1).view(torch.uint8)
    rows = data.numel() // (8 * _ROW_WORDS)
    if rows == 0:
        return _bytes(data)
    body, rest = data[: rows * 8 * _ROW_WORDS], data[rows * 8 * _ROW_WORDS :]
    aligned = body.storage_offset() % 8 == 0 and body.data_ptr() % 8 == 0
    words = (body if aligned else body.clone()).view(torch.int64).view(rows, _ROW_WORDS)
    return _bytes(torch.cat([words.sum(0), words.sum(1)])) + _bytes(rest)


def _bytes(flat: torch.Tensor) -> bytes:
    return bytes(flat.view(torch.uint8).cpu().numpy())
