"""Wraps the methods of SGLang that change weights, since it tells a storage backend nothing."""

import contextlib
import importlib
import time
from typing import Any

from sglang.srt.managers.cache_controller import HiCacheController
from sglang.srt.managers.scheduler_components.weight_updater import SchedulerWeightUpdaterManager
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater

from .._wrap import OriginalCall, wrap
from ._weights import followed

_UPDATES_FROM_MEMORY = (
    "begin_weight_update",
    "load_weights_from_distributed",
    "update_weights_from_ipc",
    "update_weights_from_tensor",
)


def install() -> None:
    for name in _UPDATES_FROM_MEMORY:
        wrap(WeightUpdater, name, _update_from_memory)
    wrap(WeightUpdater, "update_weights_from_disk", _update_from_disk)
    wrap(SchedulerWeightUpdaterManager, "check_weights", _check_weights)
    wrap(SchedulerWeightUpdaterManager, "release_memory_occupation", _release_memory)
    wrap(HiCacheController, "reset", _flush)
    with contextlib.suppress(ImportError, AttributeError):  # Older versions switch no roles.
        roles = importlib.import_module("sglang.srt.disaggregation.role_switch")
        wrap(roles, "_release_prefix_cache_for_role_switch", _switch_role)
    with contextlib.suppress(ImportError, AttributeError):
        balancer = importlib.import_module("sglang.srt.eplb.eplb_manager")
        wrap(balancer, "reload_missing_expert_weights", _recover_experts)


def _lose_track(cause: str) -> None:
    for weights in followed:
        weights.lose_track(cause)


def _update_from_memory(call: OriginalCall, _updater: Any) -> Any:
    _lose_track("it has been sent new weights")
    return call()


def _update_from_disk(
    call: OriginalCall,
    updater: Any,
    model_path: str,
    load_format: object,
    weight_name_filter: object,
) -> Any:
    if updater.get_model_runner().is_draft_worker:
        return call()  # A draft only proposes tokens, which the model then checks.
    # With a filter, SGLang fetches experts that it has moved between ranks, and flushes nothing.
    # For a model that has no such filter, it reads all tensors to the same end.
    is_whole = weight_name_filter is None and not any(
        weights.is_recovering_experts and weights.vouches_for(model_path, load_format)
        for weights in followed
    )
    since_ns = time.time_ns()
    for weights in followed:
        if is_whole:
            weights.will_change()
        else:
            weights.will_reload_in_part()
    is_loaded = False
    try:
        result = call()
        is_loaded = result[0]
    finally:
        for weights in followed:
            if not is_loaded:
                weights.lose_track("an update of its weights has failed")
            elif is_whole:
                weights.reloaded(model_path, load_format, since_ns)
            else:
                weights.reloaded_in_part(model_path, load_format, since_ns)
    return result


def _recover_experts(call: OriginalCall, _experts: Any) -> Any:
    for weights in followed:
        weights.is_recovering_experts = True
    try:
        return call()
    finally:
        for weights in followed:
            weights.is_recovering_experts = False


def _check_weights(call: OriginalCall, _manager: Any, recv_req: Any) -> Any:
    if recv_req.action == "reset_tensors":
        _lose_track("its weights have been scrambled for a check")
    return call()


def _release_memory(call: OriginalCall, manager: Any) -> Any:
    had_weights = "weights" not in manager.offload_tags
    result = call()
    if had_weights and "weights" in manager.offload_tags:
        for weights in followed:
            weights.released()
    return result


def _flush(call: OriginalCall, _controller: Any) -> Any:
    result = call()
    for weights in followed:
        weights.flushed()
    return result


def _switch_role(call: OriginalCall, _scheduler: Any) -> Any:
    """A role switch clears the backend, whose pages stay valid in any role and other replicas."""
    for weights in followed:
        weights.is_switching_role = True
    try:
        return call()
    finally:
        for weights in followed:
            weights.is_switching_role = False
