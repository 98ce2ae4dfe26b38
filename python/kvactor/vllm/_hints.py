"""Reads what a request says about its conversation's future. A hint never removes a block."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

_USUAL_RETENTION_S = 300.0
_LONGEST_RETENTION_S = 3600.0
_LONGEST_LEASE_ID = 256
_UNNAMED_LEASE = "\0"


@dataclass
class Hints:
    reuse: bool | None = None
    retains: dict[str, float] = field(default_factory=dict)
    """For how many seconds each lease retains the request's chain, once the request has ended."""
    releases: set[str] = field(default_factory=set)

    def retain(self, lease: str, seconds: float) -> None:
        self.retains[lease] = max(seconds, self.retains.get(lease, 0))
        self.reuse = True

    def release(self, lease: str) -> None:
        self.retains.pop(lease, None)
        self.releases.add(lease)
        self.reuse = bool(self.retains)


class _BadHint(Exception):
    pass


def hints_of(request: Any, warn: Callable[[str], None]) -> Hints:
    """A connector cannot refuse a request, so `warn` is told of each hint that is left out."""

    @contextlib.contextmanager
    def reading(source: str) -> Iterator[None]:
        try:
            yield
        except _BadHint as error:
            warn(f"{source} is ignored: {error}")

    hints = Hints()
    if (envelope := request.kv_hints) is not None:
        # Any number of actions may come, and each lease costs a call for the whole chain.
        for action in envelope.actions[:16]:
            if action.action_type in ("cpu.retain", "cpu.release", "cpu.invalidate"):
                with reading(f"the hint {action.action_type}"):
                    _add_action(hints, action, envelope.protocol_version, request.session_id)
    parameters = request.kv_transfer_params
    if isinstance(parameters, Mapping) and (own := parameters.get("kvactor")) is not None:
        with reading("kv_transfer_params.kvactor"):
            _add_own(hints, own, request.session_id)
    return hints


def _add_action(hints: Hints, action: Any, protocol: str, session: str | None) -> None:
    if protocol != "0.1" or action.action_version.partition(".")[0] != "1":
        raise _BadHint("kvactor knows protocol_version 0.1 and action_version 1")
    payload = action.payload
    if action.action_type == "cpu.retain":
        hints.retain(_lease(payload, session), _seconds(payload.get("ttl_s"), "ttl_s"))
    elif action.action_type == "cpu.invalidate" and "scope" in payload:
        hints.reuse = bool(hints.retains)
    else:
        hints.release(_lease(payload, session))


def _add_own(hints: Hints, own: object, session: str | None) -> None:
    names = ("reuse", "retain", "release", "lease_id")
    if not isinstance(own, Mapping) or not all(name in names for name in own):
        raise _BadHint(f"it must be an object with no other keys than {', '.join(names)}")
    for name in ("reuse", "release"):
        if not isinstance(own.get(name), bool | None):
            raise _BadHint(f"{name} must be true or false")
    # All requests that name no lease share one, which none of them may end.
    lease = _lease(own, session if own.get("release") else session or _UNNAMED_LEASE)
    if (retain := own.get("retain")) is not None and retain is not False:
        hints.retain(lease, _seconds(None if retain is True else retain, "retain"))
    if own.get("release"):
        hints.release(lease)
    if own.get("reuse") is not None:
        hints.reuse = own["reuse"]


def _lease(given: Mapping[str, Any], default: str | None) -> str:
    lease = default if given.get("lease_id") is None else given["lease_id"]
    if not isinstance(lease, str) or not 0 < len(lease) <= _LONGEST_LEASE_ID:
        raise _BadHint(f"it needs a lease_id or a session of 1 to {_LONGEST_LEASE_ID} characters")
    return lease


def _seconds(given: object, name: str) -> float:
    if given is None:
        return _USUAL_RETENTION_S
    if isinstance(given, bool) or not isinstance(given, int | float) or not given > 0:
        raise _BadHint(f"{name} must be a positive number of seconds")
    return float(min(max(given, 0.001), _LONGEST_RETENTION_S))
