"""All that a page's bytes depend on, apart from its tokens."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from sglang.srt.mem_cache.pool_host.mamba import MambaPoolHost
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.runtime_context import get_context
from sglang.version import __version__ as sglang_version

from .._identity.model import checked_revision, digest_of
from ._weights import weights_of_server

_ARGUMENTS = (
    "attention_backend",
    "context_length",
    "decode_attention_backend",
    "dtype",
    "image_processor_backend",
    "indexer_kv_cache_dtype",
    "json_model_override_args",
    "kv_cache_dtype",
    "lora_target_modules",
    "mm_process_config",
    "model_config_parser",
    "model_impl",
    "modelopt_quant",
    "prefill_attention_backend",
    "quantization",
    "revision",
    "speculative_algorithm",
    "speculative_draft_model_path",
    "speculative_draft_model_revision",
    "training_free_loop",
    "trust_remote_code",
    "weight_version",
)
_GEOMETRY = (
    "conv_dtype",
    "conv_state_shapes",
    "end_layer",
    "head_dim",
    "head_num",
    "kv_cache_dim",
    "layer_num",
    "layout",
    "start_layer",
    "storage_format_tag",
    "temporal_dtype",
    "temporal_state_shape",
    "v_head_dim",
)


class Identity:
    """The settings that are fixed for a server name its caches. Its weights go into the keys."""

    def __init__(self, storage: Any) -> None:
        self._storage = storage
        # The storage configuration has only the served name, which says nothing about weights.
        self.arguments: Mapping[str, Any] = get_context().resolved_server_args_dict()
        self.model = str(self.arguments["model_path"])
        self.replicated = bool(getattr(storage, "is_rank_replicated", storage.is_mla_model))
        self.weights = weights_of_server(
            checked_revision((storage.extra_config or {}).get("revision"))
        )

    def layout(self, name: str, pool: Any, form: Iterable[object]) -> str:
        """The `CacheSpec.layout` of a host pool whose pages are stored in this `form`."""
        storage = self._storage
        # Beside a replicated MLA pool, state and attention heads are still split between ranks.
        shared = self.replicated and not isinstance(pool, MambaPoolHost | MHATokenToKVPoolHost)
        facts = [
            [sglang_version, storage.model_name, type(pool).__name__, *form],
            [None if shared else storage.tp_rank, storage.tp_size],
            [storage.pp_rank, storage.pp_size, storage.attn_cp_rank, storage.attn_cp_size],
            [self.arguments.get(argument) for argument in _ARGUMENTS],
            [getattr(pool, attribute, None) for attribute in _GEOMETRY],
        ]
        return f"sglang-2 {name} {pool.layout} {digest_of(facts)[:32]}"

    def keys(self, hashes: Iterable[str]) -> list[bytes]:
        salt = self.weights.salt()
        return [hashlib.sha256(salt + text.encode()).digest()[:16] for text in hashes]
