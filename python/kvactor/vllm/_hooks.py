"""Wraps the methods of vLLM whose calls the connector must know about.

vLLM tells a connector nothing about new weights or adapters, and makes the connector only after the
model has loaded. In an engine without kvactor, each wrapper just calls its method.
"""

import functools
import time
import weakref
from collections.abc import Callable
from typing import Any

import vllm.envs
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.abstract import Executor

from .._engine import check_credential, check_memory, check_paths
from .._identity.model import revision_in
from .._wrap import OriginalCall, wrap
from . import _weights
from ._scheduler import Planner
from ._served import ServedModel
from ._settings import config_of, own_configs

# Any other call that a user sends to the workers may change their weights.
_CALLS_THAT_KEEP_THE_WEIGHTS = frozenset(
    """
    check_health checkpoint_prepare checkpoint_restore compute_weight_checksums elastic_ep_execute
    execute_dummy_batch get_compilation_match_table get_encoder_timing_stats get_model_inspection
    get_supported_tasks has_incomplete_weight_update init_weight_transfer_engine list_loras
    notify_kv_cache_ready pin_lora profile release_late_interaction_query_cache reset_encoder_cache
    reset_mm_cache save_sharded_state save_tensorized_model set_kv_cache_reclaimable
    shutdown_weight_transfer_engine supports_draft_weight_updates synchronize_device
    update_max_model_len wake_up
    """.split()  # noqa: SIM905
)

# The models that `kvactor.vllm_tier` follows, by the connector of vLLM's that has the tier.
_tier_models: weakref.WeakKeyDictionary[Any, list[ServedModel]] = weakref.WeakKeyDictionary()


def install() -> None:
    wrap(VllmConfig, "_verify_kv_transfer_compat", _check_configuration)
    wrap(Executor, "init_kv_output_aggregator", _follow_engine)
    wrap(Scheduler, "get_kv_connector", _attach)
    wrap(Scheduler, "shutdown", _withdraw_events)
    wrap(Scheduler, "add_request", _recompute_failed_loads)
    wrap(Scheduler, "reset_prefix_cache", _note_reset)
    wrap(EngineCore, "collective_rpc", _collective_rpc)
    wrap(EngineCore, "set_weight_version", _set_weight_version)
    wrap(EngineCore, "add_lora", _add_lora)
    wrap(EngineCore, "remove_lora", _remove_lora)
    wrap(EngineCore, "sleep", _sleep)
    wrap(EngineCore, "reset_prefix_cache", _release_blocks)


def report_updates(model: ServedModel, connector: Any, executor: Any) -> None:
    """From now on, `model` hears of each update in the engine that has this connector."""
    _tier_models.setdefault(connector, []).append(model)
    model.follow(_state_reader(executor))


def check_before_load(own: VllmConfig) -> None:
    """Raises for a mistake in the configuration of one connector or tier."""
    check_paths(config := config_of(own))
    check_credential(config)
    # Otherwise the workers may all be on other hosts.
    parallel = own.parallel_config
    if not parallel.use_ray and parallel.data_parallel_size_local:
        check_memory(config)


def connectors_in(connector: Any) -> list[Any]:
    """The connector itself, and all that it holds if it is a `MultiConnector`."""
    if connector is None:
        return []
    children = getattr(connector, "sub_connectors", ())
    return [connector, *(each for child in children for each in connectors_in(child))]


def _planners(connector: Any) -> list[Planner]:
    found = (getattr(each, "_planner", None) for each in connectors_in(connector))
    return [planner for planner in found if isinstance(planner, Planner)]


def _models_of(connector: Any) -> list[ServedModel]:
    models = [planner.model for planner in _planners(connector) if planner.model is not None]
    if _tier_models:
        models += [
            model for each in connectors_in(connector) for model in _tier_models.get(each, ())
        ]
    return models


def _models(engine: Any) -> list[ServedModel]:
    # An engine calls its workers before it has a scheduler.
    return _models_of(getattr(getattr(engine, "scheduler", None), "connector", None))


def _state_reader(executor: Any) -> Callable[[], object] | None:
    """Only an engine in the caller's process has weights that the caller can write directly."""
    if vllm.envs.VLLM_ENABLE_V1_MULTIPROCESSING:
        return None
    return functools.partial(executor.collective_rpc, _weights.state_in_memory)


def _check_configuration(call: OriginalCall, vllm_config: VllmConfig) -> None:
    call()
    if vllm_config.model_config is not None:
        for own in own_configs(vllm_config):
            check_before_load(own)


def _follow_engine(call: OriginalCall, executor: Any, connector: Any) -> None:
    call()
    for planner in _planners(connector):
        planner.follow(_state_reader(executor))


def _attach(call: OriginalCall, scheduler: Any) -> Any:
    """An engine makes this call at its start."""
    siblings = getattr(scheduler.connector, "sub_connectors", ())
    for planner in _planners(scheduler.connector):
        planner.attach(scheduler, is_only_connector=len(siblings) < 2)
    return call()


def _withdraw_events(call: OriginalCall, scheduler: Any) -> Any:
    """vLLM stops its publisher of events before its connector."""
    for planner in _planners(scheduler.connector):
        if planner.announcer is not None:
            planner.announcer.close()
    return call()


def _recompute_failed_loads(call: OriginalCall, scheduler: Any) -> Any:
    """By default a block that is evicted between match and load would fail its request."""
    if _planners(scheduler.connector):
        scheduler.recompute_kv_load_failures = True
    return call()


def _collective_rpc(call: OriginalCall, engine: Any, method: Any, args: Any, kwargs: Any) -> Any:
    models = _models(engine)
    name = method if isinstance(method, str) else ""
    if not models or name in _CALLS_THAT_KEEP_THE_WEIGHTS:
        return call()
    if name != "reload_weights" or not _reloads_plain_files(*(args or ()), **(kwargs or {})):
        for model in models:
            model.exposed(f"its workers have run {name or 'a function'}, which may change weights")
        return call()
    since_ns = time.time_ns()
    try:
        result = call()
        by_rank = engine.model_executor.collective_rpc(_weights.after_reload, args=(since_ns,))
    except BaseException:
        for model in models:
            model.exposed("a reload of its weights has failed")
        raise
    for model in models:
        model.reloaded(by_rank)
    return result


def _reloads_plain_files(
    weights_iterator: object = None,
    weights_path: object = None,
    is_checkpoint_format: object = True,
    *others: object,
    **named: object,
) -> bool:
    """Whether a reload with these arguments gives the weights that a start would."""
    return weights_iterator is None and bool(is_checkpoint_format) and not others and not named


def _set_weight_version(call: OriginalCall, engine: Any, weight_version: str) -> None:
    call()
    if revision := revision_in(weight_version):
        for model in _models(engine):
            model.vouched(revision, is_asleep=engine.model_executor.is_sleeping)


def _add_lora(call: OriginalCall, engine: Any, lora_request: Any) -> Any:
    since_ns = time.time_ns()
    try:
        result = call()
    except BaseException:
        for model in _models(engine):
            model.adapters.may_be_dropped()
        raise
    for model in _models(engine):
        model.adapters.added(lora_request, since_ns)
    return result


def _remove_lora(call: OriginalCall, engine: Any, lora_id: int) -> Any:
    result = call()
    for model in _models(engine):
        model.adapters.removed(lora_id)
    return result


def _sleep(call: OriginalCall, engine: Any, level: int) -> Any:
    result = call()
    # On the CPU, a sleep frees nothing.
    if level >= 2 and not current_platform.is_cpu():
        for model in _models(engine):
            model.discarded()
    return result


def _release_blocks(call: OriginalCall, engine: Any) -> Any:
    """vLLM refuses a reset, and so a sleep, while any block is held."""
    scheduler = engine.scheduler
    planners = _planners(scheduler.connector)
    for planner in planners:
        planner.finish_saves(engine.model_executor)
    # An engine in the caller's process takes no step between calls, and with a connector vLLM frees
    # a finished request's blocks only in a later step.
    if planners and type(engine) is EngineCore and not any(scheduler.get_request_counts()):
        while engine.batch_queue:
            engine.post_step(engine.step_fn()[1])
    return call()


def _note_reset(call: OriginalCall, scheduler: Any) -> Any:
    if is_reset := call():
        for model in _models_of(scheduler.connector):
            model.prefix_cache_was_reset()
    return is_reset
