"""One request's matches, in every cache group and pipeline stage."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

from .. import Cache, Code, Operation, Report
from ._groups import Group
from ._served import Salt

# A request may wait long for room, and what was found may be evicted meanwhile.
_RESULT_LIFETIME_S = 1.0


class Lookup:
    def __init__(
        self, caches: Sequence[tuple[Group, Cache]], request: Any, span: range, salt: Salt
    ) -> None:
        """`span` starts at the number of tokens that the request has, and lists the prefix lengths
        from which it could go on."""
        self.span = span
        self.salt = salt
        self._found: tuple[int, float] | None = None
        self._matches: list[tuple[Group, Operation[Report]]] = []
        for group, cache in caches:
            match = cache.match(
                group.keys(request, span[-1], salt),
                "prefix" if group.is_full else "batch",
                skip=span.start // group.block_tokens,
                trace_id=trace_id(request.request_id),
            )
            self._matches.append((group, match))

    def is_stale(self) -> bool:
        return self._found is not None and time.monotonic() > self._found[1] + _RESULT_LIFETIME_S

    def tokens(self, timeout_s: float) -> int | None:
        """The longest prefix that every group can supply, or None if that is not known yet."""
        if self._found is None:
            end = time.monotonic() + timeout_s
            waits = (match.wait_for(max(end - time.monotonic(), 0)) for _, match in self._matches)
            if not all(waits):
                return None
            self._found = self._longest(), time.monotonic()
        return self._found[0]

    def _longest(self) -> int:
        most = self.span[-1]
        windowed = []
        for group, match in self._matches:
            report = match.wait(check=False)
            if group.is_full:
                most = min(most, report.blocks * group.block_tokens)
            else:
                hits = (code is Code.OK for code in report.codes)
                windowed.append((group, list(itertools.accumulate(hits, initial=0))))

        def is_there(group: Group, hits_before: list[int], tokens: int) -> bool:
            blocks = group.needs(self.span.start, tokens)
            counted = blocks.stop < len(hits_before)
            return counted and hits_before[blocks.stop] - hits_before[blocks.start] == len(blocks)

        for tokens in reversed(range(self.span.start, most + 1, self.span.step)):
            if all(is_there(group, hits, tokens) for group, hits in windowed):
                return tokens
        return self.span.start


def trace_id(request_id: str) -> str:
    """Clients choose part of a request's id, and a trace id that is not valid fails its call."""
    return request_id[:256].encode(errors="replace").decode()
