"""Wraps the methods of vLLM whose calls the tier must know about.

vLLM shows a tier neither the workers nor the requests, and tells it of no reset. `kvactor.vllm` has
the hooks for updates of weights and adapters. In an engine without the tier, each wrapper just
calls its method.
"""

from typing import Any

from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.offloading_connector import OffloadingConnector
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.executor.abstract import Executor

from .._wrap import OriginalCall, wrap
from ..vllm._hooks import check_before_load, connectors_in, report_updates
from ._requests import Requests
from ._settings import tiers_in, with_settings
from ._tier import KvactorTier


def install() -> None:
    wrap(VllmConfig, "_verify_kv_transfer_compat", _check_configuration)
    wrap(Executor, "init_kv_output_aggregator", _start_tiers)
    wrap(OffloadingConnector, "on_new_request", _add_request)
    wrap(OffloadingConnector, "update_state_after_alloc", _admit_request)
    wrap(OffloadingConnector, "reset_cache", _reset_cpu_tier)
    wrap(Scheduler, "reset_prefix_cache", _reset_prefix_cache)


def _all_tiers(connector: Any) -> list[Any]:
    """The secondary tiers of an `OffloadingConnector` in the scheduler. Others have none."""
    manager = getattr(getattr(connector, "connector_scheduler", None), "manager", None)
    return list(getattr(manager, "secondary_tiers", ()))


def _requests_of(connector: Any) -> list[Requests]:
    own = (tier for tier in _all_tiers(connector) if isinstance(tier, KvactorTier))
    return [tier.requests for tier in own if tier.requests is not None]


def _check_configuration(call: OriginalCall, vllm_config: VllmConfig) -> None:
    call()
    if vllm_config.model_config is not None and (transfer := vllm_config.kv_transfer_config):
        for settings in tiers_in(transfer.kv_connector_extra_config):
            check_before_load(with_settings(vllm_config, settings))


def _start_tiers(call: OriginalCall, executor: Any, connector: Any) -> None:
    """The engine calls this once, when it has its workers and its scheduler, before any request."""
    call()
    for offloader in connectors_in(connector):
        tiers = _all_tiers(offloader)
        for tier in tiers:
            if isinstance(tier, KvactorTier):
                requests = tier.start(executor, offloader._kv_cache_config, tiers)
                report_updates(requests.model, offloader, executor)


def _add_request(call: OriginalCall, connector: Any, request: Any) -> Any:
    for requests in _requests_of(connector):
        requests.add(request)
    return call()


def _admit_request(call: OriginalCall, connector: Any, request: Any) -> Any:
    for requests in _requests_of(connector):
        requests.admit(request)
    return call()


def _reset_cpu_tier(call: OriginalCall, connector: Any) -> Any:
    result = call()
    for requests in _requests_of(connector):
        requests.cpu_tier_was_reset()
    return result


def _reset_prefix_cache(call: OriginalCall, scheduler: Any, reset_connector: bool) -> Any:
    """By default a reset leaves the CPU tier, from which blocks of old weights would come back.

    So after an update, this resets that tier too.
    """
    to_empty = [
        offloader
        for offloader in connectors_in(scheduler.connector)
        if any(
            reset_connector or requests.model.may_have_stale_blocks()
            for requests in _requests_of(offloader)
        )
    ]
    if is_reset := call():
        for offloader in to_empty:
            for requests in _requests_of(offloader):
                requests.vllm_is_empty()
            if not reset_connector:
                offloader.reset_cache()
    return is_reset
