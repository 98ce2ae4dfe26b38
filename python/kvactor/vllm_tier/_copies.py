"""Copies between vLLM's CPU tier and kvactor, with one result for each of vLLM's jobs."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllm.v1.kv_offload.base import OffloadKey, get_offload_group_idx
from vllm.v1.kv_offload.tiering.base import JobResult, TransferJob

from .. import Cache, Code, Operation, PagedLayout, Report
from .._engine import Config
from .._node import Node
from ..vllm._lookup import trace_id
from ..vllm._served import Salt
from ..vllm._settings import seconds
from ..vllm._warnings import RareWarning
from ._groups import Group, salted

_NO_ROW = -1


class _Copy(NamedTuple):
    keys: list[OffloadKey]
    operation: Operation[Report]


@dataclass
class _Running:
    job: TransferJob
    copies: list[_Copy] = field(default_factory=list)
    lacks_cache: bool = False

    def is_complete(self) -> bool:
        return all(copy.operation.ready() for copy in self.copies)


class Copies:
    """A job has its result only once all its operations are complete, and so touch no memory."""

    def __init__(
        self,
        node: Node,
        config: Config,
        groups: Mapping[int, Group],
        memory: memoryview,
        log: logging.Logger,
    ) -> None:
        """`memory` is vLLM's CPU tier, with one row for each chunk."""
        self._node = node
        self._timeouts = config["timeouts"]
        self._groups = groups
        self._layout = PagedLayout([memory])
        self._warn = RareWarning(log)
        self._running: list[_Running] = []

    def load(self, job: TransferJob, request: Any, salt: Salt) -> None:
        self._running.append(running := _Running(job))
        for _, cache, rows in self._by_group(running):
            keys = sorted(rows, key=lambda key: _end_token(job, key))
            operation = self._start(cache.load, "load", salted(keys, salt), keys, rows, request)
            running.copies.append(_Copy(keys, operation))

    def store(self, job: TransferJob, request: Any, salt: Salt) -> None:
        """Each save names the request's whole chain so far, from which eviction learns."""
        self._running.append(running := _Running(job))
        for group, cache, rows in self._by_group(running):
            tokens = max(_end_token(job, key) for key in rows)
            keys = list(dict.fromkeys([*group.chain(request, tokens), *rows]))
            # vLLM offers a prompt in pieces, and its cached prefix apart from the rest.
            has_more = tokens + group.spec.block_tokens <= request.num_prompt_tokens
            save = functools.partial(cache.save, more_follows=has_more)
            operation = self._start(save, "save", salted(keys, salt), keys, rows, request)
            running.copies.append(_Copy(keys, operation))

    def take_results(self) -> list[JobResult]:
        results, unfinished = [], []
        for running in self._running:
            if running.is_complete():
                results.append(self._result(running))
            else:
                unfinished.append(running)
        self._running = unfinished
        return results

    def wait(self) -> None:
        """Every operation completes by its deadline."""
        for running in self._running:
            for copy in running.copies:
                copy.operation.wait(check=False)

    def _by_group(self, running: _Running) -> list[tuple[Group, Cache, dict[OffloadKey, int]]]:
        """For each group that the job names: its cache, and the row of each of the job's keys."""
        rows: defaultdict[int, dict[OffloadKey, int]] = defaultdict(dict)
        for key, row in zip(running.job.keys, running.job.chunk_ids.tolist(), strict=True):
            rows[get_offload_group_idx(key)][key] = row
        found = []
        for number in rows:
            group = self._groups[number]
            if (cache := self._node.cache(group.spec)) is None:
                running.lacks_cache = True
            else:
                found.append((group, cache, rows[number]))
        return found

    def _start(
        self,
        call: Callable[..., Operation[Report]],
        kind: str,
        own_keys: list[int],
        keys: list[OffloadKey],
        rows: Mapping[OffloadKey, int],
        request: Any,
    ) -> Operation[Report]:
        gibibytes = len(rows) * self._layout.page_bytes / 2**30
        return call(
            own_keys,
            self._layout.select([rows.get(key, _NO_ROW) for key in keys]),
            skip=[key not in rows for key in keys],
            timeout=seconds(self._timeouts[kind]) * max(gibibytes, 1),
            trace_id=trace_id(request.request_id),
        )

    def _result(self, running: _Running) -> JobResult:
        job, copied, succeeded = running.job, [], not running.lacks_cache
        for keys, operation in running.copies:
            codes = operation.wait(check=False).codes
            copied += [key for key, code in zip(keys, codes, strict=False) if code is Code.OK]
            if not (status := operation.status()):
                succeeded = False
                kind = "load" if job.is_promotion else "save"
                self._warn(f"a {kind} failed, which costs a recompute: {status.message}")
        return JobResult(
            job_id=job.job_id,
            success=succeeded,
            successful_keys=copied if job.is_promotion and not succeeded else None,
            transfer_bytes=len(copied) * self._layout.page_bytes,
        )


def _end_token(job: TransferJob, key: OffloadKey) -> int:
    return job.req_context.get_offload_key_position(key) or 0
