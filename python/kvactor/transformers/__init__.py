"""Saves a prompt's `DynamicCache`, and restores the longest cached prefix for `generate`.

docs/transformers.md says what is served, and when two models share blocks.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache

from .._buffers import Buffers, PagedLayout
from .._cache import Cache, Part
from .._errors import Code, Error, InvalidInput, invalid
from .._operation import Operation
from .._reports import Flushed, Report
from .._runtime import Runtime
from .._values import text, unsigned
from ._checks import RestoredCache, check_layers, check_model, tensors_of, tokens_of
from ._identity import Identity, rope_limit

__all__ = ["PrefixCache"]

_logger = logging.getLogger(__name__)
_never_freed: list[object] = []
"""Tensors that a hung GPU may still write to."""


class _Shape(NamedTuple):
    heads: int
    head_size: int
    dtype: torch.dtype


class _Binding(NamedTuple):
    """One state of the model: its identity, the shapes of its KV, and its cache."""

    identity: bytes
    shapes: list[_Shape]
    devices: list[torch.device]
    cache: Cache

    def keys(self, tokens: list[int], salt: str | bytes) -> list[bytes]:
        # The identity is in the keys, as a runtime has room for only so many caches.
        salt = salt if isinstance(salt, bytes) else text(salt, "salt").encode()
        return self.cache.keys(tokens, self.identity + salt)


class PrefixCache:
    """The cached prompts of one decoder-only model, for one unpadded sequence at a time.

    Making one runs the model on one token, to learn the shapes of its cache. So does the next call
    after the weights, the adapters or the config have changed. Each call reads all weights.
    """

    def __init__(
        self, runtime: Runtime, model: Any, *, revision: str = "", block_tokens: int = 16
    ) -> None:
        if not isinstance(runtime, Runtime):
            raise invalid(f"the runtime must be a kvactor.Runtime, not a {type(runtime).__name__}")
        check_model(model)
        self._runtime = runtime
        self._model = model
        self._revision = revision
        self._block_tokens = unsigned(block_tokens, "block_tokens", 32)
        self._gpus: set[int] = set()
        self._identity = Identity(model, is_vouched=bool(revision))
        self._binding = self._bind(self._identity.current())
        if revision:
            self._identity.vouch()  # A hook may have set itself up on its first call.

    def restore(
        self, input_ids: Any, *, attention_mask: Any = None, salt: str | bytes = b""
    ) -> DynamicCache:
        """The longest cached prefix that leaves a token to compute. It may be empty.

        It blocks until the tensors are filled. A fault of the runtime only makes it shorter.
        """
        tokens = tokens_of(input_ids, attention_mask, self._model)
        check_model(self._model)
        identity = self._identity.current()
        past = RestoredCache(self._model.config, identity, len(tokens))
        before = self._binding
        try:
            binding = self._bound(identity)
        except InvalidInput:
            raise
        except Error as error:
            _logger.warning("no prefix is restored: %s", error)
            return past
        if binding is not before:
            # The model has run, and a new hook may have set itself up.
            past.identity = self._identity.current()
            binding = self._binding = binding._replace(identity=past.identity)
        keys = binding.keys(tokens[:-1], salt)
        if keys and self._serves(len(tokens)):
            found = binding.cache.match(keys).wait(check=False).blocks
            tensors = self._load(binding, keys[:found]) if found else []
            for layer, k, v in zip(past.layers, tensors[::2], tensors[1::2], strict=False):
                # `update` would copy them.
                layer.lazy_initialization(k, v)
                layer.keys, layer.values = k, v
        return past

    def save(
        self,
        input_ids: Any,
        past: DynamicCache,
        *,
        attention_mask: Any = None,
        salt: str | bytes = b"",
    ) -> Operation[Report]:
        """Starts to store the whole blocks of `input_ids`, which `past` was computed from.

        `past` may hold more tokens, or one less, as it does of what `generate` returns. The
        operation holds the tensors, so `past` may be dropped, cropped or generated from at once.
        """
        tokens = tokens_of(input_ids, attention_mask, self._model)
        tensors = tensors_of(past, len(tokens) - 1)
        check_model(self._model)
        identity = self._identity.current()
        if isinstance(past, RestoredCache) and past.identity != identity:
            raise invalid(
                "the weights, adapters, config, autocast, code or values that a hook reads have "
                "changed since restore"
            )
        binding = self._bound(identity)
        if len(tensors) != len(binding.shapes):
            layers = len(binding.shapes) // 2
            raise invalid(f"the cache has {len(tensors) // 2} layers, and the model {layers}")
        for given, wanted in zip(map(_shape, tensors), binding.shapes, strict=True):
            if given != wanted:
                raise invalid(f"the cache has {_describe(given)}, the model {_describe(wanted)}")

        lengths = [tensor.shape[2] for tensor in tensors]
        keys = binding.keys(tokens[: min(lengths)], salt)
        prompt_tokens = past.prompt_tokens if isinstance(past, RestoredCache) else 0
        if not keys or not self._serves(max(*lengths, prompt_tokens)):
            return binding.cache.save([], [])
        return binding.cache.save(keys, self._pages(tensors, len(keys)))

    def flush(self) -> Operation[Flushed]:
        """Makes the saves that have completed durable, if the runtime has a disk tier."""
        return self._binding.cache.flush()

    def _bound(self, identity: bytes) -> _Binding:
        binding = self._binding
        if binding.identity != identity or not self._is_placed_as(binding):
            binding = self._binding = self._bind(identity)
        return binding

    def _is_placed_as(self, binding: _Binding) -> bool:
        return set(binding.devices) <= {weight.device for weight in self._model.parameters()}

    def _bind(self, identity: bytes) -> _Binding:
        tensors = self._probe()
        for gpu in {tensor.device.index for tensor in tensors if tensor.is_cuda} - self._gpus:
            self._runtime.prepare_gpu(gpu)
            self._gpus.add(gpu)
        shapes = list(map(_shape, tensors))
        token_bytes = sum(tensor.nbytes for tensor in tensors)
        cache = self._runtime.open(
            model=self._model.config.name_or_path or type(self._model).__name__,
            revision=self._revision,
            dtype=str(shapes[0].dtype).removeprefix("torch."),
            layout="transformers: layer, K or V, head, token",
            block_tokens=self._block_tokens,
            parts=[Part("kv", token_bytes * self._block_tokens)],
        )
        return _Binding(identity, shapes, [tensor.device for tensor in tensors], cache)

    def _probe(self) -> list[torch.Tensor]:
        """Runs one token to find the KV's shapes, which MLA, autocast and a device map change."""
        past = DynamicCache(config=self._model.config)
        check_layers(past)
        token = torch.ones(1, 1, dtype=torch.long, device=self._model.device)
        with torch.no_grad():
            self._model(input_ids=token, attention_mask=token, cache=past, use_cache=True)
        if (held := past.get_seq_length()) != 1:
            kind = type(self._model).__name__
            raise invalid(f"a {kind} is not served: one token leaves {held} in its DynamicCache")
        return tensors_of(past, 1)

    def _serves(self, tokens: int) -> bool:
        limit = rope_limit(self._model.config)
        if limit is None or tokens < limit:
            return True
        _logger.warning("%d tokens are not cached: this RoPE rescales from %d on", tokens, limit)
        return False

    def _load(self, binding: _Binding, keys: list[bytes]) -> list[torch.Tensor]:
        tokens = len(keys) * self._block_tokens
        tensors = [
            torch.empty(1, shape.heads, tokens, shape.head_size, dtype=shape.dtype, device=device)
            for shape, device in zip(binding.shapes, binding.devices, strict=True)
        ]
        # The load waits for the current streams, whose kernels may still use this memory.
        load = binding.cache.load(keys, self._pages(tensors, len(keys)))
        loaded, status = load.wait(check=False).blocks, load.status()
        if not status:
            _logger.warning("%d of %d blocks are restored: %s", loaded, len(keys), status.message)
        if status.code is Code.BUFFERS_NOT_RELEASED:
            _never_freed.append(tensors)
            return []
        return [tensor[:, :, : loaded * self._block_tokens] for tensor in tensors if loaded]

    def _pages(self, tensors: Sequence[torch.Tensor], blocks: int) -> Buffers:
        def paged() -> Iterator[torch.Tensor]:
            for tensor in tensors:
                head = tensor.detach()[0, :, : blocks * self._block_tokens]
                head = head if head[0].is_contiguous() and head.stride(0) else head.contiguous()
                # PyTorch exports a tensor only while its GPU is the current one.
                with torch.cuda.device_of(head):
                    yield head.unflatten(1, (blocks, self._block_tokens))

        return PagedLayout(paged(), axis=1).select(range(blocks))


def _shape(tensor: torch.Tensor) -> _Shape:
    return _Shape(tensor.shape[1], tensor.shape[3], tensor.dtype)


def _describe(shape: _Shape) -> str:
    return f"{shape.heads} heads of {shape.head_size} {shape.dtype}"
