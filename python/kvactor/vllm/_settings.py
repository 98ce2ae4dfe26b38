"""From vLLM's configuration to kvactor's, and where a worker stands in its engine."""

import copy
import re
from typing import NamedTuple

from vllm.config import KVTransferConfig, VllmConfig

from .._engine import Config, engine_config
from .._errors import Code, Error, invalid
from .._identity.model import checked_revision

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}


class Rank(NamedTuple):
    data: int
    stage: int
    tensor: int

    def __str__(self) -> str:
        return f"dp{self.data}-pp{self.stage}-tp{self.tensor}"


def unsupported(what: str) -> Error:
    return invalid(f"kvactor cannot serve {what}", Code.INVALID_CONFIG)


def own_configs(vllm_config: VllmConfig) -> list[VllmConfig]:
    """The configuration as each `KvactorConnector` will get it, also under a `MultiConnector`."""
    transfer = vllm_config.kv_transfer_config
    if transfer is None or transfer.kv_connector != "MultiConnector":
        return [vllm_config] if transfer and transfer.kv_connector == "KvactorConnector" else []
    found = []
    for child in transfer.kv_connector_extra_config.get("connectors", ()):
        inner = copy.copy(vllm_config)
        inner.kv_transfer_config = KVTransferConfig(**{"engine_id": transfer.engine_id, **child})
        found += own_configs(inner)
    return found


def revision_of(vllm_config: VllmConfig) -> str:
    extra = vllm_config.kv_transfer_config.kv_connector_extra_config
    return checked_revision(extra.get("revision"))


def config_of(vllm_config: VllmConfig) -> Config:
    revision_of(vllm_config)
    parallel = vllm_config.parallel_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise unsupported("context parallelism")
    if parallel.distributed_executor_backend == "external_launcher" and parallel.world_size > 1:
        raise unsupported("the external launcher, whose schedulers must all decide alike")
    model = vllm_config.model_config
    if model.runner_type == "pooling" and not model.is_prefix_caching_supported:
        raise unsupported("this pooling model, which needs every token of a prompt computed")
    transfer = vllm_config.kv_transfer_config
    # Data-parallel engines share their blocks.
    engine = re.sub(r"(_dp\d+)+$", "", transfer.engine_id)
    return engine_config(transfer.kv_connector_extra_config, engine, is_one_run=True)


def hashes_media(vllm_config: VllmConfig) -> bool:
    """Without either of its own caches, vLLM names images by a count that each process restarts."""
    media = vllm_config.model_config.multimodal_config
    has_media_cache = media is None or media.mm_processor_cache_gb != 0
    return has_media_cache or bool(vllm_config.cache_config.enable_prefix_caching)


def rank_of(vllm_config: VllmConfig) -> Rank:
    parallel = vllm_config.parallel_config
    stage, tensor = divmod(parallel.rank, parallel.tensor_parallel_size)
    return Rank(parallel.data_parallel_index, stage % parallel.pipeline_parallel_size, tensor)


def seconds(duration: str) -> float:
    """Reads a duration as the effective configuration prints it."""
    unit = duration.lstrip("0123456789.")
    return float(duration.removesuffix(unit)) * _SECONDS[unit]
