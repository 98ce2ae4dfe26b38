"""Finds mistakes in the configuration in SGLang's launcher, before it starts any scheduler."""

from typing import Any

from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import HybridCacheController

from .._engine import check_credential, check_memory, check_paths
from .._identity.model import checked_revision
from ._config import config_of, unsupported
from ._pages import check_layout


def check_launch(server_args: Any) -> None:
    arguments = server_args.resolved_dict()
    users = ("enable_hierarchical_cache", "disaggregation_decode_enable_offload_kvcache")
    if not any(map(arguments.get, users)):
        return  # SGLang will make no backend.
    given = arguments["hicache_storage_backend_extra_config"]
    extra_config = HybridCacheController.parse_storage_backend_extra_config(given)[0]
    if extra_config.get("module_path") != __package__:
        return
    if arguments.get("hicache_storage_key_scheme") == "unified":
        raise unsupported("the unified key scheme")
    if arguments.get("dcp_size", 1) > 1:
        raise unsupported("decode context parallelism")
    check_layout("the host pool of --hicache-mem-layout", arguments["hicache_mem_layout"])
    checked_revision(extra_config.get("revision"))
    check_paths(config := config_of(extra_config, str(arguments["model_path"])))
    check_credential(config)
    # With Ray, the schedulers may all be on other hosts.
    if not arguments.get("use_ray"):
        check_memory(config)
