"""Runs in a worker, once: reports what decides the bytes that it gives to vLLM's offloader."""

from typing import Any, NamedTuple

import torch

from .._identity.model import Digest, digest_of
from ..vllm import _weights
from ..vllm._specs import backend_names, hardware_facts, model_facts


class WorkerFacts(NamedTuple):
    layout: str
    """A digest of the worker's settings, its attention backends, its GPU and its tensors."""
    fixed: Digest
    """The digest of the model's files that no update replaces."""
    weights: Digest
    prefix_lm_layers: list[str]
    """The layers whose keys and values depend on later tokens."""


def describe(worker: Any, revision: str) -> WorkerFacts:
    """For `collective_rpc`."""
    config = worker.vllm_config
    layers = config.compilation_config.static_forward_context
    pages = {name: _pages(getattr(layer, "kv_cache", None)) for name, layer in layers.items()}
    layout = digest_of(pages, backend_names(config, layers), model_facts(config), hardware_facts())
    prefix_lm_layers = [
        name
        for name, layer in layers.items()
        if any("PrefixLM" in kind.__name__ for kind in type(layer).__mro__)
    ]
    return WorkerFacts(layout, *_weights.at_start(config, revision), prefix_lm_layers)


def _pages(cache: object) -> object:
    """The type and shape of a layer's pages, without their number."""
    if isinstance(cache, list | tuple):
        return [_pages(each) for each in cache]
    return [str(cache.dtype), *cache.shape[1:]] if isinstance(cache, torch.Tensor) else None
