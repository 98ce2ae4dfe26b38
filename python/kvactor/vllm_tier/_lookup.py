"""One waiting request's matches. vLLM asks about one chunk at a time, and a match covers all."""

from collections.abc import Iterable
from typing import Any

from vllm.v1.kv_offload.base import LookupResult, OffloadKey

from .. import Cache, Code, Operation, Report
from ..vllm._lookup import trace_id
from ..vllm._served import Salt
from ._groups import Group, salted


class Lookup:
    def __init__(self, request: Any, salt: Salt) -> None:
        self._request = request
        self.salt = salt
        self.preemptions: int = request.num_preemptions
        self._may_load: dict[OffloadKey, bool] = {}
        self._matches: dict[int, tuple[list[OffloadKey], Operation[Report]]] = {}

    def answer(self, key: OffloadKey, group: Group, cache: Cache) -> LookupResult:
        """Never waits. It says `RETRY` until the match is complete, which it is by its deadline."""
        while key not in self._may_load:
            if group.number not in self._matches:
                self._match(key, group, cache)
            keys, match = self._matches[group.number]
            if not match.ready():
                return LookupResult.RETRY
            del self._matches[group.number]
            codes = dict(zip(keys, match.wait(check=False).codes, strict=False))
            self._may_load.update((each, codes.get(each) is Code.OK) for each in keys)
        return LookupResult.HIT if self._may_load[key] else LookupResult.MISS

    def use_up(self, keys: Iterable[OffloadKey]) -> None:
        """Each chunk is offered once, so that a request cannot wait for ever.

        vLLM asks again if a load has failed, or if its own tier has evicted the chunk since.
        """
        self._may_load.update(dict.fromkeys(keys, False))

    def _match(self, key: OffloadKey, group: Group, cache: Cache) -> None:
        wanted = group.chain(self._request)
        if key not in wanted:
            wanted = [*group.all_keys(self._request), key]
        keys = [each for each in dict.fromkeys(wanted) if each not in self._may_load]
        label = trace_id(self._request.request_id)
        match = cache.match(salted(keys, self.salt), "batch", trace_id=label)
        self._matches[group.number] = keys, match
