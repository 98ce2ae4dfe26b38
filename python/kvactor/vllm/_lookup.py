"""One request's matches, in every cache group and pipeline stage."""

import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import Cache, Code, Operation, Report
from ._groups import Group, Kind
from ._hand_off import Tail
from ._served import Salt

# A request may wait long for room, and what was found may be evicted meanwhile.
_RESULT_LIFETIME_S = 1.0


class Found(NamedTuple):
    tokens: int
    """The longest prefix that every group can supply."""
    full_tokens: int
    """The longest that the groups with full attention could, or 0 if the model has none."""


class Lookup:
    def __init__(
        self,
        caches: Sequence[tuple[Group, Cache]],
        request: Any,
        span: range,
        salt: Salt,
        tail: Tail | None,
    ) -> None:
        """`span` starts at the number of tokens that the request has, and lists the prefix lengths
        from which it could go on. With a `tail`, it could also go on from the end of that."""
        self.span = span
        self.salt = salt
        self.lifetime_s = _RESULT_LIFETIME_S
        self.keys: dict[Group, list[int]] = {}
        """Those of whole blocks."""
        self._request = request
        self._tail = tail
        self._found: tuple[Found, float] | None = None
        self._matches: list[tuple[Group, Operation[Report]]] = []
        most = self.most_tokens = tail.tokens if tail else span[-1]
        for group, cache in caches:
            if group not in self.keys:
                self.keys[group] = group.keys(request, range(most // group.block_tokens), salt)
            match = cache.match(
                self.keys_up_to(group, most),
                "prefix" if group.kind is Kind.FULL else "batch",
                skip=span.start // group.block_tokens,
                trace_id=trace_id(request.request_id),
            )
            self._matches.append((group, match))

    def keys_up_to(self, group: Group, tokens: int) -> list[int]:
        whole, rest = divmod(tokens, group.block_tokens)
        keys = self.keys[group][:whole]
        if rest and self._tail and tokens == self._tail.tokens:
            keys.append(self._tail.key)
        return keys

    def is_stale(self) -> bool:
        return self._found is not None and time.monotonic() > self._found[1] + self.lifetime_s

    def found(self, timeout_s: float) -> Found | None:
        """None if that is not known yet."""
        if self._found is None:
            end = time.monotonic() + timeout_s
            for _, match in self._matches:
                if not match.ready() and not match.wait_for(max(end - time.monotonic(), 0)):
                    return None
            self._found = self._longest(), time.monotonic()
        return self._found[0]

    def _longest(self) -> Found:
        full_limits = []
        sparse = []
        for group, match in self._matches:
            report = match.wait(check=False)
            if group.kind is Kind.FULL:
                full_limits.append(report.blocks * group.block_tokens)
            else:
                hits = (code is Code.OK for code in report.codes)
                sparse.append((group, list(itertools.accumulate(hits, initial=0))))

        def is_there(group: Group, hits_before: list[int], tokens: int) -> bool:
            blocks = group.needs(self._request, self.span.start, tokens)
            counted = blocks.stop < len(hits_before)
            return counted and hits_before[blocks.stop] - hits_before[blocks.start] == len(blocks)

        ends = range(self.span.start, min([self.span[-1], *full_limits]) + 1, self.span.step)
        full_tokens = ends[-1] if full_limits and ends else 0
        has_tail = self._tail and all(limit >= self._tail.tokens for limit in full_limits)
        tail_end = [self._tail.tokens] if self._tail and has_tail else []
        for tokens in itertools.chain(tail_end, reversed(ends)):
            if all(is_there(group, hits, tokens) for group, hits in sparse):
                return Found(tokens, full_tokens)
        return Found(self.span.start, full_tokens)


def trace_id(request_id: str) -> str:
    """Clients choose part of a request's id, and a trace id that is not valid fails its call."""
    return request_id[:256].encode(errors="replace").decode()
