"""All that a page's bytes depend on, apart from its tokens."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from sglang.srt.mem_cache.pool_host.mamba import MambaPoolHost
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.runtime_context import get_context

from .._engine import checkpoint

_ARGUMENTS = (
    "attention_backend",
    "context_length",
    "decode_attention_backend",
    "dtype",
    "json_model_override_args",
    "kv_cache_dtype",
    "prefill_attention_backend",
    "quantization",
    "quantization_param_path",
    "speculative_algorithm",
    "speculative_draft_model_path",
    "speculative_draft_model_revision",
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
_WEIGHTS = ("model_path", "load_format", "weight_version")


class Identity:
    """What is fixed while a server runs names its caches. Its weights go into the keys."""

    def __init__(self, storage: Any) -> None:
        self._storage = storage
        # The storage configuration has only the served name, which says nothing about weights.
        self.arguments: Mapping[str, Any] = get_context().resolved_server_args_dict()
        self.model = str(self.arguments["model_path"])
        self.revision = str(self.arguments["revision"] or "")
        self.replicated = bool(getattr(storage, "is_rank_replicated", storage.is_mla_model))
        draft = self.arguments["speculative_draft_model_path"]
        draft_revision = self.arguments["speculative_draft_model_revision"]
        self._draft = checkpoint(draft, draft_revision) if draft else ""
        self._salted: tuple[int, bytes] = (-1, b"")
        self._salt()

    def layout(self, name: str, pool: Any, form: Iterable[object]) -> str:
        """For the cache of a host pool, whose pages are stored in that `form`."""
        storage = self._storage
        # Beside a replicated MLA pool, state and attention heads are still split between ranks.
        shared = self.replicated and not isinstance(pool, MambaPoolHost | MHATokenToKVPoolHost)
        facts = [
            [storage.model_name, self._draft, type(pool).__name__, *form],
            [None if shared else storage.tp_rank, storage.tp_size],
            [storage.pp_rank, storage.pp_size, storage.attn_cp_rank, storage.attn_cp_size],
            [self.arguments.get(argument) for argument in _ARGUMENTS],
            [getattr(pool, attribute, None) for attribute in _GEOMETRY],
        ]
        return f"sglang-1 {name} {pool.layout} {_digest(facts).hex()}"

    def keys(self, hashes: Iterable[str]) -> list[bytes]:
        salt = self._salt()
        return [hashlib.sha256(salt + text.encode()).digest()[:16] for text in hashes]

    def _salt(self) -> bytes:
        """A running server can be given new weights, and tells its storage backend nothing."""
        changes = [fields for _, fields in get_context().overrides_log()]
        changes = [fields for fields in changes if not fields.keys().isdisjoint(_WEIGHTS)]
        seen, salt = self._salted
        if seen != len(changes):
            now = dict(self.arguments)
            for fields in changes:
                now.update(fields)
            # Dummy weights are random, whatever the files hold.
            facts = [now["model_path"], now["weight_version"], now["load_format"] == "dummy"]
            salt = _digest([*facts, checkpoint(now["model_path"], self.revision)])
            self._salted = len(changes), salt
        return salt


def _digest(facts: object) -> bytes:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).digest()[:16]
