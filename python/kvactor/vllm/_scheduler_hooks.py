"""Gives the connector vLLM's scheduler, whose publisher of KV events it needs between steps."""

from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler

from .._wrap import OriginalCall, wrap
from ._announcer import Announcer
from ._hooks import _planners


def install() -> None:
    wrap(Scheduler, "get_kv_connector", _attach)
    wrap(Scheduler, "add_request", _request_arrives)
    wrap(Scheduler, "reset_prefix_cache", _repeat_events)
    wrap(Scheduler, "shutdown", _withdraw_events)


def _announcers(scheduler: Any) -> list[Announcer]:
    return [each.announcer for each in _planners(scheduler.connector) if each.announcer]


def _attach(call: OriginalCall, scheduler: Any) -> Any:
    siblings = getattr(scheduler.connector, "sub_connectors", ())
    for planner in _planners(scheduler.connector):
        planner.attach(scheduler, is_only_connector=len(siblings) < 2)
    return call()


def _request_arrives(call: OriginalCall, scheduler: Any) -> Any:
    if not hasattr(scheduler, "kvactor_announcers"):
        scheduler.get_kv_connector()
        scheduler.kvactor_announcers = _announcers(scheduler)
        for announcer in scheduler.kvactor_announcers:
            announcer.request_arrives()
    return call()


def _repeat_events(call: OriginalCall, scheduler: Any) -> Any:
    result = call()
    for announcer in _announcers(scheduler):
        announcer.prefix_cache_was_reset()
    return result


def _withdraw_events(call: OriginalCall, scheduler: Any) -> Any:
    for announcer in _announcers(scheduler):
        announcer.close()
    return call()
