"""From SGLang's configuration to this rank's runtime."""

import logging
from collections.abc import Mapping
from typing import Any

from sglang.srt.runtime_context import get_parallel

from .._engine import Config, engine_config
from .._errors import Code, Error, invalid

_log = logging.getLogger(__package__)

_OURS = (
    "file",
    "revision",
    "memory",
    "disk",
    "store",
    "cluster",
    "timeouts",
    "limits",
    "copy",
    "backends",
)
_SGLANGS = ("backend_name", "module_path", "class_name", "interface_v1", "tp_lcm_size")
_SGLANG_PREFIXES = ("prefetch_", "hicache_")

# With these, a key no longer stands for one whole page of this rank's.
_UNSUPPORTED = {
    "unified_suffixes": "the unified key scheme",
    "unified_pool_plans": "the unified key scheme",
    "kv_sharded_store": "KV cache sharding",
}


def unsupported(feature: str) -> Error:
    return invalid(f"kvactor does not support {feature}", Code.INVALID_CONFIG)


def config_of(extra_config: Mapping[str, Any], model: str) -> Config:
    """Unless a cluster is configured, the servers of one model on this host form one."""
    ours = {name: value for name, value in extra_config.items() if _is_ours(name, value)}
    return engine_config(ours, f"sglang {model}")


def runtime_config(storage: Any, model: str) -> Config:
    for field, feature in _UNSUPPORTED.items():
        if getattr(storage, field, None):
            raise unsupported(feature)
    if storage.dcp_size > 1:
        raise unsupported("decode context parallelism")
    extra_config = storage.extra_config or {}
    for name, value in extra_config.items():
        if not (_is_ours(name, value) or name in _SGLANGS or name.startswith(_SGLANG_PREFIXES)):
            # The key may belong to a later SGLang, so it is not an error.
            _log.warning("kvactor does not use %r of the extra config", name)
    return config_of(extra_config, model)


def _is_ours(name: str, value: object) -> bool:
    return name in _OURS or isinstance(value, Mapping)


def rank_name(storage: Any, arguments: Mapping[str, Any]) -> str:
    """A name for this rank that no other process of the server has."""
    replica = storage.dp_rank
    if arguments["dp_size"] > 1:
        # Without DP attention, the storage configuration says 0 in every replica.
        replica = get_parallel().dp_rank or replica
    return f"dp{replica}-pp{storage.pp_rank}-cp{storage.attn_cp_rank}-tp{storage.tp_rank}"


def spans_hosts(config: Mapping[str, Mapping[str, Any]]) -> bool:
    return any(config["cluster"].get(key) for key in ("leader", "listen", "etcd"))
