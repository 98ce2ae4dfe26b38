"""From vLLM's configuration to kvactor's, and where a worker stands in its engine."""

import copy
import re
from typing import NamedTuple

from vllm.config import KVTransferConfig, VllmConfig

from .._engine import Config, engine_config
from .._errors import Code, Error, invalid
from .._identity.model import checked_revision

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
_DURATION = re.compile(rf"([0-9]+(?:\.[0-9]+)?) ?({'|'.join(_SECONDS)})")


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


class Settings(NamedTuple):
    """The keys of the extra config that are the connector's own, and no table of the runtime."""

    share_between_tp_sizes: bool = False
    hand_off_timeout: float = 5.0
    announced_tokens: int = 1 << 22


def settings_of(transfer: KVTransferConfig) -> Settings:
    extra = transfer.kv_connector_extra_config
    given = {name: extra[name] for name in Settings._fields if extra.get(name) is not None}

    def refuse(name: str, expected: str) -> Error:
        return invalid(f"{name} must be {expected}, not {extra[name]!r}", Code.INVALID_CONFIG)

    if (timeout := given.get("hand_off_timeout")) is not None:
        if not isinstance(timeout, str) or not _DURATION.fullmatch(timeout):
            raise refuse("hand_off_timeout", 'a duration with its unit, such as "5s"')
        given["hand_off_timeout"] = seconds(timeout)
    settings = Settings(**given)
    if not isinstance(settings.share_between_tp_sizes, bool):
        raise refuse("share_between_tp_sizes", "true or false")
    if type(settings.announced_tokens) is not int or settings.announced_tokens < 0:
        raise refuse("announced_tokens", "a whole number that is not negative")
    return settings


def revision_of(vllm_config: VllmConfig) -> str:
    extra = vllm_config.kv_transfer_config.kv_connector_extra_config
    return checked_revision(extra.get("revision"))


def config_of(vllm_config: VllmConfig) -> Config:
    revision_of(vllm_config)
    settings_of(vllm_config.kv_transfer_config)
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
    extra = transfer.kv_connector_extra_config
    tables = {name: value for name, value in extra.items() if name not in Settings._fields}
    return engine_config(tables, engine, is_one_run=True)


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
    unit = duration.lstrip("0123456789. ")
    return float(duration.removesuffix(unit)) * _SECONDS[unit]
