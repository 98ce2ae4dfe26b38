"""Gives the connector vLLM's scheduler, whose publisher of KV events it needs between steps."""

from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler

from .._wrap import OriginalCall, wrap
from ._hooks import _planners


def install() -> None:
    wrap(Scheduler, "get_kv_connector", _attach)
    wrap(Scheduler, "shutdown", _withdraw_events)


def _attach(call: OriginalCall, scheduler: Any) -> Any:
    siblings = getattr(scheduler.connector, "sub_connectors", ())
    for planner in _planners(scheduler.connector):
        planner.attach(scheduler, is_only_connector=len(siblings) < 2)
    return call()


def _withdraw_events(call: OriginalCall, scheduler: Any) -> Any:
    for planner in _planners(scheduler.connector):
        if planner.announcer is not None:
            planner.announcer.close()
    return call()
