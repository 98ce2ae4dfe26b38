"""Each of vLLM's cache groups is a cache in kvactor, and each chunk of it is one block there."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import vllm
from vllm.config import VllmConfig
from vllm.v1.kv_offload.base import OffloadKey, get_offload_block_hash, make_offload_key

from .. import CacheSpec, Part
from .._identity.model import digest_of
from ..vllm._served import Salt
from ._workers import WorkerFacts

# These fields of the offloader's configuration leave a chunk's bytes alone. Every other field, also
# one that a later vLLM adds, keeps engines apart.
_IRRELEVANT_FIELDS = frozenset(
    """
    data_parallel_index data_parallel_rank_local data_parallel_size default_num_blocks
    enable_kv_cache_events engine_id extra_config max_model_len name rank
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Group:
    number: int
    hashes_per_chunk: int
    spec: CacheSpec

    def chain(self, request: Any, tokens: int | None = None) -> list[OffloadKey]:
        """vLLM's keys of the request's whole chunks, or of those within its first `tokens`."""
        each = self.hashes_per_chunk
        end = None if tokens is None else tokens // self.spec.block_tokens * each
        return self._keys(request.block_hashes[each - 1 : end : each])

    def all_keys(self, request: Any) -> list[OffloadKey]:
        """With Mamba layers, vLLM also stores partial chunks, under any of these keys."""
        return self._keys(request.block_hashes)

    def _keys(self, hashes: Iterable[bytes]) -> list[OffloadKey]:
        return [make_offload_key(digest, self.number) for digest in hashes]


def salted(keys: Iterable[OffloadKey], salt: Salt) -> list[int]:
    """kvactor's keys for vLLM's, which cover neither the weights nor an adapter's bytes."""
    return [int.from_bytes(get_offload_block_hash(key)[:16]) ^ salt.value for key in keys]


def groups_of(
    vllm_config: VllmConfig,
    kv_cache_config: Any,
    offloading_config: Any,
    workers: Sequence[WorkerFacts],
    chunk_bytes: int,
) -> dict[int, Group]:
    """The groups that vLLM offloads, by their numbers. A chunk holds the pages of all workers."""
    model, chunks = vllm_config.model_config, offloading_config.cache
    layout = digest_of(
        _relevant(offloading_config),
        [(group.kv_cache_specs, group.manager_config) for group in kv_cache_config.kv_cache_groups],
        [worker.layout for worker in workers],
    )
    groups = {}
    for group in offloading_config.groups:
        tokens = group.tokens_per_block * chunks.blocks_per_chunk
        spec = CacheSpec(
            model=model.model_weights or model.model,
            dtype=f"{model.dtype} {vllm_config.cache_config.cache_dtype}",
            layout=f"vllm {vllm.__version__} offloader, group {group.group_id}, {layout[:32]}",
            block_tokens=tokens,
            parts=(Part("chunk", chunk_bytes),),
        )
        groups[group.group_id] = Group(group.group_id, tokens // chunks.tokens_per_hash, spec)
    return groups


def _relevant(value: object) -> object:
    if not dataclasses.is_dataclass(value):
        return value
    names = {field.name for field in dataclasses.fields(value)} - _IRRELEVANT_FIELDS
    return {name: _relevant(getattr(value, name)) for name in names}
