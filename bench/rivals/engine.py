"""Plays an inference engine against one store: it times the calls, and checks every answer."""

import functools
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import overload
from .pages import Ids, Pages, Shape, WrongAnswer
from .processes import cpu_seconds, memory_bytes, wait_until_quiet
from .results import percentile
from .store import CALLERS, Place, Store

MATCHES_PER_SECOND = 200


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


class Strain(NamedTuple):
    load_p99_seconds: float
    match_p99_seconds: float
    loads_per_second: float


class Engine:
    """Each public method is a step that the harness can ask of a worker."""

    def __init__(self, store: Store[Any], bare_bytes: int = 0) -> None:
        """`bare_bytes` is what this process took before it imported the store."""
        self._store = store
        self._bare_bytes = bare_bytes
        self._pids = [os.getpid(), *store.servers.pids]
        self._saved: dict[int, tuple[Any, int]] = {}

    def attach(self, shape: Shape, pages: int) -> None:
        self.clear()
        self._pages = Pages(self._store.attach(shape, pages))
        self._pages.wipe()
        # Pools are faulted in behind the scenes.
        wait_until_quiet(self._pids, 0.05, 1)

    def clear(self) -> None:
        if self._saved:
            self._store.clear([keys for keys, _ in self._saved.values()])
            self._saved.clear()

    def _timed(self, call: Callable[[], object]) -> Cost:
        cpu_before, begun = cpu_seconds(self._pids), time.perf_counter()
        call()
        seconds = time.perf_counter() - begun
        return Cost(seconds, cpu_seconds(self._pids) - cpu_before)

    def save(self, prefix: int, blocks: int) -> Cost:
        keys, ids = self._store.keys(prefix, blocks), self._pages.shuffled(2 * prefix)[:blocks]
        self._pages.fill(prefix, ids)
        self._saved[prefix] = keys, blocks
        return self._timed(lambda: self._store.save(keys, ids))

    def replace(self, prefix: int, blocks: int) -> Cost:
        self.clear()
        return self.save(prefix, blocks)

    def stock(self, prefixes: int, blocks: int) -> None:
        for prefix in range(prefixes):
            self.save(prefix, blocks)

    def load(self, seed: int) -> Cost:
        """The one prefix that the store has, into other pages than it came from."""
        [(prefix, (keys, blocks))] = self._saved.items()
        if self._store.setup.place == Place.DISK:
            self._store.leave_on_disk(keys)
            _drop_from_page_cache(self._store.disk)
        ids = self._pages.shuffled(2 * seed + 1)[:blocks]
        self._pages.wipe()
        cost = self._timed(lambda: self._store.load(keys, ids))
        self._pages.check(prefix, ids)
        self._store.confirm_place(blocks)
        return cost

    def _median_seconds(self, calls: list[Callable[[], object]]) -> float:
        seconds = []
        for call in calls:
            begun = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - begun)
        return statistics.median(seconds)

    def _match(self, prefix: int) -> None:
        keys, blocks = self._saved[prefix]
        if (found := self._store.match(keys)) != blocks:
            raise WrongAnswer(f"{found} of {blocks} blocks matched")

    def match_each(self, seed: int, most: int) -> float:
        """The median over different prefixes, so that none is hot in the CPU's caches."""
        unknown = self._store.keys(len(self._saved), self._saved[0][1])
        if self._store.match(unknown) != 0:
            raise WrongAnswer("blocks matched that were never saved")
        chosen = np.random.default_rng(seed).permutation(len(self._saved))[:most].tolist()
        return self._median_seconds([functools.partial(self._match, prefix) for prefix in chosen])

    def _loads(self, seed: int) -> tuple[list[Callable[[], object]], list[Ids]]:
        """A load for each prefix, into wiped pages of its own, and those pages."""
        shares = np.split(self._pages.shuffled(2 * seed + 1), len(self._saved))
        self._pages.wipe()
        return [
            functools.partial(self._store.load, self._saved[prefix][0], ids)
            for prefix, ids in enumerate(shares)
        ], shares

    def load_each(self, seed: int) -> float:
        loads, shares = self._loads(seed)
        seconds = self._median_seconds(loads)
        for prefix, ids in enumerate(shares):
            self._pages.check(prefix, ids)
        return seconds

    def capacity(self, seconds: float) -> float:
        return overload.capacity(self._loads(0)[0], seconds)

    def strain(self, seed: int, per_second: float, seconds: float, matches: bool) -> Strain:
        """Needs a prefix for each caller. Each one's last load is checked."""
        loads, shares = self._loads(seed)
        assert len(loads) == CALLERS
        served: set[int] = set()

        def load(prefix: int) -> None:
            loads[prefix]()
            served.add(prefix)

        callers = [functools.partial(load, prefix) for prefix in range(CALLERS)]
        matchers = [functools.partial(self._match, 0)] if matches else []
        begun = time.perf_counter()
        loaded, matched = overload.offer(
            [(callers, per_second), (matchers, MATCHES_PER_SECOND)], seconds
        )
        elapsed = time.perf_counter() - begun
        for prefix in served:
            self._pages.check(prefix, shares[prefix])
        return Strain(percentile(loaded, 99), percentile(matched or [0], 99), len(loaded) / elapsed)

    def idle_cores(self, seconds: float) -> float:
        cost = self._timed(lambda: time.sleep(seconds))
        return cost.cpu_seconds / cost.seconds

    def overhead_bytes(self) -> int:
        """Beyond the bare process, the engine's pages and the blocks."""
        blocks = sum(count for _, count in self._saved.values())
        payload = self._pages.layers.nbytes + blocks * self._store.shape.block_bytes
        return memory_bytes(self._pids) - self._bare_bytes - payload


def _drop_from_page_cache(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
